"""Read the files of a suite: as text in any usual encoding, or as YAML or JSON with the line of each value."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.json import MAX_DEPTH, TOO_DEEP, KeyPath, loads
from forge_lcdl._util.text import quote

MAX_BYTES = 64 * 2**20
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[{}\[\],\n]|[^\s{}\[\],:"]+')
# Read as a number only what JSON would, so that 0123, 12:30 and dates stay text.
_YAML_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99}|(?=\.[0-9]))(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_YAML_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_YAML_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))}


def check_size(path: Path, limit: int, limit_in_words: str) -> None:
    """Raise SetupError if the file cannot be read, or is over the limit."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise SetupError(f"{display_path(path)}: it is not a file")
        path.open("rb").close()
    except OSError as error:
        raise SetupError(f"{display_path(path)}: cannot read it: {error.strerror}") from None
    if size > limit:
        raise SetupError(f"{display_path(path)}: it is over the limit of {limit_in_words}")


def read_text(path: Path) -> tuple[str, list[str]]:
    """Return the file's text with every line end as a newline, and a warning if it was taken for Windows-1252."""
    return decode(path.read_bytes(), display_path(path))


def decode(data: bytes, name: str, encoding: str | None = None, way_out: str = "") -> tuple[str, list[str]]:
    """Decode the bytes of the file called `name`, as `read_text` does. Raises SetupError, which ends in `way_out`."""
    from bs4.dammit import UnicodeDammit  # It is slow to import.

    offered = [encoding] if encoding else [json.detect_encoding(data), "cp1252"]
    decoded = UnicodeDammit(data, user_encodings=offered)
    text = decoded.unicode_markup or ""
    # The library goes on to ask whichever detector is installed, so only what a byte-order mark or we named is taken.
    marked = decoded.detector.sniffed_encoding
    is_named = decoded.original_encoding in map(decoded.find_codec, [marked] if marked else offered)
    advice = f"save it as UTF-8{way_out}"
    if text and (decoded.contains_replacement_characters or not is_named):
        tried = marked or encoding or "UTF-8, UTF-16 or Windows-1252"
        raise SetupError(f"{name}: it is not a text file in {tried}; {advice}")
    warnings = []
    if decoded.original_encoding == "cp1252" and not encoding:
        warnings.append(f"{name} is not UTF-8, so it was read as cp1252; if that garbles it, {advice}")
    return text.replace("\r\n", "\n").replace("\r", "\n"), warnings


def lines_of(text: str) -> Iterator[str]:
    """Yield each line with its end. `str.splitlines` would also break at form feeds, and copy the whole text."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


@dataclass
class Document:
    """Hold a file's data, its name as messages show it, and the line of each value by its path."""

    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def where(self, *path: str | int) -> str:
        """Return the file and line of the value at this path, or of the nearest value that holds it."""
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.name}:{self.lines.get(path, 1)}"


def read_document(path: Path, mistakes: Mistakes) -> Document:
    """Read a file. A repeated key is added to `mistakes`, and whatever leaves the file unreadable is raised."""
    check_size(path, MAX_BYTES, "64 MiB for a suite file")
    text, warnings = read_text(path)
    document = Document(display_path(path), warnings=warnings)
    if path.suffix.lower() == ".json":
        _read_json(text, document, mistakes)
    else:
        _YamlReader(document, mistakes).read(text)
    return document


