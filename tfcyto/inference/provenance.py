"""Who was trained on whom: which saved models may answer for an image, a patient or a slide."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tfcyto.data.bags import BAG
from tfcyto.data.patient_ids import match_patients
from tfcyto.errors import UserError
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.sources import Member, ModelSource
from tfcyto.ingest.tiling.cut_slides import CutSlide, cut_slide
from tfcyto.iterables import positions


@dataclass(frozen=True)
class Identity:
    """What can tie an image to a study. A nearly blank one is like any other, so only its file can."""

    pixel_hash: str = ""
    blank: bool = False
    file: Path | None = None
    group: str = ""
    block: str | None = None  # if it is known already
    slide: str = ""  # the fingerprint of the slide that it was cut from


@dataclass(frozen=True)
class Selection:
    """The models that answer for an image, and what they know of it."""

    members: tuple[tuple[Member, ...], ...]  # from each source
    key: FitKey | None = None  # the first source's fit whose own rules apply; with none, its study's
    seen: bool = False  # a member was trained on the image or on its patient
    held_out: bool = False  # a study knows the image or its patient, and no member was trained on either
    identity: Identity = field(default=Identity(), compare=False)  # what this selection rests on

    @property
    def familiarity(self) -> tuple[bool, bool]:
        return self.seen, self.held_out


def slide_in(folder: Path) -> CutSlide | None:
    """The slide whose tiles `tfcyto tile` put in this folder. A slide.json from other software says nothing."""
    try:
        return cut_slide(folder)
    except (UserError, LookupError, TypeError, AttributeError):
        return None


def patient_blocks(study: StudyFolder, dataset: str, column: str = "group") -> dict[str, str]:
    """Each patient's block (what the study's splits keep whole), by the id in the data set's own table."""
    images = study.images_of(dataset)
    ids = images[column].str.removeprefix(f"{dataset}/" if dataset else "")
    return dict(zip(ids, images["block"], strict=True))


class StudyIndex:
    """Finds an image's block among those that a study's models could have been trained on."""

    def __init__(self, study: StudyFolder, train_set: str) -> None:
        self._study, self._train_set = study, train_set
        self._known_blocks = frozenset(study.images_of(train_set)["block"])
        images = study.images[study.images["block"].isin(self._known_blocks)]
        self._blocks, self._paths = images["block"].tolist(), images["path"].tolist()
        self._by_hash = images.groupby("pixel_hash").indices
        self._by_group = (
            patient_blocks(study, train_set) if study.record.datasets[train_set].grouped_by else {}
        )
        if study.record.has_bags:
            # Where an input names no patient, its bag's name stands for one.
            self._by_group = patient_blocks(study, train_set, BAG) | self._by_group
        self._by_spelling: dict[str, str | None] = {}
        self.tested_blocks = functools.cache(study.tested_blocks)

    def learn_spellings(self, ids: Iterable[str], exact: bool = False) -> None:
        if new := set(ids) - set(self._by_spelling):
            matches = match_patients(new, self._by_group, exact=exact)
            self._by_spelling |= {
                id_: self._by_group[matches[id_]] if id_ in matches else None for id_ in new
            }

    def block_of(self, image: Identity) -> str | None:
        if image.block in self._known_blocks:
            return image.block
        rows = self._by_hash.get(image.pixel_hash, ())
        if len(rows) and not image.blank:
            return self._blocks[rows[0]]
        if len(rows) and image.file and (block := self._by_file.get(image.file.resolve())):
            return block
        if image.slide and (block := self._by_slide.get(image.slide)) in self._known_blocks:
            return block
        self.learn_spellings([image.group])
        return self._by_spelling[image.group]

    def block_of_slide(self, patient: str, fingerprint: str) -> str | None:
        """The study's table of slides also has the patients who have no labelled tile."""
        slides = self._slides
        listed = match_patients([patient], slides["group"]).get(patient)
        is_theirs = (slides["fingerprint"] == fingerprint) | (slides["group"] == listed)
        return next(iter(slides["block"][is_theirs]), None)

    @functools.cached_property
    def _slides(self) -> pd.DataFrame:
        slides = self._study.whole_slides()
        return slides[slides["dataset"] == self._train_set]

    @functools.cached_property
    def _by_slide(self) -> dict[str, str]:
        return dict(zip(self._slides["fingerprint"], self._slides["block"], strict=True))

    @functools.cached_property
    def _by_file(self) -> dict[Path, str]:
        files = self._study.image_files(self._paths)
        return {file.resolve(): block for file, block in zip(files, self._blocks, strict=True)}


