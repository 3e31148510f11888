"""Paths as flags and suites give them."""

import os
import re
from pathlib import Path

from forge_lcdl._config import StrPath
from forge_lcdl._errors import SetupError
from forge_lcdl._text import quote


def path_from(folder: Path, path: StrPath) -> Path:
    """The full form of a path that a suite gives, with either kind of slash."""
    portable = os.fspath(path).replace("\\", "/")
    if "\0" in portable:
        raise SetupError(f"{quote(portable)} is not a path")
    return (folder / Path(portable).expanduser()).resolve()


def path_for(pattern: StrPath, suite_id: str) -> Path:
    """A path from the flags, with `{suite}` filled in by a name that cannot leave its folder."""
    name = re.sub(r"[^\w.@+ -]|^\.", lambda found: f"%{ord(found.group()):02X}", suite_id)
    return Path(os.fspath(pattern).replace("{suite}", name)).expanduser().absolute()
