"""File and folder names that a person, or another program, must recognise."""

import re

from tfcyto.spelling import spelling_key


def folder_name(text: str) -> str:
    """A class, a rater or a slide as a name that every system allows."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|^[.~]|[. ]$', "_", text)


def folder_key(text: str) -> str:
    """The same for two names that could not have a file or folder each."""
    return spelling_key(folder_name(text))
