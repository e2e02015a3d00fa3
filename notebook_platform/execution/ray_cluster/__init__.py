"""Runs a script as a job on a Ray cluster."""
