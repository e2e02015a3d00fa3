"""The strict base class of the registry's models, and field types that accept shorthands."""

import re
from typing import Annotated, Any, ClassVar, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue

from notebook_platform.base.errors import suggest

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(
    r"\s*(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)"
)


class Model(BaseModel):
    """A frozen model that refuses unknown keys. A field's docstring is its documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        # A key whose items were all commented out reads as null, and means the same as no key.
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


class Abbreviated(Model):
    """A model for which bare text stands for one of its keys."""

    bare_key: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {cls.bare_key: data} if isinstance(data, str) else data

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: Any, handler: GetJsonSchemaHandler, /
    ) -> JsonSchemaValue:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema)["type"] = ["string", "object"]
        return schema


def short_for(key: str, input_type: Any, bare: Any = str) -> BeforeValidator:
    """Returns a validator that reads a value of the `bare` type as `{key: value}`."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, bare) else value,
        json_schema_input_type=input_type,
    )


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text):
        raise ValueError(f'"{value}" is not a duration. Write it like 30s, 10m, 2h or 1h30m.')
    return sum(float(count) * _SECONDS[unit if unit == "ms" else unit[0]] for count, unit in parts)


def _name(text: str) -> str:
    if not text.strip() or len(text) > 200 or re.search(r"[\x00-\x1f]", text):
        raise ValueError("A name is one line of 1 to 200 characters.")
    return text


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        raise ValueError(f'"{name}" is not an IANA time zone. {hint}') from None
    return name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Item = TypeVar("Item")

Duration = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str | float)]
"""Seconds, written as a number or like `1h30m`."""
Name = Annotated[str, AfterValidator(_name)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Many = Annotated[tuple[Item, ...], BeforeValidator(_listed)]
"""A list, where a lone item stands for a list of one."""
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
