"""Checking values against a JSON Schema, and asking a schema what it allows."""

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from forge_lcdl._branches import nearest_causes
from forge_lcdl._json import KeyPath, path_text
from forge_lcdl._text import listing, one_line, quote, suggestion

if TYPE_CHECKING:
    import jsonschema_rs

Schema = Mapping[str, Any]

TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "an object",
    "string": "text",
}
_LIMIT_WORDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "above {}",
    "exclusiveMaximum": "below {}",
    "minLength": "at least {} characters long",
    "maxLength": "at most {} characters long",
    "minItems": "a list of at least {}",
    "maxItems": "a list of at most {}",
    "minProperties": "an object with at least {} keys",
    "maxProperties": "an object with at most {} keys",
}
# What the wording of each keyword's error needs from the library.
_DETAILS = {
    "additionalProperties": "unexpected",
    "required": "property",
    "type": "types",
    "enum": "options",
    "const": "expected_value",
    "pattern": "pattern",
    **dict.fromkeys(_LIMIT_WORDS, "limit"),
}


class InvalidSchemaError(ValueError):
    """The schema itself is not a valid JSON Schema."""


class Problem(NamedTuple):
    """One thing that is wrong at one place in a value."""

    path: KeyPath
    cause: str
    # For code that treats some problems apart: the schema's keyword that was broken, or a name of our own.
    kind: str = ""
    # The cause without the offending value, where it quotes one.
    rule: str = ""

    def __str__(self) -> str:
        if not self.path:
            return self.cause
        return f"{path_text(self.path)}: {self.cause}"


class FixedSchema(dict[str, Any]):
    """A schema that won't change, so that what was compiled of it is found again without serialising it."""

    @cached_property
    def text(self) -> str:
        return json.dumps(self)


def schema_text(schema: Schema) -> str:
    """The schema as JSON, which is the key of every cache here."""
    if isinstance(schema, FixedSchema):
        return schema.text
    return json.dumps(schema)


@cache
def shipped_schema(name: str) -> Schema:
    """One of the schemas in this package's `schemas` folder."""
    path = Path(__file__).parent / "schemas" / f"{name}.schema.json"
    return FixedSchema(json.loads(path.read_bytes()))


def validator(schema: Schema) -> "jsonschema_rs.Validator":
    """The compiled schema. Raises InvalidSchemaError."""
    return _compile(schema_text(schema))


@lru_cache(maxsize=256)
def _compile(schema: str) -> "jsonschema_rs.Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(json.loads(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = one_line(str(error).partition("\n")[0])
        if "retriev" in cause:
            cause = f"a $ref is never fetched, so put its target under $defs ({cause})"
        raise InvalidSchemaError(f"not a valid JSON Schema: {cause}") from None


def problems(
    schema: Schema, value: Any, *, in_branches: bool = False, compiled: "jsonschema_rs.Validator | None" = None
) -> list[Problem]:
    """What keeps `value` from fitting `schema`, in the order of their paths.

    With `in_branches`, a value that fits no branch of an anyOf or oneOf has the problems of the nearest branch.
    `compiled` is the schema as compiled with other options than the usual ones.
    """
    compiled = compiled or validator(schema)
    try:
        if compiled.is_valid(value):
            return []
        errors = list(islice(compiled.iter_errors(value), 200))
        if in_branches:
            errors = nearest_causes(errors)
        found: list[Problem] = []
        for error in errors:
            found.extend(_word(error, schema))
    except ValueError as error:
        return [Problem((), f"not JSON data ({one_line(str(error))})")]
    return sorted(found, key=_reading_order)


def _reading_order(problem: Problem) -> tuple[list[str], str]:
    # Padded, so that item 10 comes after item 9.
    steps = [str(part).zfill(9) for part in problem.path]
    return steps, problem.cause


def _word(error: "jsonschema_rs.ValidationError", schema: Schema) -> Iterator[Problem]:
    # Our own words, not the library's: they go into re-asks, which recordings depend on.
    path = tuple(error.instance_path)
    keyword = error.kind.name
    detail = error.kind.as_dict()
    if keyword in _DETAILS and _DETAILS[keyword] not in detail:
        # The keyword could not be applied at all, as when a pattern reaches the limit on backtracking.
        reason = one_line(str(detail.get("error", error.message)))
        cause = f"the schema's {keyword} could not be checked ({reason})"
        if keyword == "pattern":
            cause = f"the schema's pattern gave up on {quote(error.instance, 60)}, so simplify it ({reason})"
        yield Problem(path, cause, keyword)
        return
    if keyword == "additionalProperties":
        known = Shape.of(schema).at(path).keys
        for key in detail["unexpected"]:
            yield Problem((*path, key), f"unknown key {quote(key)}{suggestion(key, known)}", keyword)
        return
    if keyword == "required":
        yield Problem(path, f"{quote(detail['property'])} is missing", keyword)
        return
    if keyword in ("minLength", "minItems", "minProperties") and detail["limit"] == 1:
        yield Problem(path, "must not be empty", keyword)
        return
    if keyword == "type":
        wanted = " or ".join(TYPE_WORDS[name] for name in sorted(detail["types"]))
    elif keyword == "enum":
        wanted = f"one of {listing(map(quote, detail['options']))}"
    elif keyword == "const":
        wanted = quote(detail["expected_value"])
    elif keyword == "pattern" and detail["pattern"] == r"\S":
        wanted = "more than white space"
    elif keyword == "pattern":
        wanted = f"text like /{detail['pattern']}/"
    elif keyword == "uniqueItems":
        wanted = "a list without repeats"
    elif keyword in _LIMIT_WORDS:
        wanted = _LIMIT_WORDS[keyword].format(detail["limit"])
    else:
        wanted = f"what the schema's {keyword} allows"
    yield Problem(path, f"must be {wanted}, not {quote(error.instance, 60)}", keyword, rule=f"must be {wanted}")


