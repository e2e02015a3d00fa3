"""A CSV file gives exactly what was written, however it was saved, or an error that says why."""

import csv
import gzip
import io
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs import csv_files, tabular
from notebook_platform.registry.models.csv import CsvOptions
from notebook_platform.runtime import csv_notes

JOB = "0f0e8c1a-6a52-4c5b-9b0e-0f6a3d1c2b4e"
SPARK_FILE = f"part-00000-{JOB}-c000.csv"
CLEAN = "id,name,day\n1,Åsa,2026-01-25\n2,Bo,2026-03-04\n"
TABLE = {"id": [1, 2], "name": ["Åsa", "Bo"], "day": [date(2026, 1, 25), date(2026, 3, 4)]}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    connection = tabular.connect(threads=2)

    def read(content, name="a.csv", known=None, note=None, **options):
        folder = tmp_path_factory.mktemp("it's [a] x=1")
        (file := folder / name).parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        if note:
            csv_notes.write(folder, JOB, note)
        query = csv_files.select(connection, file, name, CsvOptions(**options), known or {})
        return connection.sql(query).to_arrow_table().to_pydict()

    yield read
    connection.close()


def column(read, values, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("n", "v"), *enumerate(values)])
    return read(text.getvalue(), **options)["v"]


def with_types(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", other) for other in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", other) for other in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n \n")),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.replace("25\n", "25\r\n"),
        CLEAN.replace(",", ",,"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN,
        "\n" * 120 + CLEAN,
        CLEAN.replace("id,name,day", " id,name  ,day\t"),
        CLEAN.replace("1,", " 1 ,"),
        '"id";"name";"day"\n"1";"Åsa";"2026-01-25"\n"";"";""\n"2";"Bo";"2026-03-04"\n',
        "Sales\n" + CLEAN,
        "Sales\r\n\r\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "# Exported today\n# By Bo\n" + CLEAN,
        "Sales\nJanuary\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_the_ways_to_save_a_table_read_alike(read, text):
    assert read(text) == TABLE


def test_compressed_files_and_other_encodings(read):
    mixed = CLEAN.replace("\n", "\r\n", 1).encode()
    assert read(gzip.compress(mixed), "a.CSV.GZ") == TABLE
    assert read(pa.compress(CLEAN.replace(",", "\t").encode(), "zstd", True), "a.tsv.zst") == TABLE
    assert read(CLEAN.encode("utf-16"), encoding="UTF-16") == TABLE
    assert read("a\n5 €\n".encode("cp1252"), encoding="windows-1252") == {"a": ["5 €"]}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "columns",
    [
        {"comment": ["good", "fine", "bad; late"]},
        {"genres": ["Action|Comedy", "Drama|War", "Kids|Family"]},
        {"name": ["'Tis", " Smith ", "a\r\nb", '# "x", y\nz\\'], "n": [1, 2, 3, 4]},
        {"2025": [1, 3], "2026": [2, 4]},
        {"one": ["a", None, "b"]},
        {"agent": ["Mozilla (X11; Linux)", "Mozilla (Windows; x64)"]},
        {"page": ["<p>" * 1_000_000, "b"], "n": [1, 2]},
        {"at": [datetime(2026, 1, 2, 3, 4, 5)], "a,b;c": ["x"]},
        {"two\nlines": [True], 'a "b"': [0.1 + 0.2]},
    ],
)
def test_what_pandas_writes_reads_back(read, columns, separator):
    text = pd.DataFrame(columns).to_csv(index=False, sep=separator if len(columns) > 1 else ",")
    assert read(text) == columns


@pytest.mark.parametrize(
    "values", [[1, None, 3], [None, 2, None], [None, "good; late"], ["a\r\nb", None, " "]]
)
def test_a_null_in_a_file_of_one_column_is_a_row(read, values):
    assert read(pl.DataFrame({"v": values}).write_csv()) == {"v": values}


def test_a_file_with_no_header_may_start_with_a_null(read):
    assert read("\n2\n\n", header=False) == {"column0": [None, 2, None]}


