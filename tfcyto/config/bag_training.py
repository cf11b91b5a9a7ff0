"""The numbers of a bag study that follow from its settings. Training uses them, and the report states them."""

import statistics
from collections.abc import Iterable

from tfcyto.config.schema import Arm

# A study's `topk` takes a share of a large bag, because the mean of a fixed number grows with the bag's size.
TOP_IMAGES, TOP_SHARE = 3, 0.02
# The defaults of train.bag_size: the most that are drawn from one bag, and from all of a step's bags together.
FEATURES_DRAWN, IMAGES_IN_A_STEP = 512, 128


def trains_on_features(arm: Arm) -> bool:
    return arm.model.freeze == "backbone" and not arm.train.augment.active


def draw_size(arm: Arm, bag_sizes: Iterable[int]) -> int:
    """How many images a training step draws from each of its bags."""
    most = FEATURES_DRAWN if trains_on_features(arm) else max(2, IMAGES_IN_A_STEP // arm.train.batch_size)
    return arm.train.bag_size or min(int(statistics.median(bag_sizes)), most)
