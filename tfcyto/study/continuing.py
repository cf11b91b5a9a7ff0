"""Going on with a study that has begun: what may change, and what may not."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from tfcyto.config.schema import Arm, Settings
from tfcyto.config.study_file import Study
from tfcyto.errors import UserError, count, some_of
from tfcyto.folder.study_folder import StudyFolder

# Arms answer for model, train and preprocessing. Files may move: their contents are compared instead.
NOT_COMPARED: dict[str, Any] = {
    "model": True,
    "train": True,
    "data": {"path", "image_size", "equalize", "exact_ids", "aggregate", "grades"},
    "datasets": {"__all__": {"path", "image_size", "equalize", "exact_ids", "aggregate", "grades"}},
    "split": {"repeats"},
}


def continue_settings(folder: StudyFolder, study: Study) -> Study:
    """`study`, with arms that the folder already has under their stored names. Refuses other changes."""
    stored = folder.record
    arms = dict(study.arms)
    # An arm's automatic name changes when a grid is added around it.
    for old, arm in stored.arms.items():
        renamed = [new for new in arms if new not in stored.arms and not _arm_changes(arm, arms[new])]
        if old not in arms and renamed:
            arms = {old if name == renamed[0] else name: each for name, each in arms.items()}
            if study.settings.compare.baseline == renamed[0]:
                compare = study.settings.compare.model_copy(update={"baseline": old})
                study = replace(study, settings=study.settings.model_copy(update={"compare": compare}))

    changes = list(_differences(_compared(stored.settings), _compared(study.settings)))
    if study.settings.split.repeats < stored.settings.split.repeats:
        changes.append(f"split.repeats: {stored.settings.split.repeats} → {study.settings.split.repeats}")
    new = [name for name in arms if name not in stored.arms]
    for name, arm in stored.arms.items():
        if name in arms:
            changes += [f"arm '{name}': {change}" for change in _arm_changes(arm, arms[name])]
        else:
            nearest = min((_arm_changes(arm, arms[other]) for other in new), key=len, default=[])
            changes.append(
                f"arm '{name}' is gone" + (f" (a new one has {some_of(nearest)})" if nearest else "")
            )
    refuse_changes(folder, "settings", changes)
    return replace(study, arms={name: arms[name] for name in [*stored.arms, *new]})


def require_same_images(folder: StudyFolder, table: pd.DataFrame, grouped: pd.Series) -> None:
    """`grouped` marks the rows whose group is the user's, and not worked out from copies."""
    before, now = folder.images.set_index("path"), table.set_index("path")
    both = before.index.intersection(now.index)
    differs = {
        name: both[before.loc[both, name] != now.loc[both, name]] for name in ("pixel_hash", "label", "group")
    }
    changed = {
        "added": now.index.difference(before.index),
        "missing": before.index.difference(now.index),
        "with other pixels": differs["pixel_hash"],
        "with another label": differs["label"],
        "with another group": differs["group"].intersection(now.index[grouped.to_numpy()]),
    }
    lines = [
        f"{count(len(paths), 'image')} {how}: {some_of(paths)}"
        for how, paths in changed.items()
        if len(paths)
    ]
    refuse_changes(folder, "data", lines)


def refuse_changes(folder: StudyFolder, what: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{folder.path} holds a study with other {what}:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Only more repeats and new arms can be added. Undo the change, or give --out a new folder."
        )


def _compared(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(exclude=NOT_COMPARED) | {"order of data sets": list(settings.datasets)}


def _arm_changes(before: Arm, now: Arm) -> list[str]:
    # A file of weights may move too.
    both_files = not {before.model.weights, now.model.weights} & {"pretrained", "none"}
    exclude = {"model": {"weights"}} if both_files else None
    return list(_differences(before.model_dump(exclude=exclude), now.model_dump(exclude=exclude)))


def _differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if key.endswith("classes") and before == now and list(before or []) != list(now or []):
        yield f"{key}: the order {list(before)} → {list(now)}"
    elif isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif before != now:
        yield f"{key}: {before} → {now}"
