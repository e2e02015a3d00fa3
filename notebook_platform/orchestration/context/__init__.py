"""Describes a run and a task to the code that executes them."""
