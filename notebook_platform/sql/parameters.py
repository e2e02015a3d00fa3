"""Splits SQL into statements, and puts parameters in so that no value can change one.

Values become escaped literals rather than bound parameters, which DuckDB does not take in CREATE
VIEW or inside a string, and which could not stand for a name.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.outputs.sql_text import identifier, literal, text_literal
from notebook_platform.registry.references import find_references
from notebook_platform.registry.values import Argument

MAX_FILE_BYTES = 4 * 2**20
_NAME = r"[^\W\d]\w*"
_MARKER = rf"\$\{{[^{{}}\n]*\}}|\{{\{{[^{{}}\n]*\}}\}}|\${_NAME}"
_TOKEN = re.compile(
    rf"""
      (?P<space>\s+|--[^\n]*)
    | (?P<comment>/\*)
    | (?P<escaped>[eE]'(?:[^'\\]|\\.|'')*+'?)
    | (?P<string>'(?:[^']|'')*+'?)
    | (?P<quoted>"(?:[^"]|"")*+"?)
    | (?P<backticks>`(?:[^`]|``)*+`)
    | (?P<verbatim>(?<![\w$])(?P<tag>\$(?:{_NAME})?\$).*?(?:(?P=tag)|\Z))
    | (?P<marker>{_MARKER}|(?<![\w'"`\])}}:]):{_NAME})
    | (?P<word>\w+)
    | (?P<symbol>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_NAMING = ("word", "marker")
_FRAGMENT = re.compile(r"[\w -]+")


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    line: int


@dataclass(frozen=True)
class Statement:
    text: str
    line: int


def tokens_of(sql: str) -> Iterator[Token]:
    sql = re.sub(r"\r\n?", "\n", sql)
    position, line, depth = 0, 1, 0
    while match := _TOKEN.match(sql, position):
        kind, end = str(match.lastgroup), match.end()
        if kind == "comment":
            kind, end = "space", _comment_end(sql, end)
        text = sql[position:end]
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(text, 0)
        # In `names[:n]` and `{key :value}` the colon is DuckDB's own.
        if kind == "marker" and text[0] == ":" and depth > 0:
            kind = "colon"
        yield Token(kind, text, line)
        position, line = end, line + text.count("\n")


def _comment_end(sql: str, position: int) -> int:
    depth = 1
    for mark in re.compile(r"/\*|\*/").finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


def bind(
    sql: str, values: Mapping[str, Argument], resolve: Callable[[str], Argument]
) -> list[Statement]:
    """`resolve` gives the value of a dynamic reference, such as `{{job.id}}`."""
    groups: list[list[Token]] = [[]]
    for token in tokens_of(sql):
        if token.text == ";":
            groups.append([])
        elif token.kind == "colon":
            kind = "marker" if token.text[1:] in values else "symbol"
            groups[-1].append(Token(kind, token.text, token.line))
        else:
            groups[-1].append(token)
    binder = _Binder(values, resolve)
    statements = [
        Statement("".join(binder.pieces(tokens)).strip(), first.line)
        for tokens in groups
        if (first := next((token for token in tokens if token.kind != "space"), None))
    ]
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
class _Binder:
    values: Mapping[str, Argument]
    resolve: Callable[[str], Argument]

    def pieces(self, tokens: Sequence[Token]) -> Iterator[str]:
        at, after_escaped = 0, False
        while at < len(tokens):
            token, end = tokens[at], at + 1
            if call_end := _identifier_call_end(tokens, at):
                end, piece = call_end, self._qualified(tokens[at + 2 : call_end - 1])
            elif token.kind in _NAMING:
                while end < len(tokens) and tokens[end].kind in _NAMING:
                    end += 1
                dotted = "." in (_text_at(tokens, at - 1), _text_at(tokens, end))
                piece = self._name_or_value(tokens[at:end], dotted)
            else:
                piece = self._quoted(token)
            # In E'...', and in the strings that continue one, a backslash can end the string.
            after_escaped = token.kind == "escaped" or (
                after_escaped and token.kind in ("space", "string", "marker")
            )
            if after_escaped and piece != token.text:
                raise _error(token, "a parameter cannot be part of an E'...' string. Use ||.")
            if piece != token.text and token.kind not in ("string", "escaped"):
                # So that it cannot fuse with a neighbour, as two strings or two names would.
                piece = " " * _text_at(tokens, at - 1).endswith(("'", '"', "`", "&")) + piece
                piece += " " * _text_at(tokens, end).startswith(("'", '"', "`"))
            yield piece
            at = end

    def _name_or_value(self, run: Sequence[Token], dotted: bool) -> str:
        if all(token.kind == "word" for token in run):
            return "".join(token.text for token in run)
        if len(run) == 1 and not dotted:
            return _as_literal(self._value(run[0].text, run[0]))
        texts = (t.text if t.kind == "word" else self._value(t.text, t).text for t in run)
        return _checked_name("".join(texts), run[0])

    def _quoted(self, token: Token) -> str:
        quote = token.text[0]
        if token.kind in ("string", "escaped"):
            return self._interpolated(token, lambda text: text.replace("'", "''"))
        if token.kind == "quoted":
            return self._interpolated(token, lambda text: text.replace('"', '""'))
        if token.kind == "backticks":
            inner = Token("quoted", token.text[1:-1].replace(quote * 2, quote), token.line)
            return identifier(self._interpolated(inner, str))
        return token.text

    def _interpolated(self, token: Token, escape: Callable[[str], str]) -> str:
        def replace(match: re.Match[str]) -> str:
            marker = match[0]
            # '$.price', 'US$rate' and '{{1,2}}' are text; '$regoin' and '${regoin}' are slips.
            meant = marker.startswith("${") or (marker[0] == "$" and token.text == f"'{marker}'")
            if meant or name_in(marker) in self.values or find_references(marker):
                return escape(self._value(marker, token).text)
            return marker

        return re.sub(_MARKER, replace, token.text)

    def _qualified(self, inside: Sequence[Token]) -> str:
        """The name that `IDENTIFIER(:schema || '.orders')` spells."""
        text = "".join(
            self._value(token.text, token).text
            if token.kind == "marker"
            else self._quoted(token)[1:-1]
            for token in inside
            if token.kind in ("marker", "string")
        )
        return ".".join(_checked_name(part, inside[0]) for part in text.split("."))

    def _value(self, marker: str, token: Token) -> Argument:
        name = name_in(marker)
        if find_references(marker):
            value = self.resolve(marker)
        elif name in self.values:
            value = self.values[name]
        else:
            hint = suggest(name, self.values)
            if token.kind == "string":
                hint += f" For the text itself, write $text${marker}$text$."
            raise _error(token, f'{marker} has no value: there is no parameter "{name}". {hint}')
        if value.secret:
            raise _error(token, f"{marker} is a secret, which the task's record would show.")
        if "\0" in value.text:
            raise _error(token, f"{marker} holds a NUL character, which SQL text cannot.")
        return value


def name_in(marker: str) -> str:
    return marker.lstrip("$:").strip("{} ")


def _text_at(tokens: Sequence[Token], at: int) -> str:
    return tokens[at].text if 0 <= at < len(tokens) else ""


def _identifier_call_end(tokens: Sequence[Token], at: int) -> int | None:
    if tokens[at].text.upper() != "IDENTIFIER" or _text_at(tokens, at + 1) != "(":
        return None
    for end in range(at + 2, len(tokens)):
        if tokens[end].kind not in ("marker", "string", "space") and tokens[end].text != "|":
            return end + 1 if tokens[end].text == ")" and end > at + 2 else None
    return None


def _checked_name(name: str, token: Token) -> str:
    # DuckDB reads a name such as "data/x.csv" as a file.
    if not _FRAGMENT.fullmatch(name):
        raise _error(token, f"{name[:80]!r} cannot be a name. Use letters, digits, _ and -.")
    return identifier(name)


def _as_literal(argument: Argument) -> str:
    if isinstance(argument.value, float) and not argument.declared:
        # As typed, so that 1.10 keeps its digits and compares exactly with a DECIMAL.
        try:
            number = Decimal(argument.text)
        except InvalidOperation:
            return text_literal(argument.text)
        if number.is_finite():
            return f"({number})"
    return literal(argument.value)


def _error(token: Token, message: str) -> TaskError:
    return TaskError(ErrorCode.INVALID_PARAMETER, f"line {token.line}: {message}")
