"""Reads the packages that a notebook or a script asks for."""

import re
import tomllib
from dataclasses import dataclass

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.notebooks.formats.cells import (
    DATABRICKS_KEY,
    Notebook,
    authored_code,
    nested,
)


@dataclass(frozen=True)
class Requirements:
    packages: tuple[str, ...] = ()
    """The lines of a requirements file, so Databricks' `-r FILE` may be among them."""
    python: str | None = None
    """PEP 723's `requires-python`."""


def script_requirements(text: str, label: str) -> Requirements:
    """Returns what a PEP 723 block asks for. Raises `TaskError` for a block with mistakes."""
    lines = [line.rstrip() for line in text.split("\n")] if "/// script" in text else []
    if "# /// script" not in lines:
        return Requirements()
    block: list[str] = []
    for line in lines[lines.index("# /// script") + 1 :]:
        if line == "# ///":
            return _from_toml("\n".join(block), label)
        if not line.startswith("#"):
            break
        block.append(re.sub(r"^# ?", "", line))
    raise _invalid_block(label, "it does not end with the line `# ///`")


def notebook_requirements(notebook: Notebook, label: str) -> Requirements:
    """Returns what the PEP 723 blocks in the cells and Databricks' metadata ask for."""
    stored = nested(notebook["metadata"], DATABRICKS_KEY, "environmentMetadata", "dependencies")
    packages = [str(package) for package in stored] if isinstance(stored, list) else []
    python = None
    for number, cell in authored_code(notebook):
        found = script_requirements(cell["source"], f"{label}, cell {number}")
        packages += found.packages
        python = python or found.python
    return Requirements(tuple(dict.fromkeys(filter(str.strip, packages))), python)


def _from_toml(block: str, label: str) -> Requirements:
    try:
        table = tomllib.loads(block)
        python = str(table["requires-python"]) if "requires-python" in table else None
    except (ValueError, RecursionError) as error:
        raise _invalid_block(label, f"it is not valid TOML: {error}") from None
    # Databricks writes its dependencies inside its own table.
    own = nested(table, "tool", "databricks", "environment", "dependencies")
    packages: list[str] = []
    for listed in (table.get("dependencies", []), own or []):
        if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
            raise _invalid_block(label, 'dependencies must be a list of text, such as ["pandas"]')
        packages += listed
    return Requirements(tuple(packages), python)


def _invalid_block(label: str, cause: str) -> TaskError:
    message = f"{label}: the `# /// script` block cannot be read: {cause}. Correct or remove it."
    return TaskError(ErrorCode.INVALID_NOTEBOOK, message)
