"""Users' prompt templates: sandboxed, and strict about missing fields."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from forge_lcdl._json import dumps

if TYPE_CHECKING:
    import jinja2


class TemplateError(ValueError):
    """A template does not parse, or cannot be filled."""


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
    except Exception as error:  # a template can raise whatever its expressions do
        raise TemplateError(str(error)) from None