def test_line_ends_that_windows_has_doubled_are_no_rows(read):
    assert read("v\r\r\n1\r\r\n2\r\r\n") == {"v": [1, 2]}


def test_comments_stand_above_a_table_of_text(read):
    assert read("# Exported\n# By Bo\na,b\nx,y\n") == {"a": ["x"], "b": ["y"]}


def test_a_row_that_is_too_long_is_named_as_that(read):
    with pytest.raises(TaskError, match="longer than 32 MB"):
        read("a,b\n" + "y,2\n" * 200 + "x" * 33_000_000 + ",1\nz,3\n")


def test_the_other_columns_settle_a_decimal_mark(read):
    assert read("a;b\n1.234;1.5\n") == {"a": [1.234], "b": [1.5]}
    assert read("a;b\n7;1,5\n1,234;2\n") == {"a": [7, 1.234], "b": [1.5, 2]}
    for row in ("1.234;1,5;x", "1.234;1.5;1,5", "1.234;NaN;x", "1.234;2.345;x"):
        with pytest.raises(TaskError, match="decimal mark"):
            read(f"a;b;c\n{row}\n")


def test_every_column_gets_its_own_name(read):
    largest = pd.DataFrame({"g": ["x", "x"], "v": [1, 2]}).groupby("g").v.nlargest(1)
    assert read(largest.to_csv()) == {"g": ["x"], "column1": [1], "v": [2]}
    assert list(read(",a,A,a_1\n0,1,2,3\n")) == ["column0", "a", "A_2", "a_1"]
    assert read("1,x\n", header=False) == {"column0": [1], "column1": ["x"]}
    assert read("1,x\n", header=False, columns=["n", 2026]) == {"n": [1], "2026": ["x"]}


@pytest.mark.parametrize(
    "values",
    [
        ["00120", "130"],
        ["NO", "F", "T"],
        ["7E2", "12", "3e4"],
        ["+358401234567"],
        ["0x1F", "1_000"],
        ["358 401 234", "192.168.100.200"],
        ["1" * 39],
        ["0.1234567890123456789012"],
        ["1e-999"],
        ["1e+999"],
        ["1.50", "n/a"],
        ["2026-02-30"],
        ["25/01/2026", "01/25/2026"],
        ["2026-01-02 03:04:05", "2026-01-02 03:04:05Z"],
    ],
)
def test_what_a_type_would_change_stays_text(read, values):
    assert column(read, values) == values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["True", "FALSE", ""], [True, False, None]),
        (["89358123456789012345", "1"], [Decimal(89358123456789012345), Decimal(1)]),
        (["9007199254740993", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
        (["1234567890123456.78"], [Decimal("1234567890123456.78")]),
        (["1e-05", "1.0E10", "-inf", "Infinity", "1e5"], [1e-5, 1e10, -math.inf, math.inf, 1e5]),
        (["1.000000000000000056e-01", ".5", "0.00"], [0.1, 0.5, 0.0]),
        (["1,234.5", "1,234"], [1234.5, 1234.0]),
        (["1.234,5", "1\u00a0234,5", "\u22122,5"], [1234.5, 1234.5, -2.5]),
        (["\u22122", "3"], [-2, 3]),
        (["\u22122.5"], [-2.5]),
        (["1.234"], [1.234]),
        (["01/02/2026", "25/01/2026"], [date(2026, 2, 1), date(2026, 1, 25)]),
        (["1/2/2026", "1/25/2026"], [date(2026, 1, 2), date(2026, 1, 25)]),
        (["01/01/2026"], [date(2026, 1, 1)]),
        *(([day], [date(2026, 2, 1)]) for day in ("1.2.2026", "2026/02/01", "1 Feb 2026")),
        (["2026-2-1"], [date(2026, 2, 1)]),
        (["2026-01-02 3:04:05"], [datetime(2026, 1, 2, 3, 4, 5)]),
        (["2026-01-02 03:04:05 UTC"], [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)]),
        (["February 1, 2026"], [date(2026, 2, 1)]),
        (["1/25/2026 3:04 PM"], [datetime(2026, 1, 25, 15, 4)]),
        (["2026-01-02", "2026-01-02T03:04"], [datetime(2026, 1, 2), datetime(2026, 1, 2, 3, 4)]),
        (["2026-01-02T03:04:05.000+02:00"], [datetime(2026, 1, 2, 1, 4, 5, tzinfo=UTC)]),
        (["2026-01-02 03:04:05.123456789"], [pd.Timestamp("2026-01-02 03:04:05.123456789")]),
    ],
)
def test_a_column_gets_the_type_that_all_its_values_fit(read, values, expected):
    assert with_types(column(read, values)) == with_types(expected)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [("0", "0.5", 0.5), ("0", "007", "007"), ("", "7", 7), ("0", " 7 ", 7), ("0", " ", None)],
)
def test_a_value_far_down_the_file_counts(read, first, last, expected):
    assert with_types(column(read, [first] * 30_000 + [last])[-1:]) == with_types([expected])


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=30))
def test_every_float_reads_back(read, floats):
    assert with_types(column(read, map(repr, floats))) == with_types(floats)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(
    rows=st.lists(st.tuples(st.integers(0, 9), st.text('a ,;|"\n', min_size=1)), min_size=1),
    delimiter=st.sampled_from(",;\t|"),
    title=st.sampled_from([[], [["Sales"], []], [[], ["Sales"], [], []]]),
    ends=st.lists(st.sampled_from(["\n", "\r\n", "\n\n", "\r\n\r\n"]), min_size=1),
)
def test_no_row_is_dropped_or_shifted(read, rows, delimiter, title, ends):
    text = io.StringIO()
    for number, row in enumerate([*title, ("n", "v"), *rows]):
        end = ends[number % len(ends)]
        csv.writer(text, delimiter=delimiter, lineterminator=end).writerow(row)
    assert list(zip(*read(text.getvalue()).values(), strict=True)) == rows


