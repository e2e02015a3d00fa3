"""Applies random writes, reruns, rollbacks and kills to an output and to a model of it."""

import random
import signal
from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform_tests.outputs import faults
from notebook_platform_tests.outputs.publishers import catalog_of, draft, finish

MODES = [
    ("replace", False),
    ("replace", True),
    ("replace_range", True),
    ("append", False),
    ("append", True),
    ("merge", False),
    ("merge", True),
]
# A double holds none of these exactly, and would make one of any two.
IDS = [2**60 + n for n in range(1, 7)]
COLUMNS = ("id", "total", "price", "seen", "note")


class Model:
    """Each version is the rows of each day or run, which are applied in order."""

    def __init__(self, mode, is_windowed):
        self.mode, self.is_windowed = mode, is_windowed
        self.versions = []

    def write(self, unit, rows):
        units = {**(self.versions[-1] if self.versions else {}), unit: rows}
        if self.is_windowed:
            units = dict(sorted(units.items()))
        if self.mode == "replace":
            last = max(units) if self.is_windowed else unit
            units = {last: units[last]}
        self.versions.append(units)

    @property
    def rows(self):
        rows = [row for written in self.versions[-1].values() for row in written]
        return list({row[0]: row for row in rows}.values()) if self.mode == "merge" else rows


def random_write(chance):
    """Rows, and files that hold them in whichever types a writer might have chosen."""
    ids = chance.sample(IDS, chance.choice([0, 1, 2, 3, 4]))

    def column(values, *kinds):
        values = [chance.choice([None, *values]) if chance.random() < 0.9 else None for _ in ids]
        if not any(values) and chance.random() < 0.8:
            kinds = ("null", "double", "string", "bool")
        return pa.array(values, pa.type_for_alias(chance.choice(kinds)))

    noon = datetime(2026, 1, 1, 12)
    columns = {
        "id": pa.array(ids, pa.int64() if ids else pa.float64()),
        "total": chance.choice([column([1, 100], "int8", "int32"), column(IDS, "int64")]),
        "price": chance.choice(
            [column([2, 3], "int16", "double"), column([0.5], "float", "double")]
        ),
        "seen": chance.choice(
            [
                column([noon], "timestamp[ms]", "timestamp[ns]"),
                column([noon + timedelta(microseconds=1)], "timestamp[us]", "timestamp[ns]"),
            ]
        ),
        "note": column(["a", "007"], "string", "large_string"),
    }
    if chance.random() < 0.3:
        del columns["note"]
    whole = pa.table(dict(chance.sample(list(columns.items()), len(columns))))
    cut = chance.randint(0, len(ids))
    parts = [whole] if chance.random() < 0.7 else [whole.slice(0, cut), whole.slice(cut)]
    files = {
        f"part-{n}.parquet": dict(zip(part.column_names, part.columns, strict=True))
        for n, part in enumerate(parts)
    }
    return rows_of(whole.to_pylist()), files


def rows_of(records):
    return [tuple(record.get(name) for name in COLUMNS) for record in records]


def exercise(sandbox, mode, is_windowed, seed, rounds, readers):
    """Compares every reader with the model after each step, and counts the kinds of step."""
    chance, model, seen = (
        random.Random(f"{mode}{is_windowed}{seed}"),
        Model(mode, is_windowed),
        Counter(),
    )
    catalog = catalog_of(sandbox)
    kinds = ["write", "write", "rerun", "kill", "kill", "rollback", "misfit"] * rounds
    for step, kind in enumerate(["write", *chance.sample(kinds, len(kinds))]):
        # Only the latest merges can be run again.
        again = chance.randrange(max(0, step - 4), step + (kind != "rerun"))
        run = f"run{again if kind in ('rerun', 'kill') else step}"
        window = f"2026-0{chance.randint(1, 5)}-01" if is_windowed else None
        options = {"mode": mode, "window": window, "run": run, "key": ["id"] * (mode == "merge")}
        rows, files = random_write(chance)
        if kind == "rollback":
            number = chance.randint(1, len(model.versions))
            catalog.roll_back("orders", number)
            model.versions.append(model.versions[number - 1])
        elif kind == "misfit":
            staying = (old for unit, old in model.versions[-1].items() if unit != (window or run))
            if mode == "replace" or not any(staying):
                continue
            with pytest.raises(TaskError, match='"id" is BIGINT, and the new values are'):
                finish(
                    draft(catalog, {"a.parquet": {"id": [chance.choice([0.5, "x"])]}}, **options)
                )
        elif kind == "kill":
            arguments = (sandbox, files, options, chance.randint(1, 30))
            code = faults.exit_code(faults.start(faults.publish_files, *arguments))
            assert code in (0, -signal.SIGKILL)
            is_published = catalog.latest("orders").number > len(model.versions)
            assert is_published or code
            kind = f"killed {'after' if is_published else 'before'}" if code else "write"
            if is_published:
                model.write(window or run, rows)
        else:
            made = draft(catalog, files, **options)
            finish(made)
            model.write(window or run, rows)
            position = list(made.columns).index("id")
            assert [row[position] for row in made.preview] == [str(row[0]) for row in rows]
        seen[kind] += 1
        latest = catalog.latest("orders")
        assert (latest.number, latest.rows) == (len(model.versions), len(model.rows))
        for name, read in readers.items():
            assert Counter(rows_of(read(catalog))) == Counter(model.rows), (name, step, kind)
    return seen
