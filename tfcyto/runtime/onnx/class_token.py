"""A transformer ends by taking its class token, so its last layers need not compute the other tokens."""

from typing import Any

from tfcyto.models.blueprint import Blueprint, inputs_of, kind_of

# Each token's output depends on that token alone.
TOKEN_BY_TOKEN = (
    "keras.layers.Add",
    "keras.layers.Dense",
    "keras.layers.Dropout",
    "keras.layers.Identity",
    "keras.layers.LayerNormalization",
    "tfcyto.models.transformer.MlpActivation",
)


def needed_for_first_token_only(blueprint: Blueprint) -> set[str]:
    """The layers that may be given the first token alone, because no later layer reads their other outputs."""
    found, read_whole = set(), {blueprint.layers[-1]["name"]}
    for layer in reversed(blueprint.layers):
        if _is_token_by_token(layer) and layer["name"] not in read_whole:
            found.add(layer["name"])
        elif not _takes_first_token(layer):
            read_whole |= {name for name, _ in inputs_of(layer)}
    return found


def _is_token_by_token(layer: dict[str, Any]) -> bool:
    config, takes_tokens = layer["config"], all(len(shape) == 2 for _, shape in inputs_of(layer))
    scales = kind_of(layer) == "tfcyto.models.transformer.Learned" and config["use"] == "scale"
    return takes_tokens and (kind_of(layer) in TOKEN_BY_TOKEN or (scales and len(config["shape"]) == 1))


def _takes_first_token(layer: dict[str, Any]) -> bool:
    if kind_of(layer) != "keras.layers.Cropping1D":
        return False
    _, (tokens, _) = inputs_of(layer)[0]
    return layer["config"]["cropping"] == [0, tokens - 1]
