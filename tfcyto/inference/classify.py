"""`tfcyto predict` on images: the table of predictions, a row for each patient, and scores if there are labels.

A *case* is what the model gives one answer for: an image, or with a bag model a bag.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.bags import BAG
from tfcyto.data.seen_once import ImagesSeenOnce
from tfcyto.errors import UserError
from tfcyto.files import require_new
from tfcyto.inference.bags import members_in_order, warn_of_small_bags
from tfcyto.inference.batch import Batch
from tfcyto.inference.ensemble import Outputs, rows_by_member
from tfcyto.inference.inputs import InputOptions, load_inputs
from tfcyto.inference.patients import decide_patients
from tfcyto.inference.predictor import Predictor
from tfcyto.inference.saved_answers import SavedAnswers
from tfcyto.inference.scores import or_their_patients, rows_to_score, score_predictions, scores_as_text
from tfcyto.inference.unfamiliar import NOT_CHECKED, UNFAMILIAR, Marks, without_negative_calls
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import note, warn
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count, some_of


@dataclass(frozen=True, kw_only=True, repr=False)
class ClassificationResult(Displayable):
    # path, prediction, p_<class>, unfamiliar; then label, group and in_training where they apply.
    # With a bag model: path, bag, group, evidence_<class>, unfamiliar.
    images: pd.DataFrame
    bags: pd.DataFrame | None  # with a bag model: bag, prediction, p_<class>, group, images and more
    groups: pd.DataFrame | None  # group, prediction, p_<class>, images, aggregate, threshold and more
    scores: pd.DataFrame | None  # level, metric, value, low, high, n
    remark: str  # how to read the scores
    files: list[Path]
    noun: str  # what one case is
    caution: str  # to be read first. It is empty unless most inputs are unlike the training data

    @property
    def totals(self) -> str:
        cases = self.images if self.bags is None else self.bags
        totals = _totals(cases, self.noun)
        if self.groups is not None and len(self.groups) < len(cases):
            totals += f" They are from {_totals(self.groups, 'patient')}"
        return f"Predicted {totals}"

    def overview(self) -> Overview:
        metrics = [] if self.scores is None else scores_as_text(self.scores).items()
        lines = [f"{level}: {'; '.join(cells.index + ' ' + cells)}." for level, cells in metrics]
        return Overview(
            headline=f"{self.caution} {self.totals}".strip(),
            table=self.images if self.groups is None else self.groups,
            notes=[*lines, self.remark] * bool(lines)
            + [NOT_CHECKED] * bool(self.images[UNFAMILIAR].isna().all()),
            files={_holds(file, self.files[0]): file for file in self.files},
        )


def _totals(answers: pd.DataFrame, noun: str) -> str:
    called = answers["prediction"].replace("", "no decision").value_counts()
    return f"{count(len(answers), noun)}: {some_of((f'{name} {n:,}' for name, n in called.items()), 10)}."


def _holds(file: Path, first: Path) -> str:
    return file.stem.removeprefix(first.stem).strip("_").capitalize() or "Images"


def classify_images(
    predictor: Predictor,
    paths: Sequence[Path],
    out: Path | None,
    options: InputOptions,
    score: str = "all",
    patient_threshold: float | None = None,
) -> ClassificationResult:
    """`score`: `all` labelled images, refusing if the model was trained on any; the `unseen` ones; or `none`."""
    files = _output_files(out, predictor.has_bags) if out else []
    # Another tool's features are scored faster than their answers could be saved.
    saved = SavedAnswers(files[0], predictor.ensemble) if out and not predictor.card.feature_width else None
    predictor.rules.require_image_threshold()
    if patient_threshold is not None and (predictor.positive is None or not 0 <= patient_threshold <= 1):
        raise UserError("--patient-threshold needs a model with a positive class, and a value from 0 to 1.")
    with ImagesSeenOnce() as cache:
        inputs, batch = load_inputs(paths, predictor, cache, options)
        cases = _bags_of(inputs, predictor.noun) if predictor.has_bags else inputs
        cases["scored"] = rows_to_score(cases, predictor, score)
        marks = Marks(inputs, predictor.unfamiliar(batch, "Comparing with the training data"))
        caution = marks.announce("tile" if predictor.card.feature_width else "image")
        if predictor.has_bags:
            if study := predictor.sources[0].study:
                warn_of_small_bags(inputs[BAG], study)
            probabilities, evidence = predict_with_evidence(predictor, inputs, batch, saved)
        else:
            probabilities = predict_images(predictor, inputs, batch, saved)
    answers = _decide_cases(predictor, cases, probabilities)
    groups, rule, scores, remark = None, "", None, ""
    if "group" in answers:
        groups, rule = decide_patients(predictor, answers, cases, patient_threshold)
    if cases["scored"].any():
        scores, remark = score_predictions(predictor, answers, groups, cases)
    images, bags, has_several = answers, None, False
    if predictor.has_bags:
        assert groups is not None
        images = inputs.filter(["path", "row", "x", "y", BAG])
        images = images.assign(group=inputs[BAG].map(cases.set_index("path")["group"]))
        images[[f"evidence_{name}" for name in predictor.classes]] = evidence
        bags = answers.rename(columns={"path": BAG}).assign(images=cases["images"])
        groups, has_several = _with_totals(groups, bags), len(bags) > len(groups)
        bags = without_negative_calls(marks.added_to(bags, BAG, inputs[BAG]), predictor.scheme)
    images = images.assign(**{UNFAMILIAR: marks.of_images})
    if groups is not None:
        groups = without_negative_calls(marks.added_to(groups, "group", images["group"]), predictor.scheme)
        remark += _warn_of_withheld_calls(groups) * bool(remark)

    every = zip(files, (images, groups, scores, bags if has_several else None), strict=False)
    tables = {file: table for file, table in every if table is not None}
    for file, table in tables.items():
        write_safe_csv(table, file)
    if saved:
        saved.remove()
    if (threshold := predictor.rules.image_threshold()) is not None:
        note(
            f"A new {predictor.noun} is called {predictor.positive} if its probability is {threshold:.4g} or more."
        )
    if rule:
        note(rule)
    return ClassificationResult(
        images=images,
        bags=bags,
        groups=groups,
        scores=scores,
        remark=remark,
        files=[*tables],
        noun=predictor.noun,
        caution=caution,
    )


def predict_images(
    predictor: Predictor, inputs: pd.DataFrame, batch: Batch, saved: SavedAnswers | None = None
) -> np.ndarray:
    """Images × classes."""

    def ask(rows: np.ndarray, chunk: Batch) -> np.ndarray:
        return _once(saved, inputs["content"].iloc[rows], chunk, lambda: [predictor.predict(chunk)])[0]

    return np.concatenate([ask(rows, chunk) for rows, chunk in predictor.in_chunks(batch)])


def predict_with_evidence(
    predictor: Predictor, inputs: pd.DataFrame, batch: Batch, saved: SavedAnswers | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, for the bags in the order of their names; and evidence, for the rows of `inputs`."""

    def ask(rows: np.ndarray, chunk: Batch) -> Outputs:
        arrays = _once(saved, inputs["content"].iloc[rows], chunk, lambda: predictor.outputs(chunk).values())
        return dict(zip(rows_by_member(chunk.voters), arrays, strict=True))

    bags = members_in_order(inputs[BAG], inputs["content"])
    probabilities, evidence = [], np.empty((len(inputs), len(predictor.classes)))
    for rows, answer in zip(bags, predictor.predict_bags(batch, bags, ask), strict=True):
        probabilities.append(answer.probabilities)
        evidence[rows] = answer.evidence
    return np.array(probabilities), evidence


