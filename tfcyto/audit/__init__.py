"""Duplicates, leaks and shortcuts in data sets."""
