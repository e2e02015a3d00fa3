"""The JSON Schema of the registry's files."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow


class _LenientSchema(GenerateJsonSchema):
    """Accepts what the loader accepts, so that an editor underlines only real mistakes."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": ["string", "number", "boolean"]}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]} if "items" in listed else listed

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        return _in_any_case(super().enum_schema(schema))

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return _in_any_case(super().literal_schema(schema))


def _in_any_case(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
        schema["enum"] = list(dict.fromkeys([*schema["enum"], *map(str.lower, schema["enum"])]))
    return schema


def json_schema(file: str) -> dict[str, Any]:
    """Returns the JSON Schema of one kind of file: `workflow` or `platform`."""
    model = Workflow if file == "workflow" else Platform
    schema = model.model_json_schema(schema_generator=_LenientSchema)
    required = [key for key in schema.get("required", ()) if key != "name"]
    extras = {"required": required, "patternProperties": {"^x-": {}}}
    return {"$schema": _LenientSchema.schema_dialect, **schema, **extras}
