"""Ingestion is killed at random moments while its source changes, and ends equal to it."""

import os
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.reader import Tables
from notebook_platform_tests.projects import children, kill, wait_for

pytestmark = pytest.mark.service
KILLS, SEED = 50, int(os.environ.get("NBP_TEST_SEED", "1"))
WORKFLOW = """
tasks:
  - name: orders
    retries: -1
    ingest: {connection: shop, table: orders, cursor: at, lookback: 2}
    outputs: [{name: Orders, mode: merge, key: [id]}]
  - name: events
    retries: -1
    ingest: {connection: shop, table: events, cursor: at, lookback: 2}
    outputs: [Events]
"""


@contextmanager
def writing(postgres):
    """Inserts and updates rows whose cursors tie, come late or are null, and rows that are alike."""
    chance, stop = random.Random(SEED), threading.Event()

    def write():
        clock = 0
        while not stop.wait(0.2):
            clock += chance.random() < 0.3
            at = "NULL" if chance.random() < 0.05 else clock - chance.randint(0, 2)
            postgres.run(
                f"INSERT INTO orders VALUES ({chance.randrange(60)}, {chance.randrange(9)}, {at}) "
                "ON CONFLICT (id) DO UPDATE SET n = excluded.n, at = excluded.at",
                f"INSERT INTO events SELECT i % 3, {at} FROM generate_series(1, {chance.randrange(9)}) AS i",
            )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


@pytest.mark.timeout(1200)
def test_fifty_kills_neither_lose_nor_double_a_row(sandbox, postgres):
    postgres.run(
        "CREATE TABLE orders (id INT PRIMARY KEY, n INT, at INT)",
        "CREATE TABLE events (kind INT, at INT)",
    )
    sandbox.write("platform.yaml", f"connections: {{shop: '{postgres.url}'}}")
    sandbox.workflow("w", WORKFLOW)
    catalog, chance, kills = (
        Catalog(find_environment(sandbox.project)),
        random.Random(SEED),
        Counter(),
    )
    staging = catalog.storage.staging

    def kill_until(total):
        while kills.total() < total:
            with sandbox.start(
                "nbp", "run", "w", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as run:
                while run.poll() is None and kills.total() < total:
                    wait_for(
                        lambda: run.poll() is not None or children(run.pid, "nbp run"), "a step"
                    )
                    # Publishing is the shortest part and the most delicate, so half the kills wait for it.
                    if moment := chance.choice(("publishing", None)):
                        known = set(staging.glob("*/.nbp-checkpoint-*"))
                        while (
                            run.poll() is None
                            and not set(staging.glob("*/.nbp-checkpoint-*")) - known
                        ):
                            time.sleep(0.01)
                    time.sleep(chance.uniform(0, 0.4 if moment else 1.5))
                    if run.poll() is not None:
                        break
                    victim = chance.choice(("step", "step", "step", "process", "everything"))
                    steps = list(children(run.pid, "nbp run"))
                    found = {
                        "step": steps,
                        "process": list(children(run.pid, "ingest/program.py", recursive=True)),
                        "everything": [*children(run.pid, recursive=True), run],
                    }[victim]
                    kill(found)
                    kills[victim] += bool(found)
                    if victim == "everything":
                        run.wait()

    with writing(postgres):
        for total in range(KILLS // 5, KILLS, KILLS // 5):
            kill_until(total)
            # On a busy machine every kill can come before a commit, and none would meet a cursor.
            sandbox.nbp("run", "w")
        kill_until(KILLS)
    assert all(catalog.latest(name).number > 3 for name in ("Orders", "Events")), kills
    sandbox.nbp("run", "w")
    for name in ("orders", "events"):
        held = Tables(catalog.environment).get(name).to_arrow().to_pylist()
        assert Counter(tuple(row.values()) for row in held) == Counter(
            postgres.run(f"TABLE {name}")
        )
