"""Studies on frozen features, Grad-CAM and export, as a practised PyTorch user would write them for MobileNetV3.

features_with_torch.py frozen|bags TABLE.csv SPLITS.csv
features_with_torch.py gradcam FOLDER OUT
features_with_torch.py export MODELS OUT.onnx
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from predict_with_torch import BATCH, MEAN, STD, TIMM_NAMES, WORKERS, Files, run
from torch.utils.data import DataLoader

NETWORK, SIZE, BAG_SIZE = "mobilenetv3_large", 128, 112


def classifier() -> torch.nn.Module:
    return timm.create_model(TIMM_NAMES[NETWORK], pretrained=True, num_classes=2).eval()


def features_of(table_file: str, size: int):
    import pandas as pd

    table, images = pd.read_csv(table_file), Files(str(Path(table_file).parent), size)
    images.names = [Path(table_file).parent / path for path in table["path"]]
    return table, run(NETWORK, images, 0).numpy()


def frozen(table_file: str, splits_file: str) -> None:
    import pandas as pd
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    (table, features), aucs = features_of(table_file, SIZE), []
    for _, split in pd.read_csv(splits_file).groupby(["repeat", "fold"]):
        train, test = (table["path"].isin(split["path"][split["role"] == role]) for role in ("train", "test"))
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(
            features[train], table["label"][train]
        )
        aucs.append(roc_auc_score(table["label"][test], model.decision_function(features[test])))
    print(f"AUC {np.mean(aucs):.3f}")


def bags(table_file: str, splits_file: str) -> None:
    import with_torchmil

    table, features = features_of(table_file, BAG_SIZE)
    positive = (table["patient_label"] == "ill").to_numpy()
    np.savez("features.npz", features=features, bags=table["patient"].to_numpy(str), positive=positive)
    with_torchmil.main("features.npz", splits_file, "0.001")


def gradcam(folder: str, out: str) -> None:
    """The gradient is taken through the head alone, which is all that the last map needs."""
    import cv2

    Path(out).mkdir()
    model, images = classifier().to(memory_format=torch.channels_last), Files(folder, SIZE)
    names = iter(images.names)
    for pixels in DataLoader(images, BATCH, num_workers=WORKERS):
        with torch.no_grad():
            maps = model.forward_features(pixels.permute(0, 3, 1, 2).float().sub_(MEAN).div_(STD))
        (gradient,) = torch.autograd.grad(model.forward_head(maps.requires_grad_()).amax(1).sum(), maps)
        heats = (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu().detach().numpy()
        for image, heat in zip(pixels.numpy(), heats, strict=True):
            heat = cv2.resize(255 * heat / max(heat.max(), 1e-9), (SIZE, SIZE)).astype(np.uint8)
            overlay = cv2.addWeighted(
                image[..., ::-1], 0.5, cv2.applyColorMap(heat, cv2.COLORMAP_VIRIDIS), 0.5, 0
            )
            cv2.imwrite(str(Path(out, f"{next(names).stem}.png")), overlay)


class Ensemble(torch.nn.ModuleList):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.stack([model((images - MEAN) / STD).softmax(1) for model in self]).mean(0)


def export(models: str, out: str) -> None:
    """With the older exporter, which is the quicker one."""
    ensemble = Ensemble([classifier() for _ in range(int(models))]).eval()
    example = torch.zeros(2, 3, SIZE, SIZE)
    torch.onnx.export(
        ensemble, example, out, input_names=["images"], dynamic_axes={"images": [0]}, dynamo=False
    )


if __name__ == "__main__":
    {"frozen": frozen, "bags": bags, "gradcam": gradcam, "export": export}[sys.argv[1]](*sys.argv[2:])
