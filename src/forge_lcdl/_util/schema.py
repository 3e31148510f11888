"""Work out what a JSON Schema allows at each place in a value."""

import json
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from itertools import chain, product
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from forge_lcdl._util.json import KeyPath

Schema = Mapping[str, Any]


class FixedSchema(dict[str, Any]):
    """Hold a schema that won't change, so that caches can look it up without serialising it each time."""

    @cached_property
    def text(self) -> str:
        return json.dumps(self)


def schema_text(schema: Schema) -> str:
    """Serialise a schema, for use as the key of a cache."""
    if isinstance(schema, FixedSchema):
        return schema.text
    return json.dumps(schema)


@cache
def shipped_schema(name: str) -> Schema:
    """Load one of the schemas in this package's `schemas` folder."""
    path = Path(__file__).parents[1] / "schemas" / f"{name}.schema.json"
    return FixedSchema(json.loads(path.read_bytes()))


class Shape:
    """Describe what a schema says of one place in a value, looking through $ref, allOf, anyOf and oneOf."""

    def __init__(self, root: Schema, schemas: list[Any], *, follows_lists: bool = True) -> None:
        """Combine `schemas`, which are the alternatives for one place, resolving each $ref against `root`.

        Without `follows_lists`, a $ref that points into a list such as an anyOf is ignored. Prompts were recorded that
        way, so the text that describes a schema must keep to it.
        """
        self._root = root
        self._follows_lists = follows_lists
        self._branches = self._expand_each(schemas, ())
        self._children: dict[str | int, Shape] = {}

    @staticmethod
    def of(schema: Schema, *, follows_lists: bool = True) -> "Shape":
        """Return the shape of a whole value."""
        return _shape_of(schema_text(schema), follows_lists)

    def _expand_each(self, schemas: list[Any], followed: tuple[str, ...]) -> list[Schema]:
        return [branch for schema in schemas for branch in self._expand(schema, followed)]

    def _expand(self, schema: Any, followed: tuple[str, ...]) -> list[Schema]:
        """List the alternatives that `schema` allows, each as one flat schema."""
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
            # Cap the alternatives, since each part multiplies their number.
            branches = merged[:64]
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
        """Split a dotted name into keys. It stays one key, unless the schema names its parent and not itself."""
        if "." in name and name not in self.keys:
            for key in self.keys:
                if name.startswith(f"{key}."):
                    return (key, *self.at((key,)).path_of(name.removeprefix(f"{key}.")))
        return (name,)

    def at(self, path: KeyPath) -> "Shape":
        """Return the shape of the place that these keys and indexes lead to."""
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
                # None stands for a schema that allows any value.
                found.append(None)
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
        """Return whether the schema lets a value be here at all."""
        return bool(self._branches)

    @cached_property
    def types(self) -> frozenset[str]:
        """Return the JSON types that are allowed here, or an empty set if the schema doesn't say."""
        each = [_types(branch) for branch in self._branches]
        if not all(each):
            return frozenset()
        return frozenset(chain.from_iterable(each))

    @cached_property
    def choices(self) -> list[Any] | None:
        """List the only values that are allowed here, or return None if the schema doesn't list them."""
        each = [_choices(branch) for branch in self._branches]
        if not each or not all(each):
            return None
        return list(chain.from_iterable(each))

    @cached_property
    def keys(self) -> list[str]:
        """List the keys that the schema names for an object here, in its order."""
        each = [branch.get("properties", ()) for branch in self._branches]
        return list(dict.fromkeys(chain.from_iterable(each)))

    def requires(self, key: str) -> bool:
        """Return whether any alternative requires this key."""
        return any(key in branch.get("required", ()) for branch in self._branches)

    def always_requires(self, key: str) -> bool:
        """Return whether every alternative requires this key."""
        return all(key in branch.get("required", ()) for branch in self._branches)

    def says(self, keyword: str) -> Any:
        """Return the keyword's value in the first alternative that has it, or None."""
        return next((branch[keyword] for branch in self._branches if keyword in branch), None)


@lru_cache(maxsize=256)
def _shape_of(schema: str, follows_lists: bool) -> Shape:
    root = json.loads(schema)
    return Shape(root, [root], follows_lists=follows_lists)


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
    """Name a value's type as JSON Schema does, where 2.0 is an integer."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    kinds = ((bool, "boolean"), (int, "integer"), (str, "string"), (dict, "object"), (list, "array"), (tuple, "array"))
    for kind, name in kinds:
        if isinstance(value, kind):
            return name
    return "null"


ANY_SHAPE = Shape({}, [{}])
