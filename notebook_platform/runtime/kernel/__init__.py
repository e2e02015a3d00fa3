"""Holds the Jupyter kernel of a Python notebook, with its shell, streams and magics."""
