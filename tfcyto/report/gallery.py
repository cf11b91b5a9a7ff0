"""The report's pictures: the answers that models were surest of, wrong and right, with Grad-CAM overlays."""

from string import ascii_uppercase

import cv2
import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.cross_fitting import GROUP
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.sources import Results, gather
from tfcyto.analysis.units import study_unit
from tfcyto.data.images import read_picture
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.overlay import colour_bar, is_empty, overlay
from tfcyto.report.page import Section
from tfcyto.report.plots import COLOURS, Plot, finish, panel_grid, wrap
from tfcyto.report.table import Table
from tfcyto.report.wording import named
from tfcyto.wording import count

MOST_ARMS = 2
WRONG, RIGHT = 8, 4
PICTURE_PIXELS = 256


def choose_examples(folder: StudyFolder, results: Results | None = None) -> pd.DataFrame:
    """Rows of predictions.csv from repeat 1, with `confidence` and `right`. No arm has a path twice.

    The arms are the baseline and the best on validation, so the choice owes nothing to test scores. If images
    only inherited their labels, it is patients who are right or wrong. A bag study has a gallery of its own.
    """
    tables, columns = [], [*folder.prediction_columns, "confidence", "right"]
    if by_patient := _has_inherited_labels(folder):
        results = results or gather({folder.path: folder})
    for arm in [] if folder.record.has_bags else shown_arms(folder):
        table = folder.predictions(arm=arm, repeat=1)
        if by_patient and results:
            patients = choose_patients(results, arm, WRONG, RIGHT)[
                ["group", "label", "prediction", "train_set"]
            ]
            table = patients.merge(table.drop(columns=["label", "prediction"]))
        chances = table[folder.record.probability_columns].to_numpy(float)
        called = ClassScheme(folder.record.classes).indices(table["prediction"])
        table = table.assign(
            confidence=chances[np.arange(len(table)), called], right=table["label"] == table["prediction"]
        )
        table = table.sort_values(["confidence", "path"], ascending=[False, True])
        tables.append(
            _wrong_and_right(table.drop_duplicates("group" if by_patient else "path"), WRONG, RIGHT)
        )
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def choose_patients(results: Results, arm: str, wrong: int, right: int) -> pd.DataFrame:
    """The wrong and right answers of repeat 1 that were surest: group, label, prediction, right and train_set."""
    names, rows = results.scheme.names, []
    for sets, arms in results.arms.items():
        for fit in (each for each in arms[results.names[arm]].at(GROUP).fits if each.repeat == 1):
            fit = fit.take(fit.predicted != UNKNOWN)
            cases = zip(
                results.numbering.texts(fit.groups), fit.labels, fit.predicted, fit.probabilities, strict=True
            )
            rows += [
                (
                    group,
                    names[label],
                    names[called],
                    label == called,
                    sets[0] if sets else "",
                    chances[called],
                )
                for group, label, called, chances in cases
            ]
    table = pd.DataFrame(rows, columns=["group", "label", "prediction", "right", "train_set", "confidence"])
    table = table.astype({"right": bool}).sort_values(["confidence", "group"], ascending=[False, True])
    return _wrong_and_right(table.drop_duplicates("group"), wrong, right)


def _has_inherited_labels(folder: StudyFolder) -> bool:
    return any(study_unit(folder, name).inherited_from for name in folder.record.datasets)


def _wrong_and_right(ranked: pd.DataFrame, wrong: int, right: int) -> pd.DataFrame:
    return pd.concat([_varied(ranked[~ranked["right"]], wrong), _varied(ranked[ranked["right"]], right)])


def shown_arms(folder: StudyFolder) -> list[str]:
    fits = folder.fits().query("repeat == 1 and status == 'done'")
    scores = fits["validation_accuracy"].astype(float).groupby(fits["arm"], sort=False).mean()
    ranked = list(scores.sort_values(ascending=False, kind="stable").index)
    ranked.sort(key=lambda arm: arm != folder.record.settings.compare.baseline)
    return [arm for arm in folder.record.arms if arm in ranked[:MOST_ARMS]]


def _varied(ranked: pd.DataFrame, most: int) -> pd.DataFrame:
    """The top rows, taking the classes in turn, and a patient's second image only after others' first."""
    ranked = ranked.iloc[np.argsort(ranked.groupby("group").cumcount().to_numpy(), kind="stable")]
    return ranked.iloc[np.argsort(ranked.groupby("label").cumcount().to_numpy(), kind="stable")[:most]]


