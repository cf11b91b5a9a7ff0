"""How many planted copies the audit finds in the real sets, and how often a probe flags shuffled labels.

TFCYTO_TEST_DATA=FOLDER python benchmarks/audit_accuracy.py
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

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


def plant(file, out, rng):
    """Resized by 0.5 to 2, saved at a JPEG quality of 50 to 95, and in one of the eight orientations."""
    image, scale = Image.open(file), 2 ** rng.uniform(-1, 1)
    image = image.resize([round(side * scale) for side in image.size], int(rng.choice([1, 2, 3])))
    turn = int(rng.integers(8))
    (image if turn == 7 else image.transpose(turn)).save(out, quality=int(rng.integers(50, 96)))
    return out


def share_found(files, folder, rng):
    originals = rng.choice(len(files), PLANTED, replace=False)
    copies = [plant(files[at], folder / f"{at}.jpg", rng) for at in originals]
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
        print(f"{path}: {share_found(files, Path(scratch), rng):.1%} of {PLANTED} planted copies found.")
        print(f"  Audits with a flag in {SHUFFLES} shuffles, by number of groups: {flags}", flush=True)
