"""This package serves Dagster's web application behind a gate that keeps other web pages out."""
