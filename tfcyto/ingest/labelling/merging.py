"""Bringing the raters' answers back into the manifest."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.data.draws import AT_RANDOM, CHANGED, KEPT, REMOVED, REVIEW, WHY_REVIEWED
from tfcyto.data.grades import in_given_order, known_order
from tfcyto.data.labels import class_finder
from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.ingest.file_names import folder_key
from tfcyto.ingest.id_tables import as_names, check_known
from tfcyto.ingest.labelling.agreement import agreement_table, require_above_chance, who_said_what
from tfcyto.ingest.labelling.answers import read_answers
from tfcyto.ingest.labelling.handing_out import check_names, require_same_manifest, rows_to_label
from tfcyto.ingest.labelling.key import (
    DISAGREE,
    KEY,
    UNCLASSIFIABLE,
    labelling_folder,
    packet_folder,
    read_key,
    review_folder,
)
from tfcyto.ingest.labelling.labelled_table import answered, relabel, reviewed, with_draws, write_labelled
from tfcyto.ingest.labelling.packets import add_packets
from tfcyto.ingest.results import ManifestResult
from tfcyto.notebook import Overview
from tfcyto.output_folder import OwnTables
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count


@dataclass(frozen=True, repr=False)
class Merged(ManifestResult):
    rated: pd.DataFrame  # label and label_note of each image that was handed out
    agreement: pd.DataFrame
    who_said_what: pd.DataFrame
    disagreements: Path
    for_decider: Path | None  # a packet of disputed images that awaits answers
    disputed: int  # images that have no label because the raters disagree

    def overview(self) -> Overview:
        labelled = (self.rated["label"] != "").sum()
        return Overview(
            headline=f"The raters gave a label to {labelled:,} of {count(len(self.rated), 'image')}.",
            table=self.agreement if len(self.agreement) else None,
            notes=[f"The raters disagree about {count(self.disputed, 'image')}."] if self.disputed else [],
            files={
                "Labels": self.manifest,
                "Disagreements": self.disagreements,
                "For the decider": self.for_decider,
            },
        )


def merge_answers(
    manifest: TableLike,
    out: PathLike | None = None,
    *,
    answers: "TableLike | Iterable[TableLike]" = (),
    decider: str | None = None,
    merged_classes: Mapping[str, str | Sequence[str]] | None = None,
    grades: Sequence[str] = (),
    accept_low_agreement: bool = False,
    progress: Progress = False,
) -> Merged:
    """Merges the raters' answers into labels and measures their agreement, like `tfcyto label --merge`.

    It writes `labelled.csv` beside the manifest, or in `out` if the manifest's folder is read-only. The manifest
    itself does not change. Rounds add up in that one table. After a review, the table is `reviewed.csv`.

    Args:
        manifest: The table or DataFrame that you gave to `hand_out`.
        out: The folder that you gave to `hand_out`, if any.
        answers: Returned files or folders that you have not put in the raters' folders. Later merges remember
            their answers. A DataFrame needs the columns `id` and `label`.
        decider: The person who settles disagreements. A new person gets a folder with only the disputed images.
        merged_classes: Classes to merge before the answers are compared, such as `{"negative": ["I", "II"]}`.
        grades: The classes that are grades, mildest first, for weighted kappa. Names such as I to V or those of
            the Bethesda system give their own order.
        accept_low_agreement: Merge although two raters agree little more than by chance. Without it, that is an
            error, and no labels are written.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result that you can give as `data` to `kfold` and the other functions. `manifest` is the path of
        `labelled.csv`. `rated` has each image's label and the reason for it, and `agreement` has Cohen's kappa
        with its 95% interval for each pair of raters. `who_said_what` counts each pair of answers. `disputed`
        counts the images that still need a decision, the file `disagreements` lists where the raters differ, and
        `for_decider` is the folder to give to the decider.

    Example:
        >>> import pandas as pd
        >>> import tfcyto
        >>> folders = tfcyto.hand_out("tiles/manifest.csv", "A", ["normal", "abnormal"], form="csv", sample=2)
        >>> sheet = pd.read_csv(next(folders["A"].glob("*.csv"))).assign(label=["normal", "abnormal"])
        >>> merged = tfcyto.merge_answers("tiles/manifest.csv", answers=sheet)
        >>> sorted(merged.rated["label"])
        ['abnormal', 'normal']
    """
    merges = {str(name): as_names(members) for name, members in (merged_classes or {}).items()}
    with reporting(progress):
        source = read_source(as_path(manifest))
        out, grades = _folder_to_merge(source, out), as_names(grades)
        return _merge(source, out, as_paths(answers), decider, merges, grades, accept_low_agreement)


def _folder_to_merge(source: Source, out: PathLike | None) -> Path:
    usual = labelling_folder(source, out)
    if out or source.path.is_dir() or not ((review := review_folder(source, None)) / KEY).exists():
        return usual
    if not (usual / KEY).exists():
        return review
    if not read_key(review).table:
        warn(f"This merges {usual}. To merge the review, add --out {review}.")
    return usual


def _merge(
    source: Source,
    out: Path,
    answers: Sequence[Path],
    decider: str | None,
    merged_classes: dict[str, list[str]],
    grades: Sequence[str],
    accept_low_agreement: bool,
) -> Merged:
    key = read_key(out)
    rows = source.rows if key.review else rows_to_label(source)
    require_same_manifest(key, source, out)
    if decider is not None:
        check_names("--decider", [decider], least=1, reserved=[])
        decider = {folder_key(rater): rater for rater in key.ids}.get(folder_key(decider), decider)
    elif later := [rater for rater in key.ids if rater not in key.panel]:
        decider = later[-1]
    given = read_answers(key, answers, out)
    class_of = _merged_class(key.classes, merged_classes)
    merged = given.map(class_of)
    settled = [settle(each, key.panel, decider) for each in merged.to_dict("records")]
    rated = pd.DataFrame(settled, given.index, ["label", "label_note"])
    order = in_given_order(key.classes, grades, "--grades") if grades else known_order(key.classes)
    measure = functools.partial(
        agreement_table, rows=rows, grades=order or [], class_of=class_of if merged_classes else None
    )
    kappas = measure(given[key.panel])
    # Among many good rounds, one with swapped keys would not show.
    rounds = key.rounds if len(key.rounds) > 1 and len(key.panel) > 1 else []
    by_round = [measure(given.loc[given.index.isin(each["drawn"]), key.panel]) for each in rounds]
    answer_pairs = who_said_what(given[key.panel], key.choices)
    differ = given[key.panel].replace("", np.nan).nunique(axis=1) > 1

    own = OwnTables(out)
    differing = given.add_prefix("rater_").join(rated)[differ].reset_index()
    disagreements = own.write(differing, "disagreements.csv", for_people=True)
    own.write(kappas, "agreement.csv", for_people=True)
    own.write(answer_pairs, "who-said-what.csv", for_people=True)
    require_above_chance(kappas, by_round, key, out, accept_low_agreement)
    if key.review:
        rows = reviewed(
            rows, key.review["why"], source.label_column(key.review["column"]), rated, given, class_of
        )
        _note_outcomes(rows[rows["path"].isin(rated.index)])
    else:
        rows = relabel(rows, rated, given, class_of)
        rows = with_draws(rows, key.rounds, given) if key.rounds else rows
    if len(kappas) and (key.model or key.review):
        note(
            "A model chose these images, so the raters' agreement on them may differ from that on all images."
        )
    labelled = write_labelled(rows, source, key, out)
    labels = rated["label"].mask(rated["label_note"] == UNCLASSIFIABLE, UNCLASSIFIABLE)[answered(given)]
    key = replace(key, settled=labels.to_dict(), merged_classes=merged_classes, table=labelled.name)
    key.save(out)
    disputed = rated.index[rated["label_note"] == DISAGREE]
    if decider and len(unseen := disputed.difference(list(key.ids.get(decider, {}).values()))):
        add_packets(key, [decider], unseen.to_series(), source, out)
    waiting = packet_folder(out, decider) if decider and len(disputed) else None
    return Merged(labelled, rated, kappas, answer_pairs, disagreements, waiting, len(disputed))


def _note_outcomes(rows: pd.DataFrame) -> None:
    for why, outcomes in rows[REVIEW].groupby(rows[WHY_REVIEWED]):
        kept, changed, removed = ((outcomes == each).sum() for each in (KEPT, CHANGED, REMOVED))
        which = "drawn at random" if why == AT_RANDOM else "that the models doubted"
        note(
            f"Of the {count(len(outcomes), 'label')} {which}, the review kept {kept:,}, changed {changed:,} and "
            f"removed {removed:,} as unclassifiable."
        )


def _merged_class(classes: Sequence[str], merged: Mapping[str, Sequence[str]]) -> Callable[[str], str]:
    members = [member for each in merged.values() for member in each]
    check_known("--class", members, classes)
    if len(set(map(spelling_key, members))) < len(members):
        raise UserError(
            "A class is listed twice in --class. Each class can be merged into only one new class."
        )
    return class_finder([*classes, *merged, UNCLASSIFIABLE], merged)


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