def gallery_section(folder: StudyFolder, results: Results) -> Section | None:
    """Call it inside `plot_style`."""
    examples, maps, titles = choose_examples(folder, results), folder.gallery_maps(), results.names
    if examples.empty:
        return None
    examples["picture"] = [ascii_uppercase[at] for at in examples.groupby("arm").cumcount()]
    blocks: list[object] = []
    lost = 0
    for number, (arm, rows) in enumerate(examples.groupby("arm", sort=False), 1):
        shown = []
        for row, file in zip(rows.to_dict("records"), folder.image_files(rows["path"]), strict=True):
            try:
                picture = read_picture(file, folder.record.value_range)
                shown.append((row, picture, maps.get((arm, row["path"]))))
            except UserError:
                lost += 1
        wrong = sum(not row["right"] for row, _, _ in shown)
        caption = surest_answers(titles[arm], wrong, len(shown) - wrong)
        if _has_inherited_labels(folder):
            caption += (
                " Each answer is for a patient. The picture is that patient's image with the highest probability of "
                "the predicted class, which is in brackets."
            )
        else:
            caption += " The probability of the predicted class is in brackets."
        if any(heat is not None for _, _, heat in shown):
            caption += (
                " Beside each image is its Grad-CAM map for the predicted class, from the model that was tested on "
                "it. A map shows where the model looked, but not why."
            )
        if shown:
            blocks.append(_figure(shown, "gallery" + f"_{number}" * (number > 1), caption))
    blocks += lost_pictures(lost)
    listed = examples[["arm", "picture", "fold", "path", "group", "label", "prediction", "confidence"]]
    titled = listed.assign(arm=listed["arm"].map(titles))
    table = Table("examples", "These examples as a table.", titled, listed, folded=True)
    return Section("Errors and right answers", [*blocks, table])


def surest_answers(arm: str, wrong: int, right: int) -> str:
    kinds = [count(wrong, "error")] * bool(wrong) + [count(right, "right answer")] * bool(right)
    return f"The {' and the '.join(kinds)} that {named(arm)} was most confident of, in the first repeat."


def lost_pictures(lost: int) -> list[str]:
    return [
        f"{count(lost, 'picture')} could not be read. The files may have moved since the study ran."
    ] * bool(lost)


def fitted(pixels: np.ndarray) -> np.ndarray:
    """Resized so that its longer side has PICTURE_PIXELS."""
    scale = PICTURE_PIXELS / max(pixels.shape[:2])
    size = np.multiply(pixels.shape[1::-1], scale).round().clip(1).astype(int)
    return cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _figure(shown: list[tuple[dict, np.ndarray, np.ndarray | None]], name: str, caption: str) -> Plot:
    has_maps = any(heat is not None for _, _, heat in shown)
    figure, panels = panel_grid(len(shown), 4, (1.7, 0.85), (0.08, 0.4), (0.08, 0.55 if has_maps else 0.08))
    for axes, (row, pixels, heat) in zip(panels, shown, strict=True):
        pixels = fitted(pixels)
        gap = np.full((len(pixels), 4, 3), 255, np.uint8)
        axes.imshow(
            pixels if heat is None else np.hstack([pixels, gap, overlay(pixels, heat)]), interpolation="none"
        )
        lines = [f"{row['picture']}  True: {row['label']}", f"Predicted: {row['prediction']}"]
        title = "\n".join(wrap(line, 27, 1) for line in lines) + f" ({row['confidence']:.2f})"
        axes.set_title(title, loc="left", size=6.5, pad=2, color="black" if row["right"] else COLOURS[1])
        if heat is not None and is_empty(heat):
            axes.text(
                0.75, 0.5, "empty map", transform=axes.transAxes, ha="center", size=6, backgroundcolor="white"
            )
        axes.set_anchor("W")
        axes.set_axis_off()
    if has_maps:
        bar = figure.add_axes((0.35, 0.36 / figure.get_figheight(), 0.3, 0.08 / figure.get_figheight()))
        bar.imshow(colour_bar(), extent=(0, 1, 0, 1), aspect="auto")
        bar.set(xticks=[0, 0.5, 1], yticks=[])
        bar.set_xlabel("Grad-CAM, as a share of each map's peak", labelpad=1, size=7)
    return finish(figure, name, caption)
