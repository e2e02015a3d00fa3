"""Refuses a write whose rows lie outside its window."""

import re
from contextlib import closing, suppress
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from notebook_platform.base.errors import suggest
from notebook_platform.outputs import tabular
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.partitions import partition_values
from notebook_platform.outputs.proposal import Proposal
from notebook_platform.outputs.sql_text import identifier, literal, text_literal
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.windows import Span, date_column_of

# In lower case, and without _ and -.
_DATE_FOLDERS = {"date", "day", "dt", "ds", "month", "partitiondate", "fromdate", "eventdate"}


def check_rows(output: Output, proposal: Proposal) -> None:
    """Checks the `date_column`, or else the folders that plainly name the window's date."""
    write = proposal.write
    if write.window is None or not write.files or write.rows == 0:
        return
    if column := date_column_of(output):
        _check_column(output.name, column, write.window, proposal)
    elif not (write.mode is Mode.REPLACE or output.snapshot or output.date_column):
        filled = [name for name, size in write.files.items() if size]
        _check_folders(output.name, write.window, filled)


def _check_column(name: str, wanted: str, window: Span, proposal: Proposal) -> None:
    import duckdb

    query = proposal.written().query
    with closing(tabular.connect()) as connection:
        try:
            rows = connection.sql(query)
            types = dict(zip(rows.columns, map(str, rows.types), strict=True))
            column = next((one for one in types if one.lower() == wanted.lower()), None)
            if column is None:
                raise output_error(
                    f'The new rows of "{name}" have no column "{wanted}", which is its '
                    f"date_column. {suggest(wanted, types)}"
                )
            value = identifier(column)
            outside = rows.filter(f"({_is_inside(value, types[column], window)}) IS NOT TRUE")
            ((count, example),) = outside.aggregate(f"count(*), min({value})::VARCHAR").fetchall()
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            raise output_error(f'The date_column of "{name}" cannot be read: {cause}') from None
    if count:
        shown = "null" if example is None else example[:100]
        raise output_error(
            f'{count:,} new {"row" if count == 1 else "rows"} of "{name}" '
            f'{"is" if count == 1 else "are"} outside {_described(window)}: "{column}" holds '
            f"{shown}. {_remedy(window)}, and give each an ISO date or time there."
        )


def _is_inside(value: str, sql_type: str, window: Span) -> str:
    """Returns the SQL condition that a value lies in the window."""
    first, last = (text_literal(window.variables[name]) for name in ("fromDate", "toDate"))
    start = window.start.replace(tzinfo=None)
    # When clocks change, an hour's end has another offset than its start.
    end = start + timedelta(hours=1) if window.every == "hour" else window.end.replace(tzinfo=None)

    def as_date(day: str) -> str:
        return f"{day} BETWEEN DATE {first} AND DATE {last}"

    def as_local(time: str) -> str:
        return f"{time} >= TIMESTAMP '{start}' AND {time} < TIMESTAMP '{end}'"

    def as_instant(time: str) -> str:
        return f"{time} >= {literal(window.start)} AND {time} < {literal(window.end)}"

    if sql_type == "DATE":
        return as_date(value)
    if sql_type == "TIMESTAMP WITH TIME ZONE":
        return as_instant(value)
    if sql_type.startswith("TIMESTAMP"):
        return as_local(value)
    text = f"trim({value}::VARCHAR)"
    day = f"try_strptime({text}, ['%Y-%m-%d', '%Y%m%d', '%Y-%m'])::DATE"
    return (
        f"CASE WHEN length({text}) <= 10 THEN {as_date(day)} "
        rf"WHEN regexp_matches({text}, ':[\d.]+ ?([A-Za-z]|[+-]\d)') "
        f"THEN {as_instant(f'TRY_CAST({text} AS TIMESTAMPTZ)')} "
        f"ELSE {as_local(f'TRY_CAST({text} AS TIMESTAMP)')} END"
    )


def _check_folders(name: str, window: Span, files: list[str]) -> None:
    first, last = (date.fromisoformat(window.variables[key]) for key in ("fromDate", "toDate"))
    outside = sorted(
        file.rpartition("/")[0]
        for file in files
        if (days := _days_of(file)) and (days[1] < first or last < days[0])
    )
    if outside:
        raise output_error(
            f'{len(outside):,} new {"file" if len(outside) == 1 else "files"} of "{name}" '
            f"{'is' if len(outside) == 1 else 'are'} in a folder outside {_described(window)}, "
            f"such as {outside[0]}. {_remedy(window)}. If the folder is some other date, name the "
            "right column in the output's date_column, or set date_column: none."
        )


def _days_of(file: str) -> tuple[date, date] | None:
    """Returns the first and the last day that a file's folders name, if they plainly name any."""
    values = {
        re.sub(r"[_-]", "", key.lower()): value or ""
        for key, value in partition_values(file).items()
    }
    texts = [value for key, value in values.items() if key in _DATE_FOLDERS]
    if {"year", "month"} <= values.keys():
        parts = (values[key].zfill(2) for key in ("year", "month", "day") if key in values)
        texts.append("-".join(parts))
    found = []
    for text in texts:
        with suppress(ValueError):
            if re.fullmatch(r"\d{4}-\d\d", text):
                first = date.fromisoformat(f"{text}-01")
                found.append((first, first + relativedelta(day=31)))
            else:
                # pandas writes a date as midnight.
                day = date.fromisoformat(re.sub(r"[ T]00:00:00(\.0+)?$", "", text))
                found.append((day, day))
    return min(found, key=lambda days: days[1] - days[0], default=None)


def _described(window: Span) -> str:
    return f"the {window.every} {window.key} ({window.start} to {window.end})"


def _remedy(window: Span) -> str:
    bounds = "fromTime up to toTime" if window.every == "hour" else "fromDate to toDate"
    return f"Write only the rows from {bounds}"