def _read_json(text: str, document: Document, mistakes: Mistakes) -> None:
    try:
        if text.strip():
            document.data = loads(text)
    except json.JSONDecodeError as error:
        raise SetupError(f"{document.name}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValueError as error:
        _find_json_lines(text, document, mistakes)
        mistakes.raise_if_any()
        raise SetupError(f"{document.name}: {error}") from None
    _find_json_lines(text, document, mistakes)


def _find_json_lines(text: str, document: Document, mistakes: Mistakes) -> None:
    """Fill in `document.lines` by walking the text's tokens, since the json module keeps no positions."""
    line = 1
    # In `path`, None stands for a key that is still to come.
    path: list[Any] = []
    for found in _JSON_TOKEN.finditer(text):
        token = found.group()
        if token == "\n":
            line += 1
        elif token in ("}", "]"):
            del path[-1:]
        elif token == "," and path:
            if isinstance(path[-1], int):
                path[-1] += 1
            else:
                path[-1] = None
        elif path and path[-1] is None:
            try:
                path[-1] = json.loads(token) if "\\" in token else token[1:-1]
            except ValueError:
                return
            if tuple(path) in document.lines:
                mistakes.add(f"{document.name}:{line}", f"the key {quote(path[-1])} is repeated")
                return
            document.lines[tuple(path)] = line
        else:
            document.lines.setdefault(tuple(path), line)
            if token == "{":
                path.append(None)
            elif token == "[":
                path.append(0)
            if len(path) > MAX_DEPTH:
                raise SetupError(f"{document.name}:{line}: {TOO_DEEP}")
            if token.lstrip("-") in ("NaN", "Infinity"):
                raise SetupError(f"{document.name}:{line}: {token} is not a JSON number")


@dataclass
class _Node:
    """Hold a value, with the size and depth that it would have if every alias were written out."""

    value: Any
    size: int
    height: int = 0
    anchor: str | None = None
    key: str | None = None
    merged: dict[str, Any] = field(default_factory=dict)


class _YamlReader:
    """Build values from the events of PyYAML's parser.

    PyYAML's own loaders recurse, let aliases expand without limit, and follow YAML 1.1 in reading `no` as false.
    """

    def __init__(self, document: Document, mistakes: Mistakes) -> None:
        self._document = document
        self._mistakes = mistakes
        self._open: list[_Node] = []
        self._path: list[str | int] = []
        self._anchors: dict[str, _Node] = {}
        self._line = 1
        self._size = 0

    def read(self, text: str) -> None:
        import yaml

        documents = 0
        try:
            for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
                if event.start_mark:
                    self._line = event.start_mark.line + 1
                if isinstance(event, yaml.CollectionEndEvent):
                    node = self._open.pop()
                    if node.merged:
                        node.value = {**node.merged, **node.value}
                    self._close(node)
                elif isinstance(event, yaml.NodeEvent):
                    self._begin(event, type(event).__name__.removesuffix("Event"))
                elif isinstance(event, yaml.DocumentStartEvent):
                    documents += 1
                    if documents > 1:
                        raise self._error("a file holds one suite, but a second YAML document starts here")
        except yaml.MarkedYAMLError as error:
            if error.problem_mark:
                self._line = error.problem_mark.line + 1
            # PyYAML's scanner reads ahead, so it may reach its own limit on depth before we reach ours.
            if "nesting depth" in str(error.problem):
                raise self._error(TOO_DEEP) from None
            cause = f"not valid YAML: {error.problem}"
            if error.context_mark:
                cause += f" {error.context} from line {error.context_mark.line + 1}"
            raise self._error(cause) from None
        except yaml.reader.ReaderError as error:
            self._line = text.encode()[: error.position].count(b"\n") + 1
            raise self._error(f"not valid YAML: {error.reason}") from None

    def _begin(self, event: Any, kind: str) -> None:
        if getattr(event, "tag", None) not in _YAML_TAGS:
            raise self._error(f"the YAML tag {event.tag} is not supported")
        if self._open:
            parent = self._open[-1]
            if parent.key is not None:
                self._path.append(parent.key)
            elif isinstance(parent.value, list):
                self._path.append(len(parent.value))
            else:
                self._take_key(parent, event, kind)
                return
        self._document.lines.setdefault(tuple(self._path), self._line)
        if kind == "Scalar":
            self._take_scalar(event)
        elif kind == "Alias":
            self._take_alias(event)
        else:
            empty: Any = {} if kind == "MappingStart" else []
            self._open.append(_Node(empty, self._count(1), height=1, anchor=event.anchor))
            self._check_depth(0)

    def _take_key(self, parent: _Node, event: Any, kind: str) -> None:
        if kind != "Scalar":
            raise self._error("a key must be plain text; quote a value that starts with { or [")
        if event.value in parent.value:
            self._mistakes.add(f"{self._document.name}:{self._line}", f"the key {quote(event.value)} is repeated")
        parent.key = event.value
        parent.size += self._count(len(event.value))
        self._document.lines[(*self._path, event.value)] = self._line

    def _take_scalar(self, event: Any) -> None:
        value = event.value
        is_unquoted = event.implicit[0]
        if is_unquoted and not event.tag:
            value = _plain_value(value)
        self._close(_Node(value, self._count(len(event.value) + 1), anchor=event.anchor))

    def _take_alias(self, event: Any) -> None:
        node = self._anchors.get(event.anchor)
        if node is None:
            raise self._error(f"the alias *{event.anchor} has no complete anchor before it")
        self._check_depth(node.height)
        # Count the alias twice over, since each of its values would also need punctuation if it were written out.
        self._close(_Node(node.value, self._count(node.size, times=2), node.height))

    def _close(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        if not self._open:
            self._document.data = node.value
            return
        parent = self._open[-1]
        self._path.pop()
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if parent.key is None:
            parent.value.append(node.value)
        elif parent.key == "<<":
            parts = node.value if isinstance(node.value, list) else [node.value]
            for part in parts:
                if not isinstance(part, dict):
                    raise self._error("<< merges mappings only")
                parent.merged = {**part, **parent.merged}
        else:
            parent.value[parent.key] = node.value
        parent.key = None

    def _count(self, size: int, times: int = 1) -> int:
        self._size += size * times
        if self._size > MAX_BYTES:
            raise self._error("YAML aliases expand past the limit of 64 MiB for a suite file")
        return size

    def _check_depth(self, below: int) -> None:
        if len(self._open) + below > MAX_DEPTH:
            raise self._error(TOO_DEEP)

    def _error(self, cause: str) -> SetupError:
        return SetupError(f"{self._document.name}:{self._line}: {cause}")


def _plain_value(text: str) -> Any:
    """Read an unquoted YAML scalar as a boolean, null or a number, or else leave it as text."""
    if text in _YAML_WORDS:
        return _YAML_WORDS[text]
    number = _YAML_NUMBER.fullmatch(text)
    if not number:
        return text
    _, fraction, exponent = number.groups()
    if fraction or exponent:
        return float(text)
    return int(text)
