"""With a cursor, the output gets each of the source's rows once."""

import random
from datetime import date, datetime
from decimal import Decimal

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.ingest.cursors import decoded, encoded, start_of
from notebook_platform_tests.ingest.sources import Ingestion, publish

MERGE = {"mode": "merge", "key": ["id"]}


def moment(source):
    return {"postgresql": "TIMESTAMPTZ", "mariadb": "TIMESTAMP NULL"}.get(
        source.backend, "DATETIME"
    )


def test_a_run_takes_only_what_is_new(sandbox, source, capsys):
    source.run(
        f"CREATE TABLE t (id INT, at {moment(source)})",
        "INSERT INTO t VALUES (1, '2026-01-01 10:00:00'), (2, '2026-01-01 11:00:00'), (3, NULL)",
    )
    ingestion = Ingestion(sandbox, source, table="t", cursor="at")
    assert [ingestion.run(), ingestion.run()] == [3, 0]
    assert ingestion.version.number == 1
    assert "Read 2 rows" in capsys.readouterr().out
    # The first is equal to a row that has been taken, and the last is a slow transaction's.
    late = "(2, '2026-01-01 11:00:00'), (4, '2026-01-01 11:00:00'), (5, NULL), (6, '2026-01-01 10:55:00')"
    source.run(f"INSERT INTO t VALUES {late}")
    assert [ingestion.run(), ingestion.run(lookback="10m"), ingestion.run(lookback="2h")] == [
        3,
        1,
        0,
    ]
    assert ingestion.rows("id") == [(1,), (2,), (2,), (3,), (4,), (5,), (6,)]


def test_a_row_that_is_edited_is_not_appended_again(sandbox, source):
    source.run("CREATE TABLE t (id INT PRIMARY KEY, state TEXT)", "INSERT INTO t VALUES (1, 'new')")
    ingestion = Ingestion(sandbox, source, table="t", cursor="id")
    ingestion.run()
    source.run("UPDATE t SET state = 'paid'")
    assert ingestion.run() == 0
    with pytest.raises(TaskError, match=r"another table or connection.*--afresh"):
        ingestion.run(table=None, query="SELECT * FROM t", key=["id"])


def test_an_edited_query_needs_a_key(sandbox, sqlite):
    ingestion = Ingestion(sandbox, sqlite, query="SELECT 1 AS id", cursor="id")
    ingestion.run()
    with pytest.raises(TaskError, match="other parameters or SQL"):
        ingestion.run(query="SELECT 1 AS id, 2 AS n")
    assert ingestion.run(query="SELECT 1 AS id, 2 AS n", key=["id"]) == 0


def test_a_merge_of_a_log_of_changes_keeps_each_keys_latest(sandbox, sqlite):
    sqlite.run(
        "CREATE TABLE t (id INT, v TEXT, at INT)", "INSERT INTO t VALUES (1, 'a', 9), (1, 'b', 10)"
    )
    ingestion = Ingestion(sandbox, sqlite, MERGE, table="t", cursor="at", lookback=5)
    ingestion.run()
    sqlite.run("INSERT INTO t VALUES (1, 'c', 12)")
    assert (ingestion.run(), ingestion.run(), ingestion.rows("v")) == (1, 0, [("c",)])
    sqlite.run("INSERT INTO t VALUES (1, 'd', 12)")
    with pytest.raises(TaskError, match="does not tell which is the latest"):
        ingestion.run()


@pytest.mark.service
@pytest.mark.parametrize("output", [{}, MERGE])
def test_a_column_of_quite_another_type_meets_the_schema_rules(sandbox, postgres, output):
    postgres.run("CREATE TABLE t AS SELECT 1 AS id, 1 AS v")
    ingestion = Ingestion(sandbox, postgres, output, table="t", cursor="id")
    ingestion.run()
    postgres.run(
        "ALTER TABLE t ALTER v TYPE date USING '2026-01-01'",
        "INSERT INTO t VALUES (2, '2026-01-02')",
    )
    with pytest.raises(TaskError, match='the column "v" is INTEGER'):
        ingestion.run()
    ingestion.output["allow_schema_change"] = True
    assert (ingestion.run() > 0, ingestion.run(), ingestion.rows("id")) == (True, 0, [(1,), (2,)])