def test_a_column_that_is_text_on_record_or_by_option_is_kept_verbatim(read):
    text = "Code,Due\n1.50,01/02/2026\n 123,03/04/2026\n"
    table = {"Code": ["1.50", " 123"], "Due": ["01/02/2026", "03/04/2026"]}
    assert read(text, known={"code": "VARCHAR", "due": "VARCHAR"}) == table
    assert read(text, text=["code", "DUE"]) == table


def test_what_is_on_record_settles_a_number_but_hides_no_misfit(read):
    known = {"v": "DOUBLE"}
    assert column(read, ["7E2"], known=known) == [700]
    assert column(read, ["12,5"], known=known) == [12.5]
    assert column(read, ["9", "-"], known=known) == ["9", "-"]
    assert column(read, ["9", "-", " -999"], null_text=["-", -999]) == [9, None, None]


@pytest.mark.parametrize(
    ("value", "delimiter", "option", "expected"),
    [
        ("01/02/2026", ",", {"date_format": "%d/%m/%Y"}, date(2026, 2, 1)),
        ("01/02/2026 10:00", ",", {"date_format": "%m/%d/%Y"}, datetime(2026, 1, 2, 10)),
        ("31/01/26", ",", {"date_format": "%d/%m/%y"}, date(2026, 1, 31)),
        ("1,234", ",", {"decimal": "."}, 1234),
        ("1,234", ";", {"decimal": ","}, 1.234),
        ("1.234", ";", {"decimal": ","}, 1234),
        ("1.234", ";", {"decimal": "."}, 1.234),
        ("1,2", ",", {"decimal": ","}, 1.2),
    ],
)
def test_an_ambiguous_value_is_refused_with_the_option_that_settles_it(
    read, value, delimiter, option, expected
):
    with pytest.raises(TaskError, match=f"a.csv: .*\"v\" holds '{value}'.*{next(iter(option))}"):
        column(read, [value], delimiter)
    assert with_types(column(read, [value], delimiter, **option)) == with_types([expected])


