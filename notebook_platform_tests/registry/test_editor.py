from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.editor import Editor, save

FILE = dedent(
    """\
    # The nightly load.
    schedules:
    -   every: day      # cheap at night
        name: a
        at: '02:00'
        parameters:
            limit: 5    # enough
    # The second one.
    -   {name: b, cron: "0 6 * * *"}  # mornings

    description: |
        Two lines.
        # Not a comment.
    """
)


def edited(change, text=FILE):
    editor = Editor(text, "w.yaml")
    change(editor)
    return editor.text


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (lambda e: e.set(("schedules", 0, "every"), "week"), "every: day", "every: week"),
        (lambda e: e.set(("schedules", 0, "at"), "03:00"), "'02:00'", '"03:00"'),
        (
            lambda e: e.set(("schedules", 0, "paused"), True),
            "enough\n",
            "enough\n    paused: true\n",
        ),
        (lambda e: e.set(("schedules", 1, "parameters", "k"), 1), '*"}', '*", parameters: {k: 1}}'),
        (lambda e: e.append("schedules", {"a": 1}), "mornings\n", "mornings\n- {a: 1}\n"),
        (lambda e: e.append("alerts", "x"), "comment.\n", "comment.\nalerts:\n  - x\n"),
        (lambda e: e.put_first("name", "w"), "schedules:", "name: w\nschedules:"),
        (lambda e: e.remove(("schedules", 1, "name")), "name: b, ", ""),
        (lambda e: e.remove(("schedules", 1, "cron")), ', cron: "0 6 * * *"', ""),
        (lambda e: e.remove(("schedules", 0, "at")), "    at: '02:00'\n", ""),
        (
            lambda e: e.remove(("schedules", 0, "every")),
            "every: day      # cheap at night\n    ",
            "",
        ),
        (
            lambda e: e.remove(("schedules", 0, "parameters", "limit")),
            "    parameters:\n        limit: 5    # enough\n",
            "",
        ),
        (
            lambda e: e.remove(("schedules", 1)),
            '-   {name: b, cron: "0 6 * * *"}  # mornings\n',
            "",
        ),
    ],
)
def test_an_edit_leaves_every_other_character(change, old, new):
    expected = FILE.replace(old, new)
    assert edited(change) == expected
    windows = "\N{ZERO WIDTH NO-BREAK SPACE}" + FILE.replace("\n", "\r\n")
    assert edited(change, windows) == windows[0] + expected.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: 1", "a: 1\nschedules:\n  - {b: 2}"),
        ("schedules:  # none\na: 1\n", "schedules:  # none\n  - {b: 2}\na: 1\n"),
        ("schedules: []\n", "schedules: [{b: 2}]\n"),
        ("schedules: null\n", "schedules: [{b: 2}]\n"),
        ("schedules: {a: 1}\n", "schedules: [{a: 1}, {b: 2}]\n"),
        ("schedules:\n  a: 1\n  c: 3 # x\n", "schedules:\n  - a: 1\n    c: 3 # x\n  - {b: 2}\n"),
        ('{"a": 1}', '{"a": 1, schedules: [{b: 2}]}'),
        ("a: &x 1\nb: *x\n", "a: &x 1\nb: *x\nschedules:\n  - {b: 2}\n"),
        ("---\na:\n---\n", "---\na:\nschedules:\n  - {b: 2}\n---\n"),
    ],
)
def test_appends_to_a_list_however_it_is_written(before, after):
    assert edited(lambda editor: editor.append("schedules", {"b": 2}), before) == after


def test_refuses_an_edit_that_an_anchor_would_spread():
    editor = Editor(text := "one: &shared {at: x}\ntwo: *shared\n", "w.yaml")
    with pytest.raises(NbpError, match="anchor"):
        editor.set(("two", "at"), "y")
    assert editor.text == text


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text() | st.sampled_from(["null", "1.10", "a: b", "#x", "*x", "{{job.id}}", "e1"]))
def test_any_text_is_read_back_as_that_text(text):
    editor = Editor("a: {b: 1}\n", "w.yaml")
    editor.set(("a", "b"), text)
    value = editor.get(("a", "b"))
    assert (type(value), value) == (str, text)


def test_saving_keeps_a_link_and_the_mode(tmp_path):
    (real := tmp_path / "real.yaml").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(real)
    save(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o640,
    )
    assert sorted(tmp_path.iterdir()) == [link, real]
