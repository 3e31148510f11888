"""Check and write the report files that a run asks for."""

import errno
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath, check_writable, display_path, path_for, write_atomically
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.json_file import write_suite_result_json
from forge_lcdl.verdicts.results import SuiteResult

# Several suites may share a Markdown file. This holds what each has written to each such file, by its key.
MarkdownParts = dict[Path, dict[str, str]]

# The JSON report comes last, so that it is never green when another file could not be written.
_KINDS = ("html", "markdown", "out")
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def output_paths(config: BenchmarkRunConfig, suite_id: str) -> dict[str, Path]:
    """Map each kind of report that the config asks for to its path, in the order to write them."""
    return {kind: path_for(pattern, suite_id) for kind, pattern in _patterns(config).items()}


def _patterns(config: BenchmarkRunConfig) -> dict[str, StrPath]:
    patterns = {}
    for kind in _KINDS:
        pattern = getattr(config, kind)
        if pattern:
            patterns[kind] = pattern
    return patterns


def check_run_outputs(config: BenchmarkRunConfig, suite_ids: Sequence[str], inputs: Mapping[Path, str]) -> None:
    """Raise SetupError unless each suite can write its own reports, over no other file of the run.

    `inputs` maps each file that the run reads to its role in words, such as "the baseline".
    """
    paths: list[Path] = []
    for kind, pattern in _patterns(config).items():
        is_shared = len(suite_ids) > 1 and "{suite}" not in str(pattern)
        if is_shared and kind != "markdown":
            raise SetupError(f"{len(suite_ids)} suites cannot share {pattern}: put {{suite}} in the path")
        paths += [path_for(pattern, suite_id) for suite_id in (suite_ids[:1] if is_shared else suite_ids)]
    check_outputs(paths, inputs)


def check_outputs(paths: Iterable[Path], inputs: Mapping[Path, str]) -> None:
    """Refuse a path that cannot be written, or that would overwrite something else of this run."""
    taken = {path.resolve(): role for path, role in inputs.items()}
    for path in paths:
        target = path.resolve()
        role = taken.get(target)
        if role:
            raise SetupError(f"will not write a report over {display_path(path)}, which is {role}")
        taken[target] = "another of this run's reports"
        try:
            check_writable(target)
        except OSError as error:
            raise _cannot_write(path, error) from None


def write_outputs(result: SuiteResult, paths: Mapping[str, Path], parts: MarkdownParts, key: str = "") -> None:
    """Write the reports that `output_paths` named. Raises SetupError at the first that cannot be written."""
    for kind, path in paths.items():
        try:
            if kind == "out":
                write_suite_result_json(path, result)
            elif kind == "markdown":
                from forge_lcdl.reports.markdown import render_markdown

                of_file = parts.setdefault(path, {})
                of_file[key or result.suite_id] = render_markdown(result)
                write_atomically(path, ["\n".join(of_file.values())])
            else:
                from forge_lcdl.reports.html.page import render_page

                write_atomically(path, render_page(result))
        except OSError as error:
            raise _cannot_write(path, error) from error


def write_placeholders(result: SuiteResult, paths: Mapping[str, Path], parts: MarkdownParts, key: str) -> None:
    """Replace older reports as cases start, so that none can pass for this run's."""
    try:
        write_outputs(result, paths, parts, key)
    except SetupError as error:
        # A full disk has no room for a placeholder, but the older reports can still be removed.
        if isinstance(error.__cause__, OSError) and error.__cause__.errno in _DISK_IS_FULL:
            for path in paths.values():
                with suppress(OSError):
                    path.resolve().unlink()
        raise


def _cannot_write(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write the report {display_path(path)}: {error.strerror or error}")
