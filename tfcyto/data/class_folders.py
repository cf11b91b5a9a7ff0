"""Which level of a tree of folders names the classes, and which names the parts of a split."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from tfcyto.data.vocabulary import FILLERS, ROLE_OF, is_usual_class, role_in
from tfcyto.spelling import column_key
from tfcyto.wording import count

Folder = tuple[str, ...]  # its names, from the data set's folder down


def label_by_folders(
    folders: Sequence[Folder], table_depth: int | None = None
) -> tuple[dict[str, list[str]], list[str]]:
    """From each image's folder, the column `label` and perhaps `split` or `folder`; and notes on them.

    `table_depth` is how deep the highest table lies. It may hold the labels, so no class is sought below it.
    """
    distinct = set(folders)
    depth = _wrapping_depth(distinct)
    depth = depth if table_depth is None else min(depth, table_depth)
    inside = {folder[depth:] for folder in distinct} - {()}
    children: dict[str, set[str]] = defaultdict(set)
    for top, *below in inside:
        children[top] |= set(below[:1])
    notes = []
    cells: dict[str, dict[Folder, str]]
    if parts := _split_folders(children):
        cells = _by_parts(inside, parts)
        beside = inside - cells["label"].keys()
        if stray := sum(folder[depth:] in beside for folder in folders):
            notes.append(
                f"The classes are the folders inside the training and test folders. The {count(stray, 'image')} "
                "in other folders beside those have no label. To use them, move them into a class folder."
            )
    elif _classes_lie_lower(children):
        cells = {
            "label": {folder: folder[1] for folder in inside if len(folder) > 1},
            "folder": {folder: folder[0] for folder in inside},
        }
        notes.append(
            "The classes are the folders of the second level. The first level is the column 'folder'."
        )
    else:
        cells = {"label": {folder: folder[0] for folder in inside}}
    return {name: [of.get(folder[depth:], "") for folder in folders] for name, of in cells.items()}, notes


def _wrapping_depth(folders: Collection[Folder]) -> int:
    """How many single folders, such as unpacking an archive leaves, lie around the ones that matter."""
    depth = 0
    while len(names := {folder[depth] for folder in folders if len(folder) > depth}) == 1:
        (name,) = names
        if column_key(name) in ROLE_OF or is_usual_class(name):
            return depth
        depth += 1
    return depth if names else 0


def _split_folders(children: dict[str, set[str]]) -> dict[str, str]:
    """The top folders that are parts of a split, with their cell in the column `split`. "" is a class."""
    plain = {top: top for top in children if column_key(top) in ROLE_OF}
    roles = {top: role for top in children if (role := role_in(top))}
    if len(plain) == len(children) or len({roles[top] for top in plain}) > 1:
        return _beside_classes(children, plain) or roles | plain
    # `test` beside `control` is a class, so there must be a training part that holds folders.
    trains = [top for top, role in roles.items() if role == "train" and children[top]]
    if trains and (plain or len(set(roles.values())) > 1):
        return roles | plain
    return _beside_classes(children, plain)


def _beside_classes(children: dict[str, set[str]], plain: dict[str, str]) -> dict[str, str]:
    """As in normal, abnormal, test/normal and test/abnormal. Test images in no class folder have no label."""
    classes = {column_key(top) for top in children if top not in plain}
    are_usual = len(classes) > 1 and all(map(is_usual_class, classes))
    if plain and all(
        set(map(column_key, children[top])) <= classes if children[top] else are_usual for top in plain
    ):
        return dict.fromkeys(children, "") | plain
    return {}


def _by_parts(folders: Collection[Folder], parts: dict[str, str]) -> dict[str, dict[Folder, str]]:
    labels, splits = {}, {}
    for folder in (folder for folder in folders if folder[0] in parts):
        part = parts[folder[0]]
        # As in training_set/training_set/normal, or train/images/normal.
        wrappers = (*FILLERS, column_key(folder[0]))
        names = (name for name in folder[1:] if column_key(name) not in wrappers)
        labels[folder] = next(names, "") if part else folder[0]
        splits[folder] = part or "train"
    return {"label": labels, "split": splits}


def _classes_lie_lower(children: dict[str, set[str]]) -> bool:
    """As in hospital_a/normal and hospital_b/normal, but not in normal/40x and abnormal/40x."""
    lower = {column_key(name) for names in children.values() for name in names}
    return (
        len(children) > 1
        and len(lower) > 1
        and all(any(map(is_usual_class, names)) for names in children.values())
        and not any(map(is_usual_class, children))
    )
