"""Runs a project under seeded faults, and checks the outcome against a record of its own."""
