"""The collectors and items that stand for suites and cases."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._errors import SetupError
from forge_lcdl.engine.plan import SuiteInfo, Unit
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite

VERDICT = "verdict"
# What pytest or a shell would read as something else: [ and :: are parts of node ids, and @ starts our suffixes.
_SPECIAL = re.compile(rf"[^\w.,:=+/-]|^:|:(?=:|$)|^v(?={VERDICT[1:]}$)")


def node_name(text: str) -> str:
    return _SPECIAL.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace")), text)


@dataclass(eq=False)
class SuiteRun:
    """A collected suite."""

    suite: BenchmarkSuite
    info: SuiteInfo
    nodeid: str
    units: Sequence[Unit]
    names: Sequence[str]  # of the units' nodes
    uses_environment: bool  # no conftest has replaced the chat or the profile
    items: list["CaseItem"] = field(default_factory=list)  # those selected, in the order that they run


def _case() -> None:
    """Stands for the test function: a case is a `Function`, so that fixtures apply to it."""


class CaseItem(pytest.Function):
    def __init__(self, *, run: SuiteRun, unit: Unit, **keywords: Any) -> None:
        super().__init__(callobj=_case, **keywords)
        self.run, self.unit = run, unit
        self.body: Callable[[CaseItem], None] | None = None  # given at set-up
        self.failure: str | None = None
        self.add_marker(pytest.mark.lcdl(suite=run.info.suite_id, task=unit.task_id, case=unit.case_id))
        for name in (*self.case.marks, *(["lcdl_dogfood"] if unit.model is None else [])):
            self.add_marker(name)
        if "%" in self.name:
            self.extra_keyword_matches.add(unit.case_id)

    @property
    def case(self) -> BenchmarkCase:
        return self.run.suite.cases[self.unit.position]

    def runtest(self) -> None:
        assert self.body
        self.body(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        return self.failure or super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{node_name(self.run.info.suite_id)}: {self.name}"


class _SuiteNode(pytest.Collector):
    def __init__(self, *, items_of: Callable[[pytest.Collector], Iterable[CaseItem]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._items_of = items_of

    def collect(self) -> list[CaseItem]:
        try:
            return list(self._items_of(self))
        except SetupError as error:
            raise self.CollectError(str(error)) from None


class Suite(_SuiteNode):
    """A registered suite."""


class SuiteFile(_SuiteNode, pytest.File):
    pass


class Branch(pytest.Collector):
    """Stands in the tree only so that its children are made late, once pytest has made its own folders."""

    def __init__(self, *, children: Callable[[pytest.Collector], Sequence[pytest.Collector]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._children = children

    def collect(self) -> Sequence[pytest.Collector]:
        return self._children(self)


class Folder(Branch, pytest.Directory):
    """A folder that pytest did not collect, but whose conftest must apply to registered suites."""
