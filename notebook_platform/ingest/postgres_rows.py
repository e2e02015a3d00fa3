"""Reads PostgreSQL's rows as Arrow through ADBC, which uses its binary COPY."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from notebook_platform.ingest.database import Database
from notebook_platform.ingest.errors import missing_extra
from notebook_platform.ingest.exact_values import Decimals, in_range, naming
from notebook_platform.ingest.selection import Selection

_SIMPLE = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bpchar", "bytea"}
_EXACT = _SIMPLE | {"date", "time", "timestamp", "timestamptz", "uuid", "json", "jsonb"}
"""ADBC gives other types as their raw bytes, or without their scale or their sign."""
_BATCH_BYTES = 2**23


class PostgresRows:
    def __init__(self, database: Database, reader: Any) -> None:
        self._database, self._reader = database, reader
        self._fields: dict[str, pa.Field] = {}

    def names(self, selection: Selection) -> list[str]:
        self._reader.execute(self._sql(selection.without_rows()))
        schema = self._reader.fetch_arrow_table().schema
        self._fields = {field.name: field for field in schema}
        return list(schema.names)

    def batches(self, selection: Selection, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields some of the columns that `names` gave. There is always a first batch."""
        quote = self._database.connection.dialect.identifier_preparer.quote_identifier
        # The dialect doubles a percent sign in a name, and again in a literal column.
        quoted = [quote(name).replace("%%", "%") for name in names]
        plans = [_plan(self._fields[name]) for name in names]
        columns = [name + cast for name, (cast, _) in zip(quoted, plans, strict=True)]
        arrays = [at for at, name in enumerate(names) if pa.types.is_list(self._fields[name].type)]
        # ADBC would flatten an array of several dimensions.
        columns += (f"array_ndims({quoted[at]}) > 1" for at in arrays)
        self._reader.adbc_statement.set_options(
            **{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
        )
        self._reader.execute(
            self._sql(selection.statement([sa.literal_column(", ".join(columns))]))
        )
        stream = self._reader.fetch_record_batch()
        for batch in _at_least_one(stream):
            for at, is_nested in zip(arrays, batch.columns[len(names) :], strict=True):
                with naming(names[at]):
                    if pc.any(is_nested).as_py():
                        raise ValueError("an array of several dimensions")
            converted = []
            for name, (_, convert), values in zip(names, plans, batch.columns, strict=False):
                with naming(name):
                    converted.append(convert(values))
            yield pa.record_batch(converted, names=list(names))

    def _sql(self, statement: Any) -> str:
        """Returns a statement with its values bound by psycopg2, since COPY takes no parameters."""
        connection = self._database.connection
        compiled = statement.compile(connection, compile_kwargs={"render_postcompile": True})
        cursor: Any = connection.connection.cursor()
        text: bytes = cursor.mogrify(str(compiled), compiled.params)
        return text.decode()


def _at_least_one(stream: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    yield next(stream, None) or pa.RecordBatch.from_pylist([], stream.schema)
    yield from stream


def _plan(field: pa.Field) -> tuple[str, Callable[[pa.Array], pa.Array]]:
    """Returns the cast that a column needs in the database, and the function to apply after it."""
    kind = field.metadata[b"POSTGRESQL:type"].decode()
    if kind in ("numeric", "money"):
        packed = int(field.metadata.get(b"POSTGRESQL:typmod", -1)) - 4
        # The scale is a signed number of eleven bits.
        declared = (packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024) if packed >= 0 else ()
        # The server writes these twice as fast as ADBC does, and on another core.
        return "::numeric::text" if kind == "money" else "::text", Decimals(*declared)
    if pa.types.is_list(field.type):
        return "" if kind[1:] in _SIMPLE else "::text[]", in_range
    return "" if kind in _EXACT else "::bigint" if kind == "oid" else "::text", in_range


@contextmanager
def postgres_rows(database: Database, zone: str) -> Iterator[PostgresRows]:
    """Yields a reader on a second, read-only connection to the database."""
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise missing_extra("Reading PostgreSQL", "adbc-driver-postgresql") from None
    from psycopg2.extensions import make_dsn

    first: Any = database.connection.connection.dbapi_connection
    first.rollback()
    first.set_client_encoding("UTF8")
    _, settings = database.connection.dialect.create_connect_args(database.connection.engine.url)
    try:
        with (
            dbapi.connect(make_dsn(**{**settings, "client_encoding": "UTF8"})) as connection,
            connection.cursor() as reader,
        ):
            reader.execute("SET TRANSACTION READ ONLY")
            reader.execute(
                "SELECT set_config('TimeZone', $1, true), set_config('DateStyle', 'ISO', true), "
                "set_config('IntervalStyle', 'iso_8601', true)",
                [zone],
            )
            reader.fetch_arrow_table()
            yield PostgresRows(database, reader)
    except dbapi.Error as error:
        raise database.failure(error) from None
    except (OSError, pa.ArrowException) as error:
        # An error in the middle of the rows comes through Arrow's stream.
        raise database.failure(error) if "[libpq]" in str(error) else error from None
