"""Finds a notebook's parameters, and injects their values."""
