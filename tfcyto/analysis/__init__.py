"""Metrics and statistics, from tables alone."""
