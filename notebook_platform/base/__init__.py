"""Plumbing that every layer may use. It imports only the standard library."""
