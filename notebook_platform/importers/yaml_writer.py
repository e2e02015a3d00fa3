"""Writes registry files as a person would: in reading order, with comments."""

import io
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from notebook_platform.importers.report import Kind, Note

_WIDTH = 100


def workflow_text(title: str, workflow: Mapping[str, Any], notes: Iterable[Note]) -> str:
    """Returns a workflow's YAML, with a task's notes above that task and the others on top."""
    heading = [title]
    beside: dict[str, list[str]] = {}
    for note in notes:
        if len(note.tasks) == 1:
            beside.setdefault(note.tasks[0], []).append(str(Note(note.kind, note.text)))
        elif note.kind is not Kind.CARRIED:
            heading.append(str(note))
    parts = [_comment(heading)]
    for key, value in workflow.items():
        if key == "tasks":
            tasks = (
                _comment(beside.get(task["name"], ()), "  ") + yaml_text([task]) for task in value
            )
            parts.append("\ntasks:\n" + "\n".join(tasks))
        else:
            gap = "\n" if isinstance(value, dict | list) else ""
            parts.append(gap + yaml_text({key: value}))
    return "".join(parts)


def yaml_text(data: Any) -> str:
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1_000_000
    text = io.StringIO()
    yaml.dump(_styled(data), text)
    return text.getvalue()


def _styled(value: Any) -> Any:
    """Returns a copy to dump, in which shared values get no anchors and short lists one line."""
    if isinstance(value, Mapping):
        return CommentedMap((_styled(str(key)), _styled(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        items = CommentedSeq(map(_styled, value))
        words = (isinstance(item, str) and re.fullmatch(r"[\w.@-]+", item) for item in value)
        if all(words) and len(", ".join(value)) < 70:
            items.fa.set_flow_style()
        return items
    if isinstance(value, str):
        # In any other style, some line breaks, such as U+0085, read back as a space.
        return str(value) if value.isprintable() else DoubleQuotedScalarString(value)
    return value


def _comment(sentences: Iterable[str], indent: str = "") -> str:
    lines = []
    for sentence in sentences:
        # A job's own text may hold line breaks, which would end the comment.
        printable = "".join(letter if letter.isprintable() else " " for letter in sentence)
        lines += textwrap.wrap(
            printable,
            _WIDTH,
            initial_indent=f"{indent}# ",
            subsequent_indent=f"{indent}#   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "".join(f"{line}\n" for line in lines)
