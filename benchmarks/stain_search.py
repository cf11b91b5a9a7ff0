"""What recipes of augmentation gain on the other cell set, and what they cost on their own.

python benchmarks/stain_search.py DATA

DATA holds herlev/ and cric/. Each fit trains MobileNetV3-large at 64 px on three of four folds by group. Fits on the
same fold share their seeds. One recipe is not a setting of a study, so this does not use `tfcyto external`.
"""

import itertools
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from tfcyto.config.schema import ModelSettings, Preprocessing, TrainSettings
from tfcyto.data.images import preprocess, read_image
from tfcyto.device import start_keras
from tfcyto.models.network import build_network
from tfcyto.runtime.model import PureModel
from tfcyto.training.augment import warp_on_host
from tfcyto.training.examples import SingleExamples
from tfcyto.training.fit import Fit
from tfcyto.training.stain import draw_dyes, draw_stains, restain_on_host
from tfcyto.training.step import StepSettings, Trainer

SIZE, SEED = 64, 100
OTHER = {"herlev": "cric", "cric": "herlev"}
FOLDS, EPOCHS = 4, {"herlev": 20, "cric": 7}  # about 440 steps each

Recipe = Callable[[int, np.random.Generator], np.ndarray]
RECIPES: dict[str, Recipe] = {
    "no change": lambda images, rng: draw_dyes(images, 0, rng),
    "mild changes of the dyes": lambda images, rng: draw_dyes(images, 0.25, rng),
    "stain: 1": lambda images, rng: draw_stains(images, 1, rng),
}


@dataclass(frozen=True, kw_only=True)
class Recoloured(SingleExamples):
    recipe: Recipe

    def training_inputs(
        self, indices: np.ndarray, transforms: np.ndarray, stains: np.ndarray, seed: list[int]
    ) -> np.ndarray:
        warped = warp_on_host(self.rows[indices], transforms)
        return restain_on_host(warped, self.recipe(len(warped), np.random.default_rng([*seed, 7])))


def read_cells(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images, whether each is abnormal, and their groups."""
    table, form = pd.read_csv(folder / "labels.csv"), Preprocessing(image_size=SIZE)
    images = np.stack([preprocess(read_image(folder / path), form) for path in table["path"]])
    return images, (table["label"] == "abnormal").to_numpy(int), table["group"].to_numpy()


def main(data: Path) -> None:
    start_keras()
    cells = {name: read_cells(data / name) for name in OTHER}
    network = build_network(ModelSettings(), SIZE, 2)
    trainer = Trainer(PureModel(network.model, xla=False), StepSettings.of(TrainSettings()))
    rows = []
    for name, fold, recipe in itertools.product(cells, range(FOLDS), RECIPES):
        images, labels, groups = cells[name]
        folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=SEED).split(images, labels, groups)
        train, held_out = list(folds)[fold]
        network.reset(fold)
        fit = Fit(
            trainer=trainer,
            settings=TrainSettings(epochs=EPOCHS[name]),
            examples=Recoloured(images, recipe=RECIPES[recipe]),
            labels=labels,
            train=train,
            validation=held_out[:0],
            seed=[SEED, fold],
            pipeline=None,
        )
        with tempfile.TemporaryDirectory() as scratch:
            weights = fit.run(Path(scratch, "checkpoint.npz")).weights
        aucs = []
        for tested, truth in ((images[held_out], labels[held_out]), cells[OTHER[name]][:2]):
            parts = SingleExamples(tested).logits(trainer.model, weights, np.arange(len(tested)))
            aucs.append(roc_auc_score(truth, np.concatenate(list(parts)) @ [-1, 1]))
        rows.append((name, recipe, *aucs))
    table = pd.DataFrame(rows, columns=["trained on", "recipe", "internal", "external"])
    print(table.groupby(["trained on", "recipe"]).agg(["mean", "min", "max"]).round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
