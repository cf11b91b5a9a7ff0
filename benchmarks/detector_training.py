"""Trains the detector that comes with tfcyto, on the reduced copy of CRIC's photographs and nothing else.

TFCYTO_TEST_DATA=... python benchmarks/detector_training.py OUT

To ship the result, copy the weights and the table of slides from the folder OUT to tfcyto/ingest/nuclei/weights/.
"""

import os
import sys
from pathlib import Path

import tfcyto
from tfcyto.ingest.nuclei.detector import SHIPPED

PHOTOGRAPH_MPP = 0.25  # approximate


def main() -> None:
    data = Path(os.environ["TFCYTO_TEST_DATA"], "data", "cric-fields")
    trained = tfcyto.train_detector(
        data / "photos",
        data / "points.csv",
        Path(sys.argv[1], SHIPPED.name),
        from_scratch=True,
        slides_table=data / "slides.csv",
        slide_mpp=PHOTOGRAPH_MPP,
        progress=True,
    )
    print(trained.overview().headline, trained.figures(), f"Threshold: {trained.threshold}", sep="\n")


if __name__ == "__main__":
    main()
