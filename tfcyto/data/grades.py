"""Putting classes in order, mildest first. Never by the alphabet, which has HSIL before LSIL."""

import re
from collections.abc import Sequence

from tfcyto.data.vocabulary import HEALTHY
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key
from tfcyto.wording import did_you_mean, some_of

# Each grade is a pattern for its name, without spaces and punctuation.
SCALES = (
    # The Bethesda system's squamous categories. Its glandular ones have no agreed place among them.
    (
        HEALTHY,
        "ascus|atypicalsquamouscellsofundeterminedsignificance",
        "lsil|lowgradesquamousintraepitheliallesion",
        "asch|atypicalsquamouscellscannotexclude(hsil|ahighgrade.*)",
        "hsil|highgradesquamousintraepitheliallesion",
        "scc|(squamouscell)?carcinoma|cancer",
    ),
    (
        HEALTHY,
        *(f"({word})(dysplasia|dysplastic)?" for word in ("minimal", "mild|light", "moderate", "severe")),
        "critical|carcinomainsitu",
    ),
    (HEALTHY, "lowgrade", "intermediategrade", "highgrade"),
)
ROMAN = ("0", "i", "ii", "iii", "iv", "v", "vi")


def grades_of(
    classes: Sequence[str], given: Sequence[str] = (), listed: bool = False, option: str = "data.grades"
) -> list[str] | None:
    """The classes, mildest first, or None if nothing tells their order.

    `given` is the user's own order. `listed` says that the user wrote `classes` in this order, which then
    holds unless their names are those of a clinical scale.
    """
    if not given:
        return _by_scale(classes) or (list(classes) if listed else known_order(classes))
    order = in_given_order(classes, given, option)
    if missing := [name for name in classes if name not in order]:
        raise UserError(
            f"{option} must name every class, mildest first, but it lacks {some_of(missing, 20)}."
        )
    return order


def in_given_order(names: Sequence[str], given: Sequence[str], option: str) -> list[str]:
    by_key = {spelling_key(name): name for name in names}
    if unknown := [name for name in given if spelling_key(name) not in by_key]:
        raise UserError(
            f"{option}: there is no class or stratum '{unknown[0]}'. {did_you_mean(unknown[0], names)}"
        )
    if len(set(map(spelling_key, given))) < len(given):
        raise UserError(f"{option} names a grade twice: {some_of(given, 30)}.")
    return [by_key[spelling_key(name)] for name in given]


def known_order(names: Sequence[str]) -> list[str] | None:
    """From the names alone: a clinical scale, or numbered grades (CT-0, Pap III) after any 'normal'."""
    healthy = [name for name in names if re.fullmatch(HEALTHY, _letters(name))]
    numbered = _by_number([name for name in names if name not in healthy]) if len(healthy) < 2 else None
    return _by_scale(names) or (healthy + numbered if numbered else None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", spelling_key(name))


def _sorted(names: Sequence[str], places: Sequence[float]) -> list[str] | None:
    distinct = len(set(places)) == len(names)
    return [name for _, name in sorted(zip(places, names, strict=True))] if distinct else None


def _by_scale(names: Sequence[str]) -> list[str] | None:
    words = [spelling_key(name).rpartition(" ") for name in names]
    # 'covid mild' and 'covid severe' share their first word.
    shared_start = len({before for before, _, _ in words}) == 1
    for texts in (names, *([[last for _, _, last in words]] if shared_start else [])):
        for scale in SCALES:
            places = [
                at for text in texts for at, grade in enumerate(scale) if re.fullmatch(grade, _letters(text))
            ]
            if order := _sorted(names, places):
                return order
    return None


def _by_number(names: Sequence[str]) -> list[str] | None:
    words, places = set(), []
    for name in map(spelling_key, names):
        if found := re.fullmatch(r"(-?|\D+?)(\d+(?:[.,]\d+)?)(\D*)", name):
            place = float(found[2].replace(",", ".")) * (-1 if found[1] == "-" else 1)
        elif found := re.fullmatch(rf"(|.*[\s_-]|pap|class|grade|cin)({'|'.join(ROMAN)})()", name):
            place = ROMAN.index(found[2])
        else:
            return None
        words.add(_letters(found[1] + found[3]))
        places.append(place)
    return _sorted(names, places) if len(words) == 1 else None