def test_a_merge_takes_a_change_within_the_same_second_and_its_undoing(sandbox, source):
    source.run("CREATE TABLE t (id INT, state TEXT, at INT)", "INSERT INTO t VALUES (1, 'a', 5)")
    ingestion = Ingestion(sandbox, source, MERGE, table="t", cursor="at")
    for state in "aba":
        source.run(f"UPDATE t SET state = '{state}'")
        assert (ingestion.run(), ingestion.run()) == (1, 0)
        assert ingestion.rows() == [(1, state, 5)]


def test_a_date_in_the_future_hides_no_later_row(sandbox, source):
    source.run(
        "CREATE TABLE t (id INT, day DATE)",
        "INSERT INTO t VALUES (1, '2020-01-01'), (2, '2999-01-01')",
    )
    ingestion = Ingestion(sandbox, source, table="t", cursor="day")
    ingestion.run()
    source.run("INSERT INTO t VALUES (3, '2020-01-02')")
    assert (ingestion.run(), ingestion.run()) == (1, 0)


def test_text_that_the_database_sorts_otherwise(sandbox, source):
    source.run("CREATE TABLE t (code VARCHAR(5))", "INSERT INTO t VALUES ('a'), ('B')")
    ingestion = Ingestion(sandbox, source, table="t", cursor="code")
    ingestion.run()
    source.run("INSERT INTO t VALUES ('c')")
    assert (ingestion.run(), ingestion.run()) == (1, 0)


@pytest.mark.parametrize("kind", ["DATETIME", "TEXT"])
def test_sqlites_spellings_of_a_time_are_compared_as_times(sandbox, sqlite, kind):
    sqlite.run(f"CREATE TABLE t (at {kind})", "INSERT INTO t VALUES ('2026-01-01T10:00:00+00:00')")
    ingestion = Ingestion(sandbox, sqlite, table="t", cursor="at")
    ingestion.run()
    sqlite.run("INSERT INTO t VALUES ('2026-01-01 06:00:00-05:00'), ('2026-01-01 10:00:00Z')")
    assert (ingestion.run(), ingestion.run()) == (2, 0)


def test_other_parameters_and_conditions_have_cursors_of_their_own(sandbox, source):
    source.run(
        "CREATE TABLE t (id INT, region TEXT)",
        "INSERT INTO t VALUES (1, 'us'), (2, 'eu'), (3, 'as')",
    )
    ingestion = Ingestion(sandbox, source, table="t", cursor="id", where="region = :region")
    assert [ingestion.run({"region": one}) for one in ("eu", "us", "eu")] == [1, 1, 0]
    assert ingestion.run(where=None) == 1
    assert ingestion.rows("id") == [(1,), (2,), (3,)]
    with pytest.raises(TaskError, match=r"other parameters.*key:"):
        ingestion.run({"region": "xx"}, columns=["id"])


@pytest.mark.parametrize("output", [{}, MERGE])
def test_the_source_gains_and_changes_a_column(sandbox, sqlite, output):
    sqlite.run("CREATE TABLE t (id INT, n)", "INSERT INTO t VALUES (1, 1)")
    ingestion = Ingestion(sandbox, sqlite, output, table="t", cursor="id")
    ingestion.run()
    sqlite.run("ALTER TABLE t ADD note TEXT DEFAULT 'x'", "INSERT INTO t VALUES (2, 0.5, 'y')")
    ingestion.run()
    assert ingestion.rows() == [(1, 1.0, "x" if output else None), (2, 0.5, "y")]
    sqlite.run("DELETE FROM t", "INSERT INTO t VALUES (3, 'many', 'z')")
    with pytest.raises(TaskError, match='the column "n" is DOUBLE'):
        ingestion.run()
    ingestion.output["allow_schema_change"] = True
    assert (ingestion.run(), ingestion.run()) == (1, 0)


