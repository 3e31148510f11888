"""Checking values against a JSON Schema, and asking a schema what it allows."""

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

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


class InvalidSchemaError(ValueError):
    pass


class Problem(NamedTuple):
    """One thing that is wrong at one place in a value."""

    path: KeyPath
    cause: str
    # For code that treats some problems apart: the schema's keyword that was broken, or a name of our own.
    kind: str = ""
    # The cause without the offending value, where it quotes one.
    rule: str = ""

    def __str__(self) -> str:
        return f"{path_text(self.path)}: {self.cause}" if self.path else self.cause


class FixedSchema(dict[str, Any]):
    """A schema that won't change, so that what was compiled of it is found again without serialising it."""

    @cached_property
    def text(self) -> str:
        return json.dumps(self)


def schema_text(schema: Schema) -> str:
    return schema.text if isinstance(schema, FixedSchema) else json.dumps(schema)


@cache
def shipped_schema(name: str) -> Schema:
    return FixedSchema(json.loads((Path(__file__).parent / "schemas" / f"{name}.schema.json").read_bytes()))


def validator(schema: Schema) -> "jsonschema_rs.Validator":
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


def problems(schema: Schema, value: Any) -> list[Problem]:
    """What keeps `value` from fitting `schema`, in the order of their paths."""
    compiled = validator(schema)
    try:
        if compiled.is_valid(value):
            return []
        found = [problem for error in islice(compiled.iter_errors(value), 200) for problem in _word(error, schema)]
    except ValueError as error:
        return [Problem((), f"not JSON data ({one_line(str(error))})")]
    return sorted(found, key=lambda problem: ([str(part).zfill(9) for part in problem.path], problem.cause))


def _word(error: "jsonschema_rs.ValidationError", schema: Schema) -> Iterator[Problem]:
    # Our own words, not the library's: they go into re-asks, which recordings depend on.
    path, keyword, detail = tuple(error.instance_path), error.kind.name, error.kind.as_dict()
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
    elif keyword == "pattern":
        wanted = "more than white space" if detail["pattern"] == r"\S" else f"text like /{detail['pattern']}/"
    elif keyword == "uniqueItems":
        wanted = "a list without repeats"
    elif keyword in _LIMIT_WORDS:
        wanted = _LIMIT_WORDS[keyword].format(detail["limit"])
    else:
        wanted = f"what the schema's {keyword} allows"
    yield Problem(path, f"must be {wanted}, not {quote(error.instance, 60)}", keyword, rule=f"must be {wanted}")


class Shape:
    """What a schema says of one place in a value, seen through $ref, allOf, anyOf and oneOf."""

    def __init__(self, root: Schema, schemas: list[Any]) -> None:
        self._root = root
        self._branches = [branch for schema in schemas for branch in self._expand(schema, ())]
        self._children: dict[str | int, Shape] = {}

    @staticmethod
    def of(schema: Schema) -> "Shape":
        return _shape_of(schema_text(schema))

    def _expand(self, schema: Any, followed: tuple[str, ...]) -> list[Schema]:
        """The alternatives that `schema` allows, each as one flat schema."""
        if not isinstance(schema, Mapping):
            return [{}]
        parts = [self._expand(part, followed) for part in schema.get("allOf", ())]
        if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
            parts.append(self._expand(self._resolve(reference), (*followed, reference)))
        if alternatives := [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
            parts.append([branch for part in alternatives for branch in self._expand(part, followed)])
        branches: list[Schema] = [schema]
        for part in parts:
            branches = [_merge(branch, other) for branch in branches for other in part][:64]
        return branches

    def _resolve(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
        return target

    def at(self, path: KeyPath) -> "Shape":
        shape = self
        for step in path:
            if step not in shape._children:
                shape._children[step] = Shape(self._root, shape._schemas_at(step))
            shape = shape._children[step]
        return shape

    def _schemas_at(self, step: str | int) -> list[Any]:
        container = "array" if isinstance(step, int) else "object"
        found = []
        for branch in self._branches:
            if container not in (_types(branch) or [container]):
                continue
            if isinstance(step, int):
                found.append(None if "prefixItems" in branch else branch.get("items"))
            elif step in branch.get("properties", ()):
                found.append(branch["properties"][step])
            elif "patternProperties" in branch:
                found.append(None)
            elif branch.get("additionalProperties") is not False:
                found.append(branch.get("additionalProperties"))
        return found

    @property
    def is_possible(self) -> bool:
        return bool(self._branches)

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types allowed here; empty where the schema doesn't say."""
        each = [_types(branch) for branch in self._branches]
        return frozenset(name for names in each for name in names) if all(each) else frozenset()

    @cached_property
    def choices(self) -> list[Any] | None:
        """The only values allowed here, if the schema lists them."""
        each = [_choices(branch) for branch in self._branches]
        return [choice for choices in each for choice in choices] if each and all(each) else None

    @cached_property
    def keys(self) -> list[str]:
        return list({key: None for branch in self._branches for key in branch.get("properties", ())})

    def requires(self, key: str) -> bool:
        return any(key in branch.get("required", ()) for branch in self._branches)

    def says(self, keyword: str) -> Any:
        return next((branch[keyword] for branch in self._branches if keyword in branch), None)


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
    return [None] if schema.get("type") == "null" else list(schema.get("enum", ()))


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type")
    return [declared] if isinstance(declared, str) else declared or [json_type(choice) for choice in _choices(schema)]


def json_type(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    kinds = ((bool, "boolean"), (int, "integer"), (str, "string"), (dict, "object"), (list, "array"), (tuple, "array"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "null")


ANY_SHAPE = Shape({}, [{}])
