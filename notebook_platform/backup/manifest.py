"""Defines the parts of a backup, and the record that describes it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

PROJECT = "project"
"""The part that becomes the project's folder."""
INSTANCE = "instance"
"""The part that becomes the Dagster instance's folder."""
POSTGRES = "postgres"
"""The part that has a file for each PostgreSQL table."""
PARTS = (PROJECT, INSTANCE, POSTGRES)


class TableDump(BaseModel):
    name: str
    columns: list[str]
    last_id: int | None
    """Where its sequence stood. Cursors hold such numbers, so none may be given out again."""


class Manifest(BaseModel):
    taken: datetime
    """The moment that the backup shows."""
    root: str
    database: Literal["sqlite", "postgresql"]
    runs: int
    tables: list[TableDump] = []
    places: dict[str, str] = {}
    """Where each copied folder is in the project, by the absolute path that it had."""
    storages: dict[str, str] = {}
    """Where the outputs that were outside the project are in it, by their environment."""
    other_runs: list[str] = []
    """The runs of the other projects that shared the instance."""
    other_locations: list[str] = []
    left_out: list[str] = []
    """A sentence for each thing that the project uses and the backup lacks."""
    warnings: list[str] = []
