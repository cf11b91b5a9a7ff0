"""Mistakes that a user can put right, and things that a user should check."""

from tfcyto.dataframes import name_dataframes


class UserError(Exception):
    """Names the file, the value, what was expected and what to do. Commands exit with status 2."""

    def __init__(self, message: str) -> None:
        super().__init__(name_dataframes(message))


class TfcytoWarning(UserWarning):
    """Something that the user should check, such as rows that were left out. The work goes on."""


class NoMapError(UserError):
    """Grad-CAM cannot explain a network, because it keeps no picture of where things are in the image."""
