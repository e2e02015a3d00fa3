"""This package serves Dagster's web application and our API, behind one gate."""
