from notebook_platform.runtime.dbutils.display import MAX_BYTES, Table


def test_values_are_never_markup():
    shown = Table(["<b>"], [["<script>"], [None]])._repr_html_()
    assert "<th>&lt;b&gt;</th>" in shown
    assert "<td>&lt;script&gt;</td></tr>\n<tr><td>null</td>" in shown


def test_a_long_table_says_that_it_is_cut():
    shown = Table(["n"], [[n] for n in range(10_001)])._repr_html_()
    assert shown.count("<td>") == 10_000
    assert "Only the first 10,000 rows are shown." in shown
    assert "Only" not in Table(["n"], [[n] for n in range(10_000)])._repr_html_()


def test_a_heavy_table_is_cut_by_size():
    shown = Table(["text"], [["x" * 100_000]] * 100)._repr_html_()
    assert len(shown) < MAX_BYTES
    assert "Only the first 20 rows" in shown
