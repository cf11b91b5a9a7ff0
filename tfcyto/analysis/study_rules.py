"""The rules that go with a study's models: each fold's own, and those for new patients."""

import functools

import numpy as np

from tfcyto.analysis.cross_fitting import GROUP, IMAGE, CrossFitted, patient_start
from tfcyto.analysis.evidence import Fit, Tested, grade_indices
from tfcyto.analysis.held_out_slides import HeldOutSlides, slide_start
from tfcyto.analysis.rule import Rule, Rules
from tfcyto.analysis.study_fits import StudyFits, study_grades
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import VALIDATION_PREDICTIONS, StudyFolder, read_rows


class StudyRules:
    """Of one arm and training set, from its held-out predictions in every repeat or in one."""

    def __init__(
        self,
        folder: StudyFolder,
        arm: str,
        train_set: str = "",
        aggregate: str | None = None,
        repeat: int | None = None,
    ) -> None:
        self._folder, self._arm, self._train_set, self._repeat = folder, arm, train_set, repeat
        self._aggregate = aggregate or folder.record.settings.data.aggregate
        self._target = folder.record.arms[arm].train.target_sensitivity
        self.slides = HeldOutSlides(folder, arm, train_set)
        self.of = functools.cache(self._of)

    def _of(self, key: FitKey | None = None) -> Rules:
        """For a fit's own test patients. With no fit, or the final one, for new patients."""
        place, fits = key and (key.repeat, key.fold), self._crossed.tested.fits
        fit = next((each for each in fits if (each.repeat, each.fold) == place and each.repeat), None)
        if not fits:
            return Rules(target=self._target, patient=self._start)
        image = self._crossed.rule(IMAGE, fit)
        patient = self._start and self._crossed.several_images and self._crossed.rule(GROUP, fit)
        return Rules(target=self._target, image=image, patient=patient or self._start)

    def with_slides(self, key: FitKey | None = None) -> Rules:
        """Also with the rule for whole slides, which takes longer to set."""
        record = self._folder.record
        if record.positive is None:
            return self.of(key)
        start = slide_start(record.classes, [record.positive], self._aggregate, self.of(key).patient)
        rule = self.slides.rule(start, self.slides.tested_by(key))
        return self.of(key).model_copy(update={"slide": rule if rule.has_threshold else None})

    @functools.cached_property
    def _crossed(self) -> CrossFitted:
        fits, own = StudyFits.as_stored(self._folder), (self._train_set,) * 2 if self._train_set else ()
        tested = fits.of_arm(self._arm, self._repeat).get(own, Tested([]))
        return CrossFitted(tested if tested.fits else Tested(self._final_validation(fits)), self._aggregate)

    def _final_validation(self, fits: StudyFits) -> list[Fit]:
        file = self._folder.fit_folder(FitKey(arm=self._arm, repeat=0, fold=0)) / VALIDATION_PREDICTIONS
        return fits.read(read_rows(file)) if file.is_file() else []

    @functools.cached_property
    def _start(self) -> Rule | None:
        """None if the study had one image of each patient, and so knows nothing of patients with several."""
        record, own = self._folder.record, self._folder.images_of(self._train_set)
        if record.datasets[self._train_set].grouped_by is None or own["group"].is_unique:
            return None
        mixed = bool(np.any(own.groupby("group")["label"].nunique() > 1))
        positive = record.classes.index(record.positive) if record.positive else None
        grades = grade_indices(study_grades(record), record.classes)
        return patient_start(len(record.classes), positive, grades, self._aggregate, mixed)
