"""The names of the ways in which a patient's or a slide's images become one score."""

import re

from tfcyto.errors import UserError

AUTO, MEAN = "auto", "mean"
MOST_POWER = 64
EXPECTED = "auto, mean, max, the mean of the highest few (top5 or top10%), or a power mean (power4)"


def parse_aggregate(text: str) -> tuple[str, float]:
    """The kind (auto, top, share or power) and its number. The mean is power 1, and the maximum top 1."""
    plain = re.sub(r"[\s_-]", "", text.lower()).replace(",", ".")
    if named := {AUTO: (AUTO, 0), MEAN: ("power", 1), "max": ("top", 1)}.get(plain):
        return named
    if found := re.fullmatch(r"top([1-9]\d{0,8})", plain):
        return "top", int(found[1])
    if (found := re.fullmatch(r"top(\d+(?:\.\d+)?)%", plain)) and 0 < float(found[1]) <= 100:
        return "share", float(found[1])
    if (found := re.fullmatch(r"power([1-9]\d?)", plain)) and int(found[1]) <= MOST_POWER:
        return "power", int(found[1])
    raise ValueError(f"expected {EXPECTED}")


def spell_aggregate(text: str) -> str:
    """The one spelling of a name: 'Top 5' is 'top5'."""
    kind, number = parse_aggregate(text)
    name = {AUTO: AUTO, "share": f"top{number:g}%"}.get(kind, f"{kind}{number}")
    return {"power1": MEAN, "top1": "max"}.get(name, name)


def aggregate_option(text: str | None) -> str | None:
    try:
        return None if text is None else spell_aggregate(text)
    except ValueError:
        raise UserError(f"--aggregate is '{text}'. Expected {EXPECTED}.") from None
