"""What recipes of augmentation gain on the other cell set, and what they cost on their own.

python benchmarks/stain_search.py DATA

DATA holds herlev/ and cric/. Each fit trains MobileNetV3-large at 64 px on three of four folds by group. Fits on the
same fold share their seeds. Some recipes are not settings of a study, so this does not use `tfcyto external`.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from tfcyto.config.schema import Augment, ModelSettings, Preprocessing, TrainSettings
from tfcyto.data.colour import reinhard
from tfcyto.data.images import preprocess, read_image
from tfcyto.device import start_keras
from tfcyto.models.network import build_network
from tfcyto.runtime.model import PureModel
from tfcyto.training.augment import warp_on_host
from tfcyto.training.examples import SingleExamples
from tfcyto.training.fit import Fit
from tfcyto.training.stain import draw_stains, restain_on_host
from tfcyto.training.step import StepSettings, Trainer

SIZE, SEED = 64, 100
OTHER = {"herlev": "cric", "cric": "herlev"}


@dataclass(frozen=True)
class Recipe:
    stain: float = 0
    zoom: float = 0
    unchanged: float = 0  # the share of images that keep their colours
    grey: float = 0  # the share that become grey
    darkness_only: bool = False  # in place of `stain`: the same change in all three channels
    reinhard: bool = False

    def prepare(self, images: np.ndarray) -> np.ndarray:
        return np.stack(list(map(reinhard, images))) if self.reinhard else images

    def recolour(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.darkness_only:
            stains = np.zeros((len(images), 3, 4), np.float32)
            stains[:, :, :3] = np.exp(rng.uniform(-0.5, 0.5, (len(images), 1, 1))) * np.eye(3)
            stains[:, :, 3] = rng.uniform(-0.2, 0.2, (len(images), 1))
        else:
            stains = draw_stains(len(images), self.stain, rng)
            stains[rng.random(len(images)) < self.unchanged] = np.eye(3, 4)
            grey = rng.random(len(images)) < self.grey
            stains[grey] = stains[grey].mean(axis=1, keepdims=True)
        return restain_on_host(images, stains)


STRONG, HALF = Recipe(stain=1, zoom=0.4, grey=0.2), Recipe(stain=1, unchanged=0.5)
ZOOM, REINHARD = Recipe(zoom=0.25), Recipe(reinhard=True)
# By training set, fold and epochs.
RECIPES = {
    ("herlev", 0, 10): [Recipe(), Recipe(stain=1), HALF, STRONG],
    ("cric", 0, 4): [Recipe(), HALF, STRONG, ZOOM, REINHARD],
    ("herlev", 1, 20): [
        Recipe(),
        STRONG,
        Recipe(stain=0.5, zoom=0.4),
        Recipe(stain=0.25, zoom=0.25),
        Recipe(zoom=0.4, darkness_only=True),
        ZOOM,
        REINHARD,
    ],
}


@dataclass(frozen=True, kw_only=True)
class Recoloured(SingleExamples):
    recipe: Recipe

    def training_inputs(
        self, indices: np.ndarray, transforms: np.ndarray, stains: np.ndarray, seed: list[int]
    ) -> np.ndarray:
        warped = warp_on_host(self.rows[indices], transforms)
        return self.recipe.recolour(warped, np.random.default_rng([*seed, 7]))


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
    for (name, fold, epochs), recipes in RECIPES.items():
        images, labels, groups = cells[name]
        folds = StratifiedGroupKFold(4, shuffle=True, random_state=SEED).split(images, labels, groups)
        train, held_out = list(folds)[fold]
        for recipe in recipes:
            network.reset(fold)
            augment = Augment(rotate=180, flip="both", shift=0.1, zoom=recipe.zoom)
            fit = Fit(
                trainer=trainer,
                settings=TrainSettings(epochs=epochs, augment=augment),
                examples=Recoloured(recipe.prepare(images), recipe=recipe),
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
                parts = SingleExamples(recipe.prepare(tested)).logits(
                    trainer.model, weights, np.arange(len(tested))
                )
                aucs.append(roc_auc_score(truth, np.concatenate(list(parts)) @ [-1, 1]))
            print(f"{name}, {epochs} epochs, {recipe}: internal {aucs[0]:.3f}, external {aucs[1]:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
