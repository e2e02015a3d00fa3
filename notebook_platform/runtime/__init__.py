"""Runs inside a task's process. It needs only the standard library and IPython."""
