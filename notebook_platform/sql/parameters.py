"""Splits SQL into statements, and puts parameters in so that no value can change one.

Values become escaped literals rather than bound parameters, which DuckDB does not take in CREATE
VIEW or inside a string, and which could not stand for a name.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.sql_lexer import DUCKDB, DUCKDB_PLACEHOLDER, Dialect, Token
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.outputs.sql_text import identifier, literal
from notebook_platform.registry.references import find_references
from notebook_platform.registry.values import Argument

MAX_FILE_BYTES = 4 * 2**20
_NAME_KINDS = ("word", "placeholder")
_TEXT_KINDS = ("string", "placeholder", "space", "comment")
_FRAGMENT = re.compile(r"[\w -]+")


@dataclass(frozen=True)
class Statement:
    text: str
    line: int


def bind(
    sql: str,
    values: Mapping[str, Argument],
    resolve: Callable[[str], Argument],
    engine: "type[Binder] | None" = None,
) -> list[Statement]:
    """Returns the statements with their parameters filled in, or raises `TaskError`.

    `resolve` gives the value of a dynamic reference, such as `{{job.id}}`.
    """
    binder, text = (engine or Binder)(values, resolve), re.sub(r"\r\n?", "\n", sql)
    statements = [binder.bound(tokens) for tokens in binder.lexer.statements(text)]
    if not statements:
        raise TaskError(ErrorCode.SQL_ERROR, "it holds no statement. Write one, such as SELECT 1.")
    return statements


def read_sql(path: Path, label: str) -> str:
    """Returns the text of a SQL task's file, or raises `TaskError`."""
    try:
        return read_text(path, MAX_FILE_BYTES)
    except UnreadableText as error:
        remedy = {"too-large": " Move its data into files.", "encoding": " Save it as UTF-8."}
        message = f"Cannot read {label}: {error}.{remedy.get(error.code, '')}"
        raise TaskError(ErrorCode.SQL_ERROR, message) from None


