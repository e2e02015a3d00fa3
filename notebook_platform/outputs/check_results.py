"""What a check found, as a version stores it."""

from notebook_platform.outputs.records import Record


class CheckResult(Record):
    name: str
    passed: bool
