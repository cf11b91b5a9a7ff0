"""How many inputs a model marks as unfamiliar: its own held-out patients, other data sets, and altered copies.

    python benchmarks/unfamiliar.py STUDY FOLDER... [--most 1000]

STUDY is a k-fold study of images. Its own images, and their altered copies, are judged by the fold that held them out.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import tfcyto
from tfcyto.data.images import IMAGE_SUFFIXES, list_files, read_image
from tfcyto.folder.study_folder import StudyFolder


def turn_hue(image: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 30) % 180  # OpenCV counts in units of two degrees
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def zoom_twice(image: np.ndarray) -> np.ndarray:
    top, left = image.shape[0] // 4, image.shape[1] // 4
    return image[top:-top, left:-left]


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "held out": lambda image: image,
    "held out, hue turned by 60°": turn_hue,
    "held out, zoomed twice": zoom_twice,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--most", type=int, default=1000, help="images of each set, drawn at random")
    options = parser.parse_args()
    predictor, study = tfcyto.load_predictor(options.study), StudyFolder(options.study)

    def report(name: str, images: list[np.ndarray], patients: list[str] | None = None) -> None:
        marks = predictor.unfamiliar(predictor.batch(images, patients))
        print(f"| {name} | {len(images):,} | {np.mean(marks):.1%} |", flush=True)

    own = study.images.sample(frac=1, random_state=0).head(options.most)
    images = list(map(read_image, study.image_files(own["path"])))
    for name, change in CHANGES.items():
        report(name, list(map(change, images)), list(own["group"]))
    for folder in options.folders:
        files = [file for file in list_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
        drawn = np.random.default_rng(0).permutation(len(files))[: options.most]
        report(folder.name, [read_image(files[at]) for at in drawn])


if __name__ == "__main__":
    main()
