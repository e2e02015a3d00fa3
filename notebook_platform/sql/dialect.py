"""Respells Databricks' string literals for DuckDB, which would read them as something else.

In Databricks "a" is a string, not a column, and a backslash escapes: '\\\\d' has one backslash.
"""

import re

from notebook_platform.base.sql_lexer import SPARK, Token
from notebook_platform.outputs.sql_text import text_literal

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U00(0[0-9a-fA-F]{5})|([01][0-7]{2})|(.))", re.DOTALL)
# LIKE's two wildcards keep their backslash.
_MEANINGS = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_MEANINGS |= {"%": r"\%", "_": r"\_"}


def from_databricks(sql: str) -> str:
    return "".join(map(_respelled, SPARK.tokens(sql)))


def _respelled(token: Token) -> str:
    if token.kind == "raw":
        return text_literal(token.text[2:-1])
    if token.kind == "string":
        quote, inside = token.text[0], token.text[1:-1]
        inside = re.sub(rf"(\\.)|{quote}({quote})", r"\1\2", inside, flags=re.DOTALL)
        text = _ESCAPE.sub(_unescaped, inside)
        # Two \u escapes may spell the halves of one character.
        return text_literal(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    # A backslash continues Spark's line comment on the next line, but not DuckDB's.
    return token.text.replace("\n", "\n--") if token.text.startswith("--") else token.text


def _unescaped(escape: re.Match[str]) -> str:
    short, long, octal, other = escape.groups()
    if other:
        return _MEANINGS.get(other, other)
    return chr(int(octal, 8) if octal else int(short or long, 16))
