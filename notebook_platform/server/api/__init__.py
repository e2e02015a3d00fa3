"""The HTTP API. Its routes only call the services, which check roles and write the audit log."""
