"""Reads a CSV file's cells as text, and refuses a line that does not fit its table."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from notebook_platform.outputs.csv_layout import FIGURE, Layout, find_layout
from notebook_platform.outputs.csv_source import LINE_BYTES, Source, shown
from notebook_platform.outputs.csv_spellings import PADDING, unpadded
from notebook_platform.outputs.sql_text import identifier, literal, text_literal
from notebook_platform.registry.models.csv import CsvOptions
from notebook_platform.runtime import csv_notes

_ENCODINGS = "encoding, such as cp1252 for Excel's CSV or utf-16 for its Unicode text"
_TOO_LONG = (
    f"a row is longer than {LINE_BYTES // 10**6} MB. Close the quote that is left open, or write "
    "such values as Parquet."
)
_EXAMPLE_ROWS = 10


@dataclass(frozen=True)
class Cells:
    """A file's table, in which every column is text."""

    query: str
    examples: Mapping[str, list[str]]
    """Each column's first values, by its name."""
    delimiter: str


def read_cells(source: Source, options: CsvOptions, known: Collection[str]) -> Cells | None:
    """Returns a file's cells, or `None` if it is blank. `known` has casefolded column names."""
    import duckdb

    is_sparks = csv_notes.job_of(source.file) is not None
    if is_sparks:
        note = csv_notes.read(source.file) or {}
        source = replace(source, quote=note.pop("quote", '"'), escape=note.pop("escape", "\\"))
        options = _with_note(options, note)
    if _is_tsv(source.file) and not options.delimiter:
        options = options.model_copy(update={"delimiter": "\t"})
    try:
        if options.encoding not in (None, "utf-8"):
            source = source.rewritten(options.encoding, newline="")
        return _cells(source, options, known, is_sparks=is_sparks)
    except UnicodeError:
        cause = f"it is not {(options.encoding or 'utf-8').upper()} text. Save it as that."
        raise source.error(cause, _ENCODINGS) from None
    except (duckdb.InvalidInputException, duckdb.IOException, OSError) as error:
        if "Maximum line size" in str(error):
            raise source.error(_TOO_LONG) from None
        said = str(error).replace(str(source.file), source.file.name).partition("\n")[0]
        raise source.error(f"it is damaged ({said.rstrip('.')}). Write it again.") from None


def _is_tsv(file: Path) -> bool:
    return ".tsv" in map(str.lower, file.suffixes[-2:])


def _with_note(options: CsvOptions, note: Mapping[str, Any]) -> CsvOptions:
    """Returns the options for a file of Spark's, where what Spark was told counts most."""
    nulls = (*options.null_text, *note.get("null_text", ()))
    return options.model_copy(update={**note, "null_text": nulls, "skip": options.skip or 0})


def _cells(
    source: Source, options: CsvOptions, known: Collection[str], *, is_sparks: bool
) -> Cells | None:
    # With mixed line ends, DuckDB's reader fails or drops rows.
    original, source = source, source.rewritten() if source.has_mixed_line_ends() else source
    layout = find_layout(source, options, known)
    if layout is None:
        return None
    first = layout.rows[0]
    is_on_record = all(name.strip().casefold() in known for name in first)
    if is_sparks and options.header is None and not is_on_record:
        raise source.error(
            "nothing says whether this part file of Spark's has a header. Its first line is "
            f"{shown(layout.delimiter.join(first))}.",
            "header: true or header: false",
        )
    has_header = options.header is not False
    names = _names(layout, options)
    if len(first) == 1 and not has_header:
        layout = replace(layout, skip=options.skip or 0)
    rows = _checked_reader(source, original, layout, len(names), has_header=has_header)
    # polars and DuckDB write a lone null as an empty line, and Spark writes no blank row.
    if not is_sparks and (len(first) > 1 or original.has_doubled_line_ends()):
        rows += f" WHERE {_is_row(len(names))}"
    is_spaced = has_header and len(names) > 1 and all(n[:1] == " " for n in first[1 : len(names)])
    listed, examples = [], {}
    for number, name in _named_columns(source, layout, names, rows).items():
        cell = f"trim(c{number})" if is_spaced else f"c{number}"
        if options.null_text:
            cell = f"if(trim(c{number}) IN {literal(list(options.null_text))}, NULL, {cell})"
        listed.append(f"nullif({cell}, '') AS {identifier(name)}")
        values = (row[number] for row in layout.rows[has_header:_EXAMPLE_ROWS] if row[number:])
        examples[name] = [one for one in values if one.strip(" ") not in options.null_text]
    return Cells(f"SELECT {', '.join(listed)} FROM {rows}", examples, layout.delimiter)


