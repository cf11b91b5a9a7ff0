"""The report's account of who was studied: in a line, as a flow diagram, and as tables."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.units import study_draws, study_unit
from tfcyto.data.draws import CHOSEN_CAUTION
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.plots import LINE, PAGE_WIDTH, Plot, finish, new_figure, text_height, wrap
from tfcyto.report.table import Table
from tfcyto.report.wording import heading
from tfcyto.wording import count, some_of

MOST_ROWS = 200
PARTS_ACROSS, MOST_PARTS, GAP = 4, 12, 0.28
LEAK_CAUTIONS = {
    "also occur in": "Some patient ids occur in more than one data set, and are taken to be different people. If "
    "they are the same people, the results on another data set are too optimistic.",
    "differ only in zeros": "Some patient ids differ only in zeros, and count as different patients. If they are "
    "the same people, the results are too optimistic.",
    "each field is from a different patient": "Cells are grouped by the field that they were cut from. The "
    "results hold for new patients only if each field is from a different patient.",
    "of copies could be found": "Some images have a copy in both the training part and the test part of this "
    "study's earlier splits, so its results may be slightly too optimistic.",
    "began with other groups": "This study was split by other groups than the patients in its table.",
}
ROLES = {"train": "Training", "validation": "Validation", "test": "Test", "shared": "Shared, not used"}


def cohort_line(study: StudyFolder) -> str:
    record, examples, done = study.record, study.examples, study.fits().query("status == 'done'")
    noun = example_noun(study)
    classes = some_of((f"{(examples['label'] == name).sum():,} {name}" for name in _classes(study)), 8)
    whose = ""
    if _has_patients_apart(study):
        patients = _patients_by_label(study)
        whose = f" from {count(examples['group'].nunique(), 'patient')}" + f" ({patients})" * bool(patients)
    if record.has_bags:
        whose += f", with {count(len(study.image_rows), part_noun(study))}"
    sets = f", in {len(record.datasets)} data sets" if record.design == "external" else ""
    repeats = count(done["repeat"].nunique(), "repeat")
    design = {
        "kfold": f"The models were tested by {record.folds}-fold cross-validation, with {repeats}.",
        "sites": f"The models were tested on each of the {record.folds} values of '{record.settings.split.hold_out}' "
        f"in turn, after training on the others, with {repeats}.",
        "holdout": f"The models were tested on a held-out part, with {repeats}.",
        "given": f"The models were tested on the split given with the data, with {repeats}.",
        "external": f"The models were tested on a held-out part and on the other data sets, with {repeats}.",
        "final": "All were used to train a final model.",
    }[record.design]
    if _has_chosen_images(study):
        design = (
            f"Images were chosen for labelling, so these numbers do not show how common a class is. {design}"
        )
    return f"The study had {count(len(examples), noun)} ({classes}){whose}{sets}. {design}"


def _has_chosen_images(study: StudyFolder) -> bool:
    return any(study_draws(study, name).chosen for name in study.record.datasets)


def example_noun(study: StudyFolder) -> str:
    """What has one label: an image, or a slide, scan, patient or bag."""
    nouns = {study_unit(study, name).noun for name in study.record.datasets}
    return nouns.pop() if len(nouns) == 1 else "bag"


def part_noun(study: StudyFolder) -> str:
    """What a bag holds."""
    return "tile" if study.record.feature_width else "image"


def _row_noun(study: StudyFolder) -> str:
    """What a row of the study's manifest names."""
    return "feature file" if study.record.feature_width else "image"


def _has_patients_apart(study: StudyFolder) -> bool:
    """Whether there are patients to count, other than the bags themselves."""
    return study.record.grouped and example_noun(study) != "patient"


def leak_cautions(study: StudyFolder) -> list[str]:
    """Those of the study's notes that warn of a leak, worded so that they name no file or patient."""
    notes = study.record.notes
    return [caution for mark, caution in LEAK_CAUTIONS.items() if any(mark in note for note in notes)]


