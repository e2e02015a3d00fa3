"""Runs SQL tasks' statements on DuckDB."""