@dataclass(frozen=True)
class Binder:
    """Fills in parameters for DuckDB. Another engine overrides the public members."""

    lexer: ClassVar[Dialect] = DUCKDB
    verbatim: ClassVar[str] = "$text${}$text$"
    """How to write a text that only looks like a parameter."""

    values: Mapping[str, Argument]
    resolve: Callable[[str], Argument]

    def bound(self, tokens: Sequence[Token]) -> Statement:
        line = next(token.line for token in tokens if not token.is_blank)
        return Statement("".join(self._filled([*self.reclassified(tokens)])).strip(), line)

    def reclassified(self, tokens: Sequence[Token]) -> Iterator[Token]:
        """Yields the tokens, and makes a symbol of each that only looks like a placeholder."""
        depth = 0
        for token in tokens:
            depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token.text, 0)
            # In `names[:n]` and `{key :value}` the colon is DuckDB's own, unless n is a parameter.
            is_own = depth > 0 and token.text[0] == ":" and token.text[1:] not in self.values
            yield token._replace(kind="symbol") if is_own else token

    def _filled(self, tokens: Sequence[Token]) -> Iterator[str]:
        at, after_escaped = 0, False
        while at < len(tokens):
            token, end = tokens[at], at + 1
            if call_end := self.identifier_call_end(tokens, at):
                end, text = call_end, self._qualified(tokens[at + 2 : call_end - 1])
            elif token.kind in _NAME_KINDS:
                while end < len(tokens) and tokens[end].kind in _NAME_KINDS:
                    end += 1
                text = self._name_or_value(tokens, at, end)
            else:
                text = self.quoted(token)
            # In E'...', and in the strings that continue one, a backslash can end the string.
            after_escaped = token.kind == "escaped" or (after_escaped and token.kind in _TEXT_KINDS)
            if after_escaped and text != token.text:
                raise parameter_error(
                    token, "a parameter cannot be part of an E'...' string. Use ||."
                )
            if text != token.text and token.kind not in ("string", "escaped"):
                # So that it cannot fuse with a neighbour, as two strings or two names would.
                text = " " * _text_at(tokens, at - 1).endswith(("'", '"', "`", "&")) + text
                text += " " * _text_at(tokens, end).startswith(("'", '"', "`"))
            yield text
            at = end

    def _name_or_value(self, tokens: Sequence[Token], at: int, end: int) -> str:
        run = tokens[at:end]
        if all(token.kind == "word" for token in run):
            return "".join(token.text for token in run)
        if len(run) == 1 and "." not in (_text_at(tokens, at - 1), _text_at(tokens, end)):
            return self.literal(self.value(run[0].text, run[0]), tokens, at)
        texts = (t.text if t.kind == "word" else self.value(t.text, t).text for t in run)
        return self.name("".join(texts), run[0])

    def literal(self, argument: Argument, tokens: Sequence[Token], at: int) -> str:
        """Returns what stands for the placeholder `tokens[at]`, which touches no name."""
        value = typed_value(argument)
        return f"({value})" if isinstance(value, Decimal) else literal(value)

    def name(self, text: str, token: Token) -> str:
        return identifier(checked_name(text, token))

    def identifier_call_end(self, tokens: Sequence[Token], at: int) -> int | None:
        if tokens[at].text.upper() != "IDENTIFIER" or _text_at(tokens, at + 1) != "(":
            return None
        for end in range(at + 2, len(tokens)):
            if tokens[end].kind not in _TEXT_KINDS and tokens[end].text != "|":
                return end + 1 if tokens[end].text == ")" and end > at + 2 else None
        return None

    def quoted(self, token: Token) -> str:
        if token.kind in ("string", "escaped"):
            return self.interpolated(token, lambda text: text.replace("'", "''"))
        if token.kind == "quoted":
            return self.interpolated(token, lambda text: text.replace('"', '""'))
        if token.kind == "backticks":
            inner = token._replace(text=token.text[1:-1].replace("``", "`"))
            return identifier(self.interpolated(inner, str))
        return token.text

    def interpolated(self, token: Token, escape: Callable[[str], str], kept: str = "") -> str:
        def replace(match: re.Match[str]) -> str:
            marker = match[0]
            if marker[0] not in "${":
                return marker
            # '$.price', 'US$rate' and '{{1,2}}' are text; '$regoin' and '${regoin}' are slips.
            is_whole = token.kind == "string" and token.text[1:-1] == marker
            meant = marker.startswith("${") or (marker[0] == "$" and is_whole)
            if meant or _name_in(marker) in self.values or find_references(marker):
                return escape(self.value(marker, token).text)
            return marker

        return re.sub(kept + DUCKDB_PLACEHOLDER, replace, token.text)

    def _qualified(self, inside: Sequence[Token]) -> str:
        """Returns the name that `IDENTIFIER(:schema || '.orders')` spells."""
        text = "".join(
            self.value(token.text, token).text
            if token.kind == "placeholder"
            else self.quoted(token)[1:-1]
            for token in inside
            if token.kind in ("placeholder", "string")
        )
        return ".".join(self.name(part, inside[0]) for part in text.split("."))

    def value(self, marker: str, token: Token) -> Argument:
        """Returns what a placeholder stands for."""
        name = _name_in(marker)
        if find_references(marker):
            value = self.resolve(marker)
        elif name in self.values:
            value = self.values[name]
        else:
            hint = suggest(name, self.values)
            if token.kind == "string":
                hint += f" For the text itself, write {self.verbatim.format(marker)}."
            raise parameter_error(
                token, f'{marker} has no value: there is no parameter "{name}". {hint}'
            )
        if value.secret:
            raise parameter_error(
                token, f"{marker} is a secret, which the task's record would show."
            )
        if "\0" in value.text:
            raise parameter_error(token, f"{marker} holds a NUL character, which SQL text cannot.")
        return value


def _name_in(marker: str) -> str:
    return marker.lstrip("$:").strip("{} ")


def _text_at(tokens: Sequence[Token], at: int) -> str:
    return tokens[at].text if 0 <= at < len(tokens) else ""


def checked_name(name: str, token: Token) -> str:
    # DuckDB reads a name such as "data/x.csv" as a file.
    if not _FRAGMENT.fullmatch(name):
        raise parameter_error(
            token, f"{name[:80]!r} cannot be a name. Use letters, digits, _ and -."
        )
    return name


def typed_value(argument: Argument) -> Any:
    value = argument.value
    if isinstance(value, float) and math.isfinite(value) and not argument.declared:
        # As typed, so that 1.10 keeps its digits and compares exactly with a DECIMAL.
        return Decimal(argument.text)
    # Either engine would round it to a DOUBLE, or refuse it.
    is_too_long = isinstance(value, int) and abs(value) >= 10**38
    return argument.text if is_too_long else value


def parameter_error(token: Token, message: str) -> TaskError:
    return TaskError(ErrorCode.INVALID_PARAMETER, f"line {token.line}: {message}")
