"""Write the text of a prompt: fill its Jinja template, and describe its output's schema in plain words.

Small models echo a pasted schema, but follow a list of fields. All of this text is part of recorded requests, so it
must never change.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from forge_lcdl._util.json import dumps
from forge_lcdl._util.problems import TYPE_WORDS
from forge_lcdl._util.schema import Schema, Shape, schema_text

if TYPE_CHECKING:
    import jinja2

# Stop at this depth, since a recursive schema has no end.
_MAX_FIELD_DEPTH = 4


class TemplateError(ValueError):
    """Report that a template does not parse, or cannot be filled."""


@cache
def _environment() -> "jinja2.Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Environment(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            # `order.items` means the field, not dict's method.
            if isinstance(obj, dict) and attribute in obj:
                return obj[attribute]
            return super().getattr(obj, attribute)

    def as_json(value: Any) -> Any:
        if value is None or isinstance(value, dict | list | bool):
            return dumps(value)
        return value

    environment = Environment(undefined=StrictUndefined, finalize=as_json, keep_trailing_newline=True)
    # Otherwise a missing field named `range` or `namespace` would be filled with Jinja's own.
    environment.globals.clear()
    return environment


@lru_cache(maxsize=64)
def compile_template(source: str) -> "jinja2.Template":
    """Parse a template. Raises TemplateError, which names the line."""
    from jinja2 import TemplateSyntaxError

    try:
        return _environment().from_string(source)
    except TemplateSyntaxError as error:
        raise TemplateError(f"line {error.lineno} of the template: {error.message}") from None


def render(source: str, fields: Mapping[str, Any]) -> str:
    """Fill a template. Lists, objects, booleans and None are written as JSON. Raises TemplateError."""
    template = compile_template(source)
    try:
        return template.render(fields)
    # A template can raise whatever its expressions do.
    except Exception as error:
        raise TemplateError(str(error)) from None


def describe_output(schema: Schema) -> str:
    """Write the instruction that tells a model what to return."""
    shape = _shape_of(schema_text(schema))
    fields = describe_fields(schema)
    if not fields:
        return f"Reply with JSON only: {_type_in_words(shape)}."
    return f"Reply with JSON only: {_type_in_words(shape)} with these fields:\n{fields}".rstrip()


def describe_fields(schema: Schema) -> str:
    """Write a bullet for each field of the schema, indented by depth. The text is empty if it names no field."""
    return _describe_fields(schema_text(schema))


@lru_cache(maxsize=64)
def _describe_fields(schema: str) -> str:
    return "\n".join(_field_lines(_shape_of(schema), 0))


@lru_cache(maxsize=64)
def _shape_of(schema: str) -> Shape:
    root = json.loads(schema)
    return Shape(root, [root], follows_lists=False)


def _field_lines(shape: Shape, level: int) -> Iterator[str]:
    if "array" in shape.types:
        shape = shape.at((0,))
    indent = "  " * level
    required = shape.says("required") or ()
    for key in dict.fromkeys([*shape.keys, *required]):
        field = shape.at((key,))
        notes = [_type_in_words(field)]
        if field.says("format"):
            notes.append(field.says("format"))
        if not shape.requires(key):
            notes.append("optional")
        line = f"{indent}- {key} ({', '.join(notes)})"
        description = field.says("description")
        if description:
            line += f": {description}"
        yield line
        if level < _MAX_FIELD_DEPTH:
            yield from _field_lines(field, level + 1)


def _type_in_words(shape: Shape, nested: bool = False) -> str:
    if shape.choices:
        return "one of " + ", ".join(map(dumps, shape.choices))
    null_last = sorted(shape.types, key=lambda name: (name == "null", name))
    words = [TYPE_WORDS[name] for name in null_last]
    if "array" in shape.types and not nested and shape.at((0,)).types:
        words[0] = f"a list, each item {_type_in_words(shape.at((0,)), nested=True)}"
    return " or ".join(words) or "any value"
