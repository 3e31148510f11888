"""Split a coding task into patches that are small enough to check."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from forge_lcdl._util.errors import SetupError
from forge_lcdl.context import SECRET_FILES, ContextPack
from forge_lcdl.result import ConfigFailure, Err, Ok

__all__ = ["PatchUnit", "create_patch_units", "validate_patch_unit"]


@dataclass(frozen=True)
class PatchUnit:
    """Describe one change that is small enough to check. Files are POSIX paths or fnmatch patterns, from the root."""

    patch_id: str
    """The unit's name, such as "1-tests"."""
    goal: str
    """What the change must do, in words for a model."""
    allowed_files: Sequence[str]
    """The files that may change."""
    forbidden_files: Sequence[str] = ()
    """The files that must not change."""
    acceptance_criteria: Sequence[str] = ()
    """What must be true afterwards, a sentence each."""
    verification_commands: Sequence[Sequence[str]] = ()
    """The commands that check the change, each as a list of arguments. You run them yourself."""


@dataclass(frozen=True)
class _Area:
    name: str
    named_by: str
    path: str
    usual_files: tuple[str, ...]
    criterion: str


# The areas are in the order of work: tests hold the code to its contracts, and docs describe the outcome.
_AREAS = (
    _Area(
        "contracts",
        r"contracts?|schemas?",
        r"(^|/)(contracts?|schemas?)[/.]|\.schema\.json$|\.proto$",
        ("*contracts/*",),
        "Every changed contract is still valid.",
    ),
    _Area(
        "tests",
        r"tests?|testing|pytest",
        r"(^|/)(tests?|__tests__|spec)/|(^|/)test_|[_.](test|spec)\.\w+$",
        ("tests/*",),
        "The tests cover the change, and none is weakened.",
    ),
    _Area(
        "docs",
        r"docs?|document(ation)?|readme|changelog",
        r"(^|/)docs?/|\.(md|rst)$",
        ("docs/*", "README*"),
        "The docs describe the new behaviour.",
    ),
)
# This maps the file that marks each kind of project to the command that runs its tests.
_TEST_COMMANDS = {
    "Cargo.toml": ("cargo", "test"),
    "go.mod": ("go", "test", "./..."),
    "pyproject.toml": ("python", "-m", "pytest"),
    "package.json": ("npm", "test"),
    "pom.xml": ("mvn", "test"),
}
_NESTED_SECRETS = [f"*/{name}" for name in SECRET_FILES if not name.startswith("*")]
_ALWAYS_FORBIDDEN = (".git/*", *SECRET_FILES, *_NESTED_SECRETS)


def create_patch_units(task: str, context_pack: ContextPack | None = None) -> list[PatchUnit]:
    """Plan a unit for each of contracts, tests and docs that the task names, or else one general unit."""
    task = task.strip()
    if not task:
        raise SetupError("the task is empty")
    files: list[str] = []
    seen: set[str] = set()
    if context_pack:
        files = context_pack.included_files
        seen = {*files, *context_pack.excluded_files}
    run_tests = _TEST_COMMANDS[next((marker for marker in _TEST_COMMANDS if marker in seen), "pyproject.toml")]

    def unit(patch_id: str, goal: str, allowed: Sequence[str], criterion: str) -> PatchUnit:
        others = [path for path in files if not _covered(path, allowed)]
        criteria = (criterion, "Only allowed files change.", "The verification commands pass.")
        commands = (("git", "diff", "--check"), run_tests)
        return PatchUnit(patch_id, goal, tuple(allowed), (*others, *_ALWAYS_FORBIDDEN), criteria, commands)

    named = [area for area in _AREAS if re.search(rf"(?i)(?<![a-z])({area.named_by})(?![a-z])", task)]
    if not named:
        return [unit("1-general", task, files or ["*"], "The task is done.")]
    units = []
    for number, area in enumerate(named, 1):
        goal = f"Change only the {area.name} for this task: {task}"
        own_files = [path for path in files if _area_of(path) is area]
        units.append(unit(f"{number}-{area.name}", goal, own_files or area.usual_files, area.criterion))
    return units


def _area_of(path: str) -> _Area | None:
    return next((area for area in _AREAS if re.search(area.path, path)), None)


def validate_patch_unit(unit: PatchUnit) -> Ok[PatchUnit] | Err:
    """Return `Ok(unit)`, or an `Err` that names each reason why the unit could not be worked on and checked."""
    found = [f"{name} is empty" for name in ("patch_id", "goal", "allowed_files") if not getattr(unit, name)]
    for path in map(_normal, unit.allowed_files):
        if _covered(path, unit.forbidden_files):
            found.append(f"{path} is both allowed and forbidden")
        if path.startswith("/") or path.split("/")[0] == "..":
            found.append(f"{path} is outside the repository")
    if any(isinstance(command, str) or not command for command in unit.verification_commands):
        found.append("each verification command must be a list of arguments")
    if found:
        return Err(ConfigFailure("; ".join(found)))
    return Ok(unit)


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _covered(path: str, patterns: Sequence[str]) -> bool:
    for pattern in map(_normal, patterns):
        if path == pattern or fnmatchcase(path, pattern) or path.startswith(f"{pattern}/"):
            return True
    return False
