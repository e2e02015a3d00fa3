"""Implements `display` and `displayHTML`."""

import html
import sys
from collections.abc import Sequence
from typing import Any

MAX_ROWS = 10_000
MAX_BYTES = 2 * 1024 * 1024
_TEXT_ROWS = 20


def display(*objects: Any, **options: Any) -> Any:
    """Shows objects as IPython does, and Spark DataFrames and lists of rows as tables."""
    from IPython.display import display as show

    return show(*map(_presentable, objects), **options)


def displayHTML(html: str) -> None:
    from IPython.display import HTML

    # Given text that names a file or an address, HTML() would load it.
    shown = HTML()
    shown.data = str(html)
    display(shown)


class Table:
    """Shows the first rows of a result as a table. Values are shown as text, never as markup."""

    def __init__(self, columns: Sequence[Any], rows: Sequence[Sequence[Any]]) -> None:
        self._columns = [str(column) for column in columns]
        self._rows: list[list[str]] = []
        self._markup: list[str] = []
        size = 0
        for row in rows[:MAX_ROWS]:
            texts = ["null" if value is None else str(value) for value in row]
            markup = _markup("td", texts)
            size += len(markup.encode(errors="replace"))
            if size > MAX_BYTES:
                break
            self._rows.append(texts)
            self._markup.append(markup)
        cut = len(self._rows) < len(rows)
        self._note = f"Only the first {len(self._rows):,} rows are shown." if cut else ""

    def _repr_html_(self) -> str:
        head, body = _markup("th", self._columns), "\n".join(self._markup)
        note = f"<p>{self._note}</p>" if self._note else ""
        return f"<table><thead>{head}</thead><tbody>\n{body}\n</tbody></table>{note}"

    def __repr__(self) -> str:
        rows = [[text[:200] for text in row] for row in (self._columns, *self._rows[:_TEXT_ROWS])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        more = len(self._rows) - _TEXT_ROWS
        lines += [f"... and {more:,} more rows" if more > 0 else "", self._note]
        return "\n".join(filter(None, lines))


def _markup(tag: str, texts: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"


def _presentable(value: Any) -> Any:
    kind = type(value)
    if kind.__module__.startswith("pyspark.sql") and kind.__name__ == "DataFrame":
        if value.isStreaming:
            raise NotImplementedError(
                "display() of a streaming DataFrame is not supported, as it would never end. "
                "Use writeStream with trigger(availableNow=True)."
            )
        return Table(value.columns, value.limit(MAX_ROWS + 1).collect())
    if isinstance(value, list) and value and all(type(row) is type(value[0]) for row in value):
        # Named tuples, such as those of dbutils.fs.ls, and Spark's rows.
        fields = [getattr(row, "_fields", getattr(row, "__fields__", None)) for row in value]
        if isinstance(value[0], tuple) and fields[0] and all(own == fields[0] for own in fields):
            return Table(fields[0], value)
    pandas = sys.modules.get("pandas")
    # Where the author lifted pandas' own limit on rows, ours still holds.
    if pandas and isinstance(value, pandas.DataFrame):
        shown = min(len(value), pandas.get_option("display.max_rows") or len(value))
        if shown > MAX_ROWS:
            head = value.head(MAX_ROWS + 1)
            return Table(["", *head.columns], list(head.itertuples(name=None)))
    return value
