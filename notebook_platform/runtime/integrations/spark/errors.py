"""The error that this package shows to a notebook."""


class SparkError(RuntimeError):
    """Spark cannot do what was asked. The message names the remedy."""
