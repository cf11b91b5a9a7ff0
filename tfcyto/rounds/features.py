"""A short vector for each image, kept in the labelling folder so that later rounds need no network."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.sources import Source
from tfcyto.files import atomic
from tfcyto.progress import note

# As in quick.yaml, whose study then finds these features in the cache.
MODEL, SIZE = "mobilenetv3_large", 128
WIDTH, MOST_FITTED = 256, 4096
# Hidden, so that a folder in which they were interrupted still counts as new.
PREFIX = ".features-"


def load_features(source: Source, paths: Sequence[str], model: str, out: Path) -> np.ndarray:
    """A row of length 1 for each path, read from the disk as it is needed."""
    digest = hashlib.sha256(json.dumps([model, *paths]).encode()).hexdigest()[:16]
    file = out / f"{PREFIX}{digest}.npy"
    if not file.is_file():
        _compute(source.files(pd.Series(paths)), model, file)
        for outdated in set(out.glob(f"{PREFIX}*.npy")) - {file}:
            outdated.unlink()
    return np.load(file, mmap_mode="r")


def _compute(images: Sequence[Path], model: str, file: Path) -> None:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    from tfcyto.inference.embedding.run import embed
    from tfcyto.inference.embedding.storing import read_features

    note(
        "A pretrained network looks at every image once. Later rounds use its features, and take only seconds."
    )
    table = pd.DataFrame({"path": [image.absolute().as_posix() for image in images]})
    whole = file.with_suffix(".h5")
    try:
        embed(table, whole, model=model, size=SIZE if model == MODEL else None)
        step = math.ceil(len(images) / MOST_FITTED)
        some = np.concatenate([part[::step].copy() for part in read_features([whole])])
        pca = PCA(min(WIDTH, *some.shape), random_state=0).fit(some)
        # Halfway to whitening, so that the stain and other large differences do not drown the small ones.
        scale = np.maximum(pca.explained_variance_, 1e-6) ** -0.25
        parts = [normalize(pca.transform(part) * scale).astype(np.float16) for part in read_features([whole])]
    finally:
        whole.unlink(missing_ok=True)
    with atomic(file) as partial:
        np.save(partial, np.concatenate(parts))
