"""What changes in a study's settings when its data are feature files, and not images."""

from dataclasses import replace

from tfcyto.config.schema import Arm, Augment, DataSettings, ModelSettings, Preprocessing
from tfcyto.config.study_file import Study
from tfcyto.data.feature_files import is_feature_file
from tfcyto.data.manifest import Manifest
from tfcyto.errors import UserError
from tfcyto.iterables import positions
from tfcyto.models.card import GIVEN_FEATURES
from tfcyto.wording import some_of


def lists_feature_files(manifests: dict[str, Manifest]) -> bool:
    kinds = {is_feature_file(file): file for each in manifests.values() for file in each.files}
    if len(kinds) > 1:
        raise UserError(
            f"The data has both feature files, such as {kinds[True]}, and images, such as {kinds[False]}. A study "
            "can use only one kind."
        )
    if True in kinds and not (first := next(iter(manifests.values()))).bag_column:
        raise UserError(
            f"{first.source} lists feature files, which hold many tiles each. That needs a study of bags: use "
            "--config slide_labels.yaml, or set data.bag to auto."
        )
    return True in kinds


def without_encoders(study: Study) -> Study:
    """The study without the settings that need images, so that its record states only what was done."""
    arms = {name: _without_encoder(arm) for name, arm in study.arms.items()}
    names = list(arms)
    for same in positions(arm.model_dump_json() for arm in arms.values()).values():
        if len(same) > 1:
            raise UserError(
                f"On feature files, the arms {some_of(repr(names[at]) for at in same)} would be the same, because "
                "the features are already computed. Arms can differ in model.pooling, model.dropout, or train "
                "settings other than train.augment."
            )
    if names == [study.arms[names[0]].model.name] and not study.settings.compare.baseline:
        arms = {GIVEN_FEATURES: arms[names[0]]}
    return replace(study, arms=arms)


def _without_encoder(arm: Arm) -> Arm:
    kept = arm.model.model_dump(include={"dropout", "pooling"})
    return Arm(
        data=Preprocessing.from_settings(DataSettings()),
        model=ModelSettings(name=GIVEN_FEATURES, weights="none", freeze="backbone", **kept),
        train=arm.train.model_copy(update={"augment": Augment(), "precision": "float32"}),
    )
