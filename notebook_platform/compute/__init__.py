"""Sizes tasks, holds them to quotas, and turns sizes into process, Spark and pod settings."""
