"""A CSV or JSON output holds, as a table, exactly what was written."""

import json
from datetime import date, datetime

import pandas as pd
import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform_tests.outputs.publishers import files_in, publish, query, refusal, table

SPARK_FILE = "part-00000-0f0e8c1a-6a52-4c5b-9b0e-0f6a3d1c2b4e-c000.csv"


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "columns",
    [
        {"comment": ["good", "fine", "bad; late"]},
        {"genres": ["Action|Comedy", "Drama|War", "Kids|Family"]},
        {"name": ["'Tis", "Smith", "Jones'", '# "x", y\nz\\'], "n": [1, 2, 3, 4]},
        {"2025": [1, 3], "2026": [2, 4]},
        {"country": ["NO", "NO"], "grade": ["F", "T"], "zip": ["00120", "00130"]},
        {"n": [1, 2], "day": [date(2026, 1, 2), date(2026, 3, 4)]},
        {"sim": [89358123456789012345], "seen": ["x"]},
        {"at": [datetime(2026, 1, 2, 3, 4, 5)], "a,b;c": ["x"]},
    ],
)
def test_what_pandas_writes_reads_back(catalog, columns, separator):
    frame = pd.DataFrame(columns)
    text = frame.to_csv(index=False, sep=separator if len(columns) > 1 else ",")
    version = publish(catalog, {"a.csv": text})
    assert (list(version.columns), version.rows) == (list(columns), len(frame))
    assert query(catalog, "FROM t") == list(zip(*columns.values(), strict=True))


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_decimal_far_down_a_file_is_not_rounded(catalog, kind):
    amounts = [0] * 30_000 + [0.5] * 1000
    lines = ["n", *map(str, amounts)] if kind == "csv" else [json.dumps({"n": n}) for n in amounts]
    publish(catalog, {f"a.{kind}": "\n".join(lines)})
    assert query(catalog, "SELECT sum(n) FROM t") == [(500,)]


def test_sparks_files_may_lack_a_header_and_escape_with_a_backslash(catalog):
    files = {SPARK_FILE: '1,"say \\"hi\\""\n2,x\n'}
    assert "header: true or header: false" in refusal(catalog, files).message
    publish(catalog, files, csv={"header": False})
    assert query(catalog, "FROM t") == [(1, 'say "hi"'), (2, "x")]


def days(catalog, *texts, kind="csv"):
    for day, text in enumerate(texts, 1):
        publish(catalog, {f"a.{kind}": text}, "replace_range", window=f"2026-01-0{day}")


def test_a_later_file_is_read_in_the_recorded_types(catalog):
    days(catalog, "zip,Qty\n00120,9\n", "ZIP;qty\r\n1.50;\r\n", "zip,qty\n123,2.5\n")
    assert catalog.latest("orders").columns == {"zip": "VARCHAR", "Qty": "DOUBLE"}
    assert query(catalog, "FROM t") == [("00120", 9), ("1.50", None), ("123", 2.5)]
    assert files_in(table(catalog).folder) == [f"a-2026-01-0{day}.csv" for day in (1, 2, 3)]


def test_a_stray_word_fails_its_own_write_and_leaves_the_numbers(catalog):
    days(catalog, "k,q\n1,9\n2,100\n")
    error = refusal(catalog, {"a.csv": "k,q\n3,-\n"}, "replace_range", window="2026-01-02")
    assert '"q" is BIGINT, and the new values are VARCHAR, such as "-"' in error.message
    assert query(catalog, "SELECT max(q) FROM t") == [(100,)]


def test_the_files_of_one_write_are_typed_together(catalog):
    publish(catalog, {"a.csv": "code\n1.50\n", "b.csv": "code\nx\n"})
    assert query(catalog, "FROM t") == [("1.50",), ("x",)]


def test_an_empty_frame_among_a_writes_files_has_no_rows(catalog):
    blank = pd.DataFrame().to_csv(index=False)
    assert "it is blank" in refusal(catalog, {"a.csv": blank}).message
    publish(catalog, {"a.csv": blank, "b.csv": "n\n1\n"})
    assert query(catalog, "FROM t") == [(1,)]


def test_a_json_string_stays_text_where_the_column_is(catalog):
    days(catalog, '{"a": "soon"}', '{"a": "2026-01-01"}', '{"a": null, "b": [1]}', kind="jsonl")
    assert query(catalog, "FROM t") == [("soon", None), ("2026-01-01", None), (None, [1])]


def test_files_that_are_no_table_need_saying_so(catalog):
    files = {"a.csv": "due\n01/02/2026\n"}
    assert "table: false" in refusal(catalog, files).message
    publish(catalog, files, table=False)
    assert (table(catalog).folder / "a.csv").read_text() == files["a.csv"]
    with pytest.raises(TaskError, match="table: false"):
        query(catalog, "FROM t")


def test_notes_beside_a_model_need_not_be_rows(catalog):
    files = {"model.bin": "x", "notes.json": "{not json"}
    publish(catalog, files)
    assert files_in(table(catalog).folder) == sorted(files)
    with pytest.raises(TaskError, match=r"Cannot read notes\.json"):
        query(catalog, "FROM t")
    assert "table: false" in refusal(catalog, files, "append").message
