"""Write the text of a prompt: fill its Jinja template, and describe its output's schema in plain words.

Small models echo a pasted schema, but follow a list of fields. All of this text is part of recorded requests, so it
must never change.
"""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, cast

from forge_lcdl._util.json import KeyPath, dumps
from forge_lcdl._util.problems import TYPE_WORDS
from forge_lcdl._util.schema import Schema, Shape
from forge_lcdl._util.text import quote

if TYPE_CHECKING:
    import jinja2

# Stop at this depth, since a recursive schema has no end.
_MAX_FIELD_DEPTH = 4
# These filters loop as `for` does. `list` is left out, since it is how a template asks for letters on purpose.
_LOOPING_FILTERS = {"batch", "groupby", "join", "map", "reject", "rejectattr", "select", "selectattr", "sort", "unique"}


class TemplateError(ValueError):
    """Report that a template does not parse, or cannot be filled."""

    # This is the field at fault, where one is known.
    path: KeyPath = ()


class _LoopOverTextError(Exception):
    """Carry the text that a template was about to take apart."""


def _not_text(value: Any) -> Any:
    if isinstance(value, str) and value:
        raise _LoopOverTextError(value)
    return value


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
    environment.filters["_not_text"] = _not_text
    return environment


@lru_cache(maxsize=64)
def compile_template(source: str) -> "jinja2.Template":
    """Parse a template. Raises TemplateError, which names the line."""
    from jinja2 import TemplateSyntaxError, nodes

    def guarded(items: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(items, "_not_text", [], [], None, None, lineno=items.lineno, environment=_environment())

    try:
        tree = _environment().parse(source)
        # Jinja has no hook for a loop, so a filter is put around whatever one takes its items from.
        for node in list(tree.find_all((nodes.For, nodes.Filter))):
            if isinstance(node, nodes.For):
                node.iter = guarded(cast("nodes.Expr", node.iter))
            elif isinstance(node, nodes.Filter) and node.name in _LOOPING_FILTERS and node.node:
                node.node = guarded(node.node)
        return _environment().from_string(tree)
    except TemplateSyntaxError as error:
        raise TemplateError(f"line {error.lineno} of the template: {error.message}") from None


def render(source: str, fields: Mapping[str, Any]) -> str:
    """Fill a template. Lists, objects, booleans and None are written as JSON. Raises TemplateError."""
    template = compile_template(source)
    try:
        return template.render(fields)
    except _LoopOverTextError as loop:
        text = str(loop)
        advice = "give it a list, as a .jsonl dataset can, or add `| list` if letters are meant"
        refusal = TemplateError(f"it loops over the text {quote(text, 60)} a letter at a time; {advice}")
        holders = [key for key, value in fields.items() if value == text]
        holders += [key for key, value in fields.items() if dumps(text)[1:-1] in dumps(value)]
        refusal.path = tuple(holders[:1])
        raise refusal from None
    # A template can raise whatever its expressions do.
    except Exception as error:
        raise TemplateError(str(error)) from None


def describe_output(schema: Schema) -> str:
    """Write the instruction that tells a model what to return."""
    shape = Shape.of(schema, follows_lists=False)
    fields = describe_fields(schema)
    if not fields:
        return f"Reply with JSON only: {_type_in_words(shape)}."
    return f"Reply with JSON only: {_type_in_words(shape)} with these fields:\n{fields}".rstrip()


def describe_fields(schema: Schema) -> str:
    """Write a bullet for each field of the schema, indented by depth. The text is empty if it names no field."""
    return _describe_fields(Shape.of(schema, follows_lists=False))


@lru_cache(maxsize=64)
def _describe_fields(shape: Shape) -> str:
    return "\n".join(_field_lines(shape, 0))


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
