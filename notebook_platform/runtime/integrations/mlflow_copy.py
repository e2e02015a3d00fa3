"""Copies an environment's embedded MLflow store into a scratch layer."""

import sqlite3
from contextlib import closing
from pathlib import Path

from notebook_platform.base.lazy_copies import make_copy, promise_copy

_PLACES = ("artifact_location", "artifact_uri", "source", "storage_location")
"""The columns in which MLflow keeps the folders of experiments, runs and models."""


def copy_store(real: Path, copy: Path, artifacts: Path) -> None:
    """Copies the database, and its artifacts into the folder to which the copy then leads."""
    below = real.with_name(artifacts.name)
    promise_copy(below, artifacts)
    with closing(sqlite3.connect(copy)) as database:
        with closing(sqlite3.connect(f"{real.as_uri()}?mode=ro", uri=True)) as source:
            source.backup(database)
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        )
        for table, column in [pair for pair in columns if pair[1] in _PLACES]:
            for old, new in (str(below), str(artifacts)), (below.as_uri(), artifacts.as_uri()):
                change = f'UPDATE "{table}" SET {column} = replace({column}, ?, ?)'
                database.execute(change, (old, new))
        # An experiment may have a location of its own, such as a bucket.
        change = "UPDATE experiments SET artifact_location = ? || '/' || experiment_id"
        database.execute(change, (str(artifacts),))
        database.commit()
    make_copy(artifacts)
