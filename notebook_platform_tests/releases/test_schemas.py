"""Outputs in format 1 get a schema of record when they are opened, and keep their values."""

import json
from datetime import datetime

import pytest

from notebook_platform.outputs.manifest import new_write_id
from notebook_platform_tests.outputs.publishers import catalog_of, publish, query, refusal
from notebook_platform_tests.outputs.readers import assert_reads
from notebook_platform_tests.releases.release import FORMAT_1, journaled_notebook, released

BIG = 1234567890123456789
WORKFLOW = """
    window: {every: day, start: 2025-01-01}
    tasks:
      - {name: t, notebook: t.ipynb, outputs: [Orders, Codes, Mixed, Lead, Trail]}
"""
WRITE = f"""
    import pandas as pd
    note(fromDate)
    if fromDate.endswith("1"):
        orders = {{"id": [{BIG}, {BIG + 1}], "paid": True, "at": pd.Timestamp("2025-01-01")}}
        codes, mixed = "code,due\\n1.50,01/02/2025\\n", [{BIG}]
    else:
        orders = {{"id": [float("nan")], "paid": float("nan"), "at": float("nan"), "new": "x"}}
        codes, mixed = "code,due\\n-,03/04/2025\\n", [0.5]
    pd.DataFrame(orders).to_parquet(f"{{location_orders}}/a.parquet")
    pd.DataFrame({{"n": mixed}}).to_parquet(f"{{location_mixed}}/a.parquet")
    open(f"{{location_codes}}/a.csv", "w").write(codes)
    for folder in (location_lead, location_trail):
        pd.DataFrame({{"n": [int(fromDate[-1])]}}).to_parquet(f"{{folder}}/a.parquet")
"""
ORDERS = {
    "id": [BIG, BIG + 1, None],
    "paid": [True, True, None],
    "at": [datetime(2025, 1, 1), datetime(2025, 1, 1), None],
    "new": [None, None, "x"],
}


@pytest.fixture(scope="module")
def catalog(module_sandbox):
    module_sandbox.workflow("sales", WORKFLOW)
    journaled_notebook(module_sandbox, "t.ipynb", WRITE)
    with released(module_sandbox, FORMAT_1) as release:
        release.nbp("backfill", "sales", "--from", "2025-01-01", "--to", "2025-01-02")
    return catalog_of(module_sandbox)


def test_a_quiet_day_no_longer_spoils_the_others_before_or_after_the_next_write(
    module_sandbox, catalog
):
    assert module_sandbox.json("outputs", "show", "Orders")["columns"]["id"] == "BIGINT"
    assert_reads(catalog, ORDERS)
    day = {"mode": "replace_range", "window": "2026-01-01"}
    assert '"id" is BIGINT' in refusal(catalog, {"a.parquet": {"id": [0.5]}}, **day).message
    assert publish(catalog, {"a.parquet": {"id": [1.0]}}, **day).format == 2
    assert_reads(
        catalog, {key: [1 if key == "id" else None, *rest] for key, rest in ORDERS.items()}
    )
    catalog.roll_back("orders", 2)
    assert_reads(catalog, ORDERS)


def test_csv_is_read_as_the_release_read_it(catalog):
    old = [("1.50", "01/02/2025"), ("-", "03/04/2025")]
    assert query(catalog, "FROM t", "Codes") == old
    publish(catalog, {"a.csv": "code,due\n7,05/06/2026\n"}, "replace_range", "Codes", "2026-01-01")
    assert set(query(catalog, "FROM t", "Codes")) == {*old, ("7", "05/06/2026")}


def test_values_that_no_number_type_holds_are_kept_as_text(catalog):
    assert query(catalog, "FROM t", "Mixed") == [(str(BIG),), ("0.5",)]


def test_a_batch_that_the_release_left_half_published_is_finished(catalog):
    submissions = []
    for name in ("lead", "trail"):
        version = json.loads(catalog.storage.read([f"{name}/versions/{2:010}.json"])[0])
        submissions.append(version | {"write": version["added"][0], "allow_schema_change": False})
    catalog.storage.remove(f"trail/versions/{2:010}.json")
    batch = {"format": 1, "submissions": submissions, "after": {"lead": 1, "trail": 1}}
    catalog.storage.create(f"_batches/{new_write_id('batch')}", json.dumps(batch).encode())
    assert query(catalog, "FROM t ORDER BY n", "Trail") == [(1,), (2,)]
