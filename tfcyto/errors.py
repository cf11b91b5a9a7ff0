"""Mistakes that a user can put right, and things that a user should check."""


class UserError(Exception):
    """Names the file, the value, what was expected and what to do. Commands exit with status 2."""


class TfcytoWarning(UserWarning):
    """Something that the user should check, such as rows that were left out. The work goes on."""
