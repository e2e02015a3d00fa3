"""Times publishing, opening, checking and merging managed outputs, through the store's calls."""

import multiprocessing
import shutil
import statistics
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from notebook_platform.outputs import tabular
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.checks import run_checks
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.input_folders import private_folder
from notebook_platform.outputs.publisher import Draft, Producer
from notebook_platform.outputs.reader import Table, Tables
from notebook_platform.registry.models.output_checks import Check
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.project import Project
from notebook_platform.registry.windows import Span

ROWS, CHANGED = 10_000_000, 10_000
_ORDERS = """
    SELECT id, (hash(id, {seed}) % 100000)::BIGINT AS customer,
        (hash(id, {seed}, 1) % 100000) / 100 AS amount, 'state ' || id % 7 AS state,
        TIMESTAMP '2026-01-01' + to_seconds(id) AS updated
    FROM ({ids}) AS ids(id)
"""
_CHECKS = {
    "SELECT count(*) FROM t WHERE id IS NULL OR amount IS NULL": {"not_null": ["id", "amount"]},
    "SELECT count(*) FROM (SELECT id FROM t GROUP BY id HAVING count(*) > 1)": {"unique": ["id"]},
    "SELECT count(*) FROM t WHERE NOT amount >= 0": {"expect": "amount >= 0"},
    "SELECT count(*) FROM t": {"min_rows": 1},
}


def _seconds(work: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _orders(file: Path, ids: str, seed: int = 0) -> Path:
    with tabular.connect() as connection:
        connection.sql(_ORDERS.format(ids=ids, seed=seed)).write_parquet(str(file))
    return file


def _publish(project: Path, file: Path, mode: Mode, day: int | None = None) -> None:
    start = datetime(2010, 1, 1, tzinfo=UTC) + timedelta(days=day or 0)
    window = None if day is None else Span(f"{start:%F}", "day", start, start + timedelta(days=1))
    run = str(uuid.uuid4())
    key = ["id"] if mode is Mode.MERGE else []
    output = Output.model_validate({"name": "orders", "mode": mode, "key": key})
    catalog = Catalog(find_environment(Project(project)))
    with closing(Draft(catalog, output, mode, Producer("w", "t", run, run, window))) as draft:
        shutil.copy(file, draft.location / "data.parquet")
        draft.seal()
        draft.store()
        draft.commit()


def _table(project: Path) -> Table:
    table = Tables(find_environment(Project(project))).get("orders")
    assert table
    return table


def _open(project: Path) -> None:
    with private_folder(_table(project).folder, is_guarded=True):
        pass


def by_windows(folder: Path, counts: tuple[int, int]) -> dict[str, list[float]]:
    """Returns the mean seconds of each step, for outputs with each number of windows."""
    file = _orders(folder / "day.parquet", "FROM range(100)")
    projects = [folder / f"windows{count}" for count in counts]
    for project, count in zip(projects, counts, strict=True):
        for day in range(count):
            _publish(project, file, Mode.REPLACE_RANGE, day)
    times: dict[str, list[list[float]]] = {"new": [[], []], "rerun": [[], []], "open": [[], []]}
    # A hundred versions hold one full listing, which is the dearest to write.
    for turn in range(50):
        for side, (project, count) in enumerate(zip(projects, counts, strict=True)):
            for step, day in (("new", count + turn), ("rerun", turn)):
                times[step][side].append(_seconds(_publish, project, file, Mode.REPLACE_RANGE, day))
            if turn < 5:
                times["open"][side].append(_seconds(_open, project))
    return {step: list(map(statistics.mean, sides)) for step, sides in times.items()}


def checks(folder: Path) -> list[float]:
    """Returns the median seconds of four checks, and of their queries in bare DuckDB."""
    project, file = folder / "checked", _orders(folder / "all.parquet", f"FROM range({ROWS})")
    _publish(project, file, Mode.REPLACE)
    wanted = list(map(Check.model_validate, _CHECKS.values()))

    def ours() -> None:
        with tabular.connect() as connection:
            assert all(one.passed for one in run_checks(connection, _table(project).query, wanted))

    def bare() -> None:
        with tabular.connect() as connection:
            for query in _CHECKS:
                connection.execute(f"WITH t AS (FROM '{file}') {query}").fetchall()

    turns = [(_seconds(ours), _seconds(bare)) for _ in range(5)]
    return list(map(statistics.median, zip(*turns, strict=True)))


def merges(folder: Path) -> dict[str, list[float]]:
    """Returns the median seconds and peak MB of each side's merge, each in a new process."""
    import deltalake
    import pyarrow.parquet as pq

    whole = _orders(folder / "all.parquet", f"FROM range({ROWS})")
    _publish(folder / "merged", whole, Mode.MERGE)
    deltalake.write_deltalake(folder / "delta", pq.read_table(whole))
    costs: dict[str, list[tuple[float, float]]] = {"ours": [], "read": [], "delta": []}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for turn in range(1, 4):
            # Nine in ten keys exist, spread over the whole table.
            ids = f"SELECT range * {ROWS // CHANGED * 10 // 9} + {turn} FROM range({CHANGED})"
            file = _orders(folder / "changes.parquet", ids, turn)
            for side, work in (("ours", _merge), ("read", _read), ("delta", _merge_delta)):
                costs[side].append(pool.apply(_measured, (work, folder, file)))
    rows = deltalake.DeltaTable(folder / "delta").to_pyarrow_dataset().count_rows()
    assert _table(folder / "merged").to_arrow().num_rows == rows > ROWS
    return {
        side: list(map(statistics.median, zip(*one, strict=True))) for side, one in costs.items()
    }


def _measured(work: Callable[[Path, Path], None], folder: Path, file: Path) -> tuple[float, float]:
    seconds = _seconds(work, folder, file)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(peak) * 1024 / 1e6


def _merge(folder: Path, file: Path) -> None:
    _publish(folder / "merged", file, Mode.MERGE)


def _read(folder: Path, file: Path) -> None:
    _open(folder / "merged")


def _merge_delta(folder: Path, file: Path) -> None:
    import deltalake
    import pyarrow.parquet as pq

    merge = deltalake.DeltaTable(folder / "delta").merge(
        pq.read_table(file), "new.id = old.id", source_alias="new", target_alias="old"
    )
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
