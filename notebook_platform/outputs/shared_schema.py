"""Lets plain Parquet readers read writes whose columns differ.

Arrow, and so pandas, takes a folder's columns from its first file: it would drop a column that was
added later, and fail on integers that became decimals. So a file with no rows and every column is
put first.
"""

from collections.abc import Sequence
from pathlib import Path
from posixpath import dirname, join

from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.tabular import data_files

_NAME = "!columns.parquet"


def plan_schema_file(
    writes: Sequence[Write], layouts: Sequence[dict[str, str]]
) -> tuple[str, list[str]] | None:
    """Returns the schema file's path and a sample file of each schema, or `None` if all agree."""
    firsts = [
        (write, min(layout[name] for name in data_files(write.files, "parquet")))
        for write, layout in zip(writes, layouts, strict=True)
        if write.table_format == "parquet"
    ]
    if len({write.schema_digest for write, _ in firsts}) < 2:
        return None
    # A file with no rows has only the types that its writer guessed.
    samples = {write.schema_digest: name for write, name in reversed(firsts) if write.rows}
    path = join(dirname(min(name for _, name in firsts)), _NAME)
    is_free = all(path not in layout.values() for layout in layouts)
    return (path, list(samples.values())) if samples and is_free else None


def write_schema_file(folder: Path, path: str, samples: Sequence[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schemas = [pq.read_schema(folder / sample) for sample in samples]
    fields = []
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        alone = [pa.schema([schema.field(name)]) for schema in schemas if name in schema.names]
        try:
            kind = pa.unify_schemas(alone, promote_options="permissive").field(0).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            kind = pa.large_string()
        fields.append(pa.field(name, kind))
    pq.write_table(pa.schema(fields, schemas[0].metadata).empty_table(), folder / path)
