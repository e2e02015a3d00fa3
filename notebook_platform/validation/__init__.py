"""Checks a project's code as well as its registry."""
