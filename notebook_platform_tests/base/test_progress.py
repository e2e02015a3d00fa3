import random

import pytest

from notebook_platform.base.progress import FIRST_PAUSE, Progress, Screen, final_text


@pytest.mark.parametrize(
    ("printed", "left"),
    [
        ("one\r\ntwo\n", "one\ntwo\n"),
        ("before\n\r10%\r50%\r100%\nafter\n", "before\n100%\nafter\n"),
        ("\r1/2\r2/2\r   \r", "2/2\n"),
        ("\rstep 1\b2\b3\n", "step 3\n"),
        ("\router 0\n\rinner 0\x1b[A\router 1\n\rinner 9\n", None),
        ("\x1b[31mred\x1b[0m\n", "red\n"),
    ],
)
def test_only_the_last_state_of_a_bar_is_left(printed, left):
    if left is None:
        assert final_text(printed).splitlines()[-2:] == ["outer 1", "inner 9"]
    else:
        assert final_text(printed) == left


def test_ordinary_lines_all_pass_however_the_text_is_cut():
    chance = random.Random(16)
    for _ in range(200):
        lines = [f"line {number}" for number in range(8)]
        bars = (chance.choice(["", "\r1%\r99%\n", "\ra\x1b[K\rb\n"]) for _ in lines)
        text = "".join(f"{bar}{line}\n" for bar, line in zip(bars, lines, strict=True))
        cuts = sorted(chance.sample(range(len(text)), 10))
        screen = Screen(Progress())
        pieces = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        shown = "".join(map(screen.feed, pieces)) + screen.flush()
        assert [one for one in shown.splitlines() if one.startswith("line")] == lines


def test_a_bar_that_runs_for_an_hour_is_shown_at_growing_intervals():
    progress = Progress()
    screen, shown = Screen(progress), []
    for second in range(3600):
        assert screen.feed(f"\r{second}") == ""
        shown += map(int, progress.take_if_due(second).split())
    assert shown[:3] == [0, FIRST_PAUSE, 3 * FIRST_PAUSE]
    assert len(shown) < 20
    assert screen.flush() == "3599\n"
