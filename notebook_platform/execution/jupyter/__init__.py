"""Drives a Jupyter kernel, and keeps the executed notebook."""
