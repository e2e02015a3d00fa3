"""Finds where a CSV file's table starts, and its columns.

DuckDB's sniffer skips rows, or takes another delimiter, to make a damaged file look whole. So
its reader tries each delimiter here, and only a plain title is ever skipped.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from notebook_platform.outputs.csv_source import Source, shown
from notebook_platform.registry.models.csv import CsvOptions

# A tie goes to the one that is least likely to be part of a column's name.
_DELIMITERS = "\t;|,"
_TITLE_LINES = 5
FIGURE = re.compile(r"\s*[-+]?\d[\d\s.,:/-]*")

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """The place and the first rows of a file's table."""

    delimiter: str
    skip: int
    """The number of lines above the table."""
    rows: Rows
    """Its first rows, from the header on."""


class _Title(NamedTuple):
    height: int
    is_sure: bool


def find_layout(source: Source, options: CsvOptions, known: Collection[str]) -> Layout | None:
    """Returns the layout, or `None` for a blank file. `known` has casefolded column names."""
    given = options.delimiter
    filler = " " if options.header is False else ' "' + (given or _DELIMITERS)
    skip, lines = source.head(options.skip or 0, filler)
    if lines and (hint := re.fullmatch("sep=(.)", lines[0])):
        given = given or hint[1]
        skip, lines = source.head(skip + 1, filler)
    if not lines:
        return None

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
    candidates = [best] if split else tried.values()
    titles = {one.delimiter: title for one in candidates if (title := _title(one, lines, known))}
    if not titles:
        return best
    height = min(title.height for title in titles.values())
    if sure := [read(one, height) for one, title in titles.items() if title == (height, True)]:
        return max(sure, key=lambda layout: _fit(layout.rows))
    raise source.error(
        f"line {skip + 1}, {shown(lines[0])}, may be a title or the only column's name.",
        f"skip: {skip + height} for a title, or else skip: {skip}",
    )


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _fit(rows: Rows) -> tuple[bool, bool, int]:
    """Ranks a delimiter: it cuts no quoted name, the rows are as wide as the header, and wide."""
    header, *body = rows
    agreeing = [len(row) == len(header) for row in body if _filled(row)]
    is_uncut = not any(name.count('"') % 2 for name in header)
    return is_uncut, sum(agreeing) >= 0.9 * len(agreeing), len(header)


def _title(layout: Layout, lines: list[str], known: Collection[str]) -> _Title | None:
    """Returns the lines of one cell each that may stand above the header."""
    rows = layout.rows
    at = next((number for number, row in enumerate(rows) if _filled(row) > 1), None)
    # The reader gives no row for an empty line.
    numbers = [number for number, line in enumerate(lines) if line]
    if not at or at >= len(numbers):
        return None
    header, *body = (row for row in rows[at:] if _filled(row))
    height = numbers[at]
    if all(name.strip().casefold() in known for name in header):
        return _Title(height, is_sure=True)
    whole = [row for row in body if len(row) == len(header)]
    has_gap = not lines[height - 1].strip(' "' + layout.delimiter)
    has_names = bool(whole) and not any(map(FIGURE.fullmatch, header))
    if 2 * len(whole) < len(body) or not _fit([header])[0] or not (has_gap or has_names):
        return None
    columns = ([cell for cell in column if cell.strip()] for column in zip(*whole, strict=True))
    has_figures = any(column and all(map(FIGURE.fullmatch, column)) for column in columns)
    is_near = sum(map(_filled, rows[:at])) <= _TITLE_LINES
    is_table = has_figures and (at == 1 or len(header) > 2)
    is_padded = len(rows[0]) > 1 and (at == 1 or has_gap)
    is_comment = all(line.startswith("# ") for line in lines[:height] if line)
    # A semicolon and a space part a sentence, and in one column an empty line is a null.
    if layout.delimiter == ";" and header[-1].startswith(" ") and not has_figures:
        return None
    if is_near and ((has_gap and whole) or is_table or is_padded or is_comment):
        return _Title(height, is_sure=True)
    # One column of lists, such as Action|Comedy, is far more common than a title above pipes.
    is_list = layout.delimiter == "|" or not is_near or whole != body
    return None if is_list and not has_figures else _Title(height, is_sure=False)
