"""Reading the raters' answers from the files that pages saved, from sheets and from sorted folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.data.images import IMAGE_SUFFIXES, list_files
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.ingest.file_names import folder_name
from tfcyto.ingest.labelling.key import RatingKey, id_in, packet_folder
from tfcyto.ingest.labelling.packets import IMAGES, UNSORTED
from tfcyto.ingest.labelling.page import TimedAnswer, is_answer_file, read_answer_file, write_answer_file
from tfcyto.iterables import grouped
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key
from tfcyto.tables import SURE_TABLE_SUFFIXES, find_column, read_table, require_column
from tfcyto.wording import count, did_you_mean

RECEIVED = "received.json"  # answers that came from outside the raters' folders, for later merges
MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Answer:
    id: str
    text: str
    where: str
    time: int | None = None  # only a page knows when an answer was given


def read_answers(key: RatingKey, returned: Sequence[Path], out: Path) -> pd.DataFrame:
    """A row for each image handed out and a column for each rater. A missing answer is empty."""
    folders = [folder for rater in key.ids if (folder := packet_folder(out, rater)).exists()]
    in_place = [answer for folder in folders for answer in _answers_in(folder)]
    named = [answer for source in returned for answer in _answers_in(source)]
    earlier = list(_answers_in(out / RECEIVED)) if (out / RECEIVED).exists() else []
    found = _one_for_each_id(key, [*in_place, *named, *earlier], out)
    if not any(answer.text for answer in found.values()):
        what = "files that the raters saved" if key.form == "page" else "filled sheets or sorted folders"
        raise UserError(
            f"There are no answers in {out / 'raters'}. Put the {what} there, each in its rater's folder, "
            "or name them with --answers."
        )
    if remembered := sum(each.where == str(out / RECEIVED) for each in found.values() if each.text):
        note(f"Using {count(remembered, 'answer')} that an earlier merge kept in {out / RECEIVED}.")
    if named:
        kept = (found[answer.id] for answer in [*earlier, *named])
        # With the time 0, a sheet's answer gives way to any correction.
        write_answer_file(out / RECEIVED, {a.id: TimedAnswer(answer=a.text, time=a.time or 0) for a in kept})
    columns = {
        rater: {path: found[name].text if name in found else "" for name, path in ids.items()}
        for rater, ids in key.ids.items()
    }
    for rater, column in columns.items():
        if missing := sum(not answer for answer in column.values()):
            warn(f"{rater} has not answered {missing:,} of {count(len(column), 'image')}.")
    return pd.DataFrame(columns).fillna("").sort_index().rename_axis("path")


def _one_for_each_id(key: RatingKey, answers: Sequence[Answer], out: Path) -> dict[str, Answer]:
    """Of the copies that a page saved, the latest answer counts. Any other two answers must be the same."""
    spelling = {spelling_key(each): name for name in key.choices for each in (folder_name(name), name)}
    spelling[""] = ""
    handed = {name for ids in key.ids.values() for name in ids}
    problems, valid = [], []
    for each in answers:
        if each.id not in handed:
            problems.append(f"{each.where}: '{each.id}' is not an id that was handed out in {out}.")
        elif (text := spelling.get(spelling_key(each.text))) is None:
            problems.append(
                f"{each.where}: '{each.text}' is not a class. {did_you_mean(each.text, key.choices)}"
            )
        else:
            valid.append(Answer(each.id, text, each.where, each.time))
    found, changed = {}, 0
    for name, given in grouped(valid, lambda each: each.id).items():
        latest = max(each.time or 0 for each in given)
        current = [each for each in given if each.time is None or (latest and each.time == latest)]
        first, *others = [each for each in current if each.text] or current or given
        problems += [
            f"{each.where}: {name} is '{each.text}' here but '{first.text}' in {first.where}."
            for each in others
            if each.text != first.text
        ]
        found[name] = first
        changed += any(each.text not in ("", first.text) for each in given)
    if problems:
        more = [f"and {len(problems) - MOST_PROBLEMS:,} more."] if len(problems) > MOST_PROBLEMS else []
        listed = [*problems[:MOST_PROBLEMS], *more]
        raise UserError("\n  ".join(["Correct or remove these answers, then merge again:", *listed]))
    if changed:
        note(
            f"The copies of a rater's answers differ for {count(changed, 'image')}. The latest answer counts."
        )
    return found


def _answers_in(source: Path) -> Iterator[Answer]:
    """Of one file, or of a folder of files and sorted pictures."""
    require_exists(source)
    for file in list_files(source) if source.is_dir() else [source]:
        suffix = file.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            if file.parent != source and file.parent.name not in (UNSORTED, IMAGES):
                yield Answer(id_in(file.stem), file.parent.name, str(file))
        elif is_answer_file(file) or (file == source and suffix == ".json"):
            for name, given in read_answer_file(file).items():
                yield Answer(name, given.answer, str(file), given.time)
        elif file == source or suffix in SURE_TABLE_SUFFIXES:
            rows = read_table(file, ("id", "label"))
            ids = rows[require_column(rows, "id", file)]
            texts = rows[find_column(rows, "label", "answer") or require_column(rows, "label", file)]
            for row in rows.index[texts != ""]:
                yield Answer(id_in(ids[row]), texts[row], f"{file}, row {row}")
