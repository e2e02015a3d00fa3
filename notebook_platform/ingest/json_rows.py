"""Reads a JSON file of objects as rows, or says at which line it goes wrong."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from notebook_platform.ingest.errors import ingest_error
from notebook_platform.outputs import text_files
from notebook_platform.outputs.sql_text import identifier

# Otherwise objects with many keys, or with rare ones, become one column of maps.
_AS_COLUMNS = "records = true, map_inference_threshold = -1, field_appearance_threshold = 0"
_EXACT_INTEGERS = 2**53
_DOUBTS = {
    "DOUBLE": f"abs({{}}) >= {_EXACT_INTEGERS}",
    # DuckDB takes a code such as 10-11-12 for a day of the year 10.
    **dict.fromkeys(("DATE", "TIMESTAMP"), "year({}) < 1000"),
}


def select(
    connection: duckdb.DuckDBPyConnection,
    file: Path,
    label: str,
    known: Mapping[str, str],
    texts: Iterable[str],
) -> duckdb.DuckDBPyRelation | None:
    """Returns the file's rows, or `None` if it has none. `texts` are never dates."""
    kept = {*map(str.casefold, texts), *(one for one, kind in known.items() if kind == "VARCHAR")}

    def read() -> duckdb.DuckDBPyRelation:
        return connection.sql(text_files.select_json(connection, file, kept, _AS_COLUMNS))

    # DuckDB is quick but lenient, so Python's parser looks at whatever is in doubt.
    try:
        rows = read()
        is_whole = rows.limit(1).fetchall() and _ends_well(file)
    except (duckdb.Error, OSError):
        if sum(1 for _ in _objects(file, label)):
            raise
        return None
    if not is_whole and not sum(1 for _ in _objects(file, label)):
        return None
    before = len(kept)
    for name, kind in zip(rows.columns, map(str, rows.types), strict=True):
        if kind not in _DOUBTS:
            continue
        if not rows.filter(_DOUBTS[kind].format(identifier(name))).limit(1).fetchall():
            continue
        for value in filter(None, (one.get(name) for one in _objects(file, label))):
            if kind != "DOUBLE" and not re.match(r"\d{4}-", str(value)):
                kept.add(name.casefold())
            elif kind == "DOUBLE" and _is_rounded(value):
                raise ingest_error(
                    f'Cannot read {label}: the column "{name}" would be a DOUBLE, which cannot '
                    f"hold {value}. Write its values as strings."
                )
    return rows if len(kept) == before else read()


def _is_rounded(value: Any) -> bool:
    is_large = isinstance(value, int | Decimal) and abs(Decimal(value)) >= _EXACT_INTEGERS
    return is_large and value not in (float(value), Decimal(repr(float(value))))


def _ends_well(file: Path) -> bool:
    """Returns whether a file closes as it opens. It raises for a compressed one that is cut off."""
    first = last = b""
    with pa.input_stream(file) as stream:
        while block := stream.read(2**20):
            block = block.removeprefix(codecs.BOM_UTF8).strip()
            first, last = first or block[:1], block[-1:] or last
    return first + last in (b"[]", b"{}")


def _objects(file: Path, label: str) -> Iterator[dict[str, object]]:
    try:
        text = pa.input_stream(file).read().decode("utf-8-sig")
    except OSError as error:
        raise ingest_error(
            f"Cannot read {label}: it is damaged ({error}). Write it again."
        ) from None
    except UnicodeError:
        raise ingest_error(f"Cannot read {label}: it is not UTF-8 text. Save it as that.") from None
    decoder, start, at = json.JSONDecoder(parse_float=Decimal), re.compile(r"\S"), 0
    with suppress(RecursionError):
        while found := start.search(text, at):
            try:
                value, at = decoder.raw_decode(text, found.start())
            except json.JSONDecodeError as error:
                cause = f"line {error.lineno} is not JSON ({error.msg.removesuffix(' at').lower()})"
                raise ingest_error(f"Cannot read {label}: {cause}. Correct it.") from None
            is_all = isinstance(value, list) and not start.search(text, 0, found.start())
            for one in value if is_all else [value]:
                if not isinstance(one, dict):
                    line = text.count("\n", 0, found.start()) + 1
                    raise ingest_error(
                        f"Cannot read {label}: line {line} starts a value that is no object, or a "
                        "list with one. Write an object for each row."
                    )
                yield one
