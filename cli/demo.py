import shlex
from pathlib import Path

import click

from ._study import run

PATIENTS = 16

STUDY_FILE = """\
# The demo's study: does sharpness-aware minimisation help a small network on synthetic cells?

data:
  path: tiles/manifest.csv
  image_size: 32

model:
  name: tiny

train:
  epochs: 8
  batch_size: 16
  learning_rate: 0.003

split:
  folds: 4
  repeats: 2

arms:
  plain:
    train.sam_rho: 0
  sam:
    train.sam_rho: 0.05
"""


@click.command()
@click.option(
    "--out", type=Path, default="tfcyto-demo", show_default=True, metavar="DIR", help="A new folder."
)
def command(out: Path) -> None:
    """Run the whole workflow on synthetic slides, offline."""
    from tfcyto.console import say
    from tfcyto.files import require_new, write_text
    from tfcyto.ingest.tiling import tile_slides
    from tfcyto.progress import note
    from tfcyto.synthetic.slides import ABNORMAL_CELLS, CELLS_PER_SLIDE, LIFE_SIZE, write_cohort, write_slide

    require_new(out)

    def step(number: int, what: str, *command: object) -> None:
        note(f"\nStep {number} of 4: {what}")
        if command:
            note(f"$ tfcyto {shlex.join(map(str, command))}")

    step(1, f"drawing synthetic slides of {PATIENTS} patients, with annotations, and one more to screen")
    cohort, unseen = write_cohort(out, PATIENTS, seed=0, cell_pixels=LIFE_SIZE), out / "new-patient.svs"
    write_slide(unseen, 0, CELLS_PER_SLIDE - ABNORMAL_CELLS, ABNORMAL_CELLS, cell_pixels=LIFE_SIZE)

    tiles, config, results, screened = (out / name for name in ("tiles", "demo.yaml", "study", "screening"))
    labels = ("--slides", cohort.table, "--annotations", cohort.annotations)
    step(
        2,
        "finding their cells, and labelling them",
        "tile",
        cohort.slides,
        "--cells",
        *labels,
        "--out",
        tiles,
    )
    tile_slides([cohort.slides], tiles, cells=True, slides_table=cohort.table, annotations=cohort.annotations)

    step(3, "comparing two ways to train", "kfold", "--config", config, "--out", results)
    write_text(config, STUDY_FILE)
    run("kfold", config=config, out=results)

    model = ("--model", results, "--arm", "plain")
    step(4, "screening the new slide, cell by cell", "predict", *model, unseen, "--out", screened)
    from tfcyto.inference.predictor import load_predictor
    from tfcyto.inference.screening import screen_slides

    page = screen_slides(load_predictor([results], "plain"), [unseen], screened).page
    say(f"\nOpen these in a browser:\n  {results / 'report.html'}\n  {page}")
    note("Next, for your own images: tfcyto init DATA. For slides: tfcyto tile. For scans: tfcyto slices.")
