"""Splits SQL into tokens and statements, by the rules of DuckDB, Spark or MySQL.

Kernels import this module, so it keeps to what Python 3.9 has: no possessive quantifiers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Token(NamedTuple):
    kind: str
    """The name of the dialect's rule that matched."""
    text: str
    start: int = 0
    line: int = 1

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_blank(self) -> bool:
        return self.kind in ("space", "comment")


class Dialect:
    """The lexical rules of one SQL engine. Of the patterns in `rules`, the first match wins."""

    def __init__(self, rules: dict[str, str], inner_comment: str, script_start: str = "") -> None:
        self._rules, self._inner_comment = rules, inner_comment
        rules = {"space": r"\s+", **rules, "word": r"\w+", "symbol": "::|."}
        pattern = "|".join(f"(?P<{kind}>{rule})" for kind, rule in rules.items())
        self._token = re.compile(pattern, re.DOTALL)
        self._comment_edge = re.compile(rf"{inner_comment}|\*/")
        self._script_start = script_start

    def with_placeholders(self, pattern: str) -> Dialect:
        rules = {**self._rules, "placeholder": pattern}
        return Dialect(rules, self._inner_comment, self._script_start)

    def tokens(self, text: str) -> Iterator[Token]:
        """Yields tokens that join up to exactly the text.

        A string, a quoted name or a comment that never ends is one token of the kind `unclosed`.
        """
        start, line = 0, 1
        while found := self._token.match(text, start):
            kind, end = str(found.lastgroup), found.end()
            if found[0] == "/*":
                kind, end = self._block_comment(text, end)
            yield Token(kind, text[start:end], start, line)
            start, line = end, line + text.count("\n", start, end)

    def statements(self, text: str) -> list[list[Token]]:
        """Returns the tokens of each statement that holds more than spaces and comments."""
        statements: list[list[Token]] = [[]]
        first_word = None
        for token in self.tokens(text):
            if token.text == ";" and first_word != self._script_start:
                statements.append([])
                first_word = None
            else:
                statements[-1].append(token)
                if first_word is None and not token.is_blank:
                    first_word = token.text.upper()
        return [tokens for tokens in statements if not all(token.is_blank for token in tokens)]

    def without_comments(self, text: str) -> str:
        """Returns the text with each comment blanked out, and every line where it was."""
        return "".join(
            " " + "\n" * token.text.count("\n") if token.kind == "comment" else token.text
            for token in self.tokens(text)
        )

    def _block_comment(self, text: str, start: int) -> tuple[str, int]:
        depth = 1
        for edge in self._comment_edge.finditer(text, start):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return "comment", edge.end()
        return "unclosed", len(text)


def _quoted(quote: str, *, backslash: bool = False) -> str:
    """Returns the pattern of a text in quotes, in which a doubled quote stands for one."""
    plain = rf"[^{quote}\\]*" if backslash else f"[^{quote}]*"
    escape = rf"{quote}{quote}|\\." if backslash else quote * 2
    return f"{quote}{plain}(?:(?:{escape}){plain})*{quote}(?!{quote})"


_NAME = r"[^\W\d]\w*"
DUCKDB_PLACEHOLDER = rf"\$\{{[^{{}}\n]*\}}|\{{\{{[^{{}}\n]*\}}\}}|\${_NAME}"
"""Matches `${name}`, `{{name}}` and `$name`, which a SQL task may also use inside quotes."""
_TASK_PLACEHOLDER = rf"""{DUCKDB_PLACEHOLDER}|(?<![\w'"`\])}}:]):{_NAME}"""

DUCKDB = Dialect(
    {
        "comment": r"--[^\r\n]*|/\*",
        "escaped": "[eE]" + _quoted("'", backslash=True),
        "string": _quoted("'"),
        "quoted": _quoted('"'),
        "backticks": _quoted("`"),
        "verbatim": rf"(?<![\w$])(?P<tag>\$(?:{_NAME})?\$).*?(?:(?P=tag)|\Z)",
        "unclosed": """(?:[eE]?'|"|`).*""",
        "placeholder": _TASK_PLACEHOLDER,
    },
    inner_comment=r"/\*",
)
SPARK = Dialect(
    {
        "comment": r"--(?:\\\n|[^\r\n])*|/\*",
        "raw": """[rR](?:'[^']*'|"[^"]*")""",
        "string": _quoted("'", backslash=True) + "|" + _quoted('"', backslash=True),
        "quoted": _quoted("`"),
        "unclosed": """(?:[rR]?['"]|`).*""",
        "placeholder": r"\$\{[^{}]*\}|\$\w+",
    },
    # A hint, which starts with /*+, does not nest.
    inner_comment=r"/\*(?!\+)",
    # A `BEGIN ... END` script is one statement, up to the end of the text.
    script_start="BEGIN",
)
DATABRICKS = SPARK.with_placeholders(_TASK_PLACEHOLDER)
"""This is Spark's SQL with the parameters of a SQL task."""
MYSQL = Dialect(
    {
        "comment": r"(?:--(?=\s)|#)[^\r\n]*|/\*",
        "string": _quoted("'", backslash=True) + "|" + _quoted('"', backslash=True),
        "quoted": _quoted("`"),
        "unclosed": """['"`].*""",
        "placeholder": _TASK_PLACEHOLDER,
    },
    # Its comments do not nest.
    inner_comment="(?!)",
)
