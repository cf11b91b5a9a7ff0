"""`tfcyto label`: handing images to raters, and bringing their answers back into the manifest."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError, count, did_you_mean, some_of
from tfcyto.files import require_new, write_text
from tfcyto.ingest.id_tables import check_known
from tfcyto.ingest.labelling.agreement import DISAGREE, agreement, settle
from tfcyto.ingest.labelling.packets import (
    IMAGES,
    UNCLASSIFIABLE,
    UNSORTED,
    folder_name,
    new_ids,
    read_packet,
    write_packet,
)
from tfcyto.output_folder import OwnTables, read_record
from tfcyto.progress import warn
from tfcyto.tables import find_column, spelling_key

KEY = "key.json"


@dataclass(frozen=True)
class Merged:
    manifest: Path
    rated: pd.DataFrame  # label and label_note of each image that was handed out
    agreement: pd.DataFrame
    disagreements: Path
    for_decider: Path | None  # a packet of disputed images that awaits answers


def hand_out(
    manifest: Path,
    raters: Sequence[str],
    classes: Sequence[str],
    out: Path | None = None,
    *,
    form: str = "sheet",
    labelled_too: bool = False,
    sample: int | None = None,
    seed: int = 0,
) -> dict[str, Path]:
    """Write each rater's packet: of the unlabelled images, unless `labelled_too`. Returns their folders."""
    source, rows = _read_manifest(manifest)
    out = out or source.root / "labelling"
    classes = [name for name in classes if spelling_key(name) != UNCLASSIFIABLE]
    _check_names("--rater", raters, least=1, reserved=[])
    _check_names("--classes", classes, least=2, reserved=[UNSORTED, IMAGES])
    paths = rows.loc[(rows["path"] != "") & ((rows["label"] == "") | labelled_too), "path"].drop_duplicates()
    if paths.empty:
        raise UserError(f"Every image of {source.path} has a label. Give --all to have them rated again.")
    if sample is not None and sample < len(paths):
        paths = paths.sample(sample, random_state=seed)
    if lost := [str(file) for file in source.files(paths) if not file.is_file()]:
        raise UserError(f"{source.path} lists {count(len(lost), 'missing image')}: {some_of(lost)}.")
    require_new(out)
    if out.parent == source.root and not out.exists() and not _can_write_in(source.root):
        raise UserError(f"{source.root} is read-only. Name a folder elsewhere for the raters with --out.")
    key = {"classes": classes, "panel": list(raters), "form": form, "seed": seed, "ids": {}}
    return {rater: _add_packet(key, rater, paths, source, out) for rater in raters}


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
    source, rows = _read_manifest(manifest)
    out = out or source.root / "labelling"
    key = read_record(out / KEY)
    if not key:
        raise UserError(
            f"{out} has no {KEY}. Hand the images out first with --rater, or give that run's --out."
        )
    if decider is not None:
        _check_names("--decider", [decider], least=1, reserved=[])
        decider = next(
            (r for r in key["ids"] if spelling_key(folder_name(r)) == spelling_key(folder_name(decider))),
            decider,
        )
    elif later := [rater for rater in key["ids"] if rater not in key["panel"]]:
        decider = later[-1]
    given = _read_answers(key, [*filter(Path.exists, (_packet(out, r) for r in key["ids"])), *answers], out)
    if strangers := sorted(set(given.index) - set(rows["path"])):
        raise UserError(
            f"{source.path} lacks {count(len(strangers), 'image')} handed out in {out}: {some_of(strangers)}. "
            "Give the manifest that they came from."
        )
    class_of = _class_map(key["classes"], merged_classes or {})
    merged = given.map(class_of.__getitem__)
    settled = [settle(each, key["panel"], decider) for each in merged.to_dict("records")]
    rated = pd.DataFrame(settled, given.index, ["label", "label_note"])
    kappas = agreement(given[key["panel"]]).assign(classes="as rated")
    if merged_classes:
        kappas = pd.concat([kappas, agreement(merged[key["panel"]]).assign(classes="merged")])
    differ = given[key["panel"]].replace("", np.nan).nunique(axis=1) > 1
    by_rater = given.add_prefix("rater_")

    labelled = _write_labelled(
        _relabel(rows, rated, by_rater, (given != "").any(axis=1), class_of), source, out
    )
    own = OwnTables(out)
    disagreements = own.write(
        by_rater.join(rated)[differ].reset_index(), "disagreements.csv", for_people=True
    )
    own.write(kappas, "agreement.csv", for_people=True)
    disputed = rated.index[rated["label_note"] == DISAGREE]
    if decider and len(unseen := disputed.difference(list(key["ids"].get(decider, {}).values()))):
        _add_packet(key, decider, unseen.to_series(), source, out)
    waiting = _packet(out, decider) if decider and len(disputed) else None
    return Merged(labelled, rated, kappas, disagreements, waiting)


