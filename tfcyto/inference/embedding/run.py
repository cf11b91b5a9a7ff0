"""The function `tfcyto.embed`, and what it returns."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.data.feature_files import is_feature_file
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.inference.embedding.encoder import choose_encoder
from tfcyto.inference.embedding.images import ImageInputs
from tfcyto.inference.embedding.output import Embedding
from tfcyto.inference.embedding.parts import Inputs
from tfcyto.inference.embedding.slides import SlideInputs, SlideOptions
from tfcyto.inference.embedding.storing import read_features, read_length, read_rows, scale_attributes
from tfcyto.ingest.id_tables import as_names
from tfcyto.ingest.tiling.slides import holds_slides, may_hold_photographs
from tfcyto.notebook import Displayable, Overview
from tfcyto.output_folder import MANIFEST
from tfcyto.progress import Progress, reporting
from tfcyto.wording import count, some_of

OTHER_FORMATS = (".csv", ".tsv", ".xlsx", ".npy", ".npz", ".pt", ".parquet", ".hdf")


@dataclass(frozen=True, repr=False, kw_only=True)
class Embedded(Displayable):
    path: Path  # the one file, or the folder's manifest
    files: list[Path]
    summary: pd.DataFrame  # a row for each file: its cells in the manifest, and its number of `images`
    encoder: str
    width: int
    failed: dict[str, str]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @cached_property
    def features(self) -> np.ndarray:
        """Images × `width`. They are read into memory when they are first asked for."""
        return np.concatenate(list(read_features(self.files)))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """For each row of `features`: `path`, and `slide`, `x` and `y` where they are known."""
        return read_rows(self.files)

    def overview(self) -> Overview:
        images = count(int(self.summary["images"].sum()), "image")
        failures = f" Not written: {count(len(self.failed), 'file')}." if self.failed else ""
        return Overview(
            headline=f"{self.width:,} features for each of {images}, from {self.encoder}.{failures}",
            table=self.summary,
            notes=list(self.failed.values()),
            files={"File" if is_feature_file(self.path) else "Manifest": self.path},
        )


def embed(
    data: "TableLike | Iterable[TableLike]",
    out: PathLike,
    *,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    size: int | None = None,
    bag: str | None = None,
    microns: bool = False,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    cells: bool = False,
    detector: PathLike | None = None,
    tile_size: int | None = None,
    overlap: int | None = None,
    min_sharpness: float | None = None,
    slides_table: "TableLike | None" = None,
    keep: str | Sequence[str] = (),
    keep_anyway: str | Sequence[str] = (),
    exact_ids: bool = False,
    workers: int | None = None,
    progress: Progress = False,
) -> Embedded:
    """Computes a pretrained network's features for each image or tile, like the command `tfcyto embed`.

    No labels are needed. If it is stopped, call it again to continue. The arguments from `mpp` to `exact_ids`
    are for whole slides, which are read as by `tile_slides`, but no tile is saved.

    Args:
        data: Images, folders of images, a manifest or a DataFrame with a `path` column; or whole slides.
        out: A name that ends in `.h5` gives one HDF5 file. Any other name is a folder, which gets one file for
            each slide and a `manifest.csv`.
        model: A name from `list_networks`, `"keras:NAME"`, or a `.keras` file, which may be a study's saved model.
            The default is the network of the ready study `slide_labels.yaml`.
        weights: A local file of weights for that name, in place of the pretrained ones.
        size: Images are resized to this side, in pixels. The default is a saved model's own size, or else that
            of `slide_labels.yaml`.
        bag: With a folder as `out`, the column whose values each get a file. The default is the slide, scan or
            patient. `"folder"` gives a file to each folder of images.
        microns: Store positions in µm, as STAMP needs, and not in pixels of the slide's full resolution.
        mpp: The scale of the tiles, in µm per pixel. The default is a saved model's own, or else 0.5.
        magnification: The scale as an objective, in place of `mpp`. 20 is 0.5 µm per pixel.
        deepzoom_level: The scale as a DeepZoom level, in place of `mpp`.
        slide_mpp: The µm per pixel of slides that do not state their own. With it, images are taken as
            photographs, and cut into tiles.
        cells: Cut a crop centred on each nucleus, in place of a grid. A saved model of cells always does.
        detector: A file from `train_detector`, to find the cells with. The default is a saved model's own, or else
            the detector for Papanicolaou stain.
        tile_size: The side of a tile before it is resized. The default is a saved model's own, or else 256, or 96
            for a cell.
        overlap: The number of pixels that neighbouring tiles share.
        min_sharpness: Tiles that are less sharp than this are dropped. 0 keeps all.
        slides_table: A table or DataFrame with the columns `slide`, `patient`, `site` and `slide_label`.
        keep: Other columns of that table to copy to the manifest.
        keep_anyway: Columns to copy although they look like names, dates or ids.
        exact_ids: Patient ids such as 007 and 7 are different people.
        workers: The number of threads that read images. The default is one for each core, up to 8.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result whose `features` is an array with a row for each image. `rows` gives each row's path, slide and
        position. `files` lists the HDF5 files, and `failed` says why any slide has none. If `out` is a folder,
        you can give the result as `data` to a study of bags.

    Example:
        >>> import tfcyto
        >>> from pathlib import Path
        >>> saved = next(Path("runs/tiny").rglob("*.keras"))
        >>> embedded = tfcyto.embed("tiles/manifest.csv", "features.h5", model=saved)
        >>> embedded.features.shape[1], list(embedded.rows)
        (96, ['path', 'slide', 'x', 'y'])
    """
    options = SlideOptions(
        mpp=mpp,
        magnification=magnification,
        deepzoom_level=deepzoom_level,
        slide_mpp=slide_mpp,
        cells=cells,
        detector=None if detector is None else as_path(detector),
        tile_size=tile_size,
        overlap=overlap,
        min_sharpness=min_sharpness,
        slides_table=slides_table,
        keep=as_names(keep),
        keep_anyway=as_names(keep_anyway),
        exact_ids=exact_ids,
    )
    sources, out = as_paths(data), as_path(out)
    is_one_file = is_feature_file(out)
    if out.suffix.lower() in OTHER_FORMATS:
        raise UserError(
            f"--out is {out}, but features are stored as HDF5. Give a name that ends in .h5, or a folder."
        )
    with reporting(progress):
        are_slides = _are_slides(sources) or _are_photographs(sources, options)
        if not are_slides and (unused := options.given()):
            raise UserError(f"These are images, and not whole slides. Leave out {some_of(unused, 20)}.")
        if bag and (are_slides or is_one_file):
            raise UserError(
                "--bag divides images between the files of a folder. It has no use here, so leave it out."
            )
        choice = choose_encoder(model, weights, size)
        inputs: Inputs
        if are_slides:
            inputs = SlideInputs(sources, choice, options, workers)
        else:
            inputs = ImageInputs(sources, choice, split=not is_one_file, bag=bag, workers=workers)
            scale_attributes(
                inputs.rows, microns
            )  # refuses what it cannot convert, before anything is written
        with closing(choice.load()) as encoder:
            embedding = Embedding(inputs=inputs, encoder=encoder, encoder_name=choice.name, microns=microns)
            if is_one_file:
                embedding.into_file(out)
                manifest, failed = pd.DataFrame({"path": [out.name]}), dict[str, str]()
            else:
                manifest, failed = embedding.into_folder(out)
    files = [out] if is_one_file else [out / name for name in manifest["path"]]
    return Embedded(
        path=out if is_one_file else out / MANIFEST,
        files=files,
        summary=manifest.assign(images=list(map(read_length, files))),
        encoder=choice.name,
        width=encoder.width,
        failed=failed,
    )


def _are_photographs(sources: Sequence[Path], options: SlideOptions) -> bool:
    """Images are encoded whole, unless they are given a scale or a table of slides."""
    is_told = options.slide_mpp is not None or options.slides_table is not None
    return is_told and all(map(may_hold_photographs, sources))


def _are_slides(sources: Sequence[Path]) -> bool:
    if not sources:
        raise UserError("No images or slides were given.")
    for source in sources:
        require_exists(source)
    slides = list(filter(holds_slides, sources))
    if slides and (others := [source for source in sources if source not in slides]):
        raise UserError(
            f"{slides[0]} is a whole slide or holds some, but {others[0]} does not. Give them separately."
        )
    return bool(slides)
