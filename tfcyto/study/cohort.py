"""The images of a study: its data sets as one table, checked, cached, and joined into blocks."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.duplicates import find_duplicates, join_groups
from tfcyto.config.schema import DataSettings, Preprocessing, ValueRange
from tfcyto.data.bags import BAG, bag_table
from tfcyto.data.cache import THUMBNAIL, CachedImages, ImageCache
from tfcyto.data.fields import FIELD_COLUMN
from tfcyto.data.manifest import Manifest, load_manifest
from tfcyto.data.patient_ids import EXACT_IDS_SETTING, are_running_numbers, match_patients
from tfcyto.data.value_range import range_note
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key, text_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

KEPT_TOGETHER = "Each set stays on one side of every split."
SCALE_COLUMNS = ("mpp", "tile_size", "window")


@dataclass(frozen=True, kw_only=True)
class Cohort:
    manifests: dict[str, Manifest]
    images: pd.DataFrame  # as StudyFolder.images
    excluded: pd.DataFrame
    facts: pd.DataFrame
    pixels: dict[Preprocessing, CachedImages]
    duplicates: list[np.ndarray]
    notes: list[str]

    @property
    def classes(self) -> list[str]:
        return next(iter(self.manifests.values())).classes

    @property
    def positive(self) -> str | None:
        return next(iter(self.manifests.values())).positive

    @property
    def files(self) -> list[Path]:
        return [file for manifest in self.manifests.values() for file in manifest.files]

    @property
    def has_bags(self) -> bool:
        return next(iter(self.manifests.values())).bag_column is not None

    @functools.cached_property
    def examples(self) -> pd.DataFrame:
        """What is split, learnt from and predicted: images or bags, with path (a name), label, group and block."""
        return bag_table(self.images) if self.has_bags else self.images

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each example's class, as a position in `classes`."""
        return pd.Index(self.classes).get_indexer(self.examples["label"]).astype(np.int64)

    def scale_of(self, dataset: str) -> dict[str, str]:
        """The scale or window that `tile` or `slices` recorded, which a saved model carries."""
        table = self.manifests[dataset].table
        scale = {}
        for name in SCALE_COLUMNS:
            if (heading := find_column(table, name)) is None:
                continue
            values = table[heading]
            if name != "window":
                values = pd.to_numeric(values.str.replace(",", "."), errors="coerce").map("{:.10g}".format)
            if values.nunique() == 1 and values.iloc[0] not in ("", "nan"):
                scale[name] = values.iloc[0]
        return scale


def in_dataset(table: pd.DataFrame, dataset: str) -> np.ndarray:
    """Marks a data set's rows. A study's only data set has no name, and all the rows."""
    return (table["dataset"] == dataset).to_numpy() if dataset else np.ones(len(table), bool)


def load_manifests(datasets: dict[str, DataSettings]) -> dict[str, Manifest]:
    manifests = {name: load_manifest(settings) for name, settings in datasets.items()}
    (first_name, first), *others = manifests.items()
    for name, other in others:
        if bool(other.bag_column) != bool(first.bag_column):
            raise UserError(
                f"Only one of the data sets '{first_name}' and '{name}' has bags. Set data.bag for all of them."
            )
        if _class_keys(other) != _class_keys(first):
            raise UserError(
                f"The data sets need the same classes and positive class, but '{first_name}' has "
                f"{some_of(first.classes)} ({first.positive}) and '{name}' has {some_of(other.classes)} "
                f"({other.positive}). Map each set's labels with its own `classes`."
            )
    for pair in itertools.combinations(manifests, 2):
        _check_shared_ids({name: manifests[name] for name in pair}, [datasets[name] for name in pair])
    return manifests


def _class_keys(manifest: Manifest) -> tuple[list[str], str]:
    return sorted(map(spelling_key, manifest.classes)), spelling_key(manifest.positive or "")


def people(manifests: dict[str, Manifest]) -> pd.Series:
    """For each image of the cohort, who it is from. Two data sets cut from one table share its patients."""
    ids = [f"{each.source.resolve()}/" + each.table["group"] for each in manifests.values()]
    return pd.concat(ids, ignore_index=True)


def kept_together(manifests: dict[str, Manifest]) -> list[np.ndarray]:
    """Each manifest's `together`, as rows of the cohort."""
    sets, start = [], 0
    for manifest in manifests.values():
        sets += [start + rows for rows in manifest.together]
        start += len(manifest.table)
    return sets


