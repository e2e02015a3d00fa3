import pytest

from notebook_platform.outputs.own_output import OwnOutput
from notebook_platform_tests.outputs.publishers import draft, publish


@pytest.mark.parametrize(
    ("mode", "window", "run", "seen"),
    [
        ("append", None, "b", ["a"]),
        ("append", None, "c", ["a", "b"]),
        ("append", "2026-01-02", "c", ["a"]),
        ("replace", None, "b", ["a"]),
        ("replace", None, "c", ["b"]),
        ("replace_range", "2026-01-02", "b", ["a"]),
        ("replace_range", "2026-01-02", "c", ["a", "b"]),
    ],
)
def test_work_that_is_done_again_does_not_build_on_itself(catalog, mode, window, run, seen):
    publish(catalog, [1], mode, window=window and "2026-01-01", run="a")
    for _ in range(2):
        publish(catalog, [2], mode, window=window, run="b")
    start = OwnOutput(draft(catalog, {}, mode, window=window, run=run)).starting_point()
    assert [write.idempotency_key for write in start.writes] == seen


def test_a_repair_of_the_first_run_starts_from_nothing(catalog):
    publish(catalog, [1], run="a")
    assert OwnOutput(draft(catalog, {}, run="a")).starting_point() is None
