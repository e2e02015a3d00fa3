"""Starts, repairs, cancels and cleans up runs."""
