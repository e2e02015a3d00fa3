"""Reads a YAML file as plain data, and keeps the line and column of each value."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner, ScannerError

from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.registry.findings import (
    Diagnostic,
    Finding,
    KeyPath,
    RegistryError,
    Severity,
)
from notebook_platform.registry.scalars import Plain

MAX_BYTES = 2 * 1024 * 1024
MAX_VALUES = 200_000
MAX_DEPTH = 50

_STANDARD_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACE = re.compile(r"(^[ -]*|^[ -]*[\w-]+:|[{,] *[\w-]+:)\N{NO-BREAK SPACE}")
_Position = tuple[int, int]


class _Scanner(Scanner):
    """Raises a syntax error for the versions and escapes that ruamel.yaml passes on unchecked."""

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        with suppress(ValueError):
            if (version := super().scan_yaml_directive_value(start_mark)) in ((1, 1), (1, 2)):
                return version
        raise ScannerError(problem="only %YAML 1.1 and 1.2 exist", problem_mark=start_mark)

    def scan_flow_scalar(self, style: Any) -> Any:
        start = self.reader.get_mark()
        try:
            token = super().scan_flow_scalar(style)
            # JSON writes an emoji as two escapes, which are one character only together.
            token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except (ValueError, OverflowError):
            problem = r"a \u escape in this text names no character"
            raise ScannerError(problem=problem, problem_mark=start) from None
        return token


@dataclass
class Document:
    label: str
    """The file's path as messages show it."""
    text: str
    data: Any = None
    problems: list[Diagnostic] = field(default_factory=list)
    """The mistakes that did not stop the parser, such as a duplicate key."""
    shows_excerpts: bool = True
    _values: dict[KeyPath, _Position] = field(default_factory=dict)
    _keys: dict[KeyPath, _Position] = field(default_factory=dict)

    def locate(self, finding: Finding) -> Diagnostic:
        """Places a finding at its value, or at the nearest enclosing one that the file has."""
        path = finding.path
        while path and path not in self._values:
            path = path[:-1]
        positions = self._keys if finding.at_key and path in self._keys else self._values
        line, column = positions.get(path, (0, 0))
        excerpt = self._line(line)
        if finding.offset:
            column += finding.offset + excerpt.startswith(("'", '"'), column)
        return Diagnostic(
            self.label,
            line + 1,
            column + 1,
            finding.code,
            finding.message,
            (finding.severity is Severity.ERROR and self._no_break_space(line)) or finding.hint,
            excerpt[:200] if self.shows_excerpts else "",
            finding.severity,
        )

    def _no_break_space(self, line: int) -> str | None:
        """Returns a hint if a no-break space replaces a YAML space on or beside this line."""
        above = next((at for at in reversed(range(line)[-5:]) if self._line(at)), 0)
        for near in (line, above, line + 1):
            if _NO_BREAK_SPACE.search(self._line(near)):
                return f"Line {near + 1} holds a no-break space, as pasted text can. Retype it."
        return None

    def _line(self, index: int) -> str:
        lines = self.text.split("\n", index + 1)
        return lines[index].rstrip() if index < len(lines) else ""

    def _problem(self, position: _Position, code: str, message: str, hint: str) -> Diagnostic:
        line, column = position
        excerpt = self._line(line)[:200] if self.shows_excerpts else ""
        return Diagnostic(self.label, line + 1, column + 1, code, message, hint, excerpt)

    def _refuse(self, position: _Position, code: str, message: str, hint: str) -> RegistryError:
        return RegistryError([self._problem(position, code, message, hint)])

    def _parse(self) -> None:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        yaml.Scanner = _Scanner
        # YAML allows an anchor's name to be used again, and the warning would quote the file.
        yaml.composer.warn_double_anchors = False
        try:
            # An editor or a template often leaves a closing "---", which opens an empty document.
            roots = [root for root in yaml.compose_all(self.text) if root.value != ""]
        except YAMLError as error:
            raise self._syntax_error(error) from None
        if len(roots) > 1:
            message = "The file holds more than one YAML document."
            raise self._refuse(_start(roots[1]), "syntax", message, "Give each its own file.")
        self.data = self._convert(roots[0], ()) if roots else None

    def _syntax_error(self, error: YAMLError) -> RegistryError:
        hint = "Check the indentation, and quote text that holds a colon or starts with a symbol."
        position, cause = (0, 0), str(error).partition("\n")[0]
        if isinstance(error, MarkedYAMLError) and (mark := error.problem_mark):
            position, cause = (mark.line, mark.column), str(error.problem)
            if not self.shows_excerpts:
                # A password that starts with * or ! is read as an alias or a tag, and quoted.
                cause = re.sub(r"(alias|handle) .*", r"\1", cause)
        elif isinstance(error, ReaderError):
            position = (self.text.count("\n", 0, error.position), 0)
            hint = "Remove that character, and save the file as UTF-8."
        if "\t" in self._line(position[0]):
            hint = "YAML does not allow tabs here. Use spaces."
        elif found := self._no_break_space(position[0]):
            hint = found
        elif "{{" in self._line(position[0]):
            hint = 'Put a value that holds a reference in quotes: "{{job.id}}".'
        elif "max_depth" in cause:
            cause, hint = f"it is nested more than {MAX_DEPTH} levels deep", "Flatten it."
        return self._refuse(position, "syntax", f"This is not valid YAML: {cause}.", hint)

    def _convert(self, node: Node, path: KeyPath) -> Any:
        self._values[path] = _start(node)
        if len(self._values) > MAX_VALUES or len(path) > MAX_DEPTH:
            message = (
                f"With its aliases expanded, the file has more than {MAX_VALUES:,} values or "
                f"{MAX_DEPTH} levels."
            )
            raise self._refuse(_start(node), "too-large", message, "Use fewer nested aliases.")
        if not str(node.tag).startswith(_STANDARD_TAG) or "python/" in str(node.tag):
            tag = f"The tag {node.tag}" if self.shows_excerpts else "This tag"
            message = f"{tag} is not supported."
            raise self._refuse(_start(node), "syntax", message, "Quote text that starts with !.")
        if isinstance(node, MappingNode):
            mapping = {}
            for name, (key, value) in self._entries(node, len(path)).items():
                self._keys[(*path, name)] = _start(key)
                is_typed = str(key.tag).removeprefix(_STANDARD_TAG) in ("int", "float", "bool")
                mapping[Plain(name) if is_typed else name] = self._convert(value, (*path, name))
            return mapping
        if not isinstance(node, ScalarNode):
            return [self._convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if str(node.tag) == f"{_STANDARD_TAG}null":
            return None
        is_text = node.style or str(node.tag) == f"{_STANDARD_TAG}str"
        return str(node.value) if is_text else Plain(node.value)

    def _entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """Returns a mapping's keys and values by name, with those that `<<` merges in."""
        if not isinstance(node, MappingNode) or depth > MAX_DEPTH:
            message = "<< merges a mapping, or a list of mappings, that does not hold itself."
            raise self._refuse(_start(node), "syntax", message, "Check the alias.")
        if id(node) in self._entries_by_node:
            return self._entries_by_node[id(node)]
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                message = "YAML reads unquoted {{...}} as a mapping, not as text."
                hint = 'Put a value that holds a reference in quotes: "{{job.id}}".'
                raise self._refuse(_start(node), "syntax", message, hint)
            if str(key.tag) == f"{_STANDARD_TAG}merge":
                listed = isinstance(value.value, list) and not isinstance(value, MappingNode)
                for source in value.value if listed else [value]:
                    merged = self._entries(source, depth + 1) | merged
                continue
            if key.value in own:
                first_line = _start(own[key.value][0])[0] + 1
                message = f'The key "{key.value}" is already given on line {first_line}.'
                hint = "Remove one. If a new list item starts here, put a dash before it."
                self.problems.append(self._problem(_start(key), "duplicate-key", message, hint))
            own[key.value] = (key, value)
        return self._entries_by_node.setdefault(id(node), merged | own)

    def __post_init__(self) -> None:
        self._entries_by_node: dict[int, dict[str, tuple[Node, Node]]] = {}
        self._parse()


def _start(node: Node) -> _Position:
    return node.start_mark.line, node.start_mark.column


def read_document(file: Path, label: str, *, shows_excerpts: bool = True) -> Document:
    """Reads a YAML file. Raises `RegistryError` if it cannot be read or parsed."""
    try:
        text = read_text(file, MAX_BYTES)
    except UnreadableText as error:
        hint = {
            "too-large": "Split it, or move data out of it.",
            "encoding": "Save it as UTF-8.",
            "unreadable": "Check its permissions and links.",
        }[error.code]
        message = f"The file cannot be read: {error}."
        raise RegistryError([Diagnostic(label, error.line, 1, error.code, message, hint)]) from None
    return Document(label, text, shows_excerpts=shows_excerpts)
