"""Synthetic predictions and study folders, made without training anything."""

import numpy as np
import pandas as pd
from PIL import Image
from ruamel.yaml import YAML
from scipy.special import softmax

from tfcyto.analysis.classes import ClassScheme
from tfcyto.config.schema import Arm, Preprocessing, Settings
from tfcyto.data.bags import bag_table
from tfcyto.data.splits import kfold_splits
from tfcyto.folder.record import DatasetRecord, FitResult, StudyRecord, StudyStart
from tfcyto.folder.study_folder import StudyFolder

TWO = ("normal", "abnormal")
SCHEME = ClassScheme(list(TWO), "abnormal")


def cohort(patients=40, images=5, classes=TWO):
    patient = np.repeat(np.arange(patients), images)
    return pd.DataFrame(
        {
            "path": [f"image{number}.png" for number in range(len(patient))],
            "label": np.array(classes)[patient % len(classes)],
            "group": [f"patient{number}" for number in patient],
            "site": np.where(patient < patients / 2, "north", "south"),
        }
    )


def predictions(images, skills, classes=TWO, repeats=3, folds=4, seed=0, part="test"):
    """`skills` gives each arm the lead of the true class's logit. Each arm has its own luck with each patient."""
    splits = kfold_splits(
        images["label"], images["group"], folds=folds, repeats=repeats, validation=0.15, seed=seed
    )
    truth, patient = (
        images["label"].to_numpy()[:, None] == np.array(classes),
        pd.factorize(images["group"])[0],
    )
    rng, tables = np.random.default_rng(seed), []
    for arm, skill in skills.items():
        logits = skill * truth + rng.normal(0, 0.5, truth.shape)[patient] + rng.normal(0, 0.7, truth.shape)
        for split in splits:
            rows = getattr(split, part)
            chances = softmax(logits[rows] + rng.normal(0, 0.3, logits[rows].shape), axis=1).astype(
                np.float32
            )
            table = {"arm": arm, "repeat": split.repeat, "fold": split.fold}
            table |= {name: images[name].to_numpy()[rows] for name in ("path", "group", "label")}
            table |= {"prediction": np.array(classes)[chances.argmax(axis=1)]}
            tables.append(
                pd.DataFrame(table | {f"p_{name}": chances[:, k] for k, name in enumerate(classes)})
            )
    return pd.concat(tables, ignore_index=True)


def write_study(
    path, skills, images=None, classes=TWO, repeats=3, failed=(), missing=(), changes=None, **settings
):
    """`failed` and `missing` list fits as (arm, repeat, fold); `changes` gives arms their own sections.

    With data.bag, the evidence of an image labelled abnormal in `image_label` is raised by the arm's skill.
    """
    images = cohort(classes=classes) if images is None else images
    settings = Settings.model_validate({"split": {"repeats": repeats}} | settings)
    bag = settings.data.bag
    images = images.assign(bag=images[bag]) if bag else images
    examples = bag_table(images) if bag else images
    plain = {"data": Preprocessing(image_size=32), "model": settings.model, "train": settings.train}
    grouped_by = None if settings.data.group == "none" else "patient"
    record = StudyRecord(
        design="kfold",
        classes=list(classes),
        positive=classes[1] if len(classes) == 2 else None,
        fingerprint="0" * 24,
        datasets={
            "": DatasetRecord(
                source=str(path / "labels.csv"),
                root=str(path / "images"),
                grouped_by=grouped_by,
                bag_column=bag,
            )
        },
        settings=settings,
        arms={arm: Arm.model_validate(plain | (changes or {}).get(arm, {})) for arm in skills},
        runs=[
            StudyStart(
                started="2026-01-01",
                device="a CPU",
                machine="Linux",
                versions={"tfcyto": "1", "keras": "3", "python": "3"},
            )
        ],
    )
    (path / "fits").mkdir(parents=True)
    YAML(typ="safe").dump(record.model_dump(mode="json"), path / "study.yaml")
    images.assign(block=images["group"], pixel_hash="").to_csv(path / "images.csv", index=False)
    (path / "excluded.csv").write_text("path,reason\nblurred-scan.png,matches data.exclude\n")
    folder, keys, epochs = StudyFolder(path), ["arm", "repeat", "fold"], np.arange(1, 6)
    held = predictions(examples, skills, classes, repeats, part="validation")
    held_by_fit, rng = dict(list(held.groupby(keys))), np.random.default_rng(0)
    for key, tested in predictions(examples, skills, classes, repeats).groupby(keys):
        if key in missing:
            continue
        fields, validation = dict(zip(keys, key, strict=True)), held_by_fit.get(key, held[:0])
        accuracy = (validation["label"] == validation["prediction"]).mean() if len(validation) else None
        scores = {
            "validation_accuracy": accuracy,
            "best_validation_accuracy": accuracy,
            "validation_loss": accuracy,
        }
        result = FitResult(
            **fields, status="done", epochs=5, train_accuracy=0.9, seconds_per_epoch=2, **scores
        )
        if key in failed:
            result = FitResult(**fields, status="failed", error="the loss diverged")
        fit = folder.fit_folder(result)
        fit.mkdir(parents=True)
        tested.to_csv(fit / "predictions.csv", index=False)
        validation.to_csv(fit / "validation_predictions.csv", index=False)
        if bag:
            _write_evidence(fit, images, tested["path"], len(classes), skills[key[0]], rng)
        loss = 1 / (1 + skills[key[0]] * epochs) + rng.uniform(0, 0.1, (2, 5)) + [[0], [0.1]]
        history = {
            "epoch": epochs,
            "learning_rate": 0.1,
            "seconds": 2,
            "train_loss": loss[0],
            "validation_loss": loss[1],
        }
        history |= {"train_accuracy": 1 - loss[0] / 2, "validation_accuracy": 1 - loss[1] / 2}
        pd.DataFrame(history).to_csv(fit / "history.csv", index=False)
        (fit / "result.json").write_text(result.model_dump_json())
    return folder


def _write_evidence(fit, images, bags, classes, skill, rng):
    rows = np.flatnonzero(images["bag"].isin(bags))
    is_abnormal = images.get("image_label", images["label"]).to_numpy()[rows] == "abnormal"
    scores = rng.normal(size=len(rows)) + skill * is_abnormal
    np.savez(fit / "evidence.npz", rows=rows, evidence=np.column_stack([-scores, *[scores] * (classes - 1)]))


def write_images(folder):
    rng = np.random.default_rng(0)
    for file in folder.image_files(folder.images["path"]):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 12, 3), dtype=np.uint8)).save(file)
