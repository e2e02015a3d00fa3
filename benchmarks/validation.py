"""Writes a project of 200 notebooks, no two of which share a cell, for `nbp validate`."""

from pathlib import Path

from benchmarks.measuring import Command
from benchmarks.projects import Bench

BEFORE_COMPILING = "91bd590"
_OPENING = "%matplotlib inline\nimport json\nimport numpy as np\nimport pandas as pd\nSEED = {n}"
_CELL = """
def totals_{n}(frame, column="amount", limit={n}):
    kept = frame[(frame[column] > limit) & frame["day"].notna()]
    by_day = kept.groupby("day")[column].agg(["sum", "mean"]).reset_index()
    for row in by_day.itertuples():
        print(f"{{row.day}}: {{row.sum:,.2f}}")
    return by_day

frame = pd.DataFrame({{"day": np.arange({n}) % 7, "amount": np.random.rand({n})}})
totals_{n}(frame).plot(x="day", title="Totals")
"""


def validation(folder: Path) -> Command:
    bench = Bench(folder)
    for workflow in range(40):
        lines = ["tasks:"]
        for n in range(workflow * 5, workflow * 5 + 5):
            cells = (_CELL.format(n=n * 20 + cell) for cell in range(19))
            name = bench.notebook(f"n{n}", _OPENING.format(n=n), *cells)
            lines.append(f"  - {{name: {name}, notebook: {name}.ipynb}}")
        (folder / "workflows" / f"w{workflow}.yaml").write_text("\n".join(lines))
    return bench.command("nbp", "validate", "--strict")
