"""Splits Spark SQL into tokens and statements, as Spark's own lexer would."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<comment>--(?:\\\n|[^\r\n])*|/\*)
    | (?P<raw>[rR](?:'[^']*'?|"[^"]*"?))
    | (?P<string>'(?:[^'\\]|\\.|'')*'?|"(?:[^"\\]|\\.|"")*"?)
    | (?P<quoted>`(?:[^`]|``)*`?)
    | (?P<placeholder>\$\{[^{}]*\}|\$\w+)
    | (?P<word>\w+)
    | (?P<symbol>::|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*(?!\+)|\*/")


class Token(NamedTuple):
    kind: str
    text: str

    @property
    def is_blank(self) -> bool:
        return self.kind in ("space", "comment")


def tokens(text: str) -> Iterator[Token]:
    """Tokens that join up to exactly the text."""
    position = 0
    while found := _TOKEN.match(text, position):
        end = _comment_end(text, found.end()) if found[0] == "/*" else found.end()
        yield Token(str(found.lastgroup), text[position:end])
        position = end


def _comment_end(text: str, start: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)


def split_statements(text: str) -> list[str]:
    """The statements, without the comments before them. A `BEGIN ... END` script is one."""
    statements: list[list[str]] = [[]]
    for token in tokens(text):
        current = statements[-1]
        if token.text == ";" and not (current and current[0].upper() == "BEGIN"):
            statements.append([])
        # An unclosed comment stays, so that Spark reports it rather than lose what follows it.
        elif current or not token.is_blank or _is_unclosed(token):
            current.append(token.text)
    return ["".join(parts).strip() for parts in statements if parts]


def _is_unclosed(token: Token) -> bool:
    return token.text.startswith("/*") and _comment_end(f"{token.text} ", 2) > len(token.text)


def quote_name(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def unquote_name(token: Token) -> str:
    return token.text[1:-1].replace("``", "`") if token.kind == "quoted" else token.text