class Provenance:
    def __init__(self, sources: Sequence[ModelSource]) -> None:
        self._sources = sources
        self._indexes = {each: StudyIndex(each.study, each.train_set) for each in sources if each.study}
        self._hashes = {each: frozenset(each.card.training_hashes) for each in sources if each.is_file}
        self._select_folds = functools.cache(self._folds_for)

    def learn_spellings(self, ids: Sequence[str], exact: bool) -> None:
        """Match ids with the studies', which may have other zeros or punctuation. All at once is quicker."""
        for index in self._indexes.values():
            index.learn_spellings(ids, exact)

    def select(self, image: Identity) -> Selection:
        parts = [self._select_from(source, image) for source in self._sources]
        seen, held_out = max(part.familiarity for part in parts)
        return Selection(tuple(part.members[0] for part in parts), parts[0].key, seen, held_out, image)

    def select_by_patient(
        self, images: Sequence[Identity], patients: Sequence[str], exact_ids: bool = False
    ) -> list[Selection]:
        """One image that a study knows gives its patient's other images away."""
        self.learn_spellings([image.group for image in images], exact_ids)
        selections = [self.select(image) for image in images]
        for patient, rows in positions(patients).items():
            known = max((selections[row] for row in rows), key=lambda each: each.familiarity)
            for row in rows:
                if patient and not any(selections[row].familiarity):
                    selections[row] = known
        return selections

    def join(self, selections: Iterable[Selection]) -> Selection:
        """For a whole slide or bag. One image that a study knows gives all of it away."""
        distinct = list(dict.fromkeys(selections))
        if sum(each.held_out for each in distinct) > 1:
            # Its images lie in several folds, as with group: none, so each model has learnt from it.
            members = tuple(each.members for each in self._sources)
            return Selection(members, seen=True, identity=distinct[0].identity)
        return max(distinct, key=lambda each: each.familiarity)

    def block_of(self, image: Identity, fingerprint: str = "") -> str | None:
        """The first source's patient that a tile, or the slide with this fingerprint, is from."""
        index = self._indexes.get(self._sources[0])
        return (index.block_of(image) or index.block_of_slide(image.group, fingerprint)) if index else None

    def threshold_rests_on(self, fingerprint: str) -> bool:
        """A model away from its study cannot set its threshold again without this slide."""
        return any(fingerprint in each.card.threshold_slides for each in self._sources if not each.study)

    def _select_from(self, source: ModelSource, image: Identity) -> Selection:
        index, key = self._indexes.get(source), source.members[0].key
        block = index.block_of(image) if index else None
        if not source.is_file:
            return self._select_folds(source, block)
        seen = image.pixel_hash in self._hashes[source] and not image.blank
        if index and key and block:
            seen = block not in index.tested_blocks(key)
        return Selection((source.members,), key, seen=seen)

    def _folds_for(self, source: ModelSource, block: str | None) -> Selection:
        if block is None:
            return Selection((source.members,))
        tested = self._indexes[source].tested_blocks
        if unaware := tuple(each for each in source.folds or () if each.key and block in tested(each.key)):
            # The study's own thresholds were set on this very patient; each fold's were not.
            return Selection((unaware,), unaware[0].key, held_out=True)
        return Selection((source.members,), seen=True)
