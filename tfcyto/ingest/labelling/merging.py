"""Bringing the raters' answers back into the manifest, and how well the raters agree."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from tfcyto.data.labels import class_finder
from tfcyto.data.sources import Source
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.labelling.handing_out import (
    KEY,
    UNCLASSIFIABLE,
    RatingKey,
    can_write_in,
    check_names,
    folder_key,
    folder_name,
    packet_folder,
    read_packet,
    read_rows_to_label,
)
from tfcyto.output_folder import OwnTables, read_record
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, did_you_mean, some_of

DISAGREE = "raters disagree"


@dataclass(frozen=True)
class Merged:
    manifest: Path
    rated: pd.DataFrame  # label and label_note of each image that was handed out
    agreement: pd.DataFrame
    disagreements: Path
    for_decider: Path | None  # a packet of disputed images that awaits answers
    disputed: int  # images that have no label because the raters disagree


def merge_answers(
    manifest: Path,
    out: Path | None = None,
    *,
    answers: Sequence[Path] = (),
    decider: str | None = None,
    merged_classes: Mapping[str, Sequence[str]] | None = None,
) -> Merged:
    """Write labelled.csv beside the manifest, or in `out` if the manifest's folder is read-only.

    Disputed images that the decider has not seen are handed out.
    """
    source, rows = read_rows_to_label(manifest)
    out = out or source.root / "labelling"
    if not (stored := read_record(out / KEY)):
        raise UserError(
            f"{out} has no {KEY}. Hand the images out first with --rater, or give that run's --out."
        )
    key = RatingKey(**stored)
    if decider is not None:
        check_names("--decider", [decider], least=1, reserved=[])
        decider = {folder_key(rater): rater for rater in key.ids}.get(folder_key(decider), decider)
    elif later := [rater for rater in key.ids if rater not in key.panel]:
        decider = later[-1]
    packets = [folder for rater in key.ids if (folder := packet_folder(out, rater)).exists()]
    given = _read_answers(key, [*packets, *answers], out)
    if strangers := sorted(set(given.index) - set(rows["path"])):
        raise UserError(
            f"{source.path} lacks {count(len(strangers), 'image')} handed out in {out}: {some_of(strangers)}. "
            "Give the manifest that they came from."
        )
    class_of = _merged_class(key.classes, merged_classes or {})
    merged = given.map(class_of)
    settled = [settle(each, key.panel, decider) for each in merged.to_dict("records")]
    rated = pd.DataFrame(settled, given.index, ["label", "label_note"])
    kappas = agreement(given[key.panel]).assign(classes="as rated")
    if merged_classes:
        kappas = pd.concat([kappas, agreement(merged[key.panel]).assign(classes="merged")])
    differ = given[key.panel].replace("", np.nan).nunique(axis=1) > 1
    by_rater = given.add_prefix("rater_")

    labelled = _write_labelled(_relabel(rows, rated, by_rater, class_of), source, out)
    own = OwnTables(out)
    differing = by_rater.join(rated)[differ].reset_index()
    disagreements = own.write(differing, "disagreements.csv", for_people=True)
    own.write(kappas, "agreement.csv", for_people=True)
    disputed = rated.index[rated["label_note"] == DISAGREE]
    if decider and len(unseen := disputed.difference(list(key.ids.get(decider, {}).values()))):
        key.add_packet(decider, unseen.to_series(), source, out)
    waiting = packet_folder(out, decider) if decider and len(disputed) else None
    return Merged(labelled, rated, kappas, disagreements, waiting, len(disputed))


def _write_labelled(rows: pd.DataFrame, source: Source, out: Path) -> Path:
    folder = source.root if can_write_in(source.root) else out
    if folder != source.root:
        # A table's paths start from its own folder, and this one is not beside the images.
        files = zip(rows["path"], source.files(rows["path"]), strict=True)
        rows = rows.assign(path=[path and file.absolute().as_posix() for path, file in files])
    labelled = folder / "labelled.csv"
    if labelled.exists() and labelled.samefile(source.path):
        labelled = folder / f"labelled-{folder_name(out.absolute().name)}.csv"
    return OwnTables(folder).write(rows, labelled.name)


def _read_answers(key: RatingKey, sources: Sequence[Path], out: Path) -> pd.DataFrame:
    """A row for each image handed out and a column for each rater."""
    spelling = {spelling_key(each): name for name in key.choices for each in (folder_name(name), name)}
    handed = {name: (rater, path) for rater, ids in key.ids.items() for name, path in ids.items()}
    found: dict[str, tuple[str, str]] = {}
    problems = []
    for name, text, where in (each for source in sources for each in read_packet(source)):
        answer = spelling.get(spelling_key(text))
        if name not in handed:
            problems.append(f"{where}: '{name}' is not an id that was handed out in {out}.")
        elif answer is None:
            problems.append(f"{where}: '{text}' is not a class. {did_you_mean(text, key.choices)}")
        elif found.setdefault(name, (answer, where))[0] != answer:
            problems.append(f"{where}: {name} is '{answer}' here but '{found[name][0]}' in {found[name][1]}.")
    if problems:
        more = [f"and {len(problems) - 20:,} more."] if len(problems) > 20 else []
        raise UserError("\n  ".join(["Correct these answers, then merge again:", *problems[:20], *more]))
    if not found:
        raise UserError(
            f"There are no answers in {out / 'raters'}. Put the filled sheets or sorted folders back there, "
            "or name them with --answers."
        )
    columns = {
        rater: {path: found.get(name, ("",))[0] for name, path in ids.items()}
        for rater, ids in key.ids.items()
    }
    for rater, column in columns.items():
        if missing := sum(not answer for answer in column.values()):
            warn(f"{rater} has not answered {missing:,} of {count(len(column), 'image')}.")
    return pd.DataFrame(columns).fillna("").sort_index().rename_axis("path")


def _merged_class(classes: Sequence[str], merged: Mapping[str, Sequence[str]]) -> Callable[[str], str]:
    members = [member for each in merged.values() for member in each]
    check_known("--class", members, classes)
    if len(set(map(spelling_key, members))) < len(members):
        raise UserError("--class: a class can be merged into one other only, and one is listed twice.")
    return class_finder([*classes, *merged, UNCLASSIFIABLE], merged)


def _relabel(
    rows: pd.DataFrame, rated: pd.DataFrame, by_rater: pd.DataFrame, class_of: Callable[[str], str]
) -> pd.DataFrame:
    """An image that nobody answered keeps the label that it had, merged like the others."""
    rows = rows.assign(label=[class_of(label) or label for label in rows["label"]])
    replaced = rows["path"].isin(by_rater.index[(by_rater != "").any(axis=1)])
    replaced |= rows["path"].isin(rated.index) & (rows["label"] == "")
    for name in rated:
        rows[name] = rows[name].mask(replaced, rows["path"].map(rated[name]))
    for name in by_rater:
        rows[name] = rows["path"].map(by_rater[name]).fillna(rows.get(name, ""))
    return rows


def settle(answers: Mapping[str, str], panel: Sequence[str], decider: str | None) -> tuple[str, str]:
    """One image's label and the reason for it. An empty answer is a missing one."""
    # A deciding rater who saw everything stays out of it, unless that would leave one rater alone.
    others = [rater for rater in panel if rater != decider]
    voters = others if len(others) >= 2 else panel
    given = {answers[rater] for rater in voters} - {""}
    if len(given) > 1:
        if not (decider and answers.get(decider)):
            return "", DISAGREE
        label, why = answers[decider], f"decided by {decider}"
    elif silent := [rater for rater in voters if not answers[rater]]:
        return "", f"no answer from {' and '.join(silent)}"
    else:
        label, why = given.pop(), "raters agree" if len(voters) > 1 else "one rater"
    return ("", UNCLASSIFIABLE) if label == UNCLASSIFIABLE else (label, why)


def agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """For each pair of columns, over the images that both answered. Kappa is NaN if there was one answer."""
    rows = []
    for first, second in itertools.combinations(answers.columns, 2):
        both = answers.loc[(answers[first] != "") & (answers[second] != "")]
        a, b = both[first], both[second]
        kappa = cohen_kappa_score(a, b) if len({*a, *b}) > 1 else float("nan")
        rows.append((first, second, len(both), (a == b).mean(), kappa))
    return pd.DataFrame(rows, columns=["rater_a", "rater_b", "images", "agreement", "kappa"])
