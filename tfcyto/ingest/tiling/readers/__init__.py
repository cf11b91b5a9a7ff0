"""Slide files: telling them from other files, opening them, and reading their pixels."""
