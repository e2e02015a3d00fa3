"""Composes alerts and delivers them."""
