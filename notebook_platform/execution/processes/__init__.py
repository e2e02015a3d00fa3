"""Starts a task's processes, and sees that all of them end."""
