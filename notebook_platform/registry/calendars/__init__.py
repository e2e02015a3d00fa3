"""Computes when schedules fire: cron dialects, intervals, time zones and daylight saving."""
