"""The `ingest` task type."""

from collections.abc import Iterable

from notebook_platform.registry.findings import KeyPath
from notebook_platform.registry.models.ingest import Ingest
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.references import texts_in
from notebook_platform.registry.task_types.spec import PROCESS_KEYS, TaskSpec


class IngestSpec(TaskSpec[Ingest]):
    """The table, query or files to copy into the task's managed output."""

    key = "ingest"
    model = Ingest
    accepts = PROCESS_KEYS - {"spark", "keep_writes", "python"}
    secret_keys = ("env",)
    has_process = True

    @property
    def default_mode(self) -> Mode | None:
        return Mode.APPEND if self.value.cursor or self.value.files else None

    def is_incremental(self, output: Output) -> bool:
        return bool(self.default_mode) and output.mode in (Mode.APPEND, Mode.MERGE)

    @property
    def source_sql(self) -> str:
        return "\n".join(filter(None, (self.value.query, self.value.where)))

    def texts(self) -> Iterable[tuple[KeyPath, str]]:
        keys = ("connection", "table", "query", "where", "files")
        return texts_in({key: getattr(self.value, key) for key in keys})