class Shape:
    """What a schema says of one place in a value, seen through $ref, allOf, anyOf and oneOf."""

    def __init__(self, root: Schema, schemas: list[Any], *, follows_lists: bool = True) -> None:
        """Without `follows_lists`, a $ref into an anyOf says nothing, as recorded prompts have it."""
        self._root = root
        self._follows_lists = follows_lists
        self._branches = self._expand_each(schemas, ())
        self._children: dict[str | int, Shape] = {}

    @staticmethod
    def of(schema: Schema) -> "Shape":
        """The shape of a whole value."""
        return _shape_of(schema_text(schema))

    def _expand_each(self, schemas: list[Any], followed: tuple[str, ...]) -> list[Schema]:
        branches = []
        for schema in schemas:
            branches.extend(self._expand(schema, followed))
        return branches

    def _expand(self, schema: Any, followed: tuple[str, ...]) -> list[Schema]:
        """The alternatives that `schema` allows, each as one flat schema."""
        if not isinstance(schema, Mapping):
            return [{}]
        parts = [self._expand(part, followed) for part in schema.get("allOf", ())]
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in followed:
            parts.append(self._expand(self._resolve(reference), (*followed, reference)))
        alternatives = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        if alternatives:
            parts.append(self._expand_each(alternatives, followed))
        branches: list[Schema] = [schema]
        for part in parts:
            merged = [_merge(branch, other) for branch, other in product(branches, part)]
            branches = merged[:64]  # each part multiplies their number
        return branches

    def _resolve(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and self._follows_lists:
                target = {str(place): item for place, item in enumerate(target)}
            if not isinstance(target, Mapping):
                return None
            target = target.get(key)
        return target

    def path_of(self, name: str) -> tuple[str, ...]:
        """The keys that a dotted name stands for. It is one key, unless the schema names its parent and not itself."""
        if "." in name and name not in self.keys:
            for key in self.keys:
                if name.startswith(f"{key}."):
                    return (key, *self.at((key,)).path_of(name.removeprefix(f"{key}.")))
        return (name,)

    def at(self, path: KeyPath) -> "Shape":
        """The shape of the place that these keys and indexes lead to."""
        shape = self
        for step in path:
            if step not in shape._children:
                shape._children[step] = Shape(self._root, shape._schemas_at(step), follows_lists=self._follows_lists)
            shape = shape._children[step]
        return shape

    def _schemas_at(self, step: str | int) -> list[Any]:
        container = "array" if isinstance(step, int) else "object"
        found: list[Any] = []
        for branch in self._branches:
            types = _types(branch)
            if types and container not in types:
                continue
            if isinstance(step, int) and "prefixItems" in branch:
                found.append(None)  # which allows any value
            elif isinstance(step, int):
                found.append(branch.get("items"))
            elif step in branch.get("properties", ()):
                found.append(branch["properties"][step])
            elif "patternProperties" in branch:
                found.append(None)
            elif branch.get("additionalProperties") is not False:
                found.append(branch.get("additionalProperties"))
        return found

    @property
    def is_possible(self) -> bool:
        """Whether the schema lets a value be here at all."""
        return bool(self._branches)

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types allowed here; empty where the schema doesn't say."""
        each = [_types(branch) for branch in self._branches]
        if not all(each):
            return frozenset()
        return frozenset(chain.from_iterable(each))

    @cached_property
    def choices(self) -> list[Any] | None:
        """The only values allowed here, if the schema lists them."""
        each = [_choices(branch) for branch in self._branches]
        if not each or not all(each):
            return None
        return list(chain.from_iterable(each))

    @cached_property
    def keys(self) -> list[str]:
        """The keys that the schema names for an object here, in its order."""
        each = [branch.get("properties", ()) for branch in self._branches]
        return list(dict.fromkeys(chain.from_iterable(each)))

    def requires(self, key: str) -> bool:
        """Whether any alternative requires this key."""
        return any(key in branch.get("required", ()) for branch in self._branches)

    def always_requires(self, key: str) -> bool:
        """Whether every alternative does."""
        return all(key in branch.get("required", ()) for branch in self._branches)

    def says(self, keyword: str) -> Any:
        """The keyword's value in the first alternative that has it, or None."""
        for branch in self._branches:
            if keyword in branch:
                return branch[keyword]
        return None


@lru_cache(maxsize=256)
def _shape_of(schema: str) -> Shape:
    root = json.loads(schema)
    return Shape(root, [root])


def _merge(first: Schema, second: Schema) -> Schema:
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**second["properties"], **first["properties"]}
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged


def _choices(schema: Schema) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    if schema.get("type") == "null":
        return [None]
    return list(schema.get("enum", ()))


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type")
    if isinstance(declared, str):
        return [declared]
    return declared or [json_type(choice) for choice in _choices(schema)]


def json_type(value: Any) -> str:
    """The name of a value's type in JSON Schema, where 2.0 is an integer."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    kinds = ((bool, "boolean"), (int, "integer"), (str, "string"), (dict, "object"), (list, "array"), (tuple, "array"))
    for kind, name in kinds:
        if isinstance(value, kind):
            return name
    return "null"


ANY_SHAPE = Shape({}, [{}])
