"""A publisher that reads only the pages near its window decides as one that reads them all."""

import random
from datetime import date, timedelta

import pytest

from notebook_platform.outputs import commit_rules, pages
from notebook_platform_tests.outputs.publishers import draft, finish, publish, refusal, span, table


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(commit_rules, "_FULL_LISTING_EVERY", 7)
    monkeypatch.setattr(pages, "_PAGE_SIZE", 3)


def day(number):
    return str(date(2026, 1, 1) + timedelta(days=5 * number))


def test_random_windows_leave_the_right_files_and_totals(catalog):
    chance, expected, skipped = random.Random(0), {}, 0
    for step in range(120):
        window, text = day(chance.randrange(40)), "x" * (step + 1)
        made = draft(catalog, {"a.txt": text}, "replace_range", window=window)
        made.rules.append(lambda proposal: proposal.result())
        skipped += bool(
            step and catalog.before("orders", made.write, catalog.latest("orders")).unread
        )
        version = finish(made)
        expected[window] = len(text)
        assert (version.file_count, version.size) == (len(expected), sum(expected.values()))
        assert {
            w.window.key: w.files["a.txt"] for w in catalog.current("orders").writes
        } == expected
    assert skipped > 50


def test_far_windows_still_count_for_types_checks_and_longer_windows(catalog):
    for number in range(14):
        publish(catalog, [2**60 if number == 1 else 1], "replace_range", window=day(number))
    assert "would round" in refusal(catalog, [0.5], "replace_range", window=day(30)).message
    made, seen = draft(catalog, {"a.parquet": {"n": [1]}}, "replace_range", window=day(30)), []
    made.rules.append(
        lambda one: seen.append((one.current.unread, one.result().to_arrow().num_rows))
    )
    assert finish(made).rows == seen[0][1] == 15
    assert seen[0][0]
    assert publish(catalog, [0.5], "replace_range", window=span("2026-01-01", "month")).rows == 9
    assert table(catalog).to_arrow().num_rows == 9
