"""A bag study's pictures: for some patients, the images that spoke most for and most against a class."""

from string import ascii_uppercase

import numpy as np
import pandas as pd

from tfcyto.analysis.evidence import held_out_evidence
from tfcyto.analysis.sources import Results
from tfcyto.data.bags import BAG
from tfcyto.data.images import read_picture
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.gallery import choose_patients, fitted, lost_pictures, shown_arms, surest_answers
from tfcyto.report.page import Section
from tfcyto.report.plots import COLOURS, Plot, finish, panel_grid, wrap
from tfcyto.report.table import Table

WRONG, RIGHT = 4, 4
PER_SIDE = 4
FOR, AGAINST = "for", "against"
SIDE, GAP, TITLE = 0.75, 0.04, 0.5  # inches


def bag_gallery_section(folder: StudyFolder, results: Results) -> Section | None:
    """Call it inside `plot_style`. A study of feature files has no pictures."""
    blocks: list[object] = []
    tables, lost = [], 0
    for number, arm in enumerate([] if folder.record.feature_width else shown_arms(folder), 1):
        patients, title = choose_patients(results, arm, WRONG, RIGHT), results.names[arm]
        if patients.empty:
            continue
        chosen = _telling_images(folder, arm, patients)
        pictures = _read(folder, chosen["path"])
        lost += len(chosen) - len(pictures)
        wrong = int((~patients["right"]).sum())
        caption = (
            f"{surest_answers(title, wrong, len(patients) - wrong)} Each row shows one patient's images with the "
            "highest evidence for the class named (left) and the lowest (right). The number under an image is its "
            "evidence, in log-odds: above 0 it speaks for the class, and below 0 against it."
        )
        if pictures:
            blocks.append(_figure(chosen, pictures, "gallery" + f"_{number}" * (number > 1), caption))
        tables.append(chosen.assign(arm=title))
    if not tables:
        return None
    columns = ["arm", "row", "group", "label", "prediction", "class", "side", BAG, "path", "evidence"]
    table = Table("examples", "These examples as a table.", pd.concat(tables)[columns], folded=True)
    return Section("Errors and right answers", [*blocks, *lost_pictures(lost), table])


def _telling_images(folder: StudyFolder, arm: str, patients: pd.DataFrame) -> pd.DataFrame:
    """For the positive class or, if there is none, for each patient's predicted class."""
    evidence = {
        name: held_out_evidence(folder, arm, name, repeat=1) for name in patients["train_set"].unique()
    }
    images, tables = folder.images[["path", BAG, "group"]], []
    for letter, patient in zip(ascii_uppercase, patients.to_dict("records"), strict=False):
        about = folder.record.positive or patient["prediction"]
        scores = evidence[patient["train_set"]][f"evidence_{about}"].rename("evidence").astype(float)
        own = images[images["group"] == patient["group"]].join(scores, how="inner")
        # A small bag is divided between the sides, so that no image is shown twice.
        highest = own.nlargest(min(PER_SIDE, (len(own) + 1) // 2), "evidence")
        lowest = own.drop(index=highest.index).nsmallest(PER_SIDE, "evidence")
        sides = pd.concat([highest.assign(side=FOR), lowest.assign(side=AGAINST)])
        tables.append(sides.assign(**patient, row=letter, **{"class": about}))
    return pd.concat(tables, ignore_index=True)


def _read(folder: StudyFolder, paths: pd.Series) -> dict[str, np.ndarray]:
    pictures = {}
    for path, file in zip(paths, folder.image_files(paths), strict=True):
        try:
            pictures[path] = fitted(read_picture(file, folder.record.value_range))
        except UserError:
            continue
    return pictures


def _figure(chosen: pd.DataFrame, pictures: dict[str, np.ndarray], name: str, caption: str) -> Plot:
    rows = [own for _, own in chosen.groupby("row")]
    width = PER_SIDE * (SIDE + GAP)
    figure, panels = panel_grid(2 * len(rows), 2, (width, SIDE), (0.25, TITLE), (0.1, 0.22), margin=0.33)
    for number, own in enumerate(rows):
        first, (left, right) = own.iloc[0], panels[2 * number : 2 * number + 2]
        label, called = (wrap(first[column], 35, 1) for column in ("label", "prediction"))
        colour = "black" if first["right"] else COLOURS[1]
        answer = f"{first['row']}  True: {label}   Predicted: {called}"
        left.text(0, 1.22, answer, transform=left.transAxes, size=7.5, weight="bold", color=colour)
        for axes, side in ((left, FOR), (right, AGAINST)):
            shown = own[own["side"] == side]
            for at, (path, evidence) in enumerate(zip(shown["path"], shown["evidence"], strict=True)):
                centre = at * (SIDE + GAP) + SIDE / 2
                if path in pictures:
                    down, across = (
                        np.divide(pictures[path].shape[:2], max(pictures[path].shape[:2])) * SIDE / 2
                    )
                    extent = (centre - across, centre + across, SIDE / 2 - down, SIDE / 2 + down)
                    axes.imshow(pictures[path], extent=extent, interpolation="none")
                axes.text(centre, -0.025, f"{evidence:+.1f}".replace("-", "−"), ha="center", va="top", size=7)
            axes.set(xlim=(0, width), ylim=(0, SIDE))
            axes.set_title(f"Most {side} {wrap(first['class'], 40, 1)}", loc="left", size=7, pad=2)
            axes.set_axis_off()
    return finish(figure, name, caption)
