"""Prints the table of docs/performance.md. Name some groups as arguments to measure only those."""

import os
import platform
import socket
import statistics
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks import ingestion, outputs, server
from benchmarks.earlier import at_commit
from benchmarks.measuring import (
    Command,
    adopt_orphans,
    in_turns,
    marginal,
    median,
    memory_while_held,
    once,
)
from benchmarks.projects import RAY_JOB, Bench
from benchmarks.spark import small_task
from benchmarks.validation import BEFORE_COMPILING, validation
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.servers.ray_server import quiet_variables

Row = tuple[str, str, str, str, str]
EXAMPLE = Path(__file__).parent.parent / "examples" / "weather"


def below(measure: str, ours: float, theirs: float, target: float, unit: str = "s") -> Row:
    ratio = theirs / ours
    verdict = f"{ratio:.1f}× less" + ("" if ratio >= target else " (**missed**)")
    goal = f"{target:g}× less" if target > 1 else "less"
    return measure, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", verdict, goal


def grows(measure: str, large: float, small: float, target: float) -> Row:
    ratio = large / small
    verdict = f"{ratio:.2f}×" + ("" if ratio <= target else " (**missed**)")
    return measure, f"{large:.3g} s", f"{small:.3g} s", verdict, f"at most {target:g}×"


def task(bench: Bench) -> Iterator[Row]:
    ours, stock = marginal(bench.ours, 1, 41, 3), marginal(bench.stock, 1, 6, 1)
    by_dagster = marginal(bench.ours_by_dagster, 1, 41, 1)
    yield below("One more task in a chain, wall time, against stock", ours.wall, stock.wall, 12)
    yield below("The same, CPU time", ours.cpu, stock.cpu, 12)
    yield below("The same, wall time, by `dagster job execute`", by_dagster.wall, stock.wall, 12)
    loop = marginal(bench.papermill, 1, 11, 1)
    yield below("The same, wall time, against papermill's API in a loop", ours.wall, loop.wall, 1)


def start(bench: Bench) -> Iterator[Row]:
    stock = median(bench.stock(1), 3).wall
    yield below("`nbp run` of one notebook, against stock", median(bench.ours(1), 5).wall, stock, 2)
    by_dagster = median(bench.ours_by_dagster(1), 5).wall
    yield below("The same, by `dagster job execute`", by_dagster, stock, 2)
    importing = median(bench.command("python", "-c", "import dagster"), 5).wall
    for words in (("--help",), ("-C", str(EXAMPLE), "validate")):
        cost = median(bench.command("nbp", *words), 5).wall
        yield below(f"`nbp {words[-1]}`, against `import dagster`", cost, importing, 1)


def fan(bench: Bench) -> Iterator[Row]:
    ours, stock = (
        median(bench.ours(50, chained=False), 3),
        median(bench.stock(50, chained=False), 1),
    )
    yield below("50 independent tasks, against stock", ours.wall, stock.wall, 10)


def growth(bench: Bench) -> Iterator[Row]:
    def run(name: str, *cells: str) -> float:
        return median(bench.ours(1, bench.notebook(name, *cells)), 1).wall

    cells = [run(f"cells{n}", *(f"print({i})" for i in range(n))) for n in (2000, 200)]
    yield grows("2,000 cells, against 200", *cells, 12)
    loud = [run(f"mb{n}", f"for _ in range({n * 10_000}): print('x' * 99)") for n in (250, 25)]
    yield grows("250 MB printed, against 25 MB", *loud, 12)
    yield grows("500 tasks, against 50", *(median(bench.ours(n), 1).wall for n in (500, 50)), 12)


def registry(bench: Bench) -> Iterator[Row]:
    sized = [Bench(bench.folder.with_name(f"registry{count}")) for count in (1000, 10)]
    for one, count in zip(sized, (1000, 10), strict=True):
        for n in range(count - 1):
            one.workflow(f"other_{n}", 5)
        once(one.ours(1))
    runs = in_turns([one.ours(1) for one in sized], 7)
    yield grows("A run among 1,000 workflows, against 10", *runs, 1.25)
    runs = in_turns([one.ours_by_dagster(1) for one in sized], 5)
    yield grows("The same, by `dagster job execute`", *runs, 1.25)
    listing = ("dagster", "job", "list", "-m", "notebook_platform.definitions")
    loads = [median(one.command(*listing), 1).wall for one in sized]
    measure = (
        "`dagster job list`, which starts and loads a code server: 1,000 workflows, against 10"
    )
    yield measure, f"{loads[0]:.3g} s", f"{loads[1]:.3g} s", "", ""


