"""Adapts other libraries to a task, each when the task imports it."""
