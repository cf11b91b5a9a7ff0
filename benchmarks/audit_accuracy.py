"""How many planted copies the audit finds in the real sets, and how often a probe flags shuffled labels.

TFCYTO_TEST_DATA=FOLDER python benchmarks/audit_accuracy.py
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.audit.appearance import measure
from tfcyto.audit.duplicates import find_duplicates, join_groups
from tfcyto.audit.probes import run_probes
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.data.sources import read_source

SETS = {"herlev/labels.csv": "group", "cric/labels.csv": "group", "covid-ct/labels.csv": "patient"}
SETS["sars-cov-2-ct"] = "path"
PLANTED, SHUFFLES = 400, 50


def resized(image, rng):
    scale = 2 ** rng.uniform(-1, 1)
    return image.resize([round(side * scale) for side in image.size], int(rng.choice([1, 2, 3])))


def cropped(image, rng):
    cut = rng.uniform(0, 0.15, (2, 2)) * image.size
    return image.crop((*cut[0], *(image.size - cut[1])))


def turned(image, rng):
    """With black, white or reflected corners."""
    turn = cv2.getRotationMatrix2D((image.width / 2, image.height / 2), rng.uniform(-15, 15), 1)
    corners = [{}, {"borderValue": (255,) * 3}, {"borderMode": cv2.BORDER_REFLECT}][rng.integers(3)]
    return Image.fromarray(cv2.warpAffine(np.asarray(image), turn, image.size, **corners))


def plant(change, file, out, rng):
    """Changed, then saved at a JPEG quality of 50 to 95 and in one of the eight orientations."""
    image, turn = change(Image.open(file), rng), int(rng.integers(8))
    (image if turn == 7 else image.transpose(turn)).save(out, quality=int(rng.integers(50, 96)))
    return out


def share_found(change, files, folder, rng):
    originals = rng.choice(len(files), PLANTED, replace=False)
    copies = [plant(change, files[at], folder / f"{at}.jpg", rng) for at in originals]
    facts, pixels = ImageCache().load([*files, *copies], [THUMBNAIL])
    blocks = join_groups(pd.Series(range(len(facts))), find_duplicates(facts, pixels[THUMBNAIL]))
    return np.mean(blocks[originals] == blocks[len(files) :])


def false_flags(rows, files, rng, most_groups=None):
    """The number of audits with any flag, when each group is given another group's label."""
    facts, pixels = ImageCache().load(files, [THUMBNAIL])
    whole = measure(pixels[THUMBNAIL], np.arange(len(files)), np.full(len(files), -1), 0)
    labels, flagged = rows.groupby("block")["label"].first(), []
    for _ in range(SHUFFLES):
        shuffled = pd.Series(rng.permutation(labels), labels.index)
        kept = (
            shuffled.groupby(shuffled).sample(most_groups // 2, random_state=rng) if most_groups else shuffled
        )
        at = np.flatnonzero(rows["block"].isin(kept.index))
        table = rows.iloc[at][["block"]].assign(label=rows["block"].iloc[at].map(kept))
        appearance = replace(whole, border=whole.border[at], brightness=whole.brightness[at])
        flagged.append(any(probe.flagged for probe in run_probes("", table, facts.iloc[at], appearance)))
    return sum(flagged)


with tempfile.TemporaryDirectory() as scratch:
    os.environ["TFCYTO_CACHE"] = scratch
    for path, group in SETS.items():
        source, rng = (
            read_source(Path(os.environ["TFCYTO_TEST_DATA"]) / "data" / path),
            np.random.default_rng(1),
        )
        rows, files = source.rows.assign(block=source.rows[group]), source.files(source.rows["path"])
        flags = {groups or "all": false_flags(rows, files, rng, groups) for groups in (None, 24, 8)}
        print(f"{path}: of {PLANTED} planted copies of each kind,")
        for change in (resized, cropped, turned):
            print(f"  {change.__name__}: {share_found(change, files, Path(scratch), rng):.1%} found")
        print(f"  Audits with a flag in {SHUFFLES} shuffles, by number of groups: {flags}", flush=True)
