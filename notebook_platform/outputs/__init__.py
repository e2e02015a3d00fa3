"""Stages, publishes and reads managed outputs."""
