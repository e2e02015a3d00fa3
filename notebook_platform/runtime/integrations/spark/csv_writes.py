"""Leaves a note of its options beside the CSV files that Spark writes into an output."""

from pathlib import Path
from typing import Any

from notebook_platform.runtime import csv_notes
from notebook_platform.runtime.integrations.patches import first_argument
from notebook_platform.runtime.integrations.spark import paths


def note_options(original: Any, writer: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Wraps a writer's `csv` or `save`."""
    target = first_argument(original, arguments, keywords) or _options(writer).get("path")
    folder = Path(str(target).removeprefix("file:")).absolute()
    if not any(folder.is_relative_to(location) for location in paths.locations()):
        return original(writer, *arguments, **keywords)
    earlier = _jobs(folder)
    result = original(writer, *arguments, **keywords)
    # By now the method has passed its own arguments to the writer's setters.
    for job in _jobs(folder) - earlier:
        csv_notes.write(folder, job, _note(_options(writer)))
    return result


def _options(writer: Any) -> dict[str, str]:
    given = vars(writer).get("_given_options", {})
    return {name.lower(): str(value) for name, value in given.items() if value is not None}


def _jobs(folder: Path) -> set[str]:
    files = (file for file in folder.rglob("part-*.csv*") if file.stat().st_size)
    return {job for file in files if (job := csv_notes.job_of(file))}


def _note(options: dict[str, str]) -> dict[str, Any]:
    note: dict[str, Any] = {
        "header": options.get("header", "").lower() == "true",
        "delimiter": options.get("sep", options.get("delimiter", ",")).replace("\\t", "\t"),
        "quote": options.get("quote", '"').strip("\0"),
        "escape": options.get("escape", "\\").strip("\0"),
        "encoding": options.get("encoding", options.get("charset", "utf-8")).lower(),
    }
    return note | ({"null_text": [options["nullvalue"]]} if options.get("nullvalue") else {})
