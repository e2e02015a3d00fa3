"""The model of a workflow's `parameters` key."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, model_validator

from notebook_platform.registry.models.base import Lower, Model
from notebook_platform.registry.references import find_references
from notebook_platform.registry.scalars import Plain, SpelledNumber
from notebook_platform.registry.values import (
    NONE_WORDS,
    Argument,
    ValueType,
    type_of,
    typed_argument,
)

_FRACTION = re.compile(r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE]-[0-9]+)")


class Parameter(Model):
    """A typed parameter. A bare value is short for `{default: value}`."""

    type: Annotated[ValueType, Lower] = ValueType.STRING
    """The type that every value is converted to. By default, the type of `default`."""
    default: Any = None
    """The value when a launch gives none; it may hold `job` references. With no default or
    formula, a launch must give one."""
    formula: str | None = None
    """Computes the default when a run starts, such as `minusDays(current_date(), 7)`."""
    optional: bool = False
    """It takes `None` or `null`, which is its value if it has no default or formula."""
    description: str | None = None
    """Shown in the Launchpad and by `nbp show`."""

    _is_bare: bool = PrivateAttr(default=False)

    @model_validator(mode="wrap")
    @classmethod
    def _type_from_default(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(data, dict) or data.get("type") or data.get("default") is None:
            return validate(data)
        default = data["default"]
        kind = type_of(default.guess() if isinstance(default, Plain) else default)
        parameter = validate({**data, "type": kind})
        parameter._is_bare = True
        return parameter

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default is not None and self.formula is not None:
            raise ValueError("A parameter has a default or a formula, not both. Remove one.")
        try:
            if self.default is not None and not self.has_references:
                self.argument(self.default)
        except ValueError as error:
            raise ValueError(f"The default {error}. Change it, or the type.") from None
        return self

    @property
    def has_references(self) -> bool:
        return isinstance(self.default, str) and bool(find_references(self.default))

    @property
    def is_required(self) -> bool:
        return self.default is None and self.formula is None and not self.optional

    @property
    def takes_fractions(self) -> bool:
        """Whether it does so by its type, or because a default such as `1` does not forbid it."""
        return self.type is ValueType.DOUBLE or (self._is_bare and self.type is ValueType.INTEGER)

    @property
    def fixed_default(self) -> Argument | None:
        """Its default, unless it has none or that holds references."""
        is_fixed = self.default is not None and not self.has_references
        return self.argument(self.default) if is_fixed else None

    def argument(self, raw: Any) -> Argument:
        """Returns a value as this parameter's argument. Raises `ValueError`."""
        if raw is None and self.type is ValueType.JSON:
            return Argument("null", None, declared=True)
        if raw is None and not self.optional:
            raise ValueError("None needs optional: true on the parameter")
        if self.optional and raw in NONE_WORDS:
            raw = None
        is_fraction = self.takes_fractions and _FRACTION.fullmatch(str(raw).strip())
        kind = ValueType.DOUBLE if is_fraction else self.type
        try:
            argument = typed_argument(raw, kind)
        except ValueError as error:
            remedy = ", and the parameter does not have optional: true" * (raw in NONE_WORDS)
            raise ValueError(f"{error}{remedy}") from None
        if not self._is_bare or kind is not ValueType.DOUBLE or raw is None:
            return argument
        # Only its looks made it a number, so the notebook's default has the last word.
        text, argument = argument.text.strip(), replace(argument, declared=kind is self.type)
        is_usual = text == repr(argument.value)
        return argument if is_usual else replace(argument, value=SpelledNumber(text))


def formula_in(value: Any) -> str | None:
    """Returns the text of a value that is written as `{formula: ...}`."""
    is_formula = isinstance(value, dict) and value.keys() == {"formula"}
    return str(value["formula"]) if is_formula else None


def _shorthand(value: Any) -> Any:
    keys = set(value) if isinstance(value, dict) else set()
    # Beside keys of the user's own, `optional` is one of them.
    if (keys - {"optional"}) & Parameter.model_fields.keys() or keys == {"optional"}:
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
