"""Reads and writes what the Dagster instance holds about runs."""
