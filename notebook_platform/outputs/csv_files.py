"""Reads a CSV file as a table. It gives every row and value as written, or says what is unclear."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.outputs.csv_layout import Layout, find_layout
from notebook_platform.outputs.csv_source import Source, shown
from notebook_platform.outputs.csv_spellings import PADDING, VALUE, Spelling, spellings
from notebook_platform.outputs.sql_text import identifier, literal, text_literal
from notebook_platform.registry.models.csv import CsvOptions
from notebook_platform.runtime import csv_notes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT|FLOAT|DOUBLE|DECIMAL")
_MIXED_LINE_ENDS = "state machine reached an invalid state"
_NOT_UTF8 = "it is not UTF-8 text. Save it as UTF-8."
_ENCODINGS = "encoding, such as cp1252 for Excel's CSV or utf-16 for its Unicode text"


def select(
    connection: "DuckDBPyConnection",
    file: Path,
    label: str,
    options: CsvOptions,
    known: Mapping[str, str],
) -> str:
    """Returns a query for a file's rows, which is valid for as long as the connection exists.

    `known` gives the types on record, by casefolded name. A column that is text there stays text.
    """
    import duckdb

    source = Source(connection, file, label)
    is_sparks = csv_notes.job_of(file) is not None
    if note := csv_notes.read(file):
        source = replace(source, quote=note.pop("quote"), escape=note.pop("escape"))
        options = CsvOptions(**options.model_dump() | note)
    elif is_sparks:
        source = replace(source, escape="\\")
    if ".tsv" in map(str.lower, file.suffixes[-2:]) and not options.delimiter:
        options = options.model_copy(update={"delimiter": "\t"})
    if is_sparks and options.skip is None:
        options = options.model_copy(update={"skip": 0})
    try:
        if options.encoding not in (None, "utf-8"):
            source = source.rewritten(options.encoding, newline="")
        try:
            return _select(source, options, known, is_sparks=is_sparks)
        except duckdb.InvalidInputException as error:
            if _MIXED_LINE_ENDS not in str(error):
                raise
        # DuckDB takes mixed line ends only in a mode that also drops values unasked.
        source = source.rewritten()
        return _select(source, options, known, is_sparks=is_sparks)
    except UnicodeError:
        cause = f"it is not {options.encoding} text." if options.encoding else _NOT_UTF8
        raise source.error(cause, _ENCODINGS) from None
    except (duckdb.InvalidInputException, duckdb.IOException, OSError) as error:
        if "Invalid unicode" in str(error):
            raise source.error(_NOT_UTF8, _ENCODINGS) from None
        said = str(error).partition("\n\nPossible")[0].replace(str(source.file), file.name)
        kept = (line for line in said.splitlines() if not line.startswith("Original Line"))
        cause = " ".join(kept)[:300].partition("Possible")[0].rstrip(". ")
        raise source.error(f"{cause}. Write the file again, as whole CSV.") from None


@dataclass
class _Column:
    """A column, with the spellings that no value has yet ruled out."""

    name: str
    cell: str
    """SQL for its text."""
    spellings: Sequence[Spelling]
    example: str | None = None

    def see(self, value: str) -> None:
        self.example = self.example or value
        self.spellings = [one for one in self.spellings if one.matches(value)]


def _select(
    source: Source, options: CsvOptions, known: Mapping[str, str], *, is_sparks: bool
) -> str:
    layout = find_layout(source, options, known)
    if layout is None:
        if names := options.columns or list(known):
            return f"SELECT {', '.join(f'NULL AS {identifier(one)}' for one in names)} WHERE false"
        raise source.error("it is blank. Write the header, even when there are no rows.")
    first = layout.rows[0]
    names_the_record = bool(known) and all(name.strip().casefold() in known for name in first)
    if is_sparks and options.header is None and not names_the_record:
        raise source.error(
            f"nothing says whether this part file of Spark's has a header. Its first line is "
            f"{shown(layout.delimiter.join(first))}.",
            "header: true or header: false",
        )
    has_header = options.header is not False
    names = _names(layout, options)
    is_spaced = has_header and len(names) > 1 and all(n[:1] == " " for n in first[1 : len(names)])
    columns = [
        _column(number, name, layout, options, known, is_spaced=is_spaced)
        for number, name in enumerate(names)
    ]
    settings = {"delim": layout.delimiter, "skip": layout.skip, "header": has_header}
    settings["allow_quoted_nulls"] = False
    if _survey(source, layout, columns, settings):
        settings["ignore_errors"] = True
    listed = _expressions(source, layout, columns)
    query = f"SELECT {listed} FROM {source.reader(len(columns), **settings)}"
    # Spark writes no blank row, so one with no values is a row of nulls.
    return query if is_sparks else f"{query} WHERE {_is_row(len(columns))}"


def _names(layout: Layout, options: CsvOptions) -> list[str]:
    """Returns the columns' names, with an empty one where the header gives none."""
    if options.columns:
        return list(options.columns)
    if options.header is False:
        return [f"column{number}" for number in range(len(layout.rows[0]))]
    names = [name.strip() for name in layout.rows[0]]
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names


