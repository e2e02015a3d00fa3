"""The body of a task's op, and one runner for each task type."""
