"""Saves an Excel sheet as CSV, so that the rules of CSV files decide its layout and its types."""

import csv
from datetime import date, time
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import suggest
from notebook_platform.ingest.errors import ingest_error, missing_extra
from notebook_platform.registry.models.csv import CsvOptions


def save_as_csv(
    file: Path, label: str, sheet: str | None, options: CsvOptions, target: Path
) -> CsvOptions:
    """Writes a line for each of the sheet's rows, and returns the options to read them with."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise missing_extra(f"Reading {label}", "python-calamine") from None
    try:
        # From a stream, the format is found by the content and not by the name.
        with (
            file.open("rb") as stream,
            calamine.load_workbook(stream) as book,
        ):
            rows = _chosen(book, label, sheet).to_python(False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise ingest_error(
            f"Cannot read {label} as Excel: {error}. Save it again, with no password."
        ) from None
    # Empty columns at the left would be columns with no name.
    left = min((at for row in rows for at, cell in enumerate(row) if cell != ""), default=0)
    with target.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        for number, row in enumerate(rows, 1):
            for cell in row:
                if isinstance(cell, calamine.CellError) and cell.value not in options.null_text:
                    raise ingest_error(
                        f"Cannot read {label}: row {number} has the error {cell.value}. Correct "
                        f'it, or set csv: {{null_text: ["{cell.value}"]}} on the output.'
                    )
            cells = [_text(cell, options) for cell in row[left:]]
            writer.writerow(cells if any(cells) else ())
    formats = options.date_format and (*options.date_format, "%Y-%m-%d")
    return options.model_copy(update={"delimiter": ",", "encoding": None, "date_format": formats})


def _chosen(book: Any, label: str, name: str | None) -> Any:
    if name is not None:
        if name not in book.sheet_names:
            raise ingest_error(f'{label} has no sheet "{name}". {suggest(name, book.sheet_names)}')
        return book.get_sheet_by_name(name, load_merged_cells=False)
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [
        book.get_sheet_by_name(one.name, load_merged_cells=False)
        for one in book.sheets_metadata
        if one.typ == SheetTypeEnum.WorkSheet and one.visible == SheetVisibleEnum.Visible
    ]
    if len(filled := [one for one in sheets if one.height]) > 1:
        names = ", ".join(one.name for one in filled)
        raise ingest_error(f"{label} has several sheets: {names}. Choose one with sheet:.")
    return filled[0] if filled else book.get_sheet_by_index(0, load_merged_cells=False)


def _text(cell: Any, options: CsvOptions) -> str:
    match cell:
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        case float():
            return repr(cell).replace(".", options.decimal or ".")
        case date() | time():
            return cell.isoformat()
    return str(getattr(cell, "value", cell))
