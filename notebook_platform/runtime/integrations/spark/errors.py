"""Defines the error that the Spark integration shows to a notebook."""


class SparkError(RuntimeError):
    """Spark cannot do what was asked. The message names the remedy."""
