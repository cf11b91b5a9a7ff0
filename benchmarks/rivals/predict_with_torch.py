"""Inference as a practised PyTorch user would write it: inference_mode, channels-last and DataLoader workers.

predict_with_torch.py predict MODEL SIZE FOLDER OUT.csv
predict_with_torch.py embed MODEL SIZE FOLDER OUT.npy
predict_with_torch.py screen MODEL SIZE SLIDE OUT.csv [TILE_SIZE [MPP]]

The classifier is the pretrained network with a new head, which takes as long as a trained one.
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN = 255 * torch.tensor([0.485, 0.456, 0.406], device=DEVICE)[:, None, None]
STD = 255 * torch.tensor([0.229, 0.224, 0.225], device=DEVICE)[:, None, None]
TIMM_NAMES = {
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "vit_small_dinov2": "vit_small_patch14_dinov2.lvd142m",
}
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}
BATCH = 32
WORKERS = min(8, max(1, (os.cpu_count() or 1) // 2))
GLASS_ABOVE, LEAST_TISSUE, MASK_PIXELS = 220, 0.02, 8


def resized(image: Image.Image, size: int) -> np.ndarray:
    return np.array(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


class Files(Dataset):
    def __init__(self, folder: str, size: int) -> None:
        self.names = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES)
        self.size = size

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: int) -> np.ndarray:
        return resized(Image.open(self.names[at]), self.size)


class Tiles(Dataset):
    """The tiles of a grid that are not empty glass on a thumbnail."""

    def __init__(self, path: str, size: int, tile_size: int, mpp: float) -> None:
        import openslide

        self.slide, self.size = openslide.OpenSlide(path), size
        extent = round(tile_size * mpp / float(self.slide.properties[openslide.PROPERTY_NAME_MPP_X]))
        self.level = self.slide.get_best_level_for_downsample(1.01 * extent / tile_size)
        self.side = round(extent / self.slide.level_downsamples[self.level])
        columns, rows = (length // extent for length in self.slide.dimensions)
        shape = columns * MASK_PIXELS, rows * MASK_PIXELS
        stained = np.asarray(self.slide.get_thumbnail(shape).resize(shape)).min(axis=2) < GLASS_ABOVE
        shares = stained.reshape(rows, MASK_PIXELS, columns, MASK_PIXELS).mean(axis=(1, 3))
        self.names = [(int(x) * extent, int(y) * extent) for y, x in np.argwhere(shares >= LEAST_TISSUE)]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: int) -> np.ndarray:
        return resized(self.slide.read_region(self.names[at], self.level, (self.side, self.side)), self.size)


@torch.inference_mode()
def run(name: str, images: Files | Tiles, classes: int) -> torch.Tensor:
    """With no classes, timm gives the pooled features."""
    options = {"img_size": images.size} if name.startswith("vit") else {}
    model = timm.create_model(TIMM_NAMES.get(name, name), pretrained=True, num_classes=classes, **options)
    model = model.eval().to(DEVICE, memory_format=torch.channels_last)
    outputs = []
    for pixels in DataLoader(images, BATCH, num_workers=WORKERS, pin_memory=DEVICE == "cuda"):
        # Permuted so, the pixels are channels-last already.
        batch = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2).float()
        outputs.append(model(batch.sub_(MEAN).div_(STD)))
    return torch.cat(outputs).cpu()


def classify(name: str, images: Files | Tiles, out: str) -> None:
    probabilities = run(name, images, 2).softmax(1)[:, 1]
    with Path(out).open("w", newline="") as file:
        csv.writer(file).writerows(zip(images.names, probabilities.tolist(), strict=True))
    print(f"{len(images)} images")


def predict(name: str, size: str, folder: str, out: str) -> None:
    classify(name, Files(folder, int(size)), out)


def embed(name: str, size: str, folder: str, out: str) -> None:
    images = Files(folder, int(size))
    np.save(out, run(name, images, 0).numpy())
    print(f"{len(images)} images")


def screen(name: str, size: str, slide: str, out: str, tile_size: str = "256", mpp: str = "0.5") -> None:
    classify(name, Tiles(slide, int(size), int(tile_size), float(mpp)), out)


if __name__ == "__main__":
    {"predict": predict, "embed": embed, "screen": screen}[sys.argv[1]](*sys.argv[2:])