def cohort_blocks(study: StudyFolder, images: bool, sites: list[str]) -> Iterator[object]:
    excluded = study.excluded()
    # A reason stored in format 1 may quote a cell of the user's table.
    reasons = excluded["reason"] if images else excluded["reason"].str.replace(r"(?s) '.*'", "", regex=True)
    yield _flow_diagram(study, reasons.value_counts(), sites)
    yield _cohort_table(study)
    rows = f"{heading(_row_noun(study))}s"
    if len(excluded):
        counts = reasons.value_counts().rename_axis("Reason").reset_index(name=rows)
        yield Table("exclusions", f"{rows} that were left out, by reason.", counts, folded=True)
    if images and len(excluded):
        first = f" (the first {MOST_ROWS})" * (len(excluded) > MOST_ROWS)
        caption = f"Each {_row_noun(study)} that was left out{first}."
        yield Table("excluded_images", caption, excluded.head(MOST_ROWS), excluded, folded=True)
    # The notes can name files and patients.
    if images and study.record.notes:
        yield " ".join(study.record.notes)


def _cohort_table(study: StudyFolder) -> Table:
    record, noun, apart, rows = study.record, example_noun(study), _has_patients_apart(study), []
    parts = pd.Series(study.image_rows).value_counts()
    for name, dataset in record.datasets.items():
        examples, images = study.examples_of(name), study.images_of(name)
        for label, labels in [*((each, [each]) for each in _classes(study)), ("All", record.classes)]:
            own = examples[examples["label"].isin(labels)]
            row: dict[str, object] = {"Data set": name} if name else {}
            row |= {"Class": label, f"{heading(noun)}s": len(own), "Share": f"{len(own) / len(examples):.1%}"}
            if noun != "patient":
                row["Patients"] = own["group"].nunique() if dataset.grouped_by else "not given"
            if record.has_bags:
                row[f"{heading(part_noun(study))}s"] = parts[images.index[images["label"].isin(labels)]].sum()
            rows.append(row)
    several = f" A patient who has {noun}s of several classes is counted under each of them." * apart
    table = Table("cohort", f"The cohort.{several}", pd.DataFrame(rows))
    if not _has_chosen_images(study):
        return table
    return replace(table, shown=table.shown.drop(columns="Share")).with_caution(CHOSEN_CAUTION)


def _classes(study: StudyFolder) -> list[str]:
    return ClassScheme.of_study(study.record).in_order


def _patients_by_label(study: StudyFolder) -> str:
    """Each under their worst label. Nothing, if some patient has none."""
    scheme = ClassScheme.of_study(study.record)
    worst = scheme.worst_labels(study.examples["label"], pd.factorize(study.examples["group"])[0])
    counts = (f"{(worst == scheme.names.index(name)).sum():,} {name}" for name in scheme.in_order)
    return "" if (worst == UNKNOWN).any() else some_of(counts, 8)


def _size(rows: pd.DataFrame, noun: str, with_patients: bool) -> str:
    return count(len(rows), noun) + f", {count(rows['group'].nunique(), 'patient')}" * with_patients


