"""Reads each supported notebook format into one form."""
