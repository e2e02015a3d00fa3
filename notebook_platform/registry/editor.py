"""Edits a workflow file in place. Every character outside the edit stays as it was."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.registry.document import Document
from notebook_platform.registry.findings import KeyPath, RegistryError
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import Plain

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
_BARE = re.compile(r"[^\W\d][\w./-]*( [\w./-]+)*")
_BARE_NUMBER = re.compile(r"-?[0-9][0-9.eE-]*|true|false")
_KEYWORDS = frozenset(("true", "false", "null", "yes", "no", "off", "y", "n"))


def inline(value: Any) -> str:
    """Returns a value as one line of YAML. A `Plain` number or date is left unquoted."""
    if isinstance(value, dict):
        pairs = (f"{inline(key)}: {inline(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, Plain) and _BARE_NUMBER.fullmatch(value):
        return value
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in quoted)


class Editor:
    """Edits YAML text. Each edit is read back, and refused if it changed any other value."""

    def __init__(self, text: str, label: str) -> None:
        self._label = label
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.removeprefix(_BOM).replace("\r\n", "\n")

    @property
    def text(self) -> str:
        return self._bom + self._text.replace("\n", self._newline)

    def get(self, path: KeyPath) -> Any:
        """Returns the value at a path, or `None` if the file has none."""
        try:
            return _at(self._data(), path)
        except LookupError:
            return None

    def item(self, path: KeyPath) -> KeyPath:
        """Returns a list item's path in this file, where one bare item may stand for the list."""
        return path if isinstance(self.get(path[:-1]), list) else path[:-1]

    def set(self, path: KeyPath, value: Any) -> None:
        """Sets a key, and makes the mappings above it that are missing."""
        if self.get(path[:-1]) is None:
            self.set(path[:-1], {path[-1]: value})
            return
        written = inline(value)
        with self._verified(path, lambda parent: parent.__setitem__(path[-1], _read(written))):
            parent = self._node(path[:-1])
            key, old = _child(parent, path[-1])
            if old is None:
                self._add(parent, f"{inline(path[-1])}: {written}")
            elif key and _is_empty(old):
                colon = self._text.index(":", key.end_mark.index) + 1
                self._splice(colon, max(colon, self._end(old) if old.value else 0), f" {written}")
            elif key and _is_block(old):
                self._splice(key.end_mark.index, self._end(old), f": {written}")
            else:
                self._splice(old.start_mark.index, self._end(old), written)

    def put_first(self, key: str, value: Any) -> None:
        """Sets a top-level key. One that is new goes above the others."""
        root = self._node(())
        if key in self._data() or not _is_block(root):
            self.set((key,), value)
            return
        written, first = inline(value), root.value[0][0].start_mark
        with self._verified((key,), lambda data: data.update({key: _read(written)})):
            self._splice(first.index, first.index, f"{key}: {written}\n{' ' * first.column}")

    def append(self, key: str, value: Any) -> None:
        """Adds an item to a top-level list, which may be missing or be one bare item."""
        present = self.get((key,))
        items = [] if present is None else present if isinstance(present, list) else [present]
        written = inline(value)
        with self._verified((key,), lambda root: root.update({key: [*items, _read(written)]})):
            root = self._node(())
            name, old = _child(root, key)
            indent = " " * root.start_mark.column
            if old is None or name is None:
                block = f"{key}:\n{indent}  - {written}"
                self._add(root, block if _is_block(root) else f"{key}: [{written}]")
            elif isinstance(old, SequenceNode):
                self._add(old, written)
            elif _is_empty(old) and not old.value and _is_block(root):
                end = self._line_end(name.end_mark.index)
                self._splice(end, end, f"\n{indent}  - {written}")
            elif _is_block(old):
                start, margin = old.start_mark.index, " " * old.start_mark.column
                end = self._line_end(self._end(old))
                item = self._text[start:end].replace("\n", "\n  ")
                self._splice(start, end, f"- {item}\n{margin}- {written}")
            else:
                start, end = old.start_mark.index, self._end(old)
                first = f"{self._text[start:end]}, " if items else ""
                self._splice(start, end, f"[{first}{written}]")

    def remove(self, path: KeyPath) -> None:
        """Removes a key or an item, and its parent if that would be left empty."""
        holder = self.get(path[:-1])
        if holder is None or (isinstance(holder, dict) and path[-1] not in holder):
            return
        if len(holder) == 1:
            self.remove(path[:-1])
            return
        with self._verified(path, lambda parent: parent.__delitem__(path[-1])):
            parent = self._node(path[:-1])
            key, value = _child(parent, path[-1])
            if value is None:
                raise LookupError
            start = (key or value).start_mark.index
            end = (
                self._text.index(":", start) + 1
                if _is_empty(value) and not value.value
                else self._end(value)
            )
            if _is_block(parent):
                self._remove_lines(parent, start, end)
            elif after := re.match(r"\s*,[ \t]*", self._text[end:]):
                self._splice(start, end + after.end(), "")
            else:
                self._splice(len(re.sub(r",\s*\Z", "", self._text[:start])), end, "")

    def _remove_lines(self, parent: Node, start: int, end: int) -> None:
        if isinstance(parent, SequenceNode):
            start = self._text.rindex("-", 0, start)
        line_start, end = self._text.rfind("\n", 0, start) + 1, self._line_end(end) + 1
        if self._text[line_start:start].strip():
            # The key shares its line with a list's dash, so the next line moves up to it.
            self._splice(start, len(self._text) - len(self._text[end:].lstrip(" ")), "")
        else:
            self._splice(line_start, end, "")

    def _add(self, parent: Node, entry: str) -> None:
        if _is_block(parent):
            if isinstance(parent, SequenceNode):
                dash = self._text.rindex("-", 0, parent.value[0].start_mark.index)
                column, entry = dash - self._text.rfind("\n", 0, dash) - 1, f"- {entry}"
            else:
                column = parent.value[0][0].start_mark.column
            end = self._line_end(self._end(parent))
            self._splice(end, end, f"\n{' ' * column}{entry}")
        elif parent.value:
            end = self._last_end(parent)
            self._splice(end, end, f", {entry}")
        else:
            self._splice(parent.end_mark.index - 1, parent.end_mark.index - 1, entry)

    def _end(self, node: Node) -> int:
        """Returns where a node's text ends. The parser's mark would include later comments."""
        if _is_block(node):
            return self._last_end(node)
        return len(self._text[: node.end_mark.index].rstrip())

    def _last_end(self, node: Node) -> int:
        if isinstance(node, SequenceNode):
            return self._end(node.value[-1])
        key, value = node.value[-1]
        # An alias has the marks of its anchor, and an empty value those of what follows.
        if value.start_mark.index < key.start_mark.index or (_is_empty(value) and not value.value):
            own = re.compile(r"\s*:( *\*[^\s,\]}]+)?").match(self._text, key.end_mark.index)
            return own.end() if own else int(key.end_mark.index)
        return self._end(value)

    def _line_end(self, index: int) -> int:
        return (self._text + "\n").index("\n", index)

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]

    def _data(self) -> Any:
        document = Document(self._label, self._text)
        if document.problems:
            raise RegistryError(document.problems)
        return document.data

    def _node(self, path: KeyPath) -> Node:
        roots = YAML(typ="safe", pure=True).compose_all(self._text)
        node: Node | None = next(root for root in roots if root.value != "")
        for step in path:
            node = node and _child(node, step)[1]
        if node is None:
            raise LookupError
        return node

    @contextmanager
    def _verified(self, path: KeyPath, change: Callable[[Any], None]) -> Iterator[None]:
        before, expected = self._text, copy.deepcopy(self._data())
        change(_at(expected, path[:-1]))
        with suppress(LookupError, RegistryError):
            yield
            if self._data() == expected:
                return
        self._text = before
        raise NbpError(
            f"Cannot change {'.'.join(map(str, path))} in {self._label} without changing something "
            "else, as where a YAML anchor shares it. Edit the file by hand."
        )


def _read(written: str) -> Any:
    return Document("", f"[{written}]").data[0]


def _at(data: Any, path: KeyPath) -> Any:
    for step in path:
        can_hold_it = isinstance(data, list if isinstance(step, int) else dict)
        if not can_hold_it:
            raise LookupError
        data = data[step]
    return data


def _child(node: Node, step: str | int) -> tuple[Node | None, Node | None]:
    if isinstance(node, MappingNode):
        return next((entry for entry in node.value if entry[0].value == step), (None, None))
    return None, node.value[step]


def _is_block(node: Node) -> bool:
    return isinstance(node, MappingNode | SequenceNode) and not node.flow_style


def _is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and str(node.tag).endswith(":null")


def registry_lock(project: Project) -> AbstractContextManager[None]:
    """Returns the lock to hold from reading a file to saving it, so that no edit is lost."""
    return locked(project.state / "edits.lock")


def save(file: Path, text: str) -> None:
    """Replaces a file at once, so that no reader sees half of it. A link stays a link."""
    target = file.resolve()
    try:
        mode = target.stat().st_mode if target.exists() else None
        write_file(target, text, mode=mode, durable=True)
    except OSError as error:
        raise NbpError(f"Cannot write {file}: {error.strerror}. It is unchanged.") from None