def _column(
    number: int,
    name: str,
    layout: Layout,
    options: CsvOptions,
    known: Mapping[str, str],
    *,
    is_spaced: bool,
) -> _Column:
    key = (name or f"column{number}").casefold()
    on_record = known.get(key, "")
    is_text = on_record == "VARCHAR" or key in (one.casefold() for one in options.text)
    is_number = _NUMBER_TYPE.match(on_record) is not None
    cell = f"trim(c{number})" if is_spaced and not is_text else f"c{number}"
    if options.null_text:
        cell = f"if(trim(c{number}) IN {literal(list(options.null_text))}, NULL, {cell})"
    possible = () if is_text else spellings(options, layout.delimiter, is_number=is_number)
    column = _Column(name, f"nullif({cell}, '')", possible)
    # The first values rule out most spellings, which spares a pass over the file for each.
    for row in layout.rows[options.header is not False :][:10]:
        value = row[number] if number < len(row) else ""
        if value.strip(PADDING) and value.strip(" ") not in options.null_text:
            column.see(value.strip(PADDING))
    return column


def _is_row(width: int) -> str:
    if width == 1:
        # As pandas writes it, "" is a row that holds a null.
        return f"c0 = '' OR {_unpadded('c0')} IS NOT NULL"
    cases = " ".join(f"WHEN {_unpadded(f'c{n}')} IS NOT NULL THEN true" for n in range(width))
    return f"CASE {cases} ELSE false END"


def _unpadded(cell: str) -> str:
    # Trimming is slow, and few values need it.
    edges = f"{cell} < '!' OR {cell} >= '~' OR suffix({cell}, ' ') OR suffix({cell}, chr(9))"
    trimmed = f"nullif(trim({cell}, {text_literal(PADDING)}), '')"
    return f"if({edges} OR suffix({cell}, chr(160)), {trimmed}, {cell})"


def _survey(
    source: Source, layout: Layout, columns: Sequence[_Column], settings: Mapping[str, Any]
) -> bool:
    """Leaves each column's spelling first in its list, and says if DuckDB rejects blank rows."""
    import duckdb

    try:
        _rule_out(source, source.reader(len(columns), **settings), columns)
    except duckdb.InvalidInputException as error:
        if "CSV Error on Line" not in str(error):
            raise
        _refuse_rejects(source, layout, len(columns), settings)
        _rule_out(source, source.reader(len(columns), **settings, ignore_errors=True), columns)
        return True
    return False


def _rule_out(source: Source, reader: str, columns: Sequence[_Column]) -> None:
    unsure = dict(enumerate(columns))
    while unsure:
        values = ", ".join(f"{_unpadded(one.cell)} AS v{n}" for n, one in unsure.items())
        searches = (
            f"min(v{n}) FILTER (NOT {one.spellings[0].test.replace(VALUE, f'v{n}')})"
            if one.spellings and one.example
            else f"any_value(v{n})"
            for n, one in unsure.items()
        )
        query = f"SELECT {', '.join(searches)} FROM (SELECT {values} FROM {reader})"
        found = source.connection.execute(query).fetchall()[0]
        for (number, column), value in zip(list(unsure.items()), found, strict=True):
            if value is not None:
                column.spellings = column.spellings[bool(column.example) :]
                column.see(value)
            if value is None or not column.spellings:
                del unsure[number]


def _refuse_rejects(
    source: Source, layout: Layout, width: int, settings: Mapping[str, Any]
) -> None:
    """Names the first line that does not fit the table, unless all such lines are blank."""
    reader = source.reader(width, **settings, store_rejects=True)
    filler = text_literal(f"{PADDING}\r\n{layout.delimiter}")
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
    if kind == "INVALID ENCODING":
        raise source.error(f"{place} is not UTF-8 text. Save the file as UTF-8.", _ENCODINGS)
    if kind == "UNQUOTED VALUE":
        raise source.error(
            f"{place} has a quote that does not close at its value's end. Close it, and double "
            "each quote inside a quoted value."
        )
    if "COLUMNS" not in kind:
        raise source.error(f"{place} is too long or damaged ({kind.lower()}). Correct it.")
    raise source.error(
        f"{place} has {'fewer' if 'MISSING' in kind else 'more'} values than the {width} named by "
        f"line {layout.skip + 1}, {shown(layout.delimiter.join(layout.rows[0]))}. Correct the row, "
        f"and quote each value that holds {layout.delimiter!r}.",
        "skip if the header is further down, or delimiter if that is another",
    )


def _expressions(
    source: Source,
    layout: Layout,
    columns: Sequence[_Column],
) -> str:
    listed: dict[str, str] = {}
    for number, column in enumerate(columns):
        # The index that pandas writes has no name.
        if not column.name and any(one.name for one in columns[:number]):
            if column.example is None:
                continue
            raise source.error(
                f"line {layout.skip + 1} gives no name to column {number + 1}, which holds "
                f"{shown(column.example)}. Name it.",
                "skip if the header is further down, or columns to name them all",
            )
        name = stem = column.name or f"column{number}"
        copies = 0
        while name.casefold() in listed:
            copies += 1
            name = f"{stem}_{copies}"
        listed[name.casefold()] = f"{_expression(source, column, name)} AS {identifier(name)}"
    return ", ".join(listed.values())


def _expression(source: Source, column: _Column, name: str) -> str:
    if not column.spellings or column.example is None:
        return column.cell
    spelling = column.spellings[0]
    if spelling.doubt:
        raise source.error(
            f'the column "{name}" holds {shown(column.example)}, {spelling.doubt}.',
            f"{spelling.remedy}, or list the column under text",
        )
    return (spelling.conversion or column.cell).replace(VALUE, _unpadded(column.cell))
