"""The rules that go with a study's models: each fold's own, and those for new patients."""

import functools

import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.cross_fitting import GROUP, IMAGE, CrossFitted
from tfcyto.analysis.held_out_slides import HeldOutSlides
from tfcyto.analysis.pooling import has_mixed_labels
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.rule import Rule, Rules
from tfcyto.analysis.study_fits import StudyFits
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import VALIDATION_PREDICTIONS, StudyFolder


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
        self._scheme = ClassScheme.of_study(folder.record)
        self.slides = HeldOutSlides(folder, arm, train_set)
        self.of = functools.cache(self._of)

    def _of(self, key: FitKey | None = None) -> Rules:
        """For a fit's own test patients. With no fit, or the final one, for new patients."""
        fit = self._crossed.predictions.find(key.repeat, key.fold) if key and key.repeat else None
        if not self._crossed.predictions.fits:
            return Rules(target=self._target, patient=self._start)
        image = self._crossed.rule(IMAGE, fit)
        patient = self._start and self._crossed.several_images and self._crossed.rule(GROUP, fit)
        return Rules(target=self._target, image=image, patient=patient or self._start)

    def with_slides(self, key: FitKey | None = None) -> Rules:
        """Also with the rule for whole slides, which takes longer to set."""
        record = self._folder.record
        if record.positive is None:
            return self.of(key)
        start = Rule.for_slides(record.classes, [record.positive], self._aggregate, self.of(key).patient)
        rule = self.slides.rule(start, self.slides.tested_by(key))
        return self.of(key).model_copy(update={"slide": rule if rule.has_threshold else None})

    @functools.cached_property
    def _crossed(self) -> CrossFitted:
        fits, own = StudyFits(self._folder), (self._train_set,) * 2 if self._train_set else ()
        tested = fits.of_arm(self._arm, self._repeat).get(own, ArmPredictions([]))
        tested = tested if tested.fits else ArmPredictions(self._final_validation(fits))
        return CrossFitted(tested, self._scheme, self._aggregate)

    def _final_validation(self, fits: StudyFits) -> list[Predictions]:
        key = FitKey(arm=self._arm, repeat=0, fold=0)
        stored = (self._folder.fit_folder(key) / VALIDATION_PREDICTIONS).is_file()
        return fits.read(self._folder.fit_predictions(key, validation=True)) if stored else []

    @functools.cached_property
    def _start(self) -> Rule | None:
        """None if the study had one image of each patient, and so knows nothing of patients with several."""
        record, own = self._folder.record, self._folder.images_of(self._train_set)
        if record.datasets[self._train_set].grouped_by is None or own["group"].is_unique:
            return None
        mixed = has_mixed_labels(self._scheme.indices(own["label"]), pd.factorize(own["group"])[0])
        return Rule.for_patients(self._scheme, self._aggregate, mixed)
