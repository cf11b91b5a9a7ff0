"""How often Grad-CAM's peak lies on a planted lesion, for pretrained networks and with random weights.

    python benchmarks/gradcam_lesions.py [NETWORK...]

Each network is frozen, and its last layer is fitted to synthetic images with and without a dark disc.
"""

import sys

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression

from tfcyto.config.schema import ModelSettings
from tfcyto.device import start_keras
from tfcyto.report.overlay import is_empty

SIZE, RADIUS, TRAINED_ON, TESTED_ON = 112, 16, 64, 32
RANDOM_DRAWS = 8
NETWORKS = ("mobilenetv3_large", "resnet18", "resnet50", "densenet121", "vgg16", "vit_small_dinov2")


def planted(random: np.random.Generator, lesions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres = random.integers(RADIUS + 2, SIZE - RADIUS - 2, (len(lesions), 2))
    images = []
    for lesion, centre in zip(lesions, centres, strict=True):
        texture = cv2.resize(random.normal(0, 15, (20, 20, 3)), (SIZE, SIZE))
        image = np.clip(np.array([210, 170, 190]) + texture, 0, 255).astype(np.uint8)
        images.append(cv2.circle(image, centre.tolist(), RADIUS, (80, 50, 130), -1) if lesion else image)
    return np.stack(images), centres


def share_found(maps: np.ndarray, centres: np.ndarray) -> float:
    """A peak counts if its cell of the map overlaps the disc."""
    cell = SIZE / maps.shape[1]
    peaks = (np.array([np.unravel_index(each.argmax(), each.shape)[::-1] for each in maps]) + 0.5) * cell
    gaps = np.linalg.norm(np.maximum(np.abs(peaks - centres) - cell / 2, 0), axis=1)
    return float(np.mean((gaps < RADIUS) & ~np.array([is_empty(each) for each in maps])))


def measure(name: str) -> None:
    from tfcyto.inference.engine import Engine
    from tfcyto.models.network import build_network

    random, labels = np.random.default_rng(0), np.arange(TRAINED_ON) % 2
    network = build_network(ModelSettings(name=name, freeze="backbone"), SIZE, 2)
    features = np.asarray(network.encoder.model(planted(random, labels)[0].astype(np.float32)))
    mean, variance = features.mean(axis=0), features.var(axis=0)
    fitted = LogisticRegression().fit((features - mean) / np.sqrt(variance + 1e-3), labels)
    network.model.get_layer("standardize").set_weights([mean, variance])
    network.model.get_layer("logits").set_weights([fitted.coef_.T * [0, 1], fitted.intercept_ * [0, 1]])

    images, centres = planted(random, np.ones(TESTED_ON))
    engine = Engine(network.model)

    def explain(some: np.ndarray) -> np.ndarray:
        return engine.gradcam(engine.present_weights(), some, np.ones(len(some), int), None)

    trained, untrained = explain(images), []
    # A dark disc stands out even to random filters, for or against the class, so one draw would say little.
    network.encoder.builder.pretrained.clear()
    for seed, some in enumerate(np.split(images, RANDOM_DRAWS)):
        network.reset(seed)
        untrained.append(explain(some))
    shares = [share_found(maps, centres) for maps in (trained, np.concatenate(untrained))]
    print(f"{name}: {shares[0]:.0%} on the lesion, and {shares[1]:.0%} with random weights", flush=True)


if __name__ == "__main__":
    start_keras()
    for name in sys.argv[1:] or NETWORKS:
        measure(name)
