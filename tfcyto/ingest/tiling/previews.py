"""`tfcyto tile --preview`: pictures that help in choosing a scale."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.ingest.encoding import save_picture
from tfcyto.ingest.tiling.cut_slides import PREVIEWS
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.pictures import draw_preview
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.scale import Tiling, choose_mpp
from tfcyto.ingest.tiling.slide_table import read_slide_table
from tfcyto.ingest.tiling.slides import find_slides
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, reporting, warn
from tfcyto.wording import count


class Previews(Displayable, list[Path]):
    """The pictures that `preview_slides` drew."""

    def overview(self) -> Overview:
        return Overview(
            headline=f"Previews of {count(len(self), 'slide')}.",
            table=pd.DataFrame({"picture": [picture.name for picture in self]}),
            files={"Folder": self[0].parent if self else None},
        )


def preview_slides(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    mpp: float | None = None,
    magnification: float | None = None,
    deepzoom_level: int | None = None,
    slide_mpp: float | None = None,
    size: int = Tiling.size,
    slides_table: "TableLike | None" = None,
    workers: int | None = None,
    progress: Progress = False,
) -> Previews:
    """Draws one spot of each slide at several scales, like the command `tfcyto tile --preview`.

    Use it to choose a scale. It cuts no tiles, so you can give the same `out` to `tile_slides` afterwards.

    Args:
        sources: Whole slides or photographs, or folders of them.
        out: The pictures are written to `previews/` in this folder.
        mpp: The scale to try, in µm per pixel. Finer and coarser scales are drawn beside it. The default is 0.5.
        magnification: The scale as an objective, in place of `mpp`. 20 is 0.5 µm per pixel.
        deepzoom_level: The scale as a DeepZoom level, in place of `mpp`.
        slide_mpp: The µm per pixel of photographs, and of slides that do not state their own.
        size: The side of a tile, in pixels.
        slides_table: A table or DataFrame whose column `slide_mpp` corrects the scale of each `slide`.
        workers: The number of threads. The default is one for each core, up to 8.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A list with the path of each picture.

    Example:
        >>> import tfcyto
        >>> tfcyto.preview_slides("new-patient.svs", "trial")[0].name
        'new-patient_256px_0.5mpp.png'
    """
    with reporting(progress):
        paths, out = find_slides(as_paths(sources)), as_path(out)
        table = read_slide_table(slides_table, paths, exact_ids=True)
        slides, failed = measure_slides(paths, table.mpp, slide_mpp)
        if not slides:
            raise UserError("\n".join(failed.values()))
        tiling = Tiling(choose_mpp(slides, mpp, magnification, deepzoom_level), size)
        written = Previews()
        for slide in slides:
            picture = out / PREVIEWS / f"{safe_name(slide.name)}_{tiling.size}px_{tiling.mpp:g}mpp.png"
            try:
                if not picture.exists():
                    save_picture(draw_preview(slide, tiling, workers), picture)
                written.append(picture)
            except BadSlideError as error:
                failed[slide.name] = str(error)
        for problem in failed.values():
            warn(problem)
    return written