def test_a_date_format_takes_only_what_fits_it(read):
    assert read("a,b\n20260102,2026\n", date_format="%Y%m%d") == {
        "a": [date(2026, 1, 2)],
        "b": [2026],
    }
    with pytest.raises(TaskError, match="not all its values fit %d/%m/%Y"):
        column(read, ["01/25/2026"], date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "3,Smith, J,2026-01-01\n", "line 4, '3,Smith, J,2026-01-01', has more values"),
        (CLEAN + " \n3,Cy\n", "line 5, '3,Cy', has fewer values than the 3 of line 1"),
        ("a,b\n1,x,y\n2,x,y\n", "line 2.* more values"),
        ("a,b\n1,x\n\nc,d,e\n1,2,3\n", "line 4.* more values.*skip"),
        ("name\nAda\nSmith, J\n", "line 3.* more values"),
        ("Sales\n\na;b\n1;2\n3;4\nEnd\n", "line 6, 'End', has fewer"),
        ('a,b\n1,"x\n2,y\n', "line 2.* quote that does not close"),
        ('a,b\n1,"x"y\n', "line 2.* quote that does not close"),
        ("Who,,When\n" + CLEAN, "line 1 gives no name to column 2, which holds 'name'.*skip"),
        ("tags\na;b\nc;d\n", "'tags', may be a title.*skip: 1 for a title, or else skip: 0"),
        ("note\n\ngood;late\n", "'note', may be a title"),
        (CLEAN.encode("cp1252"), "not UTF-8.*encoding"),
        (("a\n" + "x\n" * 30_000 + "Å\n").encode("cp1252"), "not UTF-8.*encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*encoding"),
        ("\ufeff\n", "it is blank"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_file_that_is_not_one_table_is_refused(read, content, message):
    with pytest.raises(TaskError, match=f"(?s)Cannot read a.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: pa.compress(data, "zstd", True)])
def test_a_compressed_file_that_is_cut_off_is_refused(read, compress):
    whole = compress("".join(f"{n * n}\n" for n in range(300_000)).encode())
    name = "a.csv.gz" if compress is gzip.compress else "a.csv.zst"
    with pytest.raises(TaskError, match="damaged"):
        read(whole[: len(whole) * 3 // 4], name)


def test_options_settle_the_layout(read):
    assert read("By,Bo\nOn,Monday\n\n" + CLEAN, skip=2) == TABLE
    assert read(CLEAN.replace(",", "^"), delimiter="^") == TABLE
    assert read("tags\na;b\nc;d\n", skip=0) == {"tags": ["a;b", "c;d"]}
    assert read("tags\na;b\nc;d\n", skip=1) == {"a": ["c"], "b": ["d"]}
    assert read("Quiet day\na;b\n", known={"a": "DATE", "b": "DATE"}) == {"a": [], "b": []}
    assert read("\n", known={"a": "BIGINT"}) == {"a": []}


@pytest.mark.parametrize(
    "option", [{"delimiter": '"'}, {"date_format": "dd/MM/yyyy"}, {"encoding": "ansi!"}]
)
def test_an_option_that_cannot_work_is_refused(option):
    with pytest.raises(ValidationError, match=next(iter(option))):
        CsvOptions(**option)


def test_whether_a_spark_file_has_a_header_is_known_or_asked(read):
    text = 'n,said\n1,"say \\"hi\\""\n,\n'
    table = {"n": [1, None], "said": ['say "hi"', None]}
    with pytest.raises(TaskError, match=r"'n,said'.*header: true or header: false"):
        read(text, SPARK_FILE)
    assert read(text, SPARK_FILE, header=True) == table
    assert read(text, SPARK_FILE, known={"n": "BIGINT", "said": "VARCHAR"}) == table
    assert read(text, f"p=1/{SPARK_FILE}", note={"header": True}) == table
    assert read(text, SPARK_FILE, note={"header": False})["column0"] == ["n", "1", None]


def test_a_backslash_outside_sparks_quotes_is_text(read):
    table = {"column0": ["C:\\", "D:\\"], "column1": [1, 2], "column2": ["x", "y"]}
    assert read("C:\\,1,x\nD:\\,2,y\n", SPARK_FILE, header=False) == table
    assert read('1,"a\nb",2,"c\nd",3,4\n', SPARK_FILE, header=False)["column5"] == [4]
