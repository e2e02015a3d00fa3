"""Frees the rows that old merges have replaced, so that a merged output grows only with its keys.

Windows are never compacted: a rerun of one can bring back any row that it replaced.
"""

from pathlib import Path

from notebook_platform.base.files import copy_file
from notebook_platform.outputs import checkpoints, schemas
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Compaction, Write
from notebook_platform.outputs.parquet_files import open_files
from notebook_platform.outputs.reader import Table
from notebook_platform.outputs.survey import survey
from notebook_platform.registry.models.outputs import Mode

_REMEMBERED_RUNS = 1000


def compact(catalog: Catalog, old: OutputState, location: Path) -> Compaction:
    """Writes the rows that are left of some merges into a folder, which is named for a write."""
    rows = Table(catalog, old).rows
    files = [one for one in open_files({n: rows.folder / n for n in rows.data}) if one.rows]
    for file in files:
        (location / file.name).parent.mkdir(parents=True, exist_ok=True)
        copy_file(file.path, location / file.name)
    record = schemas.of(old.version)
    found = survey(files, record, record.names)
    runs = [key for write in old.writes for key in (*write.compacted, write.idempotency_key) if key]
    write = Write(
        id=location.name,
        mode=Mode.MERGE,
        idempotency_key="",
        compacted=tuple(runs[-_REMEMBERED_RUNS:]),
        sequence=old.writes[0].sequence,
        files={file.name: file.path.stat().st_size for file in files},
        table_format="parquet",
        checkpoints=checkpoints.combined(old.writes),
        **found.facts(files),
    )
    replaces = tuple(one.id for one in old.writes)
    return Compaction(write=write, replaces=replaces, arrow_schema=schemas.encode(found.schema))
