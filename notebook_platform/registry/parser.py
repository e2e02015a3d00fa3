"""Turns documents into models, reporting every mistake rather than the first."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from notebook_platform.base.errors import suggest
from notebook_platform.registry.document import Document, read_document
from notebook_platform.registry.findings import (
    Diagnostic,
    Finding,
    KeyPath,
    RegistryError,
    Severity,
)
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import UNREADABLE, Task, Workflow

ModelType = TypeVar("ModelType", bound=BaseModel)


_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "tuple": "a list",
    "list": "a list",
    "dict": "keys with values",
    "model": "keys with values",
    "date": "a date, such as 2026-01-31",
}


@dataclass(frozen=True)
class Parsed(Generic[ModelType]):
    file: Path
    document: Document | None
    partial: ModelType | None
    """The model of the valid parts. If there are errors, it serves only for further checks."""
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.severity is Severity.ERROR]

    def require(self) -> ModelType:
        if self.errors or self.partial is None:
            raise RegistryError(self.errors)
        return self.partial

    def with_findings(self, findings: Iterable[Finding]) -> "Parsed[ModelType]":
        if self.document is None:
            return self
        added = map(self.document.locate, findings)
        merged = dict.fromkeys((*self.diagnostics, *added))
        ordered = sorted(merged, key=lambda found: (found.line, found.column))
        return replace(self, diagnostics=tuple(ordered))


def platform_files(root: Path) -> list[Path]:
    """Returns the project's settings files that exist. A valid project has at most one."""
    return [file for file in (root / "platform.yaml", root / "platform.yml") if file.exists()]


def parse_platform(root: Path) -> Parsed[Platform]:
    files = platform_files(root)
    if not files:
        return Parsed(root / "platform.yaml", None, Platform())
    if len(files) > 1:
        message, hint = "platform.yaml exists too.", "Merge the two files into one."
        clash = Diagnostic("platform.yml", 1, 1, "duplicate-file", message, hint)
        return Parsed(files[0], None, None, (clash,))
    try:
        # A line of this file can hold a password or a token, and messages reach logs.
        document = read_document(files[0], files[0].name, shows_excerpts=False)
    except RegistryError as error:
        return Parsed(files[0], None, None, error.diagnostics)
    data = {} if document.data is None else document.data
    return _build(files[0], document, Platform, data, lambda data: data)


def parse_workflow(file: Path, label: str) -> Parsed[Workflow]:
    try:
        document = read_document(file, label)
    except RegistryError as error:
        return Parsed(file, None, None, error.diagnostics)
    data = {} if document.data is None else document.data
    if isinstance(data, dict) and data.get("name") is None:
        if re.search(r"[\ud800-\udfff]", file.stem):
            message, hint = "The file's name is not UTF-8 text.", "Rename the file, or add name:."
            return Parsed(file, None, None, (Diagnostic(label, 1, 1, "encoding", message, hint),))
        data = {**data, "name": file.stem}
    return _build(file, document, Workflow, data, _stub_invalid_tasks)


def _build(
    file: Path, document: Document, model: type[ModelType], data: Any, repair: Callable[[Any], Any]
) -> Parsed[ModelType]:
    parsed: Parsed[ModelType] = Parsed(file, document, None, tuple(document.problems))
    if isinstance(data, dict):
        # Keys that start with x- hold YAML anchors, as in Compose files.
        data = {key: value for key, value in data.items() if not key.startswith("x-")}
    try:
        return replace(parsed, partial=model.model_validate(data))
    except ValidationError as error:
        errors = error.errors(include_url=False)
    # Pydantic also calls a list too short when it is so only without its bad items.
    causes = [found for found in errors if found["type"] != "too_short" or not found["input"]]
    parsed = parsed.with_findings(_finding_of(found, model, document) for found in causes)
    data = copy.deepcopy(data)
    # Cutting a bad value can leave its parent incomplete, so this takes a round for each level.
    for _ in range(8):
        for found in reversed(errors):
            _remove_key(data, found["loc"])
        try:
            return replace(parsed, partial=model.model_validate(repair(data)))
        except ValidationError as error:
            errors = error.errors(include_url=False)
    return parsed


def _remove_key(data: Any, path: KeyPath) -> None:
    """Removes the deepest key on a path. A task stays, since findings count tasks by position."""
    holder, last = None, None
    for step in path:
        if isinstance(data, dict) and step in data:
            holder, last = data, step
        elif not (isinstance(data, list) and isinstance(step, int) and step < len(data)):
            break
        data = data[step]
    if holder is not None and not (last == "tasks" and len(path) > 1 and path[0] == "tasks"):
        del holder[last]


def _stub_invalid_tasks(data: Any) -> Any:
    """Reduces each task that is still invalid to its name and its edges."""
    if not isinstance(data, dict) or not isinstance(data.get("tasks"), list):
        return data
    for index, task in enumerate(data["tasks"]):
        try:
            Task.model_validate(task)
        except ValidationError:
            keys = task if isinstance(task, dict) else {}
            kept = {key: keys[key] for key in ("name", "depends_on") if key in keys}
            data["tasks"][index] = {"name": f"task {index + 1}", "script": UNREADABLE, **kept}
    return data


def _finding_of(error: Mapping[str, Any], model: type[BaseModel], document: Document) -> Finding:
    path: KeyPath = error["loc"]
    kind, given = error["type"], error["input"]
    key = next((step for step in reversed(path) if isinstance(step, str)), "The file")
    if kind == "extra_forbidden":
        hint = suggest(key, _keys_at(model, path[:-1]))
        # A key without a value may be a piece of a secret, as in {url:https://...}.
        name = f'"{key}"' if document.shows_excerpts or given is not None else "This"
        return Finding(path, "unknown-key", f"{name} is not a known key here.", hint, at_key=True)
    if kind == "missing":
        return Finding(path, "missing-key", f'The key "{key}" is missing.', f"Add {key}: here.")
    if kind == "value_error":
        message, _, hint = str(error["ctx"]["error"]).partition(". ")
        at_key = path[-1:] == ("[key]",)
        return Finding(path, "bad-value", message + ("." if hint else ""), hint, at_key=at_key)
    if kind in ("enum", "literal_error"):
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f'"{given}" is not a choice for {key}.'
        return Finding(path, "bad-value", message, suggest(str(given), choices))
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        shown = {dict: "keys with values", list: "a list", type(None): "nothing"}.get(type(given))
        shown = shown or (f'"{str(given)[:60]}"' if document.shows_excerpts else "this value")
        message = f"{key} takes {expected}, not {shown}."
        return Finding(path, "wrong-type", message, f"Write {expected} here.")
    message = (
        f"{key}: {error['msg'].replace('Tuple', 'The list').replace(' after validation', '')}."
    )
    return Finding(path, "bad-value", message, "Correct the value.")


def _keys_at(annotation: Any, path: KeyPath) -> list[str]:
    """Returns the keys that the model at a path accepts."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        named = annotation.model_fields.items()
        fields = {field.alias or name: field.annotation for name, field in named}
        return _keys_at(fields.get(str(path[0])), path[1:]) if path else list(fields)
    # A container uses up one step of the path, where a union or `Annotated` uses none.
    rest = path[1:] if get_origin(annotation) in (dict, list, tuple) else path
    return [key for inner in get_args(annotation) for key in _keys_at(inner, rest)]
