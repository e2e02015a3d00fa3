"""What a check found, as a version and a task's result store it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from notebook_platform.outputs.records import Record

_KEY = "checks"
Example = dict[str, str | None]
"""An offending row, as text by column."""


class CheckResult(Record):
    name: str
    passed: bool
    rule: str = ""
    severity: Literal["error", "warn"] = "error"
    message: str = ""
    """What was found, in a sentence or two."""
    rows: int | None = None
    """How many rows were checked, or `None` if the check could not run."""
    failed_rows: int | None = None
    examples: tuple[Example, ...] = ()

    @property
    def state(self) -> Literal["PASSED", "WARNING", "FAILED"]:
        return "PASSED" if self.passed else "WARNING" if self.severity == "warn" else "FAILED"

    def headline(self, output: str) -> str:
        return f"{output} ({self.rule}): {self.message}"

    def describe(self, output: str) -> str:
        """Returns the headline, with a line for each example."""
        rows = (
            ", ".join(f"{name}={'NULL' if cell is None else cell}" for name, cell in row.items())
            for row in self.examples
        )
        return "\n    ".join((self.headline(output), *rows))


def as_task_output(results: Mapping[str, Sequence[CheckResult]]) -> dict[str, Any]:
    """Returns what a task's `output` holds of the results, which are given by output."""
    dumped = {
        output: {one.name: one.model_dump(mode="json") for one in found}
        for output, found in results.items()
        if found
    }
    return {_KEY: dumped} if dumped else {}


def checks_in(task_output: Mapping[str, Any]) -> list[tuple[str, CheckResult]]:
    """Returns each result in a task's `output`, after the name of the output that it is about."""
    return [
        (output, CheckResult.model_validate(one))
        for output, found in task_output.get(_KEY, {}).items()
        for one in found.values()
    ]


def warnings_in(task_output: Mapping[str, Any]) -> list[tuple[str, CheckResult]]:
    return [pair for pair in checks_in(task_output) if pair[1].state == "WARNING"]


def tally(results: Iterable[CheckResult]) -> str:
    """Returns words such as `3 of 4 checks passed`, or none if there are no results."""
    passes = [one.passed for one in results]
    noun = "check" if len(passes) == 1 else "checks"
    return f"{sum(passes)} of {len(passes)} {noun} passed" if passes else ""
