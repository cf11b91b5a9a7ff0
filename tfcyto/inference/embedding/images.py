"""Features of image files, through the feature cache. The next files are read while the network works."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfcyto.data.bags import SCAN_HEADINGS, SLIDE_HEADINGS
from tfcyto.data.images import BadImageError, decode, preprocess, read_bytes
from tfcyto.data.value_range import contrast_caution, find_value_range, range_note
from tfcyto.inference.embedding.encoder import EncoderChoice
from tfcyto.inference.embedding.listing import list_images, split_into_bags
from tfcyto.inference.embedding.parts import BadPartError, Encode, Encoded, Part, pieces
from tfcyto.ingest.scale_check import scale_mismatch
from tfcyto.iterables import batched
from tfcyto.parallel import in_parallel
from tfcyto.progress import note, progress_bar, warn
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

if TYPE_CHECKING:
    from tfcyto.runtime.frozen import FrozenEncoder

# One such piece is encoded while the next is read. After a kill, the work on one is done again.
PIECE_BYTES, MOST_IN_A_PIECE = 40 * 1024**2, 1024
FILES_PER_JOB, FULL_BATCH = 16, 32
NUMBER_COLUMNS = ("x", "y", "mpp", "tile_size", "extent")
MOST_LISTED = 20


class ImageInputs:
    def __init__(
        self,
        sources: Sequence[Path],
        choice: EncoderChoice,
        *,
        split: bool,
        bag: str | None,
        workers: int | None,
    ) -> None:
        """With `split`, each slide is a part. Otherwise all the images are one."""
        table, self._files = list_images(sources)
        self.rows, self._workers = _stored_columns(table), workers
        self.failed: dict[str, str] = {}
        self.preprocessing = choice.preprocessing
        if card := choice.card:
            if caution := contrast_caution(self._files, [self.preprocessing]):
                warn(caution)
            if problem := scale_mismatch(table, mpp=card.mpp, tile_size=card.tile_size, window=card.window):
                warn(f"These are {problem}.")
        elif value_range := find_value_range(self._files):
            note(range_note(value_range))
            self.preprocessing = self.preprocessing.with_range(value_range)
        self.settings: dict[str, Any] = {
            name: sorted(self.rows[name].dropna().unique().tolist())
            for name in ("mpp", "tile_size")
            if name in self.rows
        }
        bags = split_into_bags(table, self._files, bag) if split else {"": (np.arange(len(table)), {})}
        self._members = {name: members for name, (members, _) in bags.items()}
        self.parts = [
            Part(name=name, content=self._content(members), columns=columns)
            for name, (members, columns) in bags.items()
        ]

    @contextmanager
    def encoding(self, parts: Sequence[Part], encoder: "FrozenEncoder", folder: Path) -> Iterator[Encode]:
        batches = PIECE_BYTES // (FULL_BATCH * 3 * self.preprocessing.image_size**2)
        size = min(max(batches, 1) * FULL_BATCH, MOST_IN_A_PIECE)
        jobs = {
            part.name: [members[each] for each in pieces(len(members), size)]
            for part in parts
            for members in [self._members[part.name]]
        }
        read = in_parallel(self._read, itertools.chain.from_iterable(jobs.values()), 1, ahead=1)
        total, done = sum(len(self._members[part.name]) for part in parts), 0

        def features(part: Part) -> Iterator[np.ndarray]:
            nonlocal done
            problems: list[str] = []
            for images, bad in itertools.islice(read, len(jobs[part.name])):
                problems += bad
                if images:
                    yield encoder.features(np.stack(images))[np.arange(len(images))]
                done += len(images) + len(bad)
                advance(done)
            if problems:
                raise BadPartError(_cannot_be_used(problems))

        with closing(read), progress_bar("Reading images", total) as advance:
            yield lambda part: Encoded(self.rows.iloc[self._members[part.name]], features(part))

    def _read(self, members: np.ndarray) -> tuple[list[np.ndarray], list[str]]:
        """The images that are fit to use, and what is wrong with the others."""

        def attempt(file: Path) -> np.ndarray | str:
            try:
                return preprocess(decode(read_bytes(file)).pixels, self.preprocessing)
            except BadImageError as error:
                return f"{file}: {error}"

        jobs = batched((self._files[each] for each in members), FILES_PER_JOB)
        done = in_parallel(lambda some: list(map(attempt, some)), jobs, self._workers)
        outcomes = list(itertools.chain.from_iterable(done))
        return [o for o in outcomes if not isinstance(o, str)], [o for o in outcomes if isinstance(o, str)]

    def _content(self, members: np.ndarray) -> str:
        """From the files' sizes and times, so that a finished slide is not read again."""
        digest = hashlib.sha256(self.rows.iloc[members].to_csv(index=False).encode(errors="replace"))
        for status in (self._files[each].stat() for each in members):
            digest.update(f"{status.st_size} {status.st_mtime_ns},".encode())
        return digest.hexdigest()


def _stored_columns(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[["path"]].copy()
    if slide := find_column(table, *SLIDE_HEADINGS, *SCAN_HEADINGS):
        rows["slide"] = table[slide]
    for name in NUMBER_COLUMNS:
        if heading := find_column(table, name):
            # In a position, a comma may as well mark the thousands.
            cells = table[heading].str.replace(",", ".") if name == "mpp" else table[heading]
            rows[name] = pd.to_numeric(cells, errors="coerce")
    if {"x", "y"} <= set(rows) and len(unknown := rows["path"][rows[["x", "y"]].isna().any(axis=1)]):
        warn(
            f"The position of {count(len(unknown), 'image')} is not a number, and is stored as NaN: {some_of(unknown)}."
        )
    return rows


def _cannot_be_used(problems: list[str]) -> str:
    more = [f"and {len(problems) - MOST_LISTED:,} more."] if len(problems) > MOST_LISTED else []
    listed = "\n  ".join([f"{count(len(problems), 'image')} cannot be used:", *problems[:MOST_LISTED], *more])
    return f"{listed}\nRepair them, or remove them from the data."
