"""Tables of how well each pair of raters agrees, and the stop when that is near chance."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.intervals import Estimate
from tfcyto.analysis.kappa import equal_answers, kappa
from tfcyto.data.patient_ids import find_patient_column, patient_cells, patient_key
from tfcyto.data.vocabulary import GROUP_HEADINGS
from tfcyto.errors import UserError
from tfcyto.ingest.labelling.key import RatingKey
from tfcyto.progress import warn
from tfcyto.tables import find_column
from tfcyto.wording import count

MEASURES = ("agreement", "kappa", "weighted_kappa")
COLUMNS = [
    *("rater_a", "rater_b", "images", "agreement", "kappa", "classes", "weighted_kappa"),
    *(f"{measure}_{end}" for measure in MEASURES for end in ("low", "high")),
    *("grades", "graded_images", "unit", "units"),
]
LEAST_GRADES = 3  # with two, weights change nothing
# A kappa is near chance below the first of these, and below the second if its interval includes 0.
NEAR_CHANCE, MAYBE_CHANCE = 0.2, 0.4
LEAST_JUDGED = 10  # images
# A round that is nearly all one class has a low kappa by nature. It passes with this share of equal answers.
SOUND_ROUND = 0.7


def agreement_table(
    answers: pd.DataFrame,
    rows: pd.DataFrame,
    grades: Sequence[str] = (),
    class_of: Callable[[str], str] | None = None,
) -> pd.DataFrame:
    """For each pair of raters, as rated and then with the classes merged by `class_of`.

    `answers` has a column for each rater, and a row for each path of the manifest's `rows` that was handed out.
    """
    unit, units = independent_units(rows[rows["path"].isin(answers.index)])
    versions = {"as rated": (answers, list(grades))}
    if class_of:
        merged = [name for name, _ in itertools.groupby(map(class_of, grades))]
        # Merging grades that are not neighbours leaves no order.
        versions["merged"] = answers.map(class_of), merged if len(set(merged)) == len(merged) else []
    table = [
        {"rater_a": first.name, "rater_b": second.name, "classes": classes, "unit": unit}
        | _measures(first, second, units[first.index], order if len(order) >= LEAST_GRADES else [])
        for classes, (given, order) in versions.items()
        for first, second in _pairs(given)
    ]
    return pd.DataFrame(table, columns=COLUMNS)


def who_said_what(answers: pd.DataFrame, choices: Sequence[str]) -> pd.DataFrame:
    """For each pair of raters, a row for each answer of the first and a column for each answer of the second."""
    table = []
    for first, second in _pairs(answers):
        counts = pd.crosstab(first, second).reindex(index=choices, columns=choices, fill_value=0)
        table += [[first.name, second.name, answer, *row] for answer, row in counts.iterrows()]
    said = [f"rater_b said {answer}" for answer in choices]
    return pd.DataFrame(table, columns=["rater_a", "rater_b", "rater_a said", *said])


def require_above_chance(
    table: pd.DataFrame, rounds: Sequence[pd.DataFrame], key: RatingKey, out: Path, accept: bool
) -> None:
    """`rounds` has a table for each round by itself. A confirmation holds until the figures change."""
    findings = [f"{text}." for text in _near_chance(_final(table))]
    for number, pairs in enumerate(map(_final, rounds), 1):
        plainly = pairs[(pairs["kappa"] < NEAR_CHANCE) & (pairs["agreement"] < SOUND_ROUND)]
        findings += [f"{text} of round {number}." for text in _near_chance(plainly)]
    if new := [finding for finding in findings if finding not in key.accepted]:
        if not accept:
            advice = (
                "No labels were written, and no answer is lost. A rater may have mixed up the classes or their "
                f"keys, or answered in the wrong rows. Look at {out / 'who-said-what.csv'}. If the answers are "
                "what the raters meant, run the command again with --accept-low-agreement."
            )
            raise UserError("\n".join([*new, advice]))
        key.accepted.extend(new)
        key.save(out)
    for finding in findings:
        warn(f"{finding} You have accepted this. Report it with your results.")


def _final(table: pd.DataFrame) -> pd.DataFrame:
    """The rows for the classes that become the labels."""
    return table.drop_duplicates(["rater_a", "rater_b"], keep="last")


def _near_chance(pairs: pd.DataFrame) -> list[str]:
    return [
        f"{pair.rater_a} and {pair.rater_b} agree little more than by chance, or less. Their kappa is "
        f"{Estimate(pair.kappa, pair.kappa_low, pair.kappa_high)} on {count(pair.images, 'image')}"
        for pair in pairs.itertuples()
        if pair.images >= LEAST_JUDGED
        and _is_near_chance(pair.kappa, pair.kappa_low)
        # Raters who mostly differ by one grade are far from chance.
        and (np.isnan(pair.weighted_kappa) or _is_near_chance(pair.weighted_kappa, pair.weighted_kappa_low))
    ]


def _is_near_chance(value: float, low: float) -> bool:
    return value < NEAR_CHANCE or (value < MAYBE_CHANCE and low <= 0)


def _pairs(answers: pd.DataFrame) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Each two raters' answers, for the images that both answered."""
    for first, second in itertools.combinations(answers.columns, 2):
        both = answers[(answers[first] != "") & (answers[second] != "")]
        yield both[first], both[second]


def _measures(first: pd.Series, second: pd.Series, units: pd.Series, grades: Sequence[str]) -> dict:
    groups = pd.factorize(units)[0]
    a, b = pd.factorize(pd.concat([first, second]))[0].reshape(2, -1)
    grade_a, grade_b = (pd.Index(grades).get_indexer(answers) for answers in (first, second))
    graded = (grade_a >= 0) & (grade_b >= 0)
    weighted = kappa(grade_a[graded], grade_b[graded], groups[graded], quadratic=True)
    row = {
        "images": len(a),
        "units": units.nunique(),
        "grades": ", ".join(grades),
        "graded_images": graded.sum(),
    }
    for name, found in zip(
        MEASURES, (equal_answers(a, b, groups), kappa(a, b, groups), weighted), strict=True
    ):
        row |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
    return row


def independent_units(rows: pd.DataFrame) -> tuple[str, pd.Series]:
    """The column that the intervals are over, and each path's unit: its patient, else its slide, else itself."""
    rows = rows.drop_duplicates("path").set_index("path", drop=False)
    headings = [find_patient_column(rows), *(find_column(rows, name) for name in GROUP_HEADINGS)]
    unit, units = "path", "path " + rows["path"]
    for heading in reversed([heading for heading in headings if heading]):
        ids = patient_cells(rows[heading])
        if (ids != "").any():
            # Taking 007 and 7 for one patient can only widen an interval.
            names = {each: f"{heading} {patient_key(each)}" for each in ids.unique()}
            unit, units = heading, units.mask(ids != "", ids.map(names))
    return unit, units