def validate(bench: Bench) -> Iterator[Row]:
    command = validation(bench.folder.with_name("validation"))
    times = in_turns([command, at_commit(command, BEFORE_COMPILING)], 5)
    yield grows("`nbp validate` on 200 notebooks, against not compiling them", *times, 2)


def team(bench: Bench) -> Iterator[Row]:
    theirs = Bench(bench.folder.with_name("team"))
    venv.create(theirs.folder / ".venv", symlinks=True)
    once(theirs.ours(1))
    single, chain = (in_turns([theirs.ours(n), bench.ours(n)], 7) for n in (1, 41))
    each = [(long - short) / 40 for long, short in zip(chain, single, strict=True)]
    yield grows("One more task in the team's `.venv`, against ours", *each, 1.15)
    yield grows("`nbp run` of one notebook there, against ours", *single, 1.15)


def memory(bench: Bench) -> Iterator[Row]:
    ours = [memory_while_held(bench.ours(n, "holds", chained=False), n) for n in (1, 4)]
    stock = [
        memory_while_held(bench.stock(n, "holds", chained=False, at_once=4), n) for n in (1, 4)
    ]
    each = ((ours[1] - ours[0]) / 3, (stock[1] - stock[0]) / 3)
    yield below("Memory (PSS) for one more running task, against stock", *each, 2, "MB")
    yield below(
        "Memory of the whole run, for each of four tasks", ours[1] / 4, stock[1] / 4, 2, "MB"
    )


def tick(bench: Bench) -> Iterator[Row]:
    clock = Bench(bench.folder.with_name("clock"))
    clock.notebook("stamp", "import time\nopen('stamps', 'a').write(f'{time.time() % 60} ')")
    clock.workflow("minutely", 1, "stamp", more='schedules: [{name: tick, cron: "* * * * *"}]')
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stamps = clock.folder / "stamps"
    stamps.touch()
    dev = Command(clock.folder, ("nbp", "dev", "--port", str(port))).start()
    # The first tick can fall due while the daemon is still starting.
    while len(delays := stamps.read_text().split()[1:]) < 2 and dev.poll() is None:
        time.sleep(1)
    dev.terminate()
    dev.wait()
    delay = statistics.median(map(float, delays))
    yield "From a schedule's tick to the first cell", f"{delay:.3g} s", "", "", ""


def api(bench: Bench) -> Iterator[Row]:
    served = Bench(bench.folder.with_name("served"))
    with server.serving(served) as (ours, stock):
        times = server.in_turns([partial(one.ask, server.RUNS_PAGE) for one in (ours, stock)], 500)
        yield grows("The UI's request for its Runs page, against no gate", *times, 1.05)
        times = server.in_turns([partial(one.ask, "{version}") for one in (ours, stock)], 2000)
        yield "The smallest request, likewise", *(f"{one:.3g} s" for one in times), "", ""
        paths = ("/api/v1/runs", "/api/v1/runs?workflow=served")
        listings = [partial(ours.send, "GET", path) for path in paths]
        server.fill_history(served, 500)
        few = server.in_turns(listings, 40)
        server.fill_history(served, 50_000)
        many = server.in_turns(listings, 40)
        yield grows("Listing runs through the API among 50,000, against 500", many[0], few[0], 1.5)
        yield grows("The same, for one workflow", many[1], few[1], 1.5)
        start = partial(ours.send, "POST", "/api/v1/workflows/served/runs")
        times = server.in_turns([start, stock.launch], 50)
        yield grows("Starting a run through the API, against Dagster's GraphQL", *times, 1)


def windows(bench: Bench) -> Iterator[Row]:
    times = outputs.by_windows(bench.folder, (3000, 300))
    yield grows("Publishing a new window beside 3,000, against 300", *times["new"], 1.5)
    yield grows("Publishing an old window again, likewise", *times["rerun"], 1.5)
    yield grows("Opening 3,000 windows as an input, against 300", *times["open"], 10)


def checks(bench: Bench) -> Iterator[Row]:
    measure = "Four checks on 10 million rows, against their queries in bare DuckDB"
    yield grows(measure, *outputs.checks(bench.folder), 2)


