"""Reads managed outputs as a past attempt did."""

from collections.abc import Callable, Mapping
from datetime import datetime

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.reader import Tables


class PastTables(Tables):
    """Gives the versions that an attempt read, and any other output as it was when that began."""

    def __init__(
        self,
        environment: ActiveEnvironment,
        aliases: Mapping[str, str],
        record: AttemptRecord,
        on_difference: Callable[[str], None],
    ) -> None:
        super().__init__(environment, aliases=aliases)
        assert record.started
        self._started, self._on_difference = record.started, on_difference
        for key, read in record.inputs.items():
            self.pinned[key] = read
            # One that only a query names would otherwise be missed in the middle of a session.
            self._find(key)

    def _find(self, key: str) -> tuple[Catalog, OutputState | None]:
        if key in self.pinned:
            try:
                return super()._find(key)
            except TaskError as error:
                if error.code is not ErrorCode.INPUT_NOT_FOUND:
                    raise
                raise _gone(f'version {self.pinned[key].version} of "{key}"') from None
        if self.current(key) is None:
            return super()._find(key)
        own = self.catalog.holder_of(key)
        for catalog in [own] if key in self.own else [own, *self.others]:
            if state := _state_at(catalog, key, self._started):
                return self._own(key, state) if key in self.own else (catalog, state)
        return own, None

    def _own(self, key: str, state: OutputState) -> tuple[Catalog, OutputState | None]:
        latest = self.catalog.latest(key)
        if latest and latest.number == state.version.number:
            return super()._find(key)
        self._on_difference(
            f'The attempt did not read its own output "{key}". It is read whole here, at version '
            f"{state.version.number}, where a run leaves out the rows that it replaces."
        )
        return self.catalog, state


def _state_at(catalog: Catalog, key: str, moment: datetime) -> OutputState | None:
    oldest = 1
    for version in catalog.history(key):
        if version.published <= moment:
            return catalog.state_at(version)
        oldest = version.number
    if oldest > 1:
        raise _gone(f'"{key}" as it was before version {oldest}')
    return None


def _gone(what: str) -> TaskError:
    return TaskError(
        ErrorCode.INPUT_NOT_FOUND,
        f"The attempt's input was {what}, which is no longer kept. To try the task on today's "
        "inputs, use `nbp run --scratch`. To keep versions for longer, raise retention: in "
        "platform.yaml.",
    )
