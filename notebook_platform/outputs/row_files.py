"""Finds the Parquet files that hold a write's rows, whatever format it was written in."""

from pathlib import Path

from notebook_platform.outputs.manifest import Version, Write
from notebook_platform.outputs.stored_files import PARSED, StoredFiles
from notebook_platform.outputs.tabular import data_files


def row_files(files: StoredFiles, version: Version, write: Write, folder: Path) -> dict[str, Path]:
    """Returns each file by its name, given the write's local folder."""
    if not write.schema_digest:
        return {}
    if write.table_format == "parquet":
        return {file: folder / file for file in data_files(write.files, "parquet")}
    if write.parsed:
        return {file.removeprefix(f"{PARSED}/"): folder / file for file in write.parsed}
    from notebook_platform.outputs.format_1 import parsed_files

    return parsed_files(files, version, write)
