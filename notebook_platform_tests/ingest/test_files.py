"""Each file's rows are taken once, as the file has them."""

import gzip
import os
from datetime import date, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform_tests.ingest.sources import Ingestion


def save(sandbox, name, content):
    file = sandbox.write(f"landing/{name}", "")
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def workbook(sandbox, name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(sandbox.write(f"landing/{name}", ""))


def test_four_formats_make_one_table(sandbox):
    save(sandbox, "a.csv", "\ufeffsep=;\r\nID;Day;Code\r\n1;31.1.2026;007\r\n\r\n")
    save(sandbox, "b.jsonl.gz", gzip.compress(b'{"id": 2, "day": "2026-02-01", "code": "x"}\n'))
    frame = pd.DataFrame({"id": [3], "day": [date(2026, 2, 2)], "code": ["y"]})
    frame.to_parquet(save(sandbox, "c.parquet", ""))
    rows = [
        [],
        [None, "Sales in February"],
        [],
        [None, "id", "day", "code"],
        [None, 4, datetime(2026, 2, 3), "008"],
    ]
    workbook(sandbox, "d.xlsx", Sales=rows, Empty=[])
    for name in ("_SUCCESS", ".DS_Store", "~$d.xlsx", "e.csv.part"):
        save(sandbox, name, "x")
    ingestion = Ingestion(sandbox, files="landing")
    assert (ingestion.run(), ingestion.run(), ingestion.version.number) == (4, 0, 1)
    assert ingestion.rows() == [
        (1, date(2026, 1, 31), "007", "landing/a.csv"),
        (2, date(2026, 2, 1), "x", "landing/b.jsonl.gz"),
        (3, date(2026, 2, 2), "y", "landing/c.parquet"),
        (4, date(2026, 2, 3), "008", "landing/d.xlsx"),
    ]


def test_a_file_is_taken_once_however_it_is_touched_or_moved(sandbox):
    first = save(sandbox, "it's [1].csv", "id\n1\n")
    ingestion = Ingestion(sandbox, files="landing/**/*.csv")
    ingestion.run()
    os.utime(first, (1, 1))
    assert ingestion.run(files="./landing/") == 0
    first.rename(save(sandbox, "done/a.csv", ""))
    assert ingestion.run() == 0
    save(sandbox, "b.csv", "id\n1\n")
    assert ingestion.run() == 1
    ingestion.catalog.roll_back("Out", 1)
    (sandbox.root / "landing/done/a.csv").unlink()
    assert ingestion.run() == 1
    assert ingestion.rows() == [(1, "landing/it's [1].csv"), (1, "landing/b.csv")]


def test_a_file_that_changes_after_it_was_appended(sandbox):
    save(sandbox, "a.csv", "id\n1\n")
    ingestion = Ingestion(sandbox, files="landing")
    ingestion.run()
    save(sandbox, "a.csv", "id\n22\n")
    with pytest.raises(TaskError, match=r"landing/a\.csv has changed.*--afresh"):
        ingestion.run()
    assert [ingestion.run(changed_files=one) for one in ("ignore", "take", "fail")] == [0, 1, 0]


def test_in_a_merge_the_newest_file_wins(sandbox):
    for name, when in (("b", 1), ("a", 2)):
        os.utime(
            save(sandbox, f"{name}.csv", f"id,state\n1,{name}\n{when + 1},{name}\n"), (when, when)
        )
    ingestion = Ingestion(sandbox, output={"mode": "merge", "key": ["id"]}, files="landing")
    ingestion.run()
    assert ingestion.rows("id", "state") == [(1, "a"), (2, "b"), (3, "a")]
    save(sandbox, "b.csv", "id,state\n2,corrected\n")
    ingestion.run()
    assert ingestion.rows("id", "state") == [(1, "a"), (2, "corrected"), (3, "a")]


def test_replace_holds_the_files_that_are_there(sandbox):
    first, _ = save(sandbox, "a.csv", "id\n1\n"), save(sandbox, "b.csv", "id\n2\n")
    ingestion = Ingestion(sandbox, output={"mode": "replace"}, files="landing")
    ingestion.run()
    first.unlink()
    ingestion.run()
    assert ingestion.rows("id") == [(2,)]
    ingestion.output["mode"] = "append"
    assert ingestion.run() == 0


def test_a_column_is_text_if_any_file_makes_it_so(sandbox):
    save(sandbox, "country=FI/a.csv", "code,n\n1.50,1\n")
    save(sandbox, "country=SE/b.csv", "code,n\nx,0.5\n")
    ingestion = Ingestion(sandbox, files="landing")
    ingestion.run()
    assert ingestion.rows("code", "n", "country") == [("1.50", 1.0, "FI"), ("x", 0.5, "SE")]
    save(sandbox, "country=SE/c.csv", "code,n\n2.50,n/a\n")
    with pytest.raises(
        TaskError,
        match=r'"n" is DOUBLE in "Out", and VARCHAR in landing/country=SE/c\.csv, such as "n/a"',
    ):
        ingestion.run()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "id,n\n1,2\n3\n", r"landing/b\.csv: line 3"),
        ("b.csv", b"id,n\n1,\xe4\n", r"landing/b\.csv: it is not UTF-8"),
        ("b.csv", "id,day\n1,01/02/2026\n", r"landing/b\.csv.*date_format"),
        ("b.jsonl", '{"id": 1}\n{"id": 2,}\n{"id": \n', r"landing/b\.jsonl: line \d is not JSON"),
        ("b.json", '[\n{"id": 1},\n{"id" 2}\n]', r"landing/b\.json: line 3 is not JSON"),
        (
            "b.jsonl",
            '{"id": 1}\n[2]\n',
            r"landing/b\.jsonl: line 2 starts a value that is no object",
        ),
        ("b.json", "[1, 2]", r"landing/b\.json: line 1 starts a value that is no object"),
        ("b.json", '[{"id": 1}]'.encode("utf-16"), r"landing/b\.json: it is not UTF-8"),
        ("b.jsonl", '{"n": 9007199254740993}\n{"n": 0.5}', '"n" would be a DOUBLE'),
        ("b.json", '[{"id": 1},\n{"id": 2},', r"landing/b\.json: line 2 is not JSON"),
        (
            "b.jsonl.zst",
            pa.compress(b'{"id": 1}\n' * 9, "zstd", asbytes=True)[:-4],
            r"landing/b\.jsonl\.zst: it is damaged",
        ),
        ("b.json", '[{"n": 12345678901234567.89}]', '"n" would be a DOUBLE'),
        ("b.parquet", "PAR1", r"landing/b\.parquet is not whole Parquet"),
        ("b.xlsx", "id\n1\n", r"Cannot read landing/b\.xlsx as Excel"),
        ("b.txt", "id\n1\n", r"landing/b\.txt does not say how.*format:"),
        ("b.csv", "_source_file\nx\n", "has a column _source_file"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_taken(sandbox, name, content, message):
    save(sandbox, "a.csv", "id\n1\n")
    bad, ingestion = save(sandbox, name, content), Ingestion(sandbox, files="landing")
    with pytest.raises(TaskError, match=message) as refusal:
        ingestion.run()
    assert refusal.value.code is ErrorCode.INGEST_ERROR
    bad.unlink()
    assert ingestion.run() == 1


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff[{"id": 1, "n": 18446744073709551615}]',
        '{"id": 1, "n": 18446744073709551615}\r\n\r\n',
        '{\n  "id": 1,\n  "n": 18446744073709551615\n}\n',
    ],
)
def test_json_as_programs_save_it(sandbox, content):
    save(sandbox, "a.json", content)
    save(sandbox, "b.json", "[]")
    ingestion = Ingestion(sandbox, files="landing")
    ingestion.run()
    assert ingestion.rows("id", "n") == [(1, 2**64 - 1)]


