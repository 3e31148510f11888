"""Which suites and cases the command line names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pytest

from forge_lcdl._errors import SetupError
from forge_lcdl._text import suggestion
from forge_lcdl.pytest_plugin.activation import SUITE_FILE, SUITE_NODE
from forge_lcdl.pytest_plugin.nodes import VERDICT
from forge_lcdl.suites.registry import resolve, unknown_suite


class Selection:
    """Takes our node ids out of pytest's arguments, and puts named suite files in."""

    def __init__(self, config: pytest.Config, known: Sequence[str]) -> None:
        self.suite_ids: list[str] = []
        self.files: list[Path] = []
        self.mistakes: list[str] = []
        self._cases: dict[str | Path, list[str]] = defaultdict(list)
        self._whole: set[str | Path] = set()
        try:
            self._read(config, known)
        except SetupError as error:
            if not hasattr(config, "workerinput"):
                raise
            # A worker that raised here would count as crashed, and be replaced by another that does the same.
            self.mistakes.append(f"on the worker in {Path.cwd()}: {error}")
            config.args = []

    def _read(self, config: pytest.Config, known: Sequence[str]) -> None:
        named = resolve(config.option.lcdl_suite or (), known)
        self.suite_ids += [found for found in named if isinstance(found, str)]
        self.files += [found for found in named if isinstance(found, Path)]
        if named and config.args_source is not config.ArgsSource.ARGS:
            config.args, config.args_source = [], config.ArgsSource.ARGS
        kept = [self._take(arg, config.invocation_params.dir, known) for arg in config.args]
        added = [str(path) for path in self.files if path not in self._whole and path not in self._cases]
        config.args = [*filter(None, kept), *added]

    def _take(self, arg: str, here: Path, known: Sequence[str]) -> str | None:
        """Note what an argument selects, and return what pytest should see of it."""
        suite: str | Path
        if prefix := SUITE_NODE.match(arg):
            name, _, case = arg[prefix.end() :].partition("::")
            suite, rest = unquote(name), None
            if suite not in known:
                raise unknown_suite(suite, known)
            self.suite_ids += [] if suite in self.suite_ids else [suite]
        else:
            rest, _, case = arg.partition("::")
            suite = (here / rest).resolve()
            if case and not (SUITE_FILE.search(rest) or suite in self.files):
                return arg
            if case and suite in self._cases:
                rest = None
        if case in ("", VERDICT):
            self._whole.add(suite)
        else:
            self._cases[suite].append(case)
        return rest

    def picks(self, suite: str | Path, names: Sequence[str]) -> Sequence[int]:
        """The places of the selected items. A case's id without a suffix selects all its models and repeats."""
        holders = {suite, *suite.parents} if isinstance(suite, Path) else {suite}
        if suite not in self._cases or holders & self._whole:
            return range(len(names))
        places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            parts = name.split("@")
            for length in range(1, len(parts) + 1):
                places["@".join(parts[:length])].append(place)
        for case in self._cases[suite]:
            if case not in places:
                advice = suggestion(case, names[:5000])
                if "@" in case:
                    advice += " (a suffix needs the same --live, --lcdl-model and --lcdl-repeat as its run)"
                self.mistakes.append(f"not found: no case {case} in {Path(suite).name}{advice}")
        return sorted({place for case in self._cases[suite] for place in places.get(case, ())})
