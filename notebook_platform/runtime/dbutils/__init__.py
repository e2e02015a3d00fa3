"""Holds the API that a notebook gets without an import, such as `dbutils`."""