def _flow_diagram(study: StudyFolder, reasons: pd.Series, sites: list[str]) -> Plot:
    record, examples, excluded = study.record, study.examples, int(reasons.sum())
    noun, row_noun, apart = example_noun(study), _row_noun(study), _has_patients_apart(study)
    listed = f"Listed in the data\n{count(len(study.images) + excluded, row_noun)}"
    left_out = [f"Left out: {count(excluded, row_noun)}" if excluded else f"No {row_noun} was left out"]
    left_out += [wrap(f"{number:,}: {why}", 42, 2) for why, number in reasons.head(5).items()]
    left_out += [f"{reasons.iloc[5:].sum():,}: other reasons"] * (len(reasons) > 5)
    column = "dataset" if record.design == "external" else "label"
    names = list(record.datasets) if record.design == "external" else _classes(study)
    parts_in_bags = f" ({count(len(study.image_rows), part_noun(study))})" * record.has_bags
    included = [f"Included: {_size(examples, noun, apart)}{parts_in_bags}"]
    included += [
        f"{wrap(name, 40, 1)}: {_size(examples[examples[column] == name], noun, apart and column == 'dataset')}"
        for name in names[:8]
    ]
    included += [f"and {len(names) - 8} more"] * (len(names) > 8)
    if apart and (patients := _patients_by_label(study)):
        included.append(wrap(f"Patients, by their worst label: {patients}", 80))
    parts = list(_parts(study, sites))
    rows = [parts[at : at + PARTS_ACROSS] for at in range(0, min(len(parts), MOST_PARTS), PARTS_ACROSS)]

    texts = [[listed], ["\n".join(left_out)], ["\n".join(included)], *rows]
    heights = [max(map(text_height, row)) + 0.16 for row in texts]
    tops = [0.05 + sum(heights[:at]) + GAP * at - 0.3 * min(at, 2) * GAP for at in range(len(texts))]
    figure = new_figure(PAGE_WIDTH, tops[-1] + heights[-1] + 0.05, layout=None)
    axes = figure.add_axes(
        (0, 0, 1, 1), xlim=(0, PAGE_WIDTH), ylim=(figure.get_figheight(), 0), frame_on=False
    )
    axes.set_axis_off()
    middle, side = PAGE_WIDTH / 2, tops[1] + heights[1] / 2
    _box(axes, listed, middle, 2.4, tops[0], heights[0])
    _box(axes, texts[1][0], middle + 1.95, 2.9, tops[1], heights[1])
    _box(axes, texts[2][0], middle, 4.8, tops[2], heights[2])
    _arrow(axes, (middle, tops[0] + heights[0]), (middle, tops[2]))
    _arrow(axes, (middle, side), (middle + 0.5, side))
    for row, top, height in zip(rows, tops[3:], heights[3:], strict=True):
        step = PAGE_WIDTH / PARTS_ACROSS
        centres = [middle + (at - (len(row) - 1) / 2) * step for at in range(len(row))]
        axes.plot([middle, middle], [top - GAP, top - GAP * 0.6], color="black", linewidth=0.7)
        axes.plot([centres[0], centres[-1]], [top - GAP * 0.6] * 2, color="black", linewidth=0.7)
        for centre, text in zip(centres, row, strict=True):
            _box(axes, text, centre, step - 0.08, top, height)
            _arrow(axes, (centre, top - GAP * 0.6), (centre, top))
    caption = f"The flow of {noun}s{' and patients' * apart} through the study."
    if record.settings.split.repeats > 1 and parts:
        caption += " The split of the first repeat is shown."
    caption += f" The first {MOST_PARTS} of {len(parts)} are shown." * (len(parts) > MOST_PARTS)
    return finish(figure, "flow", caption)


def _parts(study: StudyFolder, sites: list[str]) -> Iterator[str]:
    if not (study.path / "splits.csv").is_file():
        return
    splits, noun, apart = study.splits().query("repeat == 1"), example_noun(study), _has_patients_apart(study)
    splits = splits.assign(train_set=splits.get("train_set", ""))
    for (train_set, fold), rows in splits.groupby(["train_set", "fold"], sort=False):
        title = f"Fold {fold}" if study.record.folds > 1 else "Split"
        roles = rows["role"].map(ROLES)
        if sites:
            title = wrap(f"Tested on {sites[fold - 1]}", 26, 1)
        if train_set:
            title = wrap(f"Trained on {train_set}", 26, 2)
            elsewhere = ~rows["path"].str.startswith(f"{train_set}/")
            roles = roles.mask((roles == "Test") & elsewhere, "Test, other sets")
        sizes = (
            f"{role}:\n{_size(rows[roles == role], noun, apart)}"
            for role in [*ROLES.values(), "Test, other sets"]
            if (roles == role).any()
        )
        yield "\n".join([title, *sizes])


def _box(axes: Axes, text: str, centre: float, width: float, top: float, height: float) -> None:
    left, right = centre - width / 2, centre + width / 2
    axes.fill(
        [left, right, right, left], [top, top, top + height, top + height], fc="#f3f6f9", ec="black", lw=0.7
    )
    for number, line in enumerate(text.split("\n")):
        weight, middle = "normal" if number else "bold", top + 0.08 + (number + 0.5) * LINE
        axes.text(centre, middle, line, ha="center", va="center", size=7.5, weight=weight)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    style = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=style)
