"""Decides what a task sees of an output that it writes itself."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.commit_rules import OutputState, stays
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.publisher import Draft
from notebook_platform.registry.models.outputs import Mode


class OwnOutput:
    """An output as the attempt that writes it reads it."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def starting_point(self) -> OutputState | None:
        """Returns the output as its own task reads it: without what earlier attempts wrote.

        A task that adds only the rows that are not there yet would find none to add, and its
        write would then replace the one that holds them. One that adds to a total would add twice.
        """
        name = self._draft.output.name
        current = self._draft.catalog.current(name)
        if current is None:
            return None
        if self._draft.write.mode is Mode.APPEND:
            kept = (old for old in current.writes if stays(old, self._draft.write, name))
            return OutputState(current.version, tuple(kept))
        if not self._is_from_earlier_attempt(current.version):
            return current
        for version in self._draft.catalog.history(name):
            if not self._is_from_earlier_attempt(version):
                return self._draft.catalog.state_at(version)
        if self._draft.catalog.oldest_kept(name) == 1:
            return None
        raise TaskError(
            ErrorCode.INPUT_NOT_FOUND,
            f'The version of "{name}" that this run started from is no longer kept. '
            "Start a new run.",
        )

    def _is_from_earlier_attempt(self, version: Version) -> bool:
        return any(
            write.id == version.write_id
            and write.idempotency_key == self._draft.write.idempotency_key
            for write in version.added
        )