def _once(
    saved: SavedAnswers | None, content: pd.Series, chunk: Batch, compute: Callable[[], Iterable[np.ndarray]]
) -> list[np.ndarray]:
    if not saved:
        return list(compute())
    models = [[str(member.path) for member in sum(voters, ())] for voters in chunk.voters]
    return saved.arrays([list(content), models], compute)


def _bags_of(inputs: pd.DataFrame, noun: str) -> pd.DataFrame:
    """As `inputs`, with a row for each bag, which is named in `path`."""
    bags = inputs.drop_duplicates(BAG).set_index(BAG).assign(images=inputs[BAG].value_counts())
    bags = bags.loc[sorted(bags.index)].drop(columns="path").rename_axis("path").reset_index()
    if noun != "patient" and (unknown := int((bags["group"] == "").sum())):
        note(f"No patient is given for {count(unknown, noun)}, so each counts as a different patient.")
    return bags.assign(group=bags["group"].mask(bags["group"] == "", bags["path"]))


def _with_totals(groups: pd.DataFrame, bags: pd.DataFrame) -> pd.DataFrame:
    own = bags.groupby("group")
    totals = {"images": own["images"].sum(), "bags": own.size()}
    if "in_training" in bags:
        totals["in_training"] = own["in_training"].any()
    return groups.assign(**{name: groups["group"].map(each) for name, each in totals.items()})


def _decide_cases(predictor: Predictor, cases: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    decided = predictor.rules.decide_images(probabilities, list(cases["selection"]))
    answers = cases[["path"]].assign(prediction=np.array(predictor.classes)[decided])
    answers[[f"p_{name}" for name in predictor.classes]] = probabilities
    for name in ("label", "group"):
        if (cases[name] != "").any():
            answers[name] = cases[name]
    if seen := int(cases["seen"].sum()):
        answers["in_training"] = cases["seen"]
        warn(
            f"The model was trained on {seen:,} of these {predictor.noun}s{or_their_patients(predictor)}. Its "
            "answers for them will look better than its answers for new patients. The column in_training marks them."
        )
    return answers


def _warn_of_withheld_calls(groups: pd.DataFrame) -> str:
    """Returns what a reader of the metrics must know of them."""
    if not len(withheld := groups["group"][groups["prediction"] == UNFAMILIAR]):
        return ""
    warn(
        f"The prediction is '{UNFAMILIAR}' in place of a negative one for {count(len(withheld), 'patient')}, whose "
        f"images are mostly unlike the training data: {some_of(withheld)}. A person should look at them."
    )
    return (
        " The metrics include the unfamiliar patients, with the class that the model would have given them."
    )


def _output_files(out: Path, has_bags: bool) -> list[Path]:
    """For the images, the groups, the scores and any bags. None of them may exist yet."""
    if out.is_dir() or not out.suffix:
        out = out / "predictions.csv"
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out is {out}. Give a .csv file, or a folder for predictions.csv.")
    files = [out.with_stem(out.stem + ending) for ending in ("", "_groups", "_scores", *["_bags"] * has_bags)]
    for file in files:
        require_new(file)
    return files
