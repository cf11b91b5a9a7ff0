"""Photographs that the table of slides joins into one slide."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_table import SlideTable
from tfcyto.iterables import grouped


def join_photographs(
    files: Sequence[MeasuredSlide], problems: Mapping[str, str], table: SlideTable
) -> tuple[list[MeasuredSlide], dict[str, str]]:
    """The slides that the files make, and why others cannot be read.

    A slide fails if one of its photographs does, since that one may hold the only abnormal cell.
    """
    failed = {
        slide: "\n".join(problems[name] for name in names)
        for slide, names in grouped(problems, table.slide_of).items()
    }
    slides = []
    for name, parts in grouped(files, lambda file: table.slide_of(file.name)).items():
        if name in failed:
            failed[name] += f" So the slide {name} is left out." if parts[0].name in table.joined else ""
        elif parts[0].name in table.joined:
            named = [replace(part, photograph=table.joined[part.name].photograph) for part in parts]
            slides.append(_joined(name, sorted(named, key=lambda part: part.photograph)))
        else:
            slides += parts
    return slides, failed


def _joined(name: str, parts: Sequence[MeasuredSlide]) -> MeasuredSlide:
    content = hashlib.sha256(" ".join(sorted(part.fingerprint for part in parts)).encode()).hexdigest()
    return replace(
        parts[0],
        path=parts[0].path.parent,
        name=name,
        other_names=(),
        fingerprint=f"{len(parts)}-{content}",
        photograph="",
        photographs=tuple(parts),
    )
