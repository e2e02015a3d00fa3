"""The model of a workflow's `parameters` key."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from notebook_platform.registry.models.base import Lower, Model
from notebook_platform.registry.references import find_references
from notebook_platform.registry.scalars import Plain
from notebook_platform.registry.values import ValueType, type_of, typed_argument


class Parameter(Model):
    """A typed parameter. A bare value is short for `{default: value}`."""

    type: Annotated[ValueType, Lower] = ValueType.STRING
    """The type that every value is converted to. By default, the type of `default`."""
    default: Any = None
    """The value when a launch gives none; it may hold `job` references. With no default or
    formula, a launch must give one."""
    formula: str | None = None
    """Computes the default when a run starts, such as `minusDays(current_date(), 7)`."""
    description: str | None = None
    """Shown in the Launchpad and by `nbp show`."""

    @model_validator(mode="before")
    @classmethod
    def _type_from_default(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("type") or data.get("default") is None:
            return data
        default = data["default"]
        return {**data, "type": type_of(default.guess() if isinstance(default, Plain) else default)}

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default is not None and self.formula is not None:
            raise ValueError("A parameter has a default or a formula, not both. Remove one.")
        try:
            if not self.has_references:
                typed_argument(self.default, self.type)
        except ValueError as error:
            raise ValueError(f"The default {error}. Change it, or the type.") from None
        return self

    @property
    def has_references(self) -> bool:
        return isinstance(self.default, str) and bool(find_references(self.default))

    @property
    def is_required(self) -> bool:
        return self.default is None and self.formula is None


def _shorthand(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() & Parameter.model_fields.keys():
        return value
    return {"default": value}


def _parameter_name(name: str) -> str:
    if not name or not all(letter.isalnum() or letter in "_-. " for letter in name):
        raise ValueError(
            f'"{name}" cannot name a parameter. Use only letters, digits, spaces, _, - and dots.'
        )
    return name


ParameterName = Annotated[str, AfterValidator(_parameter_name)]
DeclaredParameter = Annotated[
    Parameter, BeforeValidator(_shorthand, json_schema_input_type=Parameter | Any)
]
