"""Applies the roles to Dagster's web UI: its GraphQL, its downloads and its page."""
