"""Reads CSV files as a table. It gives every row and value as written, or says what is unclear."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.outputs.csv_cells import Cells, read_cells
from notebook_platform.outputs.csv_source import BlankCsvError, CsvError, Source, shown
from notebook_platform.outputs.csv_spellings import PADDING, VALUE, Spelling, spellings, unpadded
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.models.csv import CsvOptions

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*")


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
    cells = read_cells(Source(connection, file, label), options, known)
    return typed(connection, [cells] if cells else [], label, options, known)


@dataclass
class _Column:
    """A column, with the spellings that no value has yet ruled out."""

    name: str
    spellings: Sequence[Spelling]
    example: str = ""
    is_padded: bool = False
    seen: str = ""
    """The values that have been looked at, joined."""

    @property
    def value(self) -> str:
        cell = f"cells.{identifier(self.name)}"
        # Trimming is slow, and few columns need it.
        return unpadded(cell) if self.is_padded else cell

    @property
    def spelling(self) -> Spelling:
        return self.spellings[0] if self.spellings and self.example else Spelling("")

    @property
    def mark(self) -> str:
        """The decimal mark of the spelling, if a value has it."""
        return self.spelling.decimal if self.spelling.decimal in self.seen else ""

    @property
    def search(self) -> str:
        """SQL for a value that breaks the first spelling, or for any while there is no example."""
        test = self.spellings[0].test.replace(VALUE, self.value) if self.example else "false"
        return f"min(CASE WHEN {test} THEN NULL ELSE {self.value} END)"

    def see(self, cell: str) -> None:
        value = cell.strip(PADDING)
        self.is_padded |= value != cell
        if value and self.spellings:
            self.seen += value
            self.example = self.example or value
            self.spellings = [one for one in self.spellings if one.matches(value)]

    def see_found(self, cell: str) -> None:
        """Takes in what `search` found."""
        if self.example and cell == cell.strip(PADDING):
            self.spellings = self.spellings[1:]
        self.see(cell)


def typed(
    connection: "DuckDBPyConnection",
    files: Sequence[Cells],
    label: str,
    options: CsvOptions,
    known: Mapping[str, str],
) -> str:
    """Returns a query for some files' cells, each column in the type that all its values fit."""
    if not files:
        if names := options.columns or list(known):
            return f"SELECT {', '.join(f'NULL AS {identifier(one)}' for one in names)} WHERE false"
        raise BlankCsvError(label, "it is blank. Write the header, even when there are no rows.")
    delimiters = frozenset(file.delimiter for file in files)
    texts = {name.casefold() for name in options.text}
    columns: dict[str, _Column] = {}
    for name, values in (item for file in files for item in file.examples.items()):
        key = name.casefold()
        if key not in columns:
            is_number = _NUMBER_TYPE.fullmatch(known.get(key, "")) is not None
            is_text = key in texts or known.get(key) == "VARCHAR"
            possible = () if is_text else spellings(options, delimiters, is_number=is_number)
            columns[key] = _Column(name, possible)
        # The first values rule out most spellings, which spares a pass over the files for each.
        for value in values:
            columns[key].see(value)
    rows = " UNION ALL BY NAME ".join(file.query for file in files)
    _rule_out(connection, rows, list(columns.values()))
    # Beside a column that holds 1.5, the mark in 1.234 is a decimal one too.
    marks = {one.mark for one in columns.values() if one.mark and not one.spelling.doubt}
    settled = [one for one in columns.values() if one.spelling.doubt and {one.mark} == marks]
    for column in settled:
        told = options.model_copy(update={"decimal": column.mark})
        column.spellings = spellings(told, delimiters, is_number=True)
        column.see(column.example)
    _rule_out(connection, rows, settled)
    listed = (f"{_conversion(one, label)} AS {identifier(one.name)}" for one in columns.values())
    return f"SELECT {', '.join(listed)} FROM ({rows}) AS cells"


def _rule_out(connection: "DuckDBPyConnection", rows: str, columns: Sequence[_Column]) -> None:
    """Searches for values that break each column's first spelling, until there is none."""
    while unsure := [column for column in columns if column.spellings]:
        searches = ", ".join(column.search for column in unsure)
        found = connection.execute(f"SELECT {searches} FROM ({rows}) AS cells").fetchall()[0]
        columns = []
        for column, cell in zip(unsure, found, strict=True):
            if cell is not None:
                column.see_found(cell)
                columns.append(column)


def _conversion(column: _Column, label: str) -> str:
    spelling = column.spelling
    if spelling.doubt:
        raise CsvError(
            label,
            f'the column "{column.name}" holds {shown(column.example)}, {spelling.doubt}.',
            f"{spelling.remedy}, or list the column under text",
        )
    if spelling.conversion:
        return spelling.conversion.replace(VALUE, column.value)
    return f"cells.{identifier(column.name)}"
