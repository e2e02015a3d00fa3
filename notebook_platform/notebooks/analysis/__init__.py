"""Inspects a notebook's code without running it."""
