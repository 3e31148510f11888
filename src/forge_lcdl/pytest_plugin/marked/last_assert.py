"""Whether a test failed with nothing left to check. Only then could another verdict of the judge's have passed it."""

import ast
from functools import cache
from pathlib import Path

from forge_lcdl.runner.user_code import user_frames


def failed_at_its_end(error: BaseException) -> bool:
    """Whether the test function itself raised this, in a last statement that checks one thing."""
    frames = user_frames(error)
    if len(frames) != 1 or frames[0].lineno is None:
        return False
    return frames[0].lineno in _lines_of_last_checks(frames[0].filename)


@cache
def _lines_of_last_checks(filename: str) -> set[int]:
    try:
        tree = ast.parse(Path(filename).read_bytes())
    except (OSError, SyntaxError):
        return set()
    lines: set[int] = set()
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        last = node.body[-1]
        is_one_assert = isinstance(last, ast.Assert) and isinstance(last.test, ast.Call | ast.Await | ast.Name)
        if is_one_assert or isinstance(last, ast.Expr):
            lines.update(range(last.lineno, (last.end_lineno or last.lineno) + 1))
    return lines