def test_json_with_many_and_rare_keys_has_a_column_for_each(sandbox):
    save(sandbox, "a.jsonl", "".join(f'{{"k{n}": {n}}}\n' for n in range(250)))
    ingestion = Ingestion(sandbox, files="landing")
    assert (ingestion.run(), len(ingestion.version.columns)) == (250, 251)


def test_a_code_in_json_is_no_date(sandbox):
    save(sandbox, "a.json", '{"code": "10-11-12", "day": "0001-01-01", "kept": "2026-01-01"}')
    ingestion = Ingestion(sandbox, output={"csv": {"text": "kept"}}, files="landing")
    ingestion.run()
    assert ingestion.rows("code", "day", "kept") == [("10-11-12", date.min, "2026-01-01")]


def test_a_rotated_file_a_folder_named_like_a_column_and_a_stranger(sandbox):
    first = save(sandbox, "c=FI/a.csv", "c\nSE\n")
    os.utime(first, (1, 1))
    ingestion = Ingestion(sandbox, files="landing")
    ingestion.run()
    first.rename(first.with_name("a-1.csv"))
    save(sandbox, "c=FI/a.csv", "c\nNO\n")
    assert (ingestion.run(), ingestion.run(), ingestion.rows("c")) == (1, 0, [("NO",), ("SE",)])
    save(sandbox, "b.csv", "<html>\n</html>\n")
    with pytest.raises(TaskError, match=r"landing/b\.csv has none of the columns"):
        ingestion.run()


def test_excel_sheets_errors_and_options(sandbox):
    rows = [
        ["n", "day", "typed"],
        [1.234, datetime(1926, 2, 1, 6), "01/02/26"],
        ["#N/A", None, "02/02/26"],
    ]
    workbook(sandbox, "a.xlsx", Notes=[["x"]], Data=rows)
    ingestion = Ingestion(sandbox, files="landing")
    with pytest.raises(TaskError, match="several sheets: Notes, Data"):
        ingestion.run()
    with pytest.raises(TaskError, match="row 3 has the error #N/A"):
        ingestion.run(sheet="Data")
    ingestion.output["csv"] = {
        "null_text": "#N/A",
        "decimal": ",",
        "date_format": "%d/%m/%y",
        "delimiter": ";",
    }
    ingestion.run(sheet="Data")
    assert ingestion.rows("n", "day", "typed") == [
        (1.234, datetime(1926, 2, 1, 6), date(2026, 2, 1)),
        (None, None, date(2026, 2, 2)),
    ]


def test_no_files(sandbox):
    ingestion = Ingestion(sandbox, files="landing/*.csv")
    with pytest.raises(TaskError, match="landing: File Does Not Exist"):
        ingestion.run()
    save(sandbox, "a.csv", "")
    with pytest.raises(TaskError, match="No file with any columns"):
        ingestion.run()
    save(sandbox, "a.csv", "id\n1\n")
    assert ingestion.run() == 1
    (sandbox.root / "landing/a.csv").unlink()
    assert (ingestion.run(), ingestion.rows("id")) == (0, [(1,)])
