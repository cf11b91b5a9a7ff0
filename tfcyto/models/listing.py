"""The table of networks that `tfcyto models` shows."""

from collections.abc import Sequence

import pandas as pd

from tfcyto.config.schema import ModelSettings
from tfcyto.models.profile import profile_model
from tfcyto.models.registry import APPLICATION_PREFIX, ModelInfo, all_models, describe
from tfcyto.progress import Progress, reporting


def list_networks(
    names: str | Sequence[str] = (), *, profile: bool = False, size: int = 224, progress: Progress = False
) -> pd.DataFrame:
    """Lists the networks that `model.name` can name, like the command `tfcyto models`.

    Args:
        names: Show only these. A network of `keras.applications`, such as `"keras:ResNet50V2"`, is shown
            only if you name it.
        profile: Also measure each network's prediction time and memory on this computer.
        size: The image size to measure at, in pixels.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A row for each network, with its `parameters`, the source and `licence` of its `weights`, and the
        `stages` that `model.freeze` can name.

    Example:
        >>> import tfcyto
        >>> int(tfcyto.list_networks().loc["resnet50", "parameters"])
        23508032
    """
    with reporting(progress):
        names = [names] if isinstance(names, str) else names
        chosen = [describe(ModelSettings(name=name)) for name in names] or list(all_models().values())
        rows = {info.name: _row(info) for info in chosen}
        for info in chosen:
            if profile and not info.from_checkpoint:
                rows[info.name] |= vars(profile_model(info, size))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("name").convert_dtypes()


def _row(info: ModelInfo) -> dict[str, object]:
    return {
        "network": info.summary,
        "parameters": None if info.from_checkpoint else info.parameters,
        "weights": "Keras's, from ImageNet" if info.name.startswith(APPLICATION_PREFIX) else info.hub_id,
        "licence": info.licence,
        "stages": ", ".join(info.stages) or "none",
    }
