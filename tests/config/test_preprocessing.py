import numpy as np
import pytest

from tfcyto.config.schema import ImageSettings, Preprocessing
from tfcyto.config.study_file import read_study_file
from tfcyto.data.images import describe_preprocessing, preprocess

PLAIN = Preprocessing(image_size=32)
# A new field needs a value here, other than its default.
CHANGED = {"image_size": 48, "equalize": "clahe", "stain": "reinhard", "value_range": (0, 4095)}


@pytest.mark.parametrize("field", Preprocessing.model_fields)
def test_every_field_changes_the_pixels_their_key_and_the_recipe_for_export(field):
    changed = PLAIN.model_copy(update={field: CHANGED[field]})
    pixels = np.random.default_rng(0).integers(0, 16384, (40, 40, 3), np.uint16)
    assert not np.array_equal(preprocess(pixels, changed), preprocess(pixels, PLAIN))
    assert changed.key != PLAIN.key
    assert describe_preprocessing(changed) != describe_preprocessing(PLAIN)


@pytest.mark.parametrize("field", ImageSettings.model_fields)
def test_every_setting_reaches_an_arm(field):
    study = read_study_file(None, [f"arms.a.data.{field}={CHANGED[field]}"]).resolve()
    assert getattr(study.arms["a"].data, field) == CHANGED[field]


def test_a_new_field_gets_its_own_cache_and_todays_keep_theirs():
    class Blurred(Preprocessing):
        blur: int = 0

    assert len({PLAIN.key, Blurred(image_size=32).key, Blurred(image_size=32, blur=1).key}) == 3
    assert (PLAIN.key, Preprocessing(**CHANGED | {"stain": "none"}).key) == (
        "32px-none",
        "48px-clahe-0to4095",
    )
