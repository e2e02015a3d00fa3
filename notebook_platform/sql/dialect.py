"""Respells Databricks' string literals for DuckDB, which would read them as something else.

There, "a" is a string rather than a column, and a backslash escapes: '\\\\d' has one backslash.
"""

import re

from notebook_platform.outputs.sql_text import text_literal

_PIECE = re.compile(
    r"""
      --[^\r\n]* | /\*.*?(?:\*/|\Z) | `[^`]*`
    | \b[rR](?P<raw>'[^']*'|"[^"]*")
    | (?P<string>(?:'(?:[^'\\]|\\.)*+')++|(?:"(?:[^"\\]|\\.)*+")++)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U00(0[0-9a-fA-F]{5})|([01][0-7]{2})|(.))", re.DOTALL)
# LIKE's two wildcards keep their backslash.
_MEANINGS = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_MEANINGS |= {"%": r"\%", "_": r"\_"}


def from_databricks(sql: str) -> str:
    return _PIECE.sub(_respelled, sql)


def _respelled(piece: re.Match[str]) -> str:
    if piece["raw"]:
        return text_literal(piece["raw"][1:-1])
    if piece["string"]:
        quote, inside = piece["string"][0], piece["string"][1:-1]
        inside = re.sub(rf"(\\.)|{quote}({quote})", r"\1\2", inside, flags=re.DOTALL)
        text = _ESCAPE.sub(_unescaped, inside)
        # Two \u escapes may spell the halves of one character.
        return text_literal(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return piece[0]


def _unescaped(escape: re.Match[str]) -> str:
    short, long, octal, other = escape.groups()
    if other:
        return _MEANINGS.get(other, other)
    return chr(int(octal, 8) if octal else int(short or long, 16))
