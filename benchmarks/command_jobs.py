"""What commands.py times. A name in braces is an input of command_inputs.py, and OURS is tfcyto's output."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    small: int
    unit: str
    command: str
    python: str
    rival: str
    rival_imports_tfcyto: bool = False


def study(small: int, config: str | None, table: str, settings: list[str], rival: str) -> Job:
    options = " ".join([f"--config {config}"] * bool(config) + [f"--set {each}" for each in settings])
    return Job(
        small,
        "images",
        f"kfold --data {table} --out out {options}",
        f"kfold({config!r}, data=r'{table}', out='out', overrides={settings})",
        rival,
    )


def inference(suffix: str, network: str, size: int, model: str) -> dict[str, Job]:
    rival = f"predict_with_torch.py %s {network} {size}"
    return {
        f"predict{suffix}": Job(
            1000,
            "images",
            f"predict --model {model} {{images}} --out out.csv",
            f"predict(r'{model}', r'{{images}}', 'out.csv')",
            rival % "predict" + " {images} out.csv",
        ),
        f"embed{suffix}": Job(
            1000,
            "images",
            f"embed {{images}} --model {network} --size {size} --out out.h5",
            f"embed(r'{{images}}', 'out.h5', model='{network}', size={size})",
            rival % "embed" + " {images} out.npy",
        ),
        f"screen{suffix}": Job(
            1000,
            "tiles",
            f"predict --model {model} {{slide}} --out out",
            f"screen_slides(r'{model}', r'{{slide}}', 'out')",
            rival % "screen" + " {slide} out.csv",
        ),
    }


JOBS = {
    "tile": Job(
        500,
        "tiles",
        "tile {slide} --out out",
        "tile_slides(r'{slide}', 'out')",
        "slides_and_scans.py tile {slide} out",
    ),
    "cells": Job(
        500,
        "tiles",
        "tile {slide} --cells --out out",
        "tile_slides(r'{slide}', 'out', cells=True)",
        "slides_and_scans.py cells {slide} out",
        rival_imports_tfcyto=True,
    ),
    "slices": Job(
        200,
        "slices",
        "slices {scans} --out out",
        "slice_scans(r'{scans}', 'out')",
        "slides_and_scans.py slices {scans} out",
    ),
    "audit": Job(
        1000,
        "images",
        "audit {labels} --out out",
        "audit_data(r'{labels}', out='out')",
        "tables_and_images.py audit {images}",
    ),
    "kfold": study(
        100,
        None,
        "{labels}",
        ["data.image_size=128", "train.epochs=2", "split.folds=4", "split.repeats=1"],
        "with_torch.py study {labels} OURS/splits.csv",
    ),
    "kfold-frozen": study(
        1000, "quick.yaml", "{labels}", [], "features_with_torch.py frozen {labels} OURS/splits.csv"
    ),
    "kfold-bags": study(
        1000,
        "slide_labels.yaml",
        "{diagnoses}",
        ["model.name=mobilenetv3_large"],
        "features_with_torch.py bags {diagnoses} OURS/splits.csv",
    ),
    "compare": Job(
        24_000,
        "predictions",
        "compare {study}",
        "compare(r'{study}')",
        "tables_and_images.py compare {study}/predictions.csv",
    ),
    "report": Job(
        24_000,
        "predictions",
        "report {study} --out out.html",
        "write_report(r'{study}', out='out.html')",
        "tables_and_images.py report {study}/predictions.csv out",
    ),
    **inference("", "mobilenetv3_large", 128, "{mobilenet}"),
    **inference("-dinov2", "vit_small_dinov2", 112, "{dinov2}"),
    "predict-one": Job(
        1,
        "images",
        "predict --model {mobilenet} {images} --out out.csv",
        "predict(r'{mobilenet}', r'{images}', 'out.csv')",
        "predict_with_torch.py predict mobilenetv3_large 128 {images} out.csv",
    ),
    "gradcam": Job(
        100,
        "images",
        "gradcam --model {mobilenet} {images} --out out",
        "gradcam(r'{mobilenet}', r'{images}', 'out')",
        "features_with_torch.py gradcam {images} out",
    ),
    "export": Job(
        1,
        "models",
        "export --model {ensemble} --out out.onnx",
        "export_model(r'{ensemble}', 'out.onnx')",
        "features_with_torch.py export {amount} out.onnx",
    ),
    "label": Job(
        1000,
        "images",
        "label {labels} --all --rater A --rater B --classes normal,abnormal --out out",
        "hand_out(r'{labels}', ['A', 'B'], ['normal', 'abnormal'], 'out', labelled_too=True)",
        "tables_and_images.py label {labels} out",
    ),
}
