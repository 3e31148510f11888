"""Write files so that a crash never leaves half of one, and resolve and display their paths."""

import errno
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import quote

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, chunks: Iterable[str]) -> None:
    """Replace `path` with this UTF-8 text, making missing folders. Raises OSError."""
    target = Path(path).resolve()
    check_writable(target)
    partial = target.with_name(f".lcdl-{os.urandom(6).hex()}.tmp")
    try:
        with partial.open("x", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Make the file's folder, and raise OSError if the file could not be written there."""
    if path.is_dir():
        raise OSError(errno.EINVAL, "it is a folder")
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, f"{display_path(path.parent)} is not a folder") from None
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def display_path(path: StrPath) -> str:
    """Write a path as a user would type it in the working folder."""
    full = Path(path).absolute()
    here = Path.cwd()
    if full.is_relative_to(here):
        return full.relative_to(here).as_posix()
    return full.as_posix()


def project_root(start: Path) -> Path:
    """Find the nearest folder at or above `start` that has a project's configuration, or else return `start`."""
    names = ("pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg", "setup.py")
    for folder in (start, *start.parents):
        if any((folder / name).is_file() for name in names):
            return folder
    return start


def path_from(folder: Path, path: StrPath) -> Path:
    """Resolve a path that a suite gives, with either kind of slash, against `folder`."""
    portable = os.fspath(path).replace("\\", "/")
    if "\0" in portable:
        raise SetupError(f"{quote(portable)} is not a path")
    return (folder / Path(portable).expanduser()).resolve()


def path_for(pattern: StrPath, suite_id: str) -> Path:
    """Resolve a path from the flags, filling in `{suite}` with a name that cannot leave its folder."""
    name = re.sub(r"[^\w.@+ -]|^\.", lambda found: f"%{ord(found.group()):02X}", suite_id)
    return Path(os.fspath(pattern).replace("{suite}", name)).expanduser().absolute()


def refuse_if_too_large(path: StrPath, name: str) -> None:
    """Raise SetupError for a recording or report that is too large to read. `name` is what the error calls it."""
    if Path(path).stat().st_size > 2**30:
        raise SetupError(f"{name} is over the limit of 1 GiB; give each suite a file of its own, or use fewer cases")


def cache_folder(start: Path) -> Path:
    """Give the project's folder for what stays on this machine. `make_cache_folder` creates it."""
    return project_root(start) / ".lcdl_cache"


def make_cache_folder(folder: Path) -> None:
    """Create the folder, and have git ignore all of it. Raises OSError."""
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
