"""Word the marked test that `forge-lcdl init --function` writes."""

import keyword
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import quote

_TEST = """\
import pytest


# Each row of the dataset is a case. An annotation gives a cell its type, so `label: bool` would read yes and no.
@pytest.mark.lcdl_eval(
    dataset={dataset!r},
    min_pass_rate=0.9,  # This share of the rows must pass.
    recording={recording!r},  # --live saves replies here, and other runs replay them.
)
{define} test_{name}(text, label: {label_type}, lcdl_case):
    # Imported here, an app that builds its client at once can be replayed with no key.
    from {module} import {imported}

    lcdl_case.expect({compared})
"""


def source_of_test(function: str, dataset: Mapping[str, Any], recording: str, label_type: type) -> str:
    """Write a test that calls `module:name` with each row's text. Raises SetupError if there is no such function."""
    module, _, name = function.partition(":")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in (*module.split("."), name)):
        raise SetupError(f"--function must be MODULE:NAME, such as app:route, not {quote(function)}")
    is_async = _is_async(module, name)
    alias = f"{name}_of" if name in ("text", "label") else name
    answer = f"await {alias}(text)" if is_async else f"{alias}(text)"
    return _TEST.format(
        dataset=dataset,
        recording=recording,
        define="async def" if is_async else "def",
        name=name,
        module=module,
        imported=name if alias == name else f"{name} as {alias}",
        label_type=label_type.__name__,
        # People and spreadsheets write Billing for billing, and TRUE for a function's True.
        compared=f"str({answer}).casefold(), label.casefold()" if label_type is str else f"{answer}, label",
    )


def _is_async(module: str, name: str) -> bool:
    """Look for the function in its source. Importing the app could need a key, or make a call."""
    package, *inner = module.split(".")
    folders = [Path(package)]
    installed = find_spec(package)
    if installed and installed.submodule_search_locations:
        folders += [Path(folder) for folder in installed.submodule_search_locations]
    elif installed and installed.origin:
        folders.append(Path(installed.origin).with_suffix(""))
    stems = [folder.joinpath(*inner) for folder in folders]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
    if not files:
        raise SetupError(f"--function: there is no module {quote(module)} in this folder, and none is installed")
    source = files[0].read_text("utf-8", errors="replace")
    if not re.search(rf"\b{name}\b|import \*", source):
        raise SetupError(f"--function: {files[0]} has no function {quote(name)}")
    return bool(re.search(rf"^async def {name}\b", source, re.MULTILINE))
