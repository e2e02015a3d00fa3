"""Turns a query's result into the JSON that downstream tasks read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from notebook_platform.base.json_values import json_value as json_value

MAX_BYTES = 2**20


@dataclass(frozen=True)
class QueryResult:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """The first rows, as JSON values."""
    row_count: int


def task_output(result: QueryResult | None, max_rows: int) -> dict[str, Any]:
    """Returns a SQL task's output. What does not fit is left out, and `unavailable` says why."""
    if result is None:
        reason = "The task's last statement is not a query. End its SQL with a SELECT."
        return {"unavailable": dict.fromkeys(("rows", "first_row", "row_count"), reason)}
    rows = [dict(zip(result.columns, row, strict=True)) for row in result.rows[:max_rows]]
    output: dict[str, Any] = {"columns": list(result.columns), "row_count": result.row_count}
    unavailable = {}
    remedy = "Select less, or publish the result with outputs: and read it with inputs:."
    if not rows:
        unavailable["first_row"] = (
            "The query returned no rows. Make it always return one, as an aggregate does, "
            "or branch on output.row_count."
        )
    elif _is_large(rows[0]):
        unavailable["first_row"] = f"The query's first row is larger than 1 MiB. {remedy}"
    else:
        output["first_row"] = rows[0]
    if result.row_count > max_rows:
        unavailable["rows"] = (
            f"The query returned {result.row_count:,} rows, and max_rows is {max_rows:,}. {remedy}"
        )
    elif _is_large(rows):
        unavailable["rows"] = f"The query's rows are larger than 1 MiB. {remedy}"
    else:
        output["rows"] = rows
    return output | ({"unavailable": unavailable} if unavailable else {})


def _is_large(value: Any) -> bool:
    return len(json.dumps(value, ensure_ascii=False).encode()) > MAX_BYTES
