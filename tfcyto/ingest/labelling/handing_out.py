"""Choosing the images that raters get, and starting the folder that holds their packets and the key."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.data.draws import AT_RANDOM
from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.files import require_new
from tfcyto.ingest.file_names import folder_key
from tfcyto.ingest.id_tables import as_names, check_choice
from tfcyto.ingest.labelling.key import UNCLASSIFIABLE, RatingKey, Round, labelling_folder
from tfcyto.ingest.labelling.packets import FORMS, IMAGES, UNSORTED, add_packets
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, reporting
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of


class Packets(Displayable, dict[str, Path]):
    """The folder to give to each rater."""

    def __init__(self, folders: Mapping[str, Path], out: Path) -> None:
        super().__init__(folders)
        self.out = out  # holds them all, and the key

    def overview(self) -> Overview:
        return Overview(
            headline=f"Images for {count(len(self), 'rater')}.",
            notes=["Give each rater only their own folder."],
            files=self,
        )


def hand_out(
    manifest: TableLike,
    raters: str | Sequence[str],
    classes: Sequence[str],
    out: PathLike | None = None,
    *,
    form: str = "page",
    labelled_too: bool = False,
    sample: int | None = None,
    seed: int = 0,
    cut_from: PathLike | Iterable[PathLike] = (),
    surroundings: bool = True,
    progress: Progress = False,
) -> Packets:
    """Prepares images for raters to label, blinded and shuffled, like the command `tfcyto label`.

    When the answers are back, call `merge_answers`.

    Args:
        manifest: A table or DataFrame with a `path` column of images, or the result of `tile_slides`.
        raters: The raters' names.
        classes: The answers to choose from. `unclassifiable` is always added.
        out: A new folder for the raters' files. The default is `labelling`, beside the manifest.
        form: `"page"` makes a page that opens in a browser. `"sheet"` makes Excel workbooks with the pictures in
            them. `"csv"` makes a table beside the pictures. `"folder"` makes folders to sort the pictures into.
        labelled_too: Also hand out images that already have a label.
        sample: Hand out only this many images, drawn at random.
        seed: Decides which images are drawn, and their order.
        cut_from: The slides or photographs that the images were cut from, or folders of them. They are needed only
            if they have moved, or if the images were cut on another computer.
        surroundings: The page shows what lies around each image on its slide.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A dict from each rater's name to the folder to give them.

    Example:
        >>> import tfcyto
        >>> folders = tfcyto.hand_out("tiles/manifest.csv", ["A", "B"], ["normal", "abnormal"], sample=10)
        >>> folders["A"].as_posix()
        'tiles/labelling/raters/A'
    """
    check_draw(form, sample)
    with reporting(progress):
        source = read_source(as_path(manifest))
        out, listed = labelling_folder(source, out), rows_to_label(source).query("path != ''")
        paths = listed["path"][(listed["label"] == "") | labelled_too].drop_duplicates()
        if paths.empty:
            raise UserError(f"Every image of {source.path} has a label. Give --all to have them rated again.")
        key = new_key(
            source, out, raters, classes, form=form, seed=seed, cut_from=cut_from, surroundings=surroundings
        )
        if sample is not None and sample < len(paths):
            # The images that are still unlabelled need not be like all the images.
            is_fair = len(paths) == listed["path"].nunique()
            paths = paths.sample(sample, random_state=seed)
            key.rounds.append(
                Round(drawn=dict.fromkeys(paths, AT_RANDOM), random_sample=list(paths) * is_fair)
            )
        require_images(source, paths)
        return Packets(add_packets(key, key.panel, paths, source, out), out)


def check_draw(form: str | None, sample: int | None, random_share: float | None = None) -> None:
    if form is not None:
        check_choice("form", form, FORMS)
    if sample is not None and sample < 1:
        raise UserError(f"--sample is {sample}, but it must be 1 or more.")
    if random_share is not None and not 0 <= random_share <= 1:
        raise UserError(f"--random-share is {random_share}, but it must be from 0 to 1.")


def new_key(
    source: Source,
    out: Path,
    raters: str | Sequence[str],
    classes: Sequence[str],
    *,
    seed: int,
    form: str = "page",
    cut_from: PathLike | Iterable[PathLike] = (),
    surroundings: bool = True,
) -> RatingKey:
    """For a folder that must be new. Nothing is written yet."""
    raters = as_names(raters)
    classes = [name for name in as_names(classes) if spelling_key(name) != UNCLASSIFIABLE]
    check_names("--rater", raters, least=1, reserved=[])
    check_names("--classes", classes, least=2, reserved=[UNSORTED, IMAGES])
    require_new(out)
    if out.parent == source.root and not out.exists() and not can_write_in(source.root):
        raise UserError(f"{source.root} is read-only. Name a folder elsewhere for the raters with --out.")
    return RatingKey(
        classes=classes,
        panel=raters,
        form=form,
        seed=seed,
        cut_from=slide_places(cut_from),
        surroundings=surroundings,
    )


def slide_places(cut_from: PathLike | Iterable[PathLike]) -> list[str]:
    return [str(path.absolute()) for path in as_paths(cut_from)]


def require_images(source: Source, paths: pd.Series) -> None:
    if lost := [str(file) for file in source.files(paths) if not file.is_file()]:
        raise UserError(f"{source.path} lists {count(len(lost), 'missing image')}: {some_of(lost)}.")


def require_same_manifest(key: RatingKey, source: Source, out: Path) -> None:
    if strangers := sorted(key.paths - set(source.rows["path"])):
        raise UserError(
            f"{source.path} lacks {count(len(strangers), 'image')} handed out in {out}: {some_of(strangers)}. "
            "Give the manifest that they came from."
        )


def rows_to_label(source: Source) -> pd.DataFrame:
    if source.path.is_dir():
        raise UserError(f"{source.path} has no manifest.csv. Give a table with a `path` column of images.")
    rows = source.rows
    for name in ("label", "label_note"):
        heading = find_column(rows, name)
        rows = rows.rename(columns={heading: name}) if heading else rows.assign(**{name: ""})
    return rows


def check_names(option: str, names: Sequence[str], least: int, reserved: Sequence[str]) -> None:
    keys = [folder_key(name) for name in [*names, *reserved]]
    if len(names) < least or "" in keys or len(set(keys)) < len(keys):
        others = f", other than {' and '.join(reserved)}" if reserved else ""
        raise UserError(
            f"{option} needs {least} or more different names{others}. You gave: {some_of(names, 20) or 'none'}."
        )


def can_write_in(folder: Path) -> bool:
    """By trying, as permissions do not tell what a network drive allows."""
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False
