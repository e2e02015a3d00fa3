"""The Dagster executor, which starts each task when its condition is met."""
