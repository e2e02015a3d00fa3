"""The `condition` task type."""

from collections.abc import Iterable

from notebook_platform.registry.comparisons import as_number
from notebook_platform.registry.findings import Finding, KeyPath
from notebook_platform.registry.models.control import Condition
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.task_types.spec import TaskSpec


class ConditionSpec(TaskSpec[Condition]):
    """Compares two values. Downstream tasks depend on one of its outcomes."""

    key = "condition"
    model = Condition
    has_outcome = True

    def texts(self) -> Iterable[tuple[KeyPath, str]]:
        return texts_in({"left": self.value.left, "right": self.value.right})

    def check(self) -> Iterable[Finding]:
        for path, text in self.texts():
            if self.value.op.is_numeric and not find_references(text):
                try:
                    as_number(text)
                except ValueError as error:
                    message = f"{self.value.op} compares numbers, and {error}."
                    yield Finding(path, "bad-value", message, "Write a number, such as 0.5.")
