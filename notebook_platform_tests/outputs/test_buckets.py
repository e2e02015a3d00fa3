import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.retention import Policy, output_garbage
from notebook_platform_tests.outputs.faults import (
    kill_a_pair_at_every_step,
    kill_at_every_step,
    publish_at_once,
)
from notebook_platform_tests.outputs.publishers import (
    catalog_of,
    files_in,
    numbers,
    publish,
    query,
    table,
)
from notebook_platform_tests.projects import Sandbox
from notebook_platform_tests.servers.s3_server import BUCKET, KEY, SECRET, client, s3_server

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def address():
    with s3_server() as address:
        yield address


def use_bucket(sandbox, address, root, secret=SECRET):
    sandbox.write("secret.txt", secret)
    options = f'{{endpoint_url: "{address}", key: {KEY}, secret: {{file: secret.txt}}}}'
    settings = f'{{storage: "s3://{root}", storage_options: {options}}}'
    sandbox.write("platform.yaml", f"environments: {{prod: {settings}}}")
    return catalog_of(sandbox)


@pytest.fixture
def root():
    return f"{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def catalog(sandbox, address, root):
    return use_bucket(sandbox, address, root)


def test_another_machine_reads_rolls_back_and_cleans_what_one_published(
    catalog, address, root, tmp_path
):
    other = use_bucket(Sandbox(tmp_path / "other"), address, root)
    assert other.names() == []
    for day, number in (("01", 1), ("02", 2), ("01", 3)):
        files = {f"day=2026-01-{day}/a [1]*.parquet": {"n": [number]}, "é.txt": "x"}
        publish(catalog, files, "replace_range", window=f"2026-01-{day}")
        assert number in numbers_in(other)
    assert (other.names(), numbers_in(other)) == (["orders"], [2, 3])
    assert "day=2026-01-02/a [1]*.parquet" in files_in(table(other).folder)
    other.roll_back("orders", 2)
    assert numbers_in(catalog) == [1, 2]

    policy = Policy(1, datetime.now(UTC), lambda run_id: None)
    (garbage,) = output_garbage(other, policy, dry_run=False)
    garbage.delete()
    assert len(client(address).find(f"{root}/orders/data")) == 4
    assert numbers_in(use_bucket(Sandbox(tmp_path / "third"), address, root)) == [1, 2]
    assert list(catalog.storage.staging.iterdir()) == []


def numbers_in(catalog):
    return [number for (number,) in query(catalog, "SELECT n FROM t ORDER BY n")]


def test_publishers_that_commit_at_once_lose_nothing(sandbox, catalog):
    publish_at_once(sandbox, writers=3, rounds=5)


def test_readers_see_whole_data_wherever_the_publisher_is_killed(sandbox, catalog):
    kills = kill_at_every_step(sandbox, "replace_range")
    assert kills["before"] >= 5
    assert kills["after"] >= 1


def test_a_task_publishes_both_its_outputs_or_neither_wherever_it_is_killed(sandbox, catalog):
    assert kill_a_pair_at_every_step(sandbox).keys() == {"before", "between", "after"}


def test_a_wrong_secret_is_an_error_rather_than_a_missing_output(sandbox, address, root, catalog):
    publish(catalog, [1])
    with pytest.raises(TaskError, match=f"s3://{root}") as raised:
        use_bucket(sandbox, address, root, secret="mistyped-value").latest("orders")
    assert "mistyped-value" not in raised.value.message


def test_a_server_that_ignores_conditional_writes_is_always_refused(catalog, monkeypatch):
    import s3fs

    pipe = s3fs.S3FileSystem._pipe_file

    async def unconditional(self, path, data, mode=None, **options):
        return await pipe(self, path, data, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", unconditional)
    for _ in range(2):
        with pytest.raises(TaskError, match="ignores conditional writes"):
            publish(catalog, [1])
    assert catalog.latest("orders") is None


def test_a_run_writes_to_the_bucket_and_its_tasks_read_it_back(sandbox, catalog, root):
    sandbox.notebook("write.ipynb", 'open(f"{location}/a.csv", "w").write("n\\n1\\n2\\n")')
    sandbox.notebook("read.ipynb", 'dbutils.notebook.exit(open(f"{input_orders}/a.csv").read())')
    sandbox.workflow(
        "sales",
        """
        tasks:
          - {name: write, notebook: write.ipynb, outputs: Orders}
          - {name: read, notebook: read.ipynb, inputs: Orders, depends_on: write}
          - {name: total, sql: SELECT sum(n) AS n FROM orders, outputs: Total, depends_on: write}
        """,
    )
    tasks = sandbox.json("run", "sales")["tasks"]
    assert tasks["write"]["outputs"]["Orders"].startswith(f"s3://{root}/orders/data/")
    assert tasks["read"]["exit_value"] == "n\n1\n2\n"
    assert numbers(catalog, "Total") == [3]
    assert not list(Path(sandbox.root, ".nbp").rglob("versions/*.json"))
