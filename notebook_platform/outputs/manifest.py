"""The records that say which immutable files make up each version of an output."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from pydantic import Field

from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.records import Record
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.windows import Span

FORMAT = 2
"""The format of versions and batches. Format 1 has no schema of record."""
TableFormat = Literal["parquet", "csv", "json"]
LATE_COMMIT = timedelta(hours=1)
"""How long a worker that is cut off, or has been declared dead, might still commit."""
_STAMP = "%Y%m%dT%H%M%S"


class TakenFile(NamedTuple):
    size: int
    modified: int
    digest: str


class Checkpoint(Record):
    """How far an ingestion had come with a write. A cursor's values are `type:text`."""

    stream: str
    """Names what was read: the source, its condition and their parameters."""
    source: str = ""
    """Names the connection and the table, and starts the names of its files."""
    cursor: str | None = None
    """Where the stream's next read starts."""
    column: str = ""
    greatest: str | None = None
    """No row of the write has a greater value in `column`."""
    has_nulls: bool = False
    files: dict[str, TakenFile] = {}
    """The source's files that the write took."""


class Write(Record):
    """The files that one attempt of one task wrote. They never change."""

    id: str
    mode: Mode
    idempotency_key: str = Field(alias="slot")
    """Names the work that wrote it. A later write with the same key replaces this one."""
    window: Span | None = None
    call_key: str = Field(default="", alias="part")
    """Tells apart the calls of a child workflow that each append to the same window."""
    files: dict[str, int]
    """The size of each file, by its path in the write's folder."""
    table_format: TableFormat | None = None
    rows: int | None = None
    sequence: int = 0
    """The version that first published this work, which orders it in a merge."""
    compacted: tuple[str, ...] = ()
    """The idempotency keys of the merges whose remaining rows it holds."""
    parsed: dict[str, int] = {}
    """The size of each Parquet file that holds the rows of a CSV or JSON file, by its path."""
    problem: str = ""
    """Why its files are no table, though they are named like one."""
    schema_digest: str = ""
    """Names the schema that its values fit, among its version's `schemas`."""
    is_exact: bool = False
    """Whether each of its Parquet files has just that schema."""
    is_bundle: bool = False
    """Whether its files mean something one by one, so that an input must hold them as written."""
    empty: tuple[str, ...] = ()
    """The columns in which it has no value."""
    sparse: tuple[str, ...] = ()
    """The integer columns in which it has a null."""
    large: tuple[str, ...] = ()
    """The columns in which it has an integer beyond a double, or a time beyond nanoseconds."""
    reads_itself: bool = False
    """Whether its task built it on the output's earlier data."""
    checkpoints: tuple[Checkpoint, ...] = ()


class Totals(Record):
    file_count: int
    size: int
    rows: int | None


class Page(Record):
    """The writes of some neighbouring windows in a full listing."""

    start: datetime
    end: datetime
    samples: tuple[Write, ...]
    """The latest of each kind, which is all that a write for another window needs to know."""
    packed: str
    """The others, as compressed JSON in Base64."""
    totals: Totals
    """The totals of those others."""


class Version(Totals):
    """One entry of an output's log. Creating its file is what publishes it."""

    format: int = FORMAT
    name: str
    number: int
    published: datetime
    action: Mode | Literal["rollback"]
    restores: int | None = None
    workflow: str | None = None
    task: str | None = None
    run_id: str | None = None
    write_id: str | None = None
    window: str | None = None
    base: int
    """The latest version, up to this one, whose `pages` and `added` list all its writes."""
    pages: tuple[Page, ...] = ()
    added: tuple[Write, ...]
    removed: tuple[str, ...] = ()
    columns: dict[str, str]
    """The SQL type of each column."""
    schema_digest: str = ""
    """Names the schema of record among `schemas`. It is empty if the output has no columns."""
    schemas: dict[str, str] = {}
    """Arrow schemas by their digests: that of record, and each write's."""
    table_format: TableFormat | None = None
    key: tuple[str, ...] = ()
    """The columns by which a later write's row replaces an earlier one's."""
    set_aside: Write | None = None
    """An older window's `replace`, which only its own run reads. The data stays as it was."""
    checks: tuple[CheckResult, ...] = ()


class Compaction(Record):
    """A stored write that can take the place of an output's oldest merges."""

    write: Write
    replaces: tuple[str, ...]
    arrow_schema: str


class Submission(Record):
    """A stored write, with all that any process needs in order to publish it."""

    name: str
    write: Write
    workflow: str
    task: str
    run_id: str
    arrow_schema: str = ""
    examples: dict[str, str] = {}
    """A value of each column that does not fit its recorded type, for a message."""
    key: tuple[str, ...] = ()
    compaction: Compaction | None = None
    allow_schema_change: bool
    checks: tuple[CheckResult, ...] = ()


class Batch(Record):
    """The writes of one attempt, which are published together."""

    format: int = FORMAT
    submissions: tuple[Submission, ...]
    after: dict[str, int]
    """Each output's last version before these, by its lower-case name."""


def new_write_id(run_id: str) -> str:
    """Returns an id that tells `nbp clean` when and by which run a folder was made."""
    return f"{datetime.now(UTC):{_STAMP}}_{run_id}_{secrets.token_hex(4)}"


def origin_of(write_id: str) -> tuple[datetime, str] | None:
    """Returns when a write began and in which run, or `None` for a name that is no write id."""
    stamp, _, rest = write_id.partition("_")
    try:
        return datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC), rest.rpartition("_")[0]
    except ValueError:
        return None


def has_expired(write_id: str) -> bool:
    """Returns whether a batch's or a hold's id is so old that its process must have ended."""
    origin = origin_of(write_id)
    return origin is None or origin[0] + LATE_COMMIT < datetime.now(UTC)
