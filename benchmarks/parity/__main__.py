"""Runs public notebooks under papermill and the platform: `python -m benchmarks.parity`."""

import argparse
import os
from collections import Counter
from pathlib import Path

from benchmarks.measuring import BIN
from benchmarks.parity.comparison import Difference, differences, fields_of
from benchmarks.parity.runners import Runners
from benchmarks.parity.sources import Case, make_environment, pinned_cases

SKIPPED = "papermill fails"
SAME = "same"
VARIES = "same, but for what varies"
REFUSED = "refused as documented"
DIFFERS = "differs as documented"
DIFFERENT = "DIFFERENT"
FAILED = "FAILED"
_SHOWN_DIFFERENCES = 5


def judge(case: Case, runners: Runners) -> tuple[str, list[str]]:
    """Returns the verdict on a notebook, and the lines that explain it."""
    first = runners.papermill(case, 1)
    if first.notebook is None:
        return SKIPPED, [str(first.error)[:200]]
    ours = runners.platform(case)
    if ours.error or ours.notebook is None:
        is_documented = case.documented and case.documented in str(ours.error)
        return REFUSED if is_documented else FAILED, [str(ours.error)[:400]]
    expected, found = fields_of(first.notebook), fields_of(ours.notebook)
    if not differences(expected, found):
        return SAME, []
    second = runners.papermill(case, 2).notebook
    left = differences(expected, found, second and fields_of(second))
    if not (lines := [_excerpt(one) for one in left[:_SHOWN_DIFFERENCES]]):
        return VARIES, []
    cells = {one.place.partition("/")[0] for one in left}
    is_documented = case.documented and case.documented in lines[0] and len(cells) == 1
    return DIFFERS if is_documented else DIFFERENT, lines


def _excerpt(difference: Difference) -> str:
    texts = difference.expected, difference.found
    start = max(0, len(os.path.commonprefix([text or "" for text in texts])) - 40)  # noqa: RUF071
    expected, found = (text and text[start : start + 160] for text in texts)
    return f"{difference.place}: papermill {expected!r}, ours {found!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="has the clones, and keeps papermill's results")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the notebooks' names")
    parser.add_argument("--nbp", type=Path, default=BIN / "nbp", help="another release's command")
    options = parser.parse_args()
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    environment = make_environment(work)
    runners = Runners(work, environment, options.nbp.absolute())
    counts: dict[str, Counter[str]] = {}
    for case in pinned_cases(work):
        if any(part in case.name for part in options.only):
            verdict, lines = judge(case, runners)
            counts.setdefault(case.source, Counter())[verdict] += 1
            print(f"{case.name}: {verdict}", *lines, sep="\n    ", flush=True)
    total = sum(counts.values(), Counter[str]())
    verdicts = (SKIPPED, SAME, VARIES, REFUSED, DIFFERS, DIFFERENT, FAILED)
    print("\n| Source |", " | ".join(verdicts), "|")
    for source, count in (*counts.items(), ("All", total)):
        print("|", source, "|", " | ".join(str(count[verdict]) for verdict in verdicts), "|")
    return 1 if total[DIFFERENT] or total[FAILED] or not total[SAME] + total[VARIES] else 0


if __name__ == "__main__":
    raise SystemExit(main())
