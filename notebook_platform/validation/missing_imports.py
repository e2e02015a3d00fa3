"""Tells whether a module that a task's environment lacks may be there when its code runs."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from notebook_platform.notebooks.formats.cells import code_text
from notebook_platform.registry.models.workflow import Task
from notebook_platform.runtime.integrations.vendor_modules import PROVIDED_MODULES
from notebook_platform.sources.dependencies import mentions_in
from notebook_platform.sources.snapshots import project_files
from notebook_platform.sources.source import Source
from notebook_platform.validation.task_code import TaskCode

_BROUGHT = ("IPython", "ipykernel", "traitlets", "pip", "notebook_platform")
"""A kernel has these in any environment."""
_INSTALLS = re.compile(r"\b(pip3?|uv)\b.{0,40}\b(install|add)\b|\bsys\.modules\[.*\] *=[^=]")
_MOVES = re.compile(r"\bsys\.path\b|\bchdir\b|\baddsitedir\b|^\s*%?(cd|pushd) ", re.MULTILINE)
_PATH_WITHOUT_TEXT = re.compile(r"""(?m)\b(sys\.path\.(append|insert)|addsitedir)\([^"'\n]*$""")


def text_of(code: TaskCode) -> str:
    return "\n".join(code_text(one.notebook) if one.notebook else one.script for one in code.files)


def import_folders(task: Task, source: Source, text: str) -> list[Path]:
    """Returns the folders that a run puts on `sys.path`, and those that the code names for it."""
    named = task.env.get("PYTHONPATH", "").split(":")
    named += sorted(mentions_in(text).folders) if "sys.path" in text else []
    return [*source.import_folders, *(source.path.parent / name for name in named if name)]


class LateModules:
    """Knows which modules a task's own code, or another task's, may yet provide."""

    def __init__(self, task: Task, code: TaskCode, others: Iterable[TaskCode]) -> None:
        self._task = task
        self._code = code
        self._others = others

    def may_provide(self, module: str) -> bool:
        first, text = module.partition(".")[0], text_of(self._code)
        if module in PROVIDED_MODULES or first in _BROUGHT or not self._code.is_complete:
            return True
        installs_later = len(_INSTALLS.findall(text)) > len(self._code.files[0].pip)
        if installs_later or _PATH_WITHOUT_TEXT.search(text):
            return True
        if "{{" in self._task.env.get("PYTHONPATH", ""):
            return True
        written = re.compile(rf"\b{re.escape(first)}(\.pyx?|/__init__\.py|\.git|\.zip)\b")
        if any(written.search(text_of(other)) for other in self._others):
            return True
        return bool(_MOVES.search(text)) and first in self._names_in_project

    @cached_property
    def _names_in_project(self) -> set[str]:
        assert self._code.source
        files = (file for file in project_files(self._code.source.root) if file.suffix == ".py")
        return {name for file in files for name in (file.stem, file.parent.name)}
