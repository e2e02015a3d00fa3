"""Runs one attempt of one task: its virtualenv, kernel, output and clean-up."""
