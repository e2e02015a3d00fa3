"""Copies databases' rows and folders' files into managed outputs."""
