"""The files that a run writes for one suite."""

import errno
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl._files import check_writable, shown, write_atomically
from forge_lcdl.engine.plan import SuiteInfo, path_for
from forge_lcdl.reporting.json_file import write_suite_result_json
from forge_lcdl.verdicts.results import SuiteResult

# The JSON report comes last, so that it is never green when another file could not be written.
_KINDS = ("html", "markdown", "out")
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def output_paths(config: BenchmarkRunConfig, suite_id: str) -> dict[str, Path]:
    return {kind: path_for(getattr(config, kind), suite_id) for kind in _KINDS if getattr(config, kind)}


def check_run_outputs(config: BenchmarkRunConfig, suites: list[SuiteInfo]) -> None:
    for kind in _KINDS:
        if len(suites) > 1 and (pattern := getattr(config, kind)) and "{suite}" not in str(pattern):
            raise SetupError(f"{len(suites)} suites cannot share {pattern}: put {{suite}} in the path")
    inputs: dict[Path, str] = {}
    for suite in suites:
        inputs |= dict.fromkeys(suite.files, "a file of the suite")
        inputs |= {suite.gate.baseline: "the baseline"} if suite.gate.baseline else {}
        inputs |= {suite.recording: "the recording"} if suite.recording else {}
    check_outputs([path for suite in suites for path in output_paths(config, suite.suite_id).values()], inputs)


def check_outputs(paths: Iterable[Path], inputs: Mapping[Path, str]) -> None:
    """Refuse a path that cannot be written, or that would overwrite something else of this run."""
    taken = {path.resolve(): role for path, role in inputs.items()}
    for path in paths:
        if role := taken.get(path.resolve()):
            raise SetupError(f"will not write a report over {shown(path)}, which is {role}")
        taken[path.resolve()] = "another of this run's reports"
        try:
            check_writable(path.resolve())
        except OSError as error:
            raise _cannot_write(path, error) from None


def write_outputs(result: SuiteResult, paths: Mapping[str, Path]) -> None:
    for kind, path in paths.items():
        try:
            if kind == "out":
                write_suite_result_json(path, result)
            elif kind == "markdown":
                from forge_lcdl.reporting.markdown import render_markdown

                write_atomically(path, [render_markdown(result)])
            else:
                from forge_lcdl.reporting.page import render_page

                write_atomically(path, render_page(result))
        except OSError as error:
            raise _cannot_write(path, error) from error


def write_placeholders(result: SuiteResult, paths: Mapping[str, Path]) -> None:
    """Replace older reports as cases start, so that none can pass for this run's."""
    try:
        write_outputs(result, paths)
    except SetupError as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno in _DISK_IS_FULL:
            for path in paths.values():
                with suppress(OSError):
                    path.resolve().unlink()
        raise


def _cannot_write(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write the report {shown(path)}: {error.strerror or error}")
