"""Compares two runs, for `nbp diff`."""
