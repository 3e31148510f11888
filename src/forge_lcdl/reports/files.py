"""Check and write the report files that a run asks for."""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import check_writable, display_path, path_for, write_atomically
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.json_file import write_suite_result_json
from forge_lcdl.verdicts.results import SuiteResult

# The JSON report comes last, so that it is never green when another file could not be written.
_KINDS = ("html", "markdown", "out")
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ReportFiles:
    """Writes the reports of all the suites of one run, which started at `started_at`. Call `check` first."""

    def __init__(self, config: BenchmarkRunConfig, started_at: str) -> None:
        self.started_at = started_at
        time = started_at.replace("+00:00", "Z").replace(":", "")  # Windows allows no colon in a file's name.
        given = {kind: getattr(config, kind) for kind in _KINDS}
        self._patterns = {kind: os.fspath(path).replace("{time}", time) for kind, path in given.items() if path}
        self._suites = 1
        # Several suites may share a Markdown file. This holds what each has written to each such file, by its key.
        self._markdown: dict[Path, dict[str, str]] = defaultdict(dict)

    def paths(self, suite_id: str) -> dict[str, Path]:
        """Map each kind of report that is wanted to its path, in the order to write them."""
        return {kind: path_for(pattern, suite_id) for kind, pattern in self._patterns.items()}

    def check(self, suite_ids: Sequence[str], inputs: Mapping[Path, str]) -> None:
        """Raise SetupError unless each suite can write its own reports, over no other file of the run.

        `inputs` maps each file that the run reads to its role in words, such as "the baseline".
        """
        self._suites = len(suite_ids)
        paths: list[Path] = []
        for kind, pattern in self._patterns.items():
            is_shared = len(suite_ids) > 1 and "{suite}" not in pattern
            if is_shared and kind != "markdown":
                raise SetupError(f"{len(suite_ids)} suites cannot share {pattern}: put {{suite}} in the path")
            paths += [path_for(pattern, suite_id) for suite_id in (suite_ids[:1] if is_shared else suite_ids)]
        check_outputs(paths, inputs)

    def write(self, result: SuiteResult, key: str = "", for_page: SuiteResult | None = None) -> None:
        """Write a suite's reports. `key` tells suites of one id apart. Raises SetupError at the first that fails."""
        for kind, path in self.paths(result.suite_id).items():
            with writing(path):
                if kind == "out":
                    write_suite_result_json(path, result)
                elif kind == "markdown":
                    from forge_lcdl.reports.markdown import joined, render_markdown

                    self._markdown[path][key or result.suite_id] = render_markdown(result, self._suites)
                    write_atomically(path, [joined(list(self._markdown[path].values()))])
                else:
                    from forge_lcdl.reports.html.page import render_page

                    write_atomically(path, render_page(for_page or result))

    def write_placeholder(self, result: SuiteResult, key: str) -> None:
        """Replace older reports as cases start, so that none can pass for this run's."""
        try:
            self.write(result, key)
        except SetupError as error:
            # A full disk has no room for a placeholder, but the older reports can still be removed.
            if isinstance(error.__cause__, OSError) and error.__cause__.errno in _DISK_IS_FULL:
                for path in self.paths(result.suite_id).values():
                    with suppress(OSError):
                        path.resolve().unlink()
            raise


def check_outputs(paths: Iterable[Path], inputs: Mapping[Path, str]) -> None:
    """Refuse a path that cannot be written, or that would overwrite something else of this run."""
    taken = {path.resolve(): role for path, role in inputs.items()}
    for path in paths:
        target = path.resolve()
        role = taken.get(target)
        if role:
            raise SetupError(f"will not write a report over {display_path(path)}, which is {role}")
        taken[target] = "another of this run's reports"
        with writing(path):
            check_writable(target)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write this report into a SetupError that names it."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write the report {display_path(path)}: {error.strerror or error}") from error