def merge(bench: Bench) -> Iterator[Row]:
    costs = outputs.merges(bench.folder)
    ours, read, delta = costs["ours"], costs["read"], costs["delta"]
    yield below("Merging 10,000 rows into 10 million, against deltalake", ours[0], delta[0], 2)
    yield below("The same, and opening the result once", ours[0] + read[0], delta[0], 1)
    peak = max(ours[1], read[1])
    verdict = "" if peak < 1000 else "(**missed**)"
    yield "The peak memory of either", f"{peak:.0f} MB", f"{delta[1]:.0f} MB", verdict, "under 1 GB"


def spark(bench: Bench) -> Iterator[Row]:
    if not find_spec("pyspark"):
        print("Skipping the group spark, which needs the spark extra.", file=sys.stderr)
        return
    once(bench.command("nbp", "spark", "prepare"))
    commands = [
        small_task(bench.folder.with_name(name), before_delta=name == "parquet")
        for name in ("delta", "parquet")
    ]
    for measure, times in (("that makes a table", 1), ("that overwrites it", 5)):
        yield grows(
            f"A small Spark task {measure}: Delta, against Parquet",
            *in_turns(commands, times),
            1.25,
        )


def ingest(bench: Bench) -> Iterator[Row]:
    # As this process's child, the server would be waited for after each command.
    adopt_orphans(is_on=False)
    with postgres_server() as database:
        adopt_orphans()
        copies = ingestion.Ingestions(Bench(bench.folder.with_name("ingest")), database.url)
        large, small = copies.ours("large"), copies.ours("small")
        bare = ("ADBC", "ConnectorX", "DuckDB's scanner")
        ours, *theirs = in_turns([large, *(copies.peer(one, "large") for one in bare)], 3)
        measure = "Ingesting 5 million rows from PostgreSQL, against pandas"
        yield below(measure, ours, once(copies.peer("pandas", "large")).wall, 3)
        for library, seconds in zip(bare, theirs, strict=True):
            yield grows(f"The same, against bare {library}", ours, seconds, 1.5)
        measure = "A tenth of those rows, against dlt's default"
        yield below(measure, median(small, 3).wall, once(copies.peer("dlt", "small")).wall, 2)
        most, less = map(ingestion.peak_memory, (large, small))
        verdict = f"{most / less:.2f}×" + ("" if most < min(500, 1.25 * less) else " (**missed**)")
        measure = "The whole run's peak memory (PSS) for 5 million rows, against a tenth"
        yield measure, f"{most:.0f} MB", f"{less:.0f} MB", verdict, "at most 1.25×, and 500 MB"
        once(quiet := copies.ours("large", has_cursor=True))
        measure = "A run that finds no new row there, against one of a small notebook"
        yield grows(measure, *in_turns([quiet, bench.ours(1)], 7), 2)
        alone = (
            statistics.median(ingestion.task_seconds(one) for _ in range(3))
            for one in (quiet, bench.ours(1))
        )
        yield "The same, for the task alone", *(f"{one:.3g} s" for one in alone), "", ""


def ray(bench: Bench) -> Iterator[Row]:
    if not find_spec("ray"):
        print("Skipping the group ray, which needs the ray extra.", file=sys.stderr)
        return
    (bench.folder / "job.py").write_text(RAY_JOB)
    (bench.folder / "workflows" / "ray.yaml").write_text("tasks: [{name: t, ray: job.py}]")
    bare = Command(bench.folder, ("python", "job.py"), quiet_variables(bench.folder))
    times = in_turns([bench.command("nbp", "run", "ray"), bare], 3)
    yield grows("`nbp run` of a small Ray job, against the bare script", *times, 1.2)


def main() -> None:
    of_runs = (task, start, team, fan, growth, registry, validate, memory, tick, api)
    groups = {one.__name__: one for one in (*of_runs, windows, checks, merge, spark, ingest, ray)}
    adopt_orphans()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder, "bench"))
        once(bench.ours(1))
        print("| Measure | Ours | Compared with | Result | Target |\n|---|---|---|---|---|")
        for name in sys.argv[1:] or groups:
            for row in groups[name](bench):
                print(f"| {' | '.join(row)} |", flush=True)
    size = psutil.virtual_memory().total / 2**30
    print(
        f"\n{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {size:.0f} GiB; "
        f"Python {platform.python_version()}, Dagster {version('dagster')}, "
        f"dagstermill {version('dagstermill')}, papermill {version('papermill')}, "
        f"DuckDB {version('duckdb')}, deltalake {version('deltalake')}."
    )


if __name__ == "__main__":
    main()
