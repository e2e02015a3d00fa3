"""Builds Dagster's jobs, assets and partitions from workflows."""
