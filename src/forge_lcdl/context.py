"""Build context packs: the files of a repository that matter most to a task, within a budget."""

import codecs
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path
from typing import TYPE_CHECKING

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

__all__ = ["ContextItem", "ContextPack", "build_context_pack"]

SECRET_FILES = (".env", ".env.*", "*.env", "*secret*", "*.pem", "*.key", "id_rsa*", "id_ed25519*", "credentials.json")
_GENERATED = (
    ".git",
    ".hg",
    ".svn",
    ".tox",
    ".nox",
    ".venv",
    ".hypothesis",
    ".*_cache",
    "__pycache__",
    "node_modules",
    "*.egg-info",
    "*.dist-info",
    "*.pyc",
    "*_pb2.py",
    "*.min.js",
    "*.min.css",
    "*.map",
    "*.lock",
    "package-lock.json",
)
_BUILD_FOLDERS = {"build", "dist", "htmlcov"}
_IS_SECRET = re.compile("|".join(map(translate, SECRET_FILES)), re.I)
_IS_GENERATED = re.compile("|".join(map(translate, _GENERATED)), re.I)
_SAYS_GENERATED = re.compile(r"^\s*(#|//|/?\*|<!--).*(@generated|(?i:generated.*do not edit))", re.M)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
_IDENTIFIER = re.compile(r"\w*[^\W_](?:_|(?<=[a-z])[A-Z])\w+")  # snake_case or camelCase
_ENDING = re.compile(r"(?<=\w{4})(ing|ed|es|s)$|(?<=\w{2}[^s])s$")
_FILLER = frozenset(
    re.findall(r"\w+", "the and for with that this then its into from when not are was should must add fix make update")
)
# Only this much of a file is read to rank it.
_SAMPLE_BYTES = 256 * 1024


@dataclass(frozen=True)
class ContextItem:
    """Hold one file of a context pack."""

    path: str
    """The file's POSIX path from the root."""
    content: str
    """The file's text, or its start if it is truncated."""
    score: float
    """How relevant the file is, compared with the others in its pack. Higher is better."""
    truncated: bool
    """Whether the budget ran out inside this file."""


@dataclass(frozen=True)
class ContextPack:
    """Hold the files to show a model for a task. Get one from `build_context_pack`."""

    task: str
    """The task that the files were ranked for."""
    budget_chars: int
    """The most that the items may hold together. In spite of the name, it counts bytes of UTF-8."""
    items: Sequence[ContextItem]
    """The files that were taken, the most relevant first."""
    excluded_files: Mapping[str, str]
    """The reason for each path that was left out. A folder's path ends in a slash."""

    @property
    def included_files(self) -> list[str]:
        """List the paths of the items, the most relevant first."""
        return [item.path for item in self.items]

    @property
    def actual_content_utf8_bytes(self) -> int:
        """Count how much of the budget the items use."""
        return sum(len(item.content.encode()) for item in self.items)


@dataclass(frozen=True, slots=True)
class _Candidate:
    path: str
    length: int
    in_text: Mapping[str, int]
    in_path: frozenset[str]


def build_context_pack(task: str, root: StrPath, budget_chars: int = 60_000) -> ContextPack:
    """Rank the text files under `root` by the task's keywords, and take them up to a budget of UTF-8 bytes."""
    base = Path(root).resolve()
    if not base.is_dir():
        raise SetupError(f"{root} is not a folder")
    if budget_chars < 0:
        raise SetupError(f"budget_chars must not be negative, but is {budget_chars}")
    excluded: dict[str, str] = {}
    candidates = _candidates(base, _keywords(task), excluded)
    items = _fill_budget(base, _ranked(candidates, task), budget_chars, excluded)
    return ContextPack(task, budget_chars, items, dict(sorted(excluded.items())))


def _candidates(base: Path, keywords: Sequence[str], excluded: dict[str, str]) -> list[_Candidate]:
    """Count the keywords in each text file. No text is kept, so that memory use follows the budget."""
    candidates = []
    for path in _files(base, excluded):
        text = _read(base, path, _SAMPLE_BYTES, excluded)
        if text is None:
            continue
        if _SAYS_GENERATED.search(text, 0, 500):
            excluded[path] = "generated"
            continue
        lowered = text.lower()
        in_text = {word: count for word in keywords if (count := lowered.count(word))}
        in_path = frozenset(word for word in keywords if word in path.lower())
        candidates.append(_Candidate(path, len(text), in_text, in_path))
    return candidates


def _fill_budget(
    base: Path, ranked: Sequence[tuple[float, str]], budget: int, excluded: dict[str, str]
) -> list[ContextItem]:
    """Take files in order until the budget is spent. The last one may be cut."""
    items = []
    left = budget
    for score, path in ranked:
        if score <= 0:
            excluded[path] = "no keyword"
            continue
        if left <= 0:
            excluded[path] = "over budget"
            continue
        content = _read(base, path, left, excluded)
        if content is None:
            continue
        size = len(content.encode())
        is_cut = size < (base / path).stat().st_size
        left = 0 if is_cut else left - size
        if content:
            items.append(ContextItem(path, content, round(score, 3), is_cut))
        else:
            excluded[path] = "over budget" if is_cut else "empty"
    return items


