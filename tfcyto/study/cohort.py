"""The images of a study: its data sets as one table, checked, cached, and joined into blocks."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.audit.duplicates import find_duplicates, join_groups
from tfcyto.config.schema import DataSettings, Preprocessing, ValueRange
from tfcyto.data.bags import BAG, bag_noun, bag_table
from tfcyto.data.cache import THUMBNAIL, CachedImages, ImageCache
from tfcyto.data.colour import are_grey
from tfcyto.data.feature_files import FeatureRows, read_feature_files
from tfcyto.data.fields import FIELD_COLUMN
from tfcyto.data.manifest import Manifest, load_manifest
from tfcyto.data.patient_ids import EXACT_IDS_SETTING, are_running_numbers, match_patients
from tfcyto.data.value_range import range_note
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import TILES, feature_bag_table
from tfcyto.iterables import positions
from tfcyto.spelling import spelling_key, text_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

KEPT_TOGETHER = "Each set stays on one side of every split."
COLOUR_SAMPLE = 500  # images
SCALE_COLUMNS = ("mpp", "tile_size", "window")


@dataclass(frozen=True, kw_only=True)
class Cohort:
    manifests: dict[str, Manifest]
    images: pd.DataFrame  # as StudyFolder.images
    excluded: pd.DataFrame
    facts: pd.DataFrame
    pixels: dict[Preprocessing, CachedImages] = field(default_factory=dict)
    duplicates: list[np.ndarray]
    notes: list[str]
    features: FeatureRows | None = None  # feature files, in place of images. Each is one row of `images`

    @property
    def classes(self) -> list[str]:
        return next(iter(self.manifests.values())).classes

    @property
    def positive(self) -> str | None:
        return next(iter(self.manifests.values())).positive

    @property
    def files(self) -> list[Path]:
        return _files_of(self.manifests)

    @property
    def has_bags(self) -> bool:
        return next(iter(self.manifests.values())).bag_column is not None

    @functools.cached_property
    def examples(self) -> pd.DataFrame:
        """What is split, learnt from and predicted: images or bags, with path (a name), label, group and block."""
        if self.features:
            return feature_bag_table(self.images)
        return bag_table(self.images) if self.has_bags else self.images

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each example's class, as a position in `classes`."""
        return pd.Index(self.classes).get_indexer(self.examples["label"]).astype(np.int64)

    @property
    def nouns(self) -> tuple[str, str]:
        """What messages call one example, and one group: such as image and patient, or slide and patient."""
        examples = {
            bag_noun(each.bag_column) if each.bag_column else "image" for each in self.manifests.values()
        }
        example = examples.pop() if len(examples) == 1 else "bag"
        groups = {
            _group_noun(each.grouped_by) if each.grouped_by else example for each in self.manifests.values()
        }
        return example, groups.pop() if len(groups) == 1 else "patient"

    def has_colour(self) -> bool:
        sample = np.linspace(0, len(self.images) - 1, min(len(self.images), COLOUR_SAMPLE)).astype(int)
        return not are_grey(self.pixels[THUMBNAIL][sample])

    def describe(self) -> str:
        """How many there are of everything, where the patients are named, and which class is positive."""
        example, group = self.nouns
        held = count(len(self.features), "tile") if self.features else count(len(self.images), "image")
        if self.has_bags and example != group:
            held += f" in {count(len(self.examples), example)}"
        if group != "image":
            held += f" from {count(self.images['group'].nunique(), group)}"
        if sources := dict.fromkeys(filter(None, (each.grouped_by for each in self.manifests.values()))):
            held += f" (identified by {some_of(map(repr, sources))})"
        sizes = self.examples["label"].value_counts()
        classes = (
            f"{name} {sizes[name]:,}" + " (the positive class)" * (name == self.positive)
            for name in self.classes
        )
        return f"{held}. {example.capitalize()}s by class: {', '.join(classes)}."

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


def _group_noun(grouped_by: str) -> str:
    noun = "field" if grouped_by == FIELD_COLUMN else bag_noun(grouped_by)
    return "patient" if noun == "bag" else noun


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
            f"Some patient ids ({len(shared):,}) also occur in '{other_name}'. They are treated as different people."
        )


def load_cohort(
    manifests: dict[str, Manifest],
    cache: ImageCache,
    preprocessings: Sequence[Preprocessing],
    value_range: ValueRange | None = None,
) -> Cohort:
    thumbnail = THUMBNAIL.with_range(value_range)
    facts, pixels = cache.load(_files_of(manifests), [thumbnail, *preprocessings])
    pixels[THUMBNAIL] = pixels[thumbnail]  # the audit's, whatever their range
    duplicates = find_duplicates(facts, pixels[THUMBNAIL])
    notes = [range_note(value_range)] if value_range else []
    notes += _copies_note(duplicates, "image")
    if blank := int(facts["blank"].sum()):
        notes.append(f"The study includes {count(blank, 'nearly blank image')}.")
    return replace(_join(manifests, facts, duplicates, notes), pixels=pixels)


def load_feature_cohort(manifests: dict[str, Manifest]) -> Cohort:
    advice = "Compute their features again, or list them under data.exclude."
    features = read_feature_files(_files_of(manifests), advice)
    hashes = [file.digest for file in features.files]
    duplicates = [np.array(rows) for rows in positions(hashes).values() if len(rows) > 1]
    notes = [
        f"The study learns from feature files, with {features.width:,} features for each tile. No network is "
        "downloaded or run, so model.name, data.image_size and train.augment are not used.",
        "Feature files have no pixels. The audit checks only the bags' sizes, and copies are found only if "
        "their features are identical.",
        *_copies_note(duplicates, "feature file"),
    ]
    cohort = _join(manifests, pd.DataFrame({"pixel_hash": hashes}), duplicates, notes)
    table = cohort.images.rename(columns={TILES: f"source_{TILES}"})
    table[TILES] = [str(len(file)) for file in features.files]
    return replace(cohort, images=table, features=features)


def _join(
    manifests: dict[str, Manifest], facts: pd.DataFrame, duplicates: list[np.ndarray], on_files: list[str]
) -> Cohort:
    """The data sets as one cohort, without their pixels. `on_files` are the notes from reading the files."""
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
        notes.append(f"Files are left out for these reasons: {some_of(reasons, 8)}.")
    notes += on_files

    blocks = join_groups(people(manifests), duplicates + kept_together(manifests))
    table.insert(3, "block", table["group"].groupby(blocks).transform("min"))
    table.insert(4, "pixel_hash", facts["pixel_hash"])
    for name, manifest in manifests.items():
        if manifest.grouped_by:
            continue
        example = bag_noun(manifest.bag_column) if manifest.bag_column else "image"
        notes.append(
            f"{name or 'The data'} has group: none. The results hold for new patients only if every {example} "
            "is from a different patient."
        )
        if not manifest.bag_column:
            own = in_dataset(table, name)
            table.loc[own, "group"] = table[own].groupby("block")["path"].transform("min")
    return Cohort(
        manifests=manifests, images=table, excluded=excluded, facts=facts, duplicates=duplicates, notes=notes
    )


def _files_of(manifests: dict[str, Manifest]) -> list[Path]:
    return [file for manifest in manifests.values() for file in manifest.files]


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


def _copies_note(duplicates: list[np.ndarray], noun: str) -> list[str]:
    copies, sets = count(sum(map(len, duplicates)), noun), count(len(duplicates), "set")
    return [f"{copies} are copies of one another, in {sets}. {KEPT_TOGETHER}"] if duplicates else []
