"""Follows the work that a task does beside its cells, so that none of it fails unseen."""