def _names(layout: Layout, options: CsvOptions) -> list[str]:
    """Returns the columns' names, with an empty one where the header gives none."""
    if options.columns:
        return list(options.columns)
    if options.header is False:
        return [""] * len(layout.rows[0])
    names = [name.strip() for name in layout.rows[0]]
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names


def _named_columns(source: Source, layout: Layout, names: list[str], rows: str) -> dict[int, str]:
    """Returns a unique name for each position, but for columns with neither name nor value."""
    named: dict[int, str] = {}
    taken = {name.casefold() for name in names}
    seen: set[str] = set()
    for number, given in enumerate(names):
        # The index that pandas writes comes first, and has no name.
        if not given and any(names[:number]):
            search = f"SELECT any_value({unpadded(f'c{number}')}) FROM {rows}"
            if (value := source.connection.execute(search).fetchall()[0][0]) is None:
                continue
            # Figures are an inner level of that index, as after a groupby. A word may be the name.
            if not FIGURE.fullmatch(value):
                raise source.error(
                    f"line {layout.skip + 1} gives no name to column {number + 1}, which holds "
                    f"{shown(value)}. Name it.",
                    "skip if the header is further down, or columns to name them all",
                )
        name = stem = given or f"column{number}"
        copies = 0
        while name.casefold() in seen or (name != given and name.casefold() in taken):
            copies += 1
            name = f"{stem}_{copies}"
        seen.add(name.casefold())
        named[number] = name
    return named


def _is_row(width: int) -> str:
    if width == 1:
        # As pandas writes it, "" is a row that holds a null.
        return f"c0 = '' OR {unpadded('c0')} IS NOT NULL"
    # The first cell settles nearly every row.
    cells = unpadded(f"concat({', '.join(f'c{n}' for n in range(width))})")
    return f"CASE WHEN ascii(c0) BETWEEN 33 AND 126 THEN true ELSE {cells} IS NOT NULL END"


def _checked_reader(
    source: Source, original: Source, layout: Layout, width: int, *, has_header: bool
) -> str:
    """Reads the whole file once, and returns a reader that passes over blank lines alone."""
    import duckdb

    settings: dict[str, Any] = {"delim": layout.delimiter, "skip": layout.skip}
    settings |= {"header": has_header, "allow_quoted_nulls": False}
    try:
        reader = source.reader(width, **settings)
        source.connection.execute(f"SELECT count(COLUMNS(*)) FROM {reader}").fetchall()
    except duckdb.InvalidInputException as error:
        if "CSV Error on Line" not in str(error):
            raise
        _refuse_rejects(source, layout, width, source.reader(width, **settings, store_rejects=True))
        settings["ignore_errors"] = True
    readers = [one.reader(width, **settings) for one in (source, original)]
    # Where the other line ends are all inside values, the original keeps those as written.
    with suppress(duckdb.InvalidInputException):
        if source != original and len({_digest(source, reader) for reader in readers}) == 1:
            return readers[1]
    return readers[0]


def _digest(source: Source, reader: str) -> tuple[Any, ...]:
    cells = r"regexp_replace(COLUMNS(*), '\r\n?', chr(10), 'g')"
    return source.connection.execute(f"SELECT sum(hash({cells})) FROM {reader}").fetchall()[0]


def _refuse_rejects(source: Source, layout: Layout, width: int, reader: str) -> None:
    """Names the first line that does not fit the table, unless all such lines are blank."""
    filler = text_literal(f"{PADDING}\r\n{layout.delimiter}")
    # DuckDB keeps the rejected lines in a temporary table, which goes with the cursor.
    with source.connection.cursor() as cursor:
        cursor.execute(f"SELECT count(COLUMNS(*)) FROM {reader}").fetchall()
        reject = cursor.execute(
            "SELECT line, error_type, trim(csv_line, chr(10) || chr(13)) FROM reject_errors "
            f"WHERE trim(csv_line, {filler}) <> '' ORDER BY line LIMIT 1"
        ).fetchone()
    if reject is None:
        return
    number, kind, line = reject
    place = f"line {number}, {shown(line)},"
    if kind == "UNQUOTED VALUE":
        raise source.error(
            f"{place} has a quote that does not close at its value's end. Close it, and double "
            "each quote inside a quoted value."
        )
    if "COLUMNS" not in kind:
        raise source.error(f"{place} cannot be read ({kind.lower()}). Correct it.")
    raise source.error(
        f"{place} has {'fewer' if 'MISSING' in kind else 'more'} values than the {width} of "
        f"line {layout.skip + 1}, {shown(layout.delimiter.join(layout.rows[0]))}. Correct the row, "
        f"and quote each value that holds {layout.delimiter!r}.",
        "skip if the header is further down, or delimiter if that is another",
    )
