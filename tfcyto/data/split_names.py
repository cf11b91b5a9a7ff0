"""The words by which folders and tables name the training, validation and test parts."""

from tfcyto.spelling import column_key, words_in

_ROLES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
FILLERS = ("set", "data", "dataset", "images", "imgs", "img", "split", "dir", "folder")
# By `column_key`.
ROLE_OF = {
    word + filler: role for role, words in _ROLES.items() for word in words for filler in ("", *FILLERS)
}


def role_in(name: str) -> str | None:
    """The part of a split that a name speaks of, such as `training_set`, `seg_test` or `val2017`."""
    words = [column_key(name), *words_in(name)]
    roles = {ROLE_OF[word] for word in words if word in ROLE_OF}
    return roles.pop() if len(roles) == 1 else None
