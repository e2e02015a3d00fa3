"""Holds every use of Dagster's private API, so that an upgrade fails in one known place."""
