"""A CSV file as DuckDB's reader sees it, and the errors that name it."""

import io
import re
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.errors import shortened
from notebook_platform.outputs.sql_text import literal, text_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LINE_BYTES = 32_000_000
"""The longest row. It is the size of DuckDB's usual buffer, so it takes no more memory."""
_HEAD_ROWS = 100
_SHOWN_CHARACTERS = 80
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


class CsvError(TaskError):
    """A CSV file cannot be read as it is. `options` says what to put under `csv:`."""

    def __init__(self, label: str, cause: str, options: str = "") -> None:
        self.cause = f"Cannot read {label}: {cause}"
        remedy = f" Under `csv:` on the output, set {options}." if options else ""
        super().__init__(ErrorCode.OUTPUT_ERROR, self.cause + remedy)


class BlankCsvError(CsvError):
    """A file has neither rows nor a header, and nothing else gives its columns."""


def shown(text: str) -> str:
    return repr(shortened(text, _SHOWN_CHARACTERS))


@dataclass(frozen=True)
class Source:
    """A file of UTF-8 text, which is read with no guess of DuckDB's."""

    connection: "DuckDBPyConnection"
    file: Path
    label: str
    quote: str = '"'
    escape: str = '"'

    @property
    def _compression(self) -> str | None:
        return _COMPRESSIONS.get(self.file.suffix.lower())

    def reader(self, width: int, **options: Any) -> str:
        """Returns a call of `read_csv` that gives the text columns `c0`, `c1` and so on."""
        settings = {
            "auto_detect": False,
            "header": False,
            "hive_partitioning": False,
            "compression": self._compression or "none",
            "quote": self.quote,
            "escape": self.escape,
            "max_line_size": LINE_BYTES,
            "buffer_size": LINE_BYTES,
        } | options
        unglobbed = re.sub(r"[*?\[]", r"[\g<0>]", str(self.file))
        columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(width))
        listed = ", ".join(f"{name} = {literal(value)}" for name, value in settings.items())
        return f"read_csv({text_literal(unglobbed)}, columns = {{{columns}}}, {listed})"

    def open(self, encoding: str = "utf-8-sig", newline: str | None = None) -> io.TextIOWrapper:
        import pyarrow as pa

        stream = pa.input_stream(self.file, self._compression)
        return io.TextIOWrapper(stream, encoding, newline=newline)

    def _temporary(self, name: str) -> Path:
        """Returns a path for a file that lasts as long as the connection."""
        folder = tempfile.mkdtemp(prefix="nbp-csv-")
        weakref.finalize(self.connection, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder, name)

    def downloaded(self, address: str) -> "Source":
        file = self._temporary(self.file.name)
        blob = self.connection.execute("SELECT content FROM read_blob(?)", [address])
        file.write_bytes(blob.fetchall()[0][0])
        return replace(self, file=file)

    def rewritten(self, encoding: str = "utf-8", newline: str | None = None) -> "Source":
        """Returns a copy in UTF-8. With no `newline`, its lines all end alike."""
        file = self._temporary("copy.csv")
        with self.open(encoding, newline) as text, file.open("w", -1, "utf-8", newline="") as copy:
            shutil.copyfileobj(text, copy)
        return replace(self, file=file)

    def has_mixed_line_ends(self) -> bool:
        """Reads the whole file, which also shows if it is cut off or is not UTF-8."""
        with self.open() as text:
            while text.read(2**20):
                pass
            return isinstance(text.newlines, tuple)

    def has_doubled_line_ends(self) -> bool:
        """Python's `csv` writes these on Windows, unless its file has `newline=""`."""
        with self.open(newline="") as text:
            return text.readline().endswith("\r") and text.readline() == "\r\n"

    def head(self, skip: int, filler: str) -> tuple[int, list[str]]:
        """Finds the first line after `skip` that has more than filler, and reads on from it."""
        with self.open() as text:
            lines = (line.rstrip("\n") for line in islice(text, skip, None))
            for number, line in enumerate(lines, skip):
                if line.strip(filler):
                    return number, [line, *islice(lines, _HEAD_ROWS)]
        return skip, []

    def rows(self, delimiter: str, skip: int, width: int) -> list[list[str]]:
        """Returns the first rows after `skip`, however ragged. `width` is a first estimate."""
        import duckdb

        def read(*, is_strict: bool) -> list[tuple[Any, ...]]:
            # No value is null, so a null is a cell that the row lacks.
            padded = {"null_padding": True, "parallel": False, "nullstr": "\x01"}
            reader = self.reader(
                width + 1, delim=delimiter, skip=skip, strict_mode=is_strict, **padded
            )
            return self.connection.execute(f"FROM {reader} LIMIT {_HEAD_ROWS}").fetchall()

        try:
            # Unless it is strict, DuckDB takes Spark's backslash for an escape outside quotes too.
            head = read(is_strict=self.escape != self.quote)
        except duckdb.InvalidInputException:
            head = read(is_strict=False)
        rows = [[cell for cell in row if cell is not None] for row in head]
        is_cut = any(len(row) > width for row in rows)
        return self.rows(delimiter, skip, width * 4) if is_cut else rows

    def error(self, cause: str, options: str = "") -> CsvError:
        return CsvError(self.label, cause, options)
