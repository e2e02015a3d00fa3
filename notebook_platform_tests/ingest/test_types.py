"""Values arrive exactly, or are refused with their column's name."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.ingest.exact_values import Decimals
from notebook_platform_tests.ingest.sources import Ingestion

ID = "0a0b0c0d-1111-4222-8333-444455556666"
LONG = "1234567890123456789012345678.0123456789"
MOMENT = datetime(2026, 3, 1, 4, 5, 6, 789012)
EVERYWHERE = [
    ("BIGINT", "-9223372036854775807", "BIGINT", -(2**63) + 1),
    ("DECIMAL(12,2)", "19.99", "DECIMAL(12,2)", Decimal("19.99")),
    ("DOUBLE PRECISION", "0.30000000000000004", "DOUBLE", 0.1 + 0.2),
    ("BOOLEAN", "true", "BOOLEAN", True),
    ("DATE", "'9999-12-31'", "DATE", date.max),
    ("TIME", "'04:05:06'", "TIME", time(4, 5, 6)),
    ("VARCHAR(20)", "' 007 ä🙂'", "VARCHAR", " 007 ä🙂"),
    ("TEXT", "''", "VARCHAR", ""),
]
ZONED = "TIMESTAMP WITH TIME ZONE"
KEPT = {
    "postgresql": [
        ("NUMERIC(38,10)", LONG, "DECIMAL(38,10)", Decimal(LONG)),
        ("NUMERIC", "1e-20", "DECIMAL(38,20)", Decimal("1e-20")),
        ("NUMERIC(60,40)", "1.5", "DECIMAL(19,1)", Decimal("1.5")),
        ("NUMERIC(3,-2)", "12300", "DECIMAL(5,0)", Decimal(12300)),
        ("MONEY", "1234.5", "DECIMAL(19,1)", Decimal("1234.5")),
        ("TIMESTAMP", f"'{MOMENT}'", "TIMESTAMP", MOMENT),
        ("TIMESTAMPTZ", "'2026-03-01 06:05:06.789012+02'", ZONED, MOMENT.replace(tzinfo=UTC)),
        ("BYTEA", r"'\x00ff'", "BLOB", b"\0\xff"),
        ("UUID", f"'{ID}'", "UUID", UUID(ID)),
        ("JSON", """'{"a":  1.10}'""", "JSON", '{"a":  1.10}'),
        ("JSONB", "'[12345678901234567890.5]'", "JSON", "[12345678901234567890.5]"),
        ("OID", "4294967295", "BIGINT", 2**32 - 1),
        ("INTERVAL", "'1 month 2 days'", "VARCHAR", "P1M2D"),
        ("INET", "'10.0.0.0/8'", "VARCHAR", "10.0.0.0/8"),
        ("INT[]", "'{1,NULL}'", "INTEGER[]", [1, None]),
        ("NUMERIC[]", "'{1.50}'", "VARCHAR[]", ["1.50"]),
    ],
    "mariadb": [
        ("DECIMAL(38,10)", LONG, "DECIMAL(38,10)", Decimal(LONG)),
        ("DECIMAL(65,30)", "1.5", "DECIMAL(19,1)", Decimal("1.5")),
        ("BIGINT UNSIGNED", "18446744073709551615", "UBIGINT", 2**64 - 1),
        ("INT UNSIGNED", "4294967295", "BIGINT", 2**32 - 1),
        ("FLOAT", "1234567", "FLOAT", 1234567.0),
        ("DATETIME(6)", f"'{MOMENT}'", "TIMESTAMP", MOMENT),
        (
            "TIMESTAMP(6) NULL",
            "FROM_UNIXTIME(1772337906.789012)",
            ZONED,
            MOMENT.replace(tzinfo=UTC),
        ),
        ("BLOB", "x'00ff'", "BLOB", b"\0\xff"),
        ("UUID", f"'{ID}'", "UUID", UUID(ID)),
        ("JSON", """'{"a":  1.10}'""", "VARCHAR", '{"a":  1.10}'),
        ("ENUM('a', 'b')", "'b'", "VARCHAR", "b"),
        ("SET('a', 'b')", "'a,b'", "VARCHAR", "a,b"),
        ("YEAR", "2026", "BIGINT", 2026),
    ],
    "sqlite": [
        ("DATETIME", f"'{MOMENT}'", "TIMESTAMP", MOMENT),
        ("TIMESTAMP", "'2026-03-01T06:05:06.789012+02:00'", ZONED, MOMENT.replace(tzinfo=UTC)),
        ("DATETIME", "1772337906", "BIGINT", 1772337906),
        ("DECIMAL(5,2)", "1.005", "DECIMAL(6,3)", Decimal("1.005")),
        ("BLOB", "x'00ff'", "BLOB", b"\0\xff"),
        ("UUID", f"'{ID}'", "VARCHAR", ID),
        ("JSON", """'{"a":  1.10}'""", "JSON", '{"a":  1.10}'),
    ],
}
REFUSED = {
    "postgresql": [
        ("NUMERIC", "'NaN'", "NaN is not a finite number"),
        ("NUMERIC(5,2)", "'NaN'", "NaN is not a finite number"),
        ("NUMERIC", "1e40", "41 digits before the point"),
        ("TIMESTAMPTZ", "'infinity'", "infinity"),
        ("TIMESTAMP", "'-infinity'", "infinity"),
        ("DATE", "'infinity'", "infinity"),
        ("DATE", "'0044-03-15 BC'", "outside the years"),
        ("TIME", "'24:00'", "24 hours"),
        ("INT[][]", "'{{1},{2}}'", "several dimensions"),
    ],
    "mariadb": [
        ("DECIMAL(65,0)", "1" + "0" * 50, "51 digits"),
        ("DATE", "'0000-00-00'", "0000-00-00"),
        ("TIME", "'100:00:00'", "24 hours"),
        ("BOOLEAN", "2", "holds 2"),
    ],
    "sqlite": [
        ("INTEGER", "1), ('n/a'", "'n/a'"),
        ("INTEGER", "9007199254740993), (0.5", "9007199254740993"),
        ("DATETIME", "'yesterday'", "yesterday"),
        ("JSON", "'{oops'", "is not JSON"),
    ],
}


def test_values_and_nulls_arrive_exactly(sandbox, source):
    cases = {f"c{n}": case for n, case in enumerate([*EVERYWHERE, *KEPT[source.backend]])}
    source.run(
        f"CREATE TABLE t (id INT, {', '.join(f'{name} {one[0]}' for name, one in cases.items())})",
        f"INSERT INTO t VALUES (1, {', '.join(one[1] for one in cases.values())})",
        "INSERT INTO t (id) VALUES (2)",
    )
    ingestion = Ingestion(sandbox, source, table="t")
    ingestion.run()
    filled, blank = ingestion.records()
    assert {name: (ingestion.version.columns[name], filled[name]) for name in cases} == {
        name: one[2:] for name, one in cases.items()
    }
    assert blank == {"id": 2, **dict.fromkeys(cases)}


def test_a_query_gives_the_same_values(sandbox, source):
    cases = [one for one in KEPT[source.backend] if source.backend != "sqlite" and one[0] != "UUID"]
    cases += EVERYWHERE[:1] if source.backend == "sqlite" else EVERYWHERE
    source.run(
        f"CREATE TABLE t ({', '.join(f'c{n} {one[0]}' for n, one in enumerate(cases))})",
        f"INSERT INTO t VALUES ({', '.join(one[1] for one in cases)})",
    )
    ingestion = Ingestion(sandbox, source, query="SELECT * FROM t; -- all")
    ingestion.run()
    assert ingestion.rows() == [tuple(one[3] for one in cases)]


def test_a_value_that_cannot_be_kept_names_its_column(sandbox, source):
    for kind, value, cause in REFUSED[source.backend]:
        source.clear()
        source.run(f"CREATE TABLE t (odd {kind})", f"INSERT INTO t VALUES ({value})")
        with pytest.raises(TaskError, match=f'The column "odd" .*{cause}') as refusal:
            Ingestion(sandbox, source, table="t").run()
        assert refusal.value.code is ErrorCode.INGEST_ERROR


def test_an_empty_table_gives_its_columns(sandbox, source):
    source.run("CREATE TABLE t (id BIGINT, amount DECIMAL(12,2), day DATE)")
    ingestion = Ingestion(sandbox, source, table="t")
    assert ingestion.run() == 0
    assert ingestion.version.columns == {"id": "BIGINT", "amount": "DECIMAL(12,2)", "day": "DATE"}


def test_types_that_show_only_in_later_rows_hold_all(sandbox, sqlite):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
    columns = "i, iif(i > 2000, 'x', NULL) AS late, iif(i > 2000, 0.5, 1) AS share"
    ingestion = Ingestion(sandbox, sqlite, query=f"{numbers} SELECT {columns} FROM n")
    assert ingestion.run() == 3000
    assert ingestion.version.columns == {"i": "BIGINT", "late": "VARCHAR", "share": "DOUBLE"}
    assert sum(row["share"] for row in ingestion.records()) == 2500


def test_a_column_that_turns_to_text_in_later_rows_is_refused(sandbox, sqlite):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)"
    query = f"{numbers} SELECT iif(i > 100, 'x', 1) AS odd FROM n"
    with pytest.raises(TaskError, match='"odd"'):
        Ingestion(sandbox, sqlite, query=query).run()


NUMBERS = st.builds(
    lambda digits, scale: f"{Decimal(f'{digits}e-{scale}'):f}",
    st.integers(-(10**45), 10**45),
    st.integers(0, 45),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(st.lists(NUMBERS | st.none(), max_size=3), max_size=3),
    st.sampled_from([(), (12, 2), (38, 30), (65, 30)]),
)
def test_decimals_are_exact_or_refused(batches, declared):
    convert = Decimals(*declared)
    for texts in batches:
        try:
            found = convert(pa.array(texts, pa.string())).to_pylist()
        except ValueError:
            parts = [one.lstrip("-0").partition(".") for one in texts if one]
            assert (
                max(len(one[0]) for one in parts) + max(len(one[2].rstrip("0")) for one in parts)
                > 38
            )
        else:
            assert found == [one and Decimal(one) for one in texts]