def _check_shared_ids(pair: dict[str, Manifest], settings: list[DataSettings]) -> None:
    """An id in two data sets may be one person, who would be trained on in one and tested on in the other."""
    (name, one), (other_name, other) = pair.items()
    if {one.grouped_by, other.grouped_by} & {None, FIELD_COLUMN}:
        return
    ids, other_ids = (each.table["group"].unique() for each in (one, other))
    shared = match_patients(ids, other_ids)
    respelt = {a: b for a, b in shared.items() if text_key(a) != text_key(b)}
    one_table = one.source.resolve() == other.source.resolve()
    doubtful = respelt if one_table or all(map(are_running_numbers, (ids, other_ids))) else shared
    never_trained = all(getattr(each, "test_only", False) for each in settings)
    if doubtful and not never_trained and not any(each.exact_ids for each in settings):
        listed = some_of((repr(a) if a == b else f"{a!r} and {b!r}" for a, b in sorted(doubtful.items())), 3)
        raise UserError(
            f"The data sets '{name}' ({one.source}) and '{other_name}' ({other.source}) share "
            f"{count(len(doubtful), 'patient id')}: {listed}. If these are the same people, a model would be "
            f"tested on patients that it was trained on: remove them from one set. If they are different "
            f"people, {EXACT_IDS_SETTING}."
        )
    if shared and not one_table:
        one.notes.append(
            f"{count(len(shared), 'patient id')} also occur in {other_name}, and are taken to be different people."
        )


def load_cohort(
    manifests: dict[str, Manifest],
    cache: ImageCache,
    preprocessings: Sequence[Preprocessing],
    value_range: ValueRange | None = None,
) -> Cohort:
    spelling = {spelling_key(name): name for name in next(iter(manifests.values())).classes}
    table = pd.concat(
        [_named(each.table, name, bool(each.bag_column)) for name, each in manifests.items()],
        ignore_index=True,
    ).fillna("")
    table["label"] = table["label"].map(lambda label: spelling[spelling_key(label)])
    excluded = pd.concat(
        [_named(each.excluded, name)[["path", "reason", "value"]] for name, each in manifests.items()]
    )
    notes = [f"{name}: {note}" if name else note for name, each in manifests.items() for note in each.notes]
    if len(excluded):
        reasons = (f"{why} ({number:,})" for why, number in excluded["reason"].value_counts().items())
        notes.append(f"Left out, and listed in excluded.csv: {some_of(reasons, 8)}.")

    files = [file for manifest in manifests.values() for file in manifest.files]
    thumbnail = THUMBNAIL.with_range(value_range)
    facts, pixels = cache.load(files, [thumbnail, *preprocessings])
    pixels[THUMBNAIL] = pixels[thumbnail]  # the audit's, whatever their range
    if value_range:
        notes.append(range_note(value_range))
    duplicates = find_duplicates(facts, pixels[THUMBNAIL])
    blocks = join_groups(people(manifests), duplicates + kept_together(manifests))
    table.insert(3, "block", table["group"].groupby(blocks).transform("min"))
    table.insert(4, "pixel_hash", facts["pixel_hash"])
    for name, manifest in manifests.items():
        if manifest.grouped_by is None and not manifest.bag_column:
            own = in_dataset(table, name)
            table.loc[own, "group"] = table[own].groupby("block")["path"].transform("min")
    return Cohort(
        manifests=manifests,
        images=table,
        excluded=excluded,
        facts=facts,
        pixels=pixels,
        duplicates=duplicates,
        notes=notes + _cautions(manifests, facts, duplicates),
    )


def fingerprint(table: pd.DataFrame) -> str:
    digest = hashlib.sha256()
    for row in table[["path", "pixel_hash", "label", "group"]].itertuples(index=False):
        digest.update("\0".join(row).encode() + b"\n")
    return digest.hexdigest()[:32]


def _named(table: pd.DataFrame, dataset: str, has_bags: bool = False) -> pd.DataFrame:
    if not dataset:
        return table
    prefixed = {
        column: f"{dataset}/" + table[column]
        for column in ("path", "group", *([BAG] if has_bags else []))
        if column in table
    }
    return table.assign(**prefixed, dataset=dataset)


def _cautions(manifests: dict[str, Manifest], facts: pd.DataFrame, duplicates: list[np.ndarray]) -> list[str]:
    notes = []
    if duplicates:
        notes.append(
            f"{count(sum(map(len, duplicates)), 'image')} are copies of one another, in "
            f"{count(len(duplicates), 'set')}. {KEPT_TOGETHER}"
        )
    if blank := int(facts["blank"].sum()):
        notes.append(f"Nearly blank, and kept: {count(blank, 'image')}.")
    for name, manifest in manifests.items():
        if manifest.grouped_by is None:
            notes.append(
                f"{name or 'The data'} has group: none. The results hold for new patients only if every image "
                "is from a different patient."
            )
    return notes
