"""Reads Databricks' YAML and JSON files into one form, in which every scalar is `Text`."""

import json
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.importers.databricks.fields import Text
from notebook_platform.importers.report import Kind, Notes
from notebook_platform.registry.document import MAX_DEPTH, read_document
from notebook_platform.registry.findings import RegistryError
from notebook_platform.registry.scalars import Plain

MAX_JSON_BYTES = 64 * 1024 * 1024


def read_file(file: Path, label: str, notes: Notes) -> Any:
    """Returns the data of a YAML or JSON file. Raises `NbpError` if it cannot be read."""
    if file.suffix.lower() == ".json":
        return _as_text(_read_json(file, label), file.parent, label)
    try:
        # A line of a bundle can hold a token, and reports get pasted around.
        document = read_document(file, label, shows_excerpts=False)
    except RegistryError as error:
        first = error.diagnostics[0]
        raise NbpError(
            f"{label}:{first.line}:{first.column}: {first.message} {first.hint}"
        ) from None
    for problem in document.problems:
        notes.add(Kind.LEFT_OUT, f"{label}:{problem.line}: {problem.message} The last is used.")
    return _as_text(document.data, file.parent, label)


def _read_json(file: Path, label: str) -> Any:
    try:
        if file.stat().st_size > MAX_JSON_BYTES:
            limit = MAX_JSON_BYTES // 2**20
            raise NbpError(f"{label} is larger than {limit} MiB. Export fewer jobs to each file.")
        # From bytes, json also takes the UTF-16 that `>` writes in Windows PowerShell.
        return json.loads(file.read_bytes(), parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        place = f"{label}:{error.lineno}:{error.colno}"
        raise NbpError(f"{place}: This is not valid JSON: {error.msg}. Correct it.") from None
    except UnicodeError:
        raise NbpError(f"{label} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise _too_deep(label) from None
    except OSError as error:
        raise NbpError(f"Cannot read {label}: {error.strerror}.") from None


def _as_text(value: Any, folder: Path, label: str, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise _too_deep(label)
    if isinstance(value, dict):
        return {str(key): _as_text(item, folder, label, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item, folder, label, depth + 1) for item in value]
    if isinstance(value, bool) or (isinstance(value, Plain) and isinstance(value.guess(), bool)):
        value = str(value).lower()
    return None if value is None else Text.of(value, folder)


def _too_deep(label: str) -> NbpError:
    return NbpError(f"{label} is nested more than {MAX_DEPTH} levels deep, so it is not a job.")
