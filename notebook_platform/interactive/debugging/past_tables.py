"""Takes the scratch copies of Delta tables back to the versions that a past attempt found."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from notebook_platform.base.delta_commit import LOG_FOLDER
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.tables.catalog import TableCatalog
from notebook_platform.tables.delta_log import DeltaLog


def rewind(environment: ActiveEnvironment, record: AttemptRecord, mark: str) -> Iterator[str]:
    """Rewinds the tables in a layer that Spark has copied, and yields what still differs."""
    assert environment.scratch and record.started
    catalog, unsure = TableCatalog(environment), dict(record.tables)
    for table in catalog.tables():
        if table.format == "view":
            unsure.pop(table.name, None)
        if table.format != "delta" or table.folder is None:
            continue
        log, read = DeltaLog(table.folder), unsure.pop(table.name, None)
        wanted = _found_version(log, read, record.started, record.ended, mark)
        if wanted is None:
            yield f"The table {table.name} is as it is today: no earlier version of it is kept."
        elif wanted == log.versions()[-1]:
            continue
        elif (table.folder / LOG_FOLDER).resolve().is_relative_to(environment.scratch.resolve()):
            _cut_log(table.folder / LOG_FOLDER, wanted)
        else:
            yield (
                f"The attempt found the table {table.name} at version {wanted}. It lies outside "
                f"the project's storage, and is read as it is today. Use VERSION AS OF {wanted}."
            )
    for name, version in unsure.items():
        then = "" if version is None else f", and the attempt read version {version}"
        yield f"The table {name} is read as it is today{then}."


def _found_version(
    log: DeltaLog, read: int | None, started: datetime, ended: datetime | None, mark: str
) -> int | None:
    """Returns the version that the attempt read or could have, without its own writes."""
    found = None
    for number in reversed(log.versions()):
        info, time = log.commit(number).info, log.version(number).time
        is_own = (info.get("userMetadata") or "").partition("\n")[0] == mark
        # An attempt begins by undoing the writes of the one before it.
        is_undoing = is_own and info.get("operation") == "RESTORE"
        if time <= started or is_undoing:
            return number if found is None else found
        if is_own:
            found, read = None, read and number - 1
        elif number == read and not (ended and time > ended):
            found = number
    return found


def _cut_log(log: Path, version: int) -> None:
    # The hint may name a later checkpoint, and Delta finds the right one without it.
    (log / "_last_checkpoint").unlink(missing_ok=True)
    for file in log.iterdir():
        # A commit, a checkpoint and a checksum start with their version; a compacted log has two.
        numbers = [int(part) for part in file.name.split(".") if len(part) == 20 and part.isdigit()]
        if max(numbers, default=0) > version:
            file.unlink()
