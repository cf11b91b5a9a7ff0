"""What a practised PyTorch user would write: decoded once, batched augmentation, channels-last, fused steps.

with_torch.py study LABELS.csv SPLITS.csv
with_torch.py throughput MODEL SIZE BATCH STEPS ROUNDS MODES
"""

import json
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN = 255 * torch.tensor([0.485, 0.456, 0.406], device=DEVICE)[:, None, None]
STD = 255 * torch.tensor([0.229, 0.224, 0.225], device=DEVICE)[:, None, None]
TIMM_NAMES = {"mobilenetv3_large": "mobilenetv3_large_100.ra_in1k"}
SIZE, BATCH, EPOCHS = 128, 32, 2
torch.backends.cudnn.benchmark = True


def build(name: str, pretrained: bool) -> torch.nn.Module:
    model = timm.create_model(TIMM_NAMES.get(name, name), pretrained=pretrained, num_classes=2)
    if name == "vgg16":  # the pooled head, as in tfcyto
        pool = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
        model = torch.nn.Sequential(model.features, *pool, torch.nn.Linear(512, 2))
    return model.to(DEVICE, memory_format=torch.channels_last)


def prepare(pixels: torch.Tensor, augment: bool) -> torch.Tensor:
    images = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2).float()
    if augment:
        draws = 2 * torch.rand(5, len(images), device=DEVICE) - 1
        cos, sin, flip_x, flip_y = (math.pi * draws[0]).cos(), (math.pi * draws[0]).sin(), *draws[1:3].sign()
        rows = [cos * flip_x, -sin * flip_y, 0.2 * draws[3], sin * flip_x, cos * flip_y, 0.2 * draws[4]]
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), images.shape, align_corners=False)
        images = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return ((images - MEAN) / STD).contiguous(memory_format=torch.channels_last)


def step(model, optimizer, images, labels, rho: float = 0.0) -> None:
    def backward() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()

    backward()
    if rho:
        weights = list(model.parameters())
        with torch.no_grad():
            gradients = [each.grad for each in weights]
            uphill = torch._foreach_mul(gradients, rho / torch.stack(torch._foreach_norm(gradients)).norm())
            torch._foreach_add_(weights, uphill)
        backward()
        with torch.no_grad():
            torch._foreach_sub_(weights, uphill)
    optimizer.step()


def throughput(name: str, size: str, batch: str, steps: str, rounds: str, modes: str) -> None:
    model, speeds = build(name, pretrained=False), {}
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
    pixels = torch.randint(0, 256, (8, int(batch), int(size), int(size), 3), dtype=torch.uint8)
    pixels = pixels.pin_memory() if DEVICE == "cuda" else pixels
    labels = torch.arange(int(batch), device=DEVICE) % 2
    for mode in (mode for mode in modes.split(",") if mode != "LookSAM"):
        seconds = []
        for _ in range(int(rounds) + 1):
            started = time.perf_counter()
            for at in range(int(steps)):
                step(model, optimizer, prepare(pixels[at % 8], True), labels, 0.05 * (mode == "SAM"))
            next(model.parameters()).sum().item()
            seconds.append(time.perf_counter() - started)
        speeds[mode] = int(steps) * int(batch) / statistics.median(seconds[1:])
    print(json.dumps(speeds))


def study(labels_file: str, splits_file: str) -> None:
    import pandas as pd
    from PIL import Image
    from sklearn.metrics import roc_auc_score

    table = pd.read_csv(labels_file)
    files = [Path(labels_file).parent / path for path in table["path"]]
    pixels = torch.from_numpy(
        np.stack([Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in files])
    )
    labels, aucs = torch.tensor((table["label"] == "abnormal").to_numpy()).long(), []

    @torch.inference_mode()
    def predict(rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([model.eval()(prepare(pixels[part], False)) for part in rows.split(BATCH)])

    for _, split in pd.read_csv(splits_file).groupby(["repeat", "fold"]):
        train, validation, test = (
            torch.tensor(np.flatnonzero(table["path"].isin(split["path"][split["role"] == role])))
            for role in ("train", "validation", "test")
        )
        model = build("mobilenetv3_large", pretrained=True)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        steps = EPOCHS * math.ceil(len(train) / BATCH)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, pct_start=0.1)
        for _ in range(EPOCHS):
            for rows in train[torch.randperm(len(train))].split(BATCH):
                step(model.train(), optimizer, prepare(pixels[rows], True), labels[rows].to(DEVICE))
                schedule.step()
            functional.cross_entropy(predict(validation).cpu(), labels[validation])
        aucs.append(roc_auc_score(labels[test], predict(test).softmax(1)[:, 1].cpu()))
    print(f"AUC {np.mean(aucs):.3f}")


if __name__ == "__main__":
    {"study": study, "throughput": throughput}[sys.argv[1]](*sys.argv[2:])
