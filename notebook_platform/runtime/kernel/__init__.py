"""The Jupyter kernel of a Python notebook: its shell, streams and magics."""
