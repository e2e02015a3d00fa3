"""Names the data that an attempt read of an output, so that it can be read again."""

from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState, alone


class InputVersion(BaseModel):
    """A version of an output in one environment, before `windows:` picks from it."""

    model_config = ConfigDict(frozen=True)

    environment: str
    version: int
    is_scratch: bool = False
    """A scratch run wrote it, and it is only in that run's layer."""
    is_set_aside: bool = False
    """What was read is the older window that this version set aside."""
    left_out: tuple[str, ...] = ()
    """The ids of the writes that a task does not see of its own output."""

    def notice(self, name: str, own_environment: str) -> str | None:
        """Returns what to tell the user if it comes from another environment."""
        if self.environment == own_environment:
            return None
        return (
            f'"{name}" has not been published in {own_environment}, so version {self.version} '
            f"is read from {self.environment}."
        )


def version_of(catalog: Catalog, state: OutputState, is_own: bool = False) -> InputVersion:
    version, ids = state.version, {write.id for write in state.writes}
    is_set_aside = version.set_aside is not None and version.set_aside.id in ids
    whole = catalog.state_at(version).writes if is_own and not is_set_aside else ()
    return InputVersion(
        environment=catalog.environment.name,
        version=version.number,
        is_scratch=catalog.is_scratch(version),
        is_set_aside=is_set_aside,
        left_out=tuple(write.id for write in whole if write.id not in ids),
    )


def state_of(catalog: Catalog, name: str, wanted: InputVersion) -> OutputState:
    """Returns what `version_of` named, or raises `TaskError` if that is no longer kept."""
    try:
        version = catalog.kept_version(name, wanted.version)
    except TaskError:
        raise
    except NbpError as error:
        raise TaskError(ErrorCode.INPUT_NOT_FOUND, str(error)) from None
    if wanted.is_scratch and not catalog.is_scratch(version):
        raise TaskError(
            ErrorCode.INPUT_NOT_FOUND,
            f'The scratch version of "{name}" was deleted by `nbp clean`. Start a new scratch run.',
        )
    if wanted.is_set_aside and version.set_aside:
        return alone(version, version.set_aside)
    state = catalog.state_at(version)
    return replace(state, writes=tuple(w for w in state.writes if w.id not in wanted.left_out))
