"""Checks formulas by computing them."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from notebook_platform.registry.findings import Finding, KeyPath
from notebook_platform.registry.formulas import FormulaError, evaluate_parameters
from notebook_platform.registry.models.parameters import Parameter
from notebook_platform.registry.values import Argument, ValueType, typed_argument

# A formula is wrong if it fails at both. One that fails only on some days is left to those runs,
# so that whether a file loads never depends on the date.
_SAMPLE_TIMES = (
    datetime(2025, 3, 17, 11, 23, 7, tzinfo=UTC),
    datetime(2024, 10, 5, 6, 0, tzinfo=UTC),
)
_SAMPLE_VALUES = {
    ValueType.INTEGER: "7",
    ValueType.DOUBLE: "7.0",
    ValueType.BOOLEAN: "true",
    ValueType.DATE: "2025-01-15",
    ValueType.TIMESTAMP: "2025-01-15T06:00:00",
}


def check_formulas(
    parameters: Mapping[str, Parameter],
    given: Mapping[str, Argument] = {},
    overrides: Mapping[str, str] = {},
    path: KeyPath = (),
) -> Iterator[Finding]:
    """Checks the workflow's formulas, or at `path` those of a schedule with its `given` values."""
    if not overrides and all(one.formula is None for one in parameters.values()):
        return
    # Text could be meant as a date or a number, so a required string gets no sample.
    samples = {
        name: typed_argument(_SAMPLE_VALUES[one.type], one.type)
        for name, one in parameters.items()
        if one.is_required and name not in overrides and one.type in _SAMPLE_VALUES
    }
    # Only a run knows what a reference gives.
    parameters = {
        name: Parameter() if one.has_references and name not in overrides else one
        for name, one in parameters.items()
    }
    known = {**samples, **given}
    failed: set[str] = set()
    while error := _first_error(parameters, known, overrides, failed):
        failed.add(error.parameter)
        if error.parameter in overrides or not path:
            place = (*path, "parameters", error.parameter, "formula")
            yield Finding(place, "bad-formula", error.cause, error.hint, offset=error.offset)
        else:
            yield Finding((*path, "parameters"), "bad-formula", str(error), at_key=True)


def _first_error(
    parameters: Mapping[str, Parameter],
    given: Mapping[str, Argument],
    overrides: Mapping[str, str],
    failed: set[str],
) -> FormulaError | None:
    # A formula that was reported has no value, so that those built on it add no errors.
    parameters = {**parameters, **dict.fromkeys(failed, Parameter())}
    overrides = {name: text for name, text in overrides.items() if name not in failed}
    errors = []
    for moment in _SAMPLE_TIMES:
        try:
            evaluate_parameters(parameters, given, moment, overrides)
        except FormulaError as error:
            errors.append(error)
        else:
            return None
    return errors[0]
