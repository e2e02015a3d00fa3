"""Runs Unity Catalog's three-part names on Spark's one catalog.

`shop.sales.orders` becomes `sales.orders`. Each schema remembers the catalog that it was first
written under, so that `dev.sales` and `prod.sales` can never be taken for one another.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import (
    Evaluate,
    Term,
    shape_of,
    terms_of,
)

NOTHING = "-- nothing to do"
"""This text replaces a statement that has no meaning with one catalog."""
_BEFORE_TABLE = re.compile(
    r"\b(FROM|JOIN|INTO|OVERWRITE|UPDATE|USING|TABLE|VIEW|FUNCTION|LIKE|PARTITIONS|TBLPROPERTIES"
    r"|RENAME TO|IF (NOT )?EXISTS|COLUMNS IN) $|^(DESC|DESCRIBE)( EXTENDED| FORMATTED)? $"
)
_BEFORE_SCHEMA = re.compile(
    r"^((CREATE|DROP|ALTER|USE|DESC|DESCRIBE|COMMENT ON) (DATABASE|SCHEMA|NAMESPACE)"
    r"( IF (NOT )?EXISTS| EXTENDED)?|USE|SHOW (TABLES|VIEWS|(USER )?FUNCTIONS) (IN|FROM)) $"
)
# Here FROM comes before a column, which may have three parts too.
_TAKES_FROM = ("EXTRACT", "TRIM", "SUBSTRING", "SUBSTR", "OVERLAY")
_WRITES = ("CREATE", "INSERT", "MERGE")


class UnityNames:
    def __init__(self, folder: Path, is_real: Callable[[str], bool]) -> None:
        """`is_real` returns whether Spark itself has a catalog, whose name then stays as it is."""
        self._folder = folder
        self._is_real = is_real
        self._current: str | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def rewrite(self, statement: str, evaluate: Evaluate) -> str:
        terms = list(terms_of(statement, evaluate))
        shape = shape_of(terms)
        if re.match(r"CREATE (CATALOG|VOLUME) ", shape):
            return NOTHING
        if re.fullmatch(r"(USE|SET) CATALOG \S+ (; )?", shape):
            term = terms[2]
            name = term.name[0] if term.name else evaluate(statement[term.start : term.end])
            self._current = None if not name or self._is_real(name.lower()) else name.lower()
            return NOTHING if self._current else f"SET CATALOG {statement[term.start : term.end]}"
        rewritten, position = [], 0
        openers: list[str] = []
        for index, term in enumerate(terms):
            if term.label == "(":
                openers.append(terms[index - 1].label)
            elif term.label == ")" and openers:
                openers.pop()
            before = terms[max(0, index - 6) : index]
            in_function = bool(openers) and openers[-1] in _TAKES_FROM
            size = 0 if in_function or not term.name else _local_size(before)
            if local := self._local(term.name or (), size, terms[0].label in _WRITES):
                rewritten += [statement[position : term.start], quote_name(*local)]
                position = term.end
        return "".join([*rewritten, statement[position:]])

    def claim(self, schema: str) -> None:
        """Claims a schema for the current catalog, before a write that names no schema."""
        if self._current:
            self._check(self._current, schema, writes=True)

    def release(self, schema: str) -> None:
        self._file(schema).unlink(missing_ok=True)

    def _local(self, name: tuple[str, ...], size: int, writes: bool) -> tuple[str, ...] | None:
        """Drops a name's catalog. Spark expects `size` parts here, or a column if that is 0."""
        if not size:
            return name[1:] if len(name) > 2 and self._owner(name[1]) == name[0] else None
        if len(name) == size + 1 and not self._is_real(name[0]):
            self._check(name[0], name[1], writes)
            return name[1:]
        is_file = not re.fullmatch(r"\w+", name[-1])
        if len(name) == size and self._current and not is_file and not self._is_real(name[0]):
            self._check(self._current, name[0], writes)
        return None

    def _check(self, catalog: str, schema: str, writes: bool) -> None:
        if writes:
            # A link is made whole or not at all, so of two tasks only one can claim the schema.
            with suppress(FileExistsError):
                self._file(schema).symlink_to(catalog)
        if (owner := self._owner(schema)) not in (None, catalog):
            raise SparkError(
                f"{catalog}.{schema} and {owner}.{schema} would be the same schema, since there is "
                "one catalog here. Rename one, or run each catalog in an environment of its own."
            )

    def _owner(self, schema: str) -> str | None:
        file = self._file(schema)
        return str(file.readlink()) if file.is_symlink() else None

    def _file(self, schema: str) -> Path:
        return self._folder / f"{quote(schema, safe='')[:200]}.catalog"


def _local_size(before: Sequence[Term]) -> int:
    shape = shape_of(before)
    if _BEFORE_SCHEMA.search(shape):
        return 1
    is_comparison = shape.endswith("DISTINCT FROM ") or (
        shape.endswith("LIKE ") and "TABLE" not in shape
    )
    return 2 if _BEFORE_TABLE.search(shape) and not is_comparison else 0
