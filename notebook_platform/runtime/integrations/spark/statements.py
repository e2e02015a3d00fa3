"""Tells which tables a statement may read and which it changes, before Spark runs it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from notebook_platform.runtime.integrations.spark.sql_text import Token, tokens, unquote_name

Evaluate = Callable[[str], str | None]
"""Gives the value of a constant expression, or `None` if it has none yet."""

_KINDS = {"TABLE": "table", "VIEW": "table", "FUNCTION": "function"}
_CHANGE = re.compile(
    r"(?<!SHOW )\b(?:CREATE(?: OR REPLACE)?|REPLACE|DROP|ALTER|TRUNCATE|ANALYZE|REPAIR|COMMENT ON)"
    r"(?P<temporary>(?: GLOBAL)? TEMP(?:ORARY)?)?(?: EXTERNAL)?"
    r" (?P<kind>TABLE|VIEW|FUNCTION|DATABASE|SCHEMA|NAMESPACE)(?: IF(?: NOT)? EXISTS)? (?=\w)"
    r"|\b(?:INSERT OVERWRITE(?! (?:LOCAL )?DIRECTORY )|INTO)(?: TABLE)? (?=[^\W\d])"
    r"|\b(?P<rename>RENAME TO) (?=\w)"
    r"|\b(?P<column>COMMENT ON COLUMN) (?=\w)"
    r"|\b(?P<cache>CACHE(?: LAZY)? TABLE) (?=\w+ (?:AS|SELECT|OPTIONS) )"
)
_LISTS_TABLES = re.compile(r"\b(?:SHOW (?:TABLES|VIEWS|TABLE EXTENDED)|ANALYZE TABLES)\b")
_CHANGES_ANYTHING = re.compile(r"\b(?:DROP (?:DATABASE|SCHEMA|NAMESPACE)|EXECUTE IMMEDIATE)\b")
_ON_PARTITIONS = re.compile(
    r"(?:SHOW PARTITIONS|(?:MSCK )?REPAIR TABLE) (?=\w)"
    r"|(?:(?:ALTER|TRUNCATE|ANALYZE) TABLE|DESC(?:RIBE)?(?: TABLE)?(?: EXTENDED| FORMATTED)?)"
    r" (?=\w+ (?:(?:ADD|DROP|RECOVER)(?: IF(?: NOT)? EXISTS)? )?PARTITIONS? )"
)


class Target(NamedTuple):
    kind: str
    """`database`, `table` (a view too) or `function`."""
    name: tuple[str, ...]


class Term(NamedTuple):
    """A keyword, a whole dotted name, a text or a symbol."""

    label: str
    name: tuple[str, ...] | None
    """Its parts in lower case: none for a symbol, `None` if they are not known yet."""
    start: int
    end: int


@dataclass
class Access:
    shape: str
    """The statement's terms in upper case, each followed by a space. A quoted name is `_`."""
    words: set[str] = field(default_factory=set)
    """Everything in it that could be a table's name, in lower case."""
    targets: list[Target] = field(default_factory=list)
    temporary_views: list[str] = field(default_factory=list)
    partitions_of: tuple[str, ...] | None = None
    """The table whose partitions it lists or manages."""
    reads_anything: bool = False
    changes_anything: bool = False


def analyse(statement: str, evaluate: Evaluate) -> Access:
    terms = list(terms_of(statement, evaluate))
    access = Access(shape_of(terms))
    access.words = {part for term in terms for part in term.name or ()}
    access.changes_anything = bool(_CHANGES_ANYTHING.search(access.shape))
    is_unknown = any(term.name is None for term in terms)

    def name_after(found: re.Match[str]) -> tuple[str, ...] | None:
        return terms[access.shape.count(" ", 0, found.end())].name

    for found in _CHANGE.finditer(access.shape):
        if not (name := name_after(found)):
            access.changes_anything |= name is None
        elif found["temporary"] or found["cache"]:
            access.temporary_views.append(name[-1])
        else:
            if found["rename"] and len(name) == 1 and access.targets:
                name = (*access.targets[-1].name[:-1], *name)
            kind = _KINDS.get(found["kind"] or "TABLE", "database")
            access.targets.append(Target(kind, name[:-1] or name if found["column"] else name))
    if on_partitions := _ON_PARTITIONS.match(access.shape):
        access.partitions_of = name_after(on_partitions)
    lists_tables = bool(_LISTS_TABLES.search(access.shape))
    access.reads_anything = access.changes_anything or is_unknown or lists_tables
    return access


def words_in(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def shape_of(terms: Sequence[Term]) -> str:
    return "".join(f"{term.label} " for term in terms)


def terms_of(statement: str, evaluate: Evaluate) -> Iterator[Term]:
    every = list(tokens(statement))
    ends = accumulate(len(token.text) for token in every)
    placed = [(token, end) for token, end in zip(every, ends, strict=True) if not token.is_blank]
    parts = [token for token, _ in placed]
    index = 0
    while index < len(parts):
        first, end = placed[index]
        offset = end - len(first.text)
        if first.kind not in ("word", "quoted"):
            yield Term(first.text if first.kind == "symbol" else "'", (), offset, end)
            index += 1
            continue
        start = index
        name: list[str] | None = []
        while True:
            more, index = _name_part(parts, index, evaluate)
            name = None if name is None or more is None else name + more
            following = parts[index : index + 2]
            if [token.text for token in following[:1]] != ["."] or len(following) < 2:
                break
            if following[1].kind not in ("word", "quoted"):
                break
            index += 1
        label = first.text.upper() if index == start + 1 and first.kind == "word" else "_"
        lowered = None if name is None else tuple(part.lower() for part in name)
        yield Term(label, lowered, offset, placed[index - 1][1])


def _name_part(
    parts: Sequence[Token], start: int, evaluate: Evaluate
) -> tuple[list[str] | None, int]:
    if [token.text.upper() for token in parts[start : start + 2]] != ["IDENTIFIER", "("]:
        return [unquote_name(parts[start])], start + 1
    depth = 0
    for end in range(start + 1, len(parts)):
        depth += {"(": 1, ")": -1}.get(parts[end].text, 0)
        if not depth:
            break
    inside = parts[start + 2 : end]
    # Blanks were dropped, and Spark wants none inside ":name" or "||".
    value = evaluate("".join(t.text if t.kind == "symbol" else f"{t.text} " for t in inside))
    if value is None:
        return None, end + 1
    return [unquote_name(t) for t in tokens(value) if t.kind in ("word", "quoted")], end + 1


def without_or_replace(statement: str) -> str:
    """`CREATE OR REPLACE TABLE ...` as `CREATE TABLE ...`."""
    parts = list(tokens(statement))
    dropped = [index for index, token in enumerate(parts) if not token.is_blank][1:3]
    return "".join(token.text for index, token in enumerate(parts) if index not in dropped)
