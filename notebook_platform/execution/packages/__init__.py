"""Installs a task's requirements into cached virtualenvs."""
