"""Ask git about the repository that holds the working folder."""

import os
import subprocess
from collections.abc import Container, Iterable
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import quote


def head_commit() -> str | None:
    """Name the commit that is checked out. Returns None without git, a repository or a commit."""
    try:
        return _commit_of("HEAD")
    except SetupError:
        return None


def check_ref(ref: str) -> None:
    """Raise SetupError unless git knows this branch, tag or commit."""
    try:
        _commit_of(ref)
    except SetupError as error:
        advice = "a shallow clone must fetch it first, as with `fetch-depth: 0` on GitHub"
        raise SetupError(f"cannot find the git ref {quote(ref)} ({error}); {advice}") from None


def file_at(ref: str, path: Path) -> bytes | None:
    """Read a file as a ref has it, or return None if the ref has no such file. Raises SetupError."""
    relative = Path(os.path.relpath(path.resolve())).as_posix()
    if not _git("--literal-pathspecs", "ls-tree", ref, "--", relative):
        return None
    # The filters give what a checkout would hold, where the ref has only a pointer into Git LFS.
    return _git("cat-file", "--filters", f"{ref}:./{relative}")


def files_gone_since(ref: str, pattern: str) -> list[Path]:
    """List the files of a ref that match, in any folder, and that the working copy has moved or deleted."""
    return _paths(_git("diff-index", "--diff-filter=D", "--name-only", "-z", ref, "--", f":/{pattern}"))


def files_holding(ref: str, pattern: str, text: str) -> list[Path]:
    """List the files of a ref that match, in any folder, and that hold this text."""
    commit = _commit_of(ref)
    names = _git("grep", "--no-color", "--full-name", "-Flz", "-e", text, commit, "--", f":/{pattern}", fine=(0, 1))
    return _paths(names.replace(f"{commit}:".encode(), b""))


def uncommitted_edits(patterns: Iterable[str]) -> bytes:
    """Give the patch from HEAD to the tracked files that match, in any folder. Raises SetupError."""
    return _git("diff-index", "--patch", "--full-index", "HEAD", "--", *(f":/{pattern}" for pattern in patterns))


def _paths(names: bytes) -> list[Path]:
    top = Path(os.fsdecode(_git("rev-parse", "--show-toplevel").rstrip(b"\n")))
    return [top / os.fsdecode(name) for name in names.split(b"\0") if name]


def _commit_of(ref: str) -> str:
    return _git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()


def _git(*words: str, fine: Container[int] = (0,)) -> bytes:
    try:
        done = subprocess.run(["git", *words], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise SetupError(f"git cannot be run: {error.strerror}") from None
    if done.returncode not in fine:
        said = done.stderr.decode(errors="replace").partition("\n")[0]
        raise SetupError(f"git says: {said}")
    return done.stdout