def _write_labelled(rows: pd.DataFrame, source: Source, out: Path) -> Path:
    folder = source.root if _can_write_in(source.root) else out
    if folder != source.root:
        # A table's paths start from its own folder, and this one is not beside the images.
        files = zip(rows["path"], source.files(rows["path"]), strict=True)
        rows = rows.assign(path=[path and file.absolute().as_posix() for path, file in files])
    labelled = folder / "labelled.csv"
    if labelled.exists() and labelled.samefile(source.path):
        labelled = folder / f"labelled-{folder_name(out.absolute().name)}.csv"
    return OwnTables(folder).write(rows, labelled.name)


def _can_write_in(folder: Path) -> bool:
    """By trying, as permissions do not tell what a network drive allows."""
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _read_manifest(manifest: Path) -> tuple[Source, pd.DataFrame]:
    source = read_source(manifest)
    if source.path.is_dir():
        raise UserError(f"{manifest} has no manifest.csv. Give a table with a `path` column of images.")
    rows = source.rows
    for name in ("label", "label_note"):
        heading = find_column(rows, name)
        rows = rows.rename(columns={heading: name}) if heading else rows.assign(**{name: ""})
    return source, rows


def _check_names(option: str, names: Sequence[str], least: int, reserved: Sequence[str]) -> None:
    keys = [spelling_key(folder_name(name)) for name in [*names, *reserved]]
    if len(names) < least or "" in keys or len(set(keys)) < len(keys):
        others = f", other than {' and '.join(reserved)}" if reserved else ""
        raise UserError(
            f"{option}: expected {least} or more different names{others}; got {some_of(names, 20) or 'none'}."
        )


def _packet(out: Path, rater: str) -> Path:
    return out / "raters" / folder_name(rater)


def _add_packet(key: dict[str, Any], rater: str, paths: pd.Series, source: Source, out: Path) -> Path:
    # The key grows with each packet, so each gets another order.
    rng = np.random.default_rng([key["seed"], sum(map(len, key["ids"].values()))])
    shuffled = paths.iloc[rng.permutation(len(paths))]
    ids, choices = new_ids(len(paths)), [*key["classes"], UNCLASSIFIABLE]
    write_packet(
        _packet(out, rater), dict(zip(ids, source.files(shuffled), strict=True)), choices, key["form"]
    )
    key["ids"].setdefault(rater, {}).update(zip(ids, shuffled, strict=True))
    write_text(out / KEY, json.dumps(key, indent=1))
    return _packet(out, rater)


def _read_answers(key: dict[str, Any], sources: Sequence[Path], out: Path) -> pd.DataFrame:
    """A row for each image handed out and a column for each rater."""
    choices = [*key["classes"], UNCLASSIFIABLE]
    spelling = {spelling_key(each): name for name in choices for each in (folder_name(name), name)}
    handed = {name: (rater, path) for rater, ids in key["ids"].items() for name, path in ids.items()}
    found: dict[str, tuple[str, str]] = {}
    problems = []
    for name, text, where in (each for source in sources for each in read_packet(source)):
        answer = spelling.get(spelling_key(text))
        if name not in handed:
            problems.append(f"{where}: '{name}' is not an id that was handed out in {out}.")
        elif answer is None:
            problems.append(f"{where}: '{text}' is not a class. {did_you_mean(text, choices)}")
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
        for rater, ids in key["ids"].items()
    }
    for rater, column in columns.items():
        if missing := sum(not answer for answer in column.values()):
            warn(f"{rater} has not answered {missing:,} of {count(len(column), 'image')}.")
    return pd.DataFrame(columns).fillna("").sort_index().rename_axis("path")


def _class_map(classes: Sequence[str], merged: Mapping[str, Sequence[str]]) -> dict[str, str]:
    members = [spelling_key(member) for each in merged.values() for member in each]
    check_known("--class", [member for each in merged.values() for member in each], classes)
    if len(set(members)) < len(members):
        raise UserError("--class: a class can be merged into one other only, and one is listed twice.")
    into = {spelling_key(member): name for name, each in merged.items() for member in each}
    return {name: into.get(spelling_key(name), name) for name in ["", UNCLASSIFIABLE, *classes]}


def _relabel(
    rows: pd.DataFrame,
    rated: pd.DataFrame,
    by_rater: pd.DataFrame,
    answered: pd.Series,
    class_of: dict[str, str],
) -> pd.DataFrame:
    """An image that nobody answered keeps the label that it had, merged like the others."""
    into = {spelling_key(name): merged for name, merged in class_of.items()}
    rows = rows.assign(label=[into.get(spelling_key(label), label) for label in rows["label"]])
    replaced = rows["path"].isin(answered.index[answered])
    replaced |= rows["path"].isin(rated.index) & (rows["label"] == "")
    for name in rated:
        rows[name] = rows[name].mask(replaced, rows["path"].map(rated[name]))
    for name in by_rater:
        rows[name] = rows["path"].map(by_rater[name]).fillna(rows.get(name, ""))
    return rows