def test_a_whole_copy_can_be_continued_with_a_cursor(sandbox, sqlite):
    sqlite.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1), (2)")
    ingestion = Ingestion(sandbox, sqlite, table="t")
    ingestion.run()
    assert ingestion.run(cursor="id") == 0
    assert ingestion.catalog.current("Out").writes[-1].checkpoints[0].cursor == "int:2"
    assert ingestion.rows() == [(1,), (2,)]


def test_of_two_runs_at_once_only_one_publishes(sandbox, sqlite):
    sqlite.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    ingestion = Ingestion(sandbox, sqlite, table="t", cursor="id")
    (first, _), (second, _) = ingestion.read(), ingestion.read()
    publish(first)
    with pytest.raises(TaskError, match="Another run or a rollback"):
        publish(second)
    assert ingestion.rows() == [(1,)]


def test_a_cursor_that_cannot_grow_is_refused(sandbox, sqlite):
    sqlite.run("CREATE TABLE t (paid BOOLEAN, code TEXT)", "INSERT INTO t VALUES (1, 'a')")
    with pytest.raises(TaskError, match="does not grow"):
        Ingestion(sandbox, sqlite, table="t", cursor="paid").run()
    with pytest.raises(TaskError, match="lookback: needs"):
        Ingestion(sandbox, sqlite, table="t", cursor="code", lookback="1h").run()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("output", [{}, MERGE])
def test_the_output_follows_any_history(sandbox, sqlite, output, seed):
    """Inserts, updates, lost attempts, rollbacks and compactions come in a random order."""
    chance, clock = random.Random(seed), 0
    sqlite.run("CREATE TABLE t (id INT, n INT, at INT)")
    ingestion = Ingestion(sandbox, sqlite, output, table="t", cursor="at", lookback=seed)
    for _ in range(25):
        for _ in range(chance.randrange(4)):
            clock += chance.random() < 0.4
            at = "NULL" if chance.random() < 0.15 else clock - chance.randint(0, seed)
            key = chance.randrange(4)
            sqlite.run(
                f"DELETE FROM t WHERE id = {key} AND {bool(output)}",
                f"INSERT INTO t VALUES ({key}, {chance.randrange(2)}, {at})",
            )
        if (event := chance.random()) < 0.15:
            ingestion.read()[0].close()
        elif event < 0.25 and ingestion.version:
            ingestion.catalog.roll_back("Out", chance.randint(1, ingestion.version.number))
        ingestion.run()
        assert ingestion.rows() == sorted(sqlite.run("SELECT * FROM t"), key=repr)


def test_compaction_keeps_every_streams_cursor(sandbox, sqlite, capsys):
    sqlite.run("CREATE TABLE t (id INT, at INT)", "INSERT INTO t VALUES (1, 1), (2, 1)")
    ingestion = Ingestion(sandbox, sqlite, MERGE, table="t", cursor="at", where="id = :id")
    ingestion.run({"id": 1})
    for _ in range(12):
        sqlite.run("UPDATE t SET at = at + 1 WHERE id = 2")
        ingestion.run({"id": 2})
    assert any(write.compacted for write in ingestion.catalog.current("Out").writes)
    capsys.readouterr()
    assert ingestion.run({"id": 1}) == 0
    assert "whose at is 1 or more" in capsys.readouterr().out


@pytest.mark.parametrize(
    "value", [2**64, 0.1, Decimal("1.50"), "a:b", b"\0", date.max, datetime.max, None]
)
def test_a_cursor_is_stored_exactly(value):
    assert repr(decoded(encoded(value))) == repr(value)


def test_a_lookback_covers_whole_days_and_may_pass_the_first():
    assert start_of(date(2026, 1, 2), 60, "c") == date(2026, 1, 1)
    assert start_of(date.min, 60, "c") is None
