"""Tells DuckDB how to read CSV and JSON files. Left to guess, it drops rows and rounds values."""

import re
from pathlib import Path

from notebook_platform.outputs.manifest import TableFormat
from notebook_platform.outputs.sql_text import text_literal

# Types come from all rows, and a date is one only where day and month cannot be confused.
_TYPING = "sample_size = -1, dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%d %H:%M:%S'"
# DuckDB's booleans include the country NO and the grade F.
_CSV_TYPES = (
    "auto_type_candidates = ['BIGINT', 'HUGEINT', 'DOUBLE', 'DATE', 'TIMESTAMP', 'VARCHAR']"
)
_SPARK_FILE = re.compile(r"part-\d{5}-[0-9a-f-]{36}[.-]c\d{3}")
# A tie goes to the one that is least likely to be part of a column's name.
_DELIMITERS = "\t;|,"
_HEADER_BYTES = 2**16


def reading_options(kind: TableFormat, file: Path) -> tuple[str, ...]:
    if kind == "parquet":
        return ()
    if kind == "json":
        return _TYPING, "maximum_sample_files = -1"
    # Spark writes a header only when asked, and escapes a quote with a backslash.
    layout = "escape = '\\'" if _SPARK_FILE.match(file.name) else "escape = '\"', header = true"
    delimiter = f"delim = {text_literal(_delimiter(file))}"
    return _TYPING, _CSV_TYPES, delimiter, layout, "quote = '\"', comment = '', skip = 0"


def _delimiter(file: Path) -> str:
    """Returns a CSV file's delimiter, judged by its first line, since the data may hold any."""
    if ".tsv" in file.name.lower():
        return "\t"
    if file.suffix.lower() != ".csv":
        return ","
    with file.open("rb") as stream:
        header = re.sub(rb'"[^"]*"', b"", stream.readline(_HEADER_BYTES))
    counts = {delimiter: header.count(delimiter.encode()) for delimiter in _DELIMITERS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","