def _keywords(task: str) -> list[str]:
    """List the task's identifiers and their parts. Endings are dropped, so that `totals` also finds `total`."""
    keywords = set()
    for found in _IDENTIFIER.findall(task) + _WORD.findall(task):
        word = found.lower()
        is_too_short = len(word) <= 2 and word.isascii()
        if not is_too_short and word not in _FILLER:
            keywords.add(_ENDING.sub("", word))
    return sorted(keywords)


def _ranked(candidates: Sequence[_Candidate], task: str) -> list[tuple[float, str]]:
    """Rank files by BM25, with a bonus for a keyword in the path, and a larger one for a file that the task names."""
    files_with = Counter(word for each in candidates for word in each.in_path.union(each.in_text))
    rarity = {word: math.log(1 + (len(candidates) - count + 0.5) / (count + 0.5)) for word, count in files_with.items()}
    total_length = sum(each.length for each in candidates)
    usual_length = total_length / len(candidates) if total_length else 1.0
    named = [f"/{name}" for name in re.findall(r"[\w./-]+\.\w+", task)]

    def score(each: _Candidate) -> float:
        damping = 1.2 * (0.25 + 0.75 * each.length / usual_length)
        in_text = math.fsum(rarity[word] * 2.2 * count / (count + damping) for word, count in each.in_text.items())
        in_path = math.fsum(3 * rarity[word] for word in each.in_path)
        total = in_text + in_path
        if f"/{each.path}".endswith(tuple(named)):
            total += 100
        return total

    scored = [(score(each), each.path) for each in candidates]
    return sorted(scored, key=lambda pair: (-pair[0], pair[1]))


def _files(base: Path, excluded: dict[str, str]) -> Iterator[str]:
    """Yield the paths of the files worth reading, and note the others in `excluded` with the reason."""
    waiting: list[tuple[str, tuple[tuple[str, GitIgnoreSpec], ...]]] = [("", ())]
    while waiting:
        folder, rules = waiting.pop()
        try:
            entries = list(os.scandir(base / folder))
        except OSError:
            excluded[folder or "./"] = "unreadable"
            continue
        links = {folder + entry.name for entry in entries if entry.is_symlink()}
        for name in (".git/info/exclude", ".gitignore"):
            if folder + name in links:
                continue
            text = _read(base, folder + name, _SAMPLE_BYTES, {})
            if text:
                rules = (*rules, (folder, _ignore_rules(text)))
        for entry in entries:
            path = folder + entry.name
            if entry.is_dir(follow_symlinks=False):
                path += "/"
            reason = _reason_to_skip(entry, path, rules, base)
            if reason:
                excluded[path] = reason
            elif path.endswith("/"):
                waiting.append((path, rules))
            else:
                yield path


def _ignore_rules(text: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            # git ignores an invalid line too.
            return False
        return True

    return GitIgnoreSpec.from_lines(filter(is_valid, text.removeprefix("\ufeff").splitlines()))


def _reason_to_skip(
    entry: os.DirEntry[str], path: str, rules: Sequence[tuple[str, "GitIgnoreSpec"]], base: Path
) -> str | None:
    if _IS_SECRET.match(entry.name):
        return "may hold a secret"
    if entry.is_symlink():
        # Never follow a link. A target inside the root is judged under its own name, which may show it to be a secret.
        target = Path(os.path.realpath(entry))
        if target.is_relative_to(base):
            return "link"
        return "link out of the root"
    if _IS_GENERATED.match(entry.name) or (path.endswith("/") and _is_built(Path(entry))):
        return "generated"
    for folder, spec in reversed(rules):
        is_ignored = spec.check_file(path.removeprefix(folder)).include
        if is_ignored:
            return "ignored"
        if is_ignored is not None:
            # A `!` rule keeps the path, whatever the folders above say.
            return None
    return None


def _is_built(folder: Path) -> bool:
    def holds(name: str) -> bool:
        return os.path.lexists(folder / name)

    if holds("pyvenv.cfg") or holds("CACHEDIR.TAG"):
        return True
    return folder.name in _BUILD_FOLDERS and not holds("__init__.py")


def _read(base: Path, path: str, limit: int, excluded: dict[str, str]) -> str | None:
    """Decode the whole characters in a file's first `limit` bytes, or note why not in `excluded` and return None."""
    try:
        status = (base / path).stat()
        if not stat.S_ISREG(status.st_mode):
            excluded[path] = "not a regular file"
            return None
        with (base / path).open("rb") as file:
            data = file.read(min(limit, status.st_size))
        if b"\0" not in data:
            decoder = codecs.getincrementaldecoder("utf-8")()
            return decoder.decode(data, final=len(data) < limit)
    except OSError:
        excluded[path] = "unreadable"
        return None
    except UnicodeDecodeError:
        pass
    excluded[path] = "binary"
    return None
