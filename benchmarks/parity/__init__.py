"""Checks that public notebooks give the same outputs here as under papermill."""
