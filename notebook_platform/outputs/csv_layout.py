"""Finds where a CSV file's table starts, and its columns.

DuckDB's sniffer skips rows, or takes another delimiter, to make a damaged file look whole. So
its reader tries each delimiter here, and only a plain title is ever skipped.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from notebook_platform.outputs.csv_source import Source, shown
from notebook_platform.registry.models.csv import CsvOptions

# A tie goes to the one that is least likely to be part of a column's name.
_DELIMITERS = "\t;|,"
_TITLE_LINES = 5
_FIGURE = re.compile(r"\s*[-+]?\d[\d\s.,:/-]*")

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """The place and the first rows of a file's table."""

    delimiter: str
    skip: int
    """The number of lines above the table."""
    rows: Rows
    """Its first rows, from the header on."""


def find_layout(source: Source, options: CsvOptions, known: Collection[str]) -> Layout | None:
    """Returns the layout, or `None` for a blank file. `known` has casefolded column names."""
    skip, given = options.skip or 0, options.delimiter
    lines = source.lines(skip)
    if lines and (hint := re.fullmatch("sep=(.)", lines[0])):
        given, skip, lines = given or hint[1], skip + 1, lines[1:]
    filler = " " if options.header is False else ' "' + (given or _DELIMITERS)
    start = next((n for n, line in enumerate(lines) if line.strip(filler)), None)
    if start is None:
        return None
    skip, lines = skip + start, lines[start:]

    def read(delimiter: str, below: int = 0) -> Layout:
        width = 1 + max(line.count(delimiter) for line in lines)
        return Layout(delimiter, skip + below, source.rows(delimiter, skip + below, width))

    present = [one for one in _DELIMITERS if any(one in line for line in lines)]
    tried = {one: read(one) for one in ([given] if given else present)}
    split = [layout for layout in tried.values() if len(layout.rows[0]) > 1]
    if split:
        best = max(split, key=lambda layout: _fit(layout.rows))
    else:
        best = tried.get(given or ",") or read(",")
    first = best.rows[0]
    is_settled = options.skip is not None or options.header is False
    if is_settled or _filled(first) > 1 or not first[0] or first[0].strip().casefold() in known:
        return best
    titled = [
        read(layout.delimiter, below)
        for layout in ([best] if split else tried.values())
        if (below := _title_height(source, layout, lines))
    ]
    return max(titled, key=lambda layout: _fit(layout.rows), default=best)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _fit(rows: Rows) -> tuple[bool, bool, int]:
    """Ranks a delimiter: it cuts no quoted name, the rows are as wide as the header, and wide."""
    header, *body = rows
    agreeing = [len(row) == len(header) for row in body if _filled(row)]
    is_uncut = not any(name.count('"') % 2 for name in header)
    return is_uncut, sum(agreeing) >= 0.9 * len(agreeing), len(header)


def _title_height(source: Source, layout: Layout, lines: list[str]) -> int:
    """Returns how many lines stand above the header, or 0 if the first is the header."""
    rows = layout.rows
    at = next((number for number, row in enumerate(rows) if _filled(row) > 1), None)
    # The reader gives no row for an empty line.
    numbers = [number for number, line in enumerate(lines) if line]
    if not at or at >= len(numbers):
        return 0
    header, *body = (row for row in rows[at:] if _filled(row))
    whole = [row for row in body if len(row) == len(header)]
    height, is_near = numbers[at], sum(map(_filled, rows[:at])) <= _TITLE_LINES
    has_gap = not lines[height - 1].strip(' "' + layout.delimiter)
    has_names = bool(whole) and not any(map(_FIGURE.fullmatch, header))
    if 2 * len(whole) < len(body) or not _fit([header])[0] or not (has_gap or has_names):
        return 0
    columns = ([cell for cell in column if cell.strip()] for column in zip(*whole, strict=True))
    has_figures = any(column and all(map(_FIGURE.fullmatch, column)) for column in columns)
    is_table = has_figures and (at == 1 or len(header) > 2)
    if is_near and (has_gap or is_table or (at == 1 and len(rows[0]) > 1)):
        return height
    # One column of lists, such as Action|Comedy, is far more common than a title above pipes.
    if not has_figures and (layout.delimiter == "|" or not is_near or whole != body):
        return 0
    raise source.error(
        f"line {layout.skip + 1}, {shown(lines[0])}, may be a title or the only column's name.",
        f"skip: {layout.skip + height} for a title, or else skip: {layout.skip}",
    )
