"""A pydantic model as a schema. pydantic is never imported here, as it is the user's dependency."""

from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._json import dumps, path_text
from forge_lcdl._schema import FixedSchema


class ModelSchema(FixedSchema):
    """A model's JSON Schema, which remembers the model for the sake of its own validators."""

    model: Any


def is_model(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "model_json_schema")


def as_schema(value: Any) -> Any:
    """A model's schema. Any other value stays as it is."""
    if not is_model(value):
        return value
    try:
        schema = ModelSchema(value.model_json_schema())
    except Exception as error:  # pydantic's own kinds, which cannot be named without it
        raise SetupError(f"{value.__name__} has no JSON Schema: {str(error).partition(chr(10))[0]}") from None
    schema.model = value
    return schema


def validators_problem(schema: object, output: Any) -> str | None:
    """What the model's own validators have against an output that fits its schema."""
    if not isinstance(schema, ModelSchema):
        return None
    try:
        schema.model.model_validate_json(dumps(output))
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        causes = [f"{path_text(found['loc']) or 'the output'}: {found['msg']}" for found in error.errors()]
        # pytest adds lines to a failed assert, which must not get into a request.
        return "; ".join(cause.partition("\n")[0] for cause in causes[:3])
    return None
