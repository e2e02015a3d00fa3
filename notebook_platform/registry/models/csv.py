"""The model of how an output's CSV files are written."""

from notebook_platform.registry.models.base import Model


class CsvOptions(Model):
    """Settles what a CSV file leaves open."""

    header: bool | None = None
    """Whether each file starts with the columns' names."""
