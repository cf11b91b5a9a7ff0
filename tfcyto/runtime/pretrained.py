"""A pretrained network as a frozen encoder. Keras builds it once, and later runs read it from the cache.

Importing TensorFlow and building a network take as long as encoding thousands of images.
"""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tfcyto import models
from tfcyto.config.schema import ModelSettings
from tfcyto.data.cache import networks_folder
from tfcyto.device import has_gpu, start_keras, unused_gpu_warning
from tfcyto.files import atomic
from tfcyto.models.blueprint import Blueprint
from tfcyto.models.registry import is_built_in, model_info
from tfcyto.models.weights import fetch_weights, weights_hash
from tfcyto.progress import warn
from tfcyto.runtime.frozen import FrozenEncoder, encoder_key
from tfcyto.runtime.onnx.network import open_in_onnx


def pretrained_encoder(settings: ModelSettings, image_size: int) -> FrozenEncoder:
    """As a study builds it, so that the two share their cached features."""
    file = _cache_file(settings, image_size)
    if file and (stored := _read(file)) and (network := open_in_onnx(stored[0])):
        return FrozenEncoder(network, stored[1])
    device = start_keras()
    if unused := unused_gpu_warning(device):
        warn(unused)
    from tfcyto.models.encoder import build_encoder

    model = build_encoder(settings, image_size, device.precision).model
    if file:
        _write(Blueprint.of(model), file)
    return FrozenEncoder.of(model)


def _cache_file(settings: ModelSettings, image_size: int) -> Path | None:
    """Named after all that shapes the network. None if that includes the user's own code or other files."""
    info = model_info(settings.name)
    if has_gpu() or info.from_checkpoint or not is_built_in(settings.name):
        return None
    weights = fetch_weights(settings)
    facts = [
        settings.model_dump(mode="json"),
        image_size,
        weights and weights_hash(weights),
        version("keras"),
    ]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for source in sorted(Path(models.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return networks_folder() / f"{digest.hexdigest()[:32]}.safetensors"


def _write(blueprint: Blueprint, file: Path) -> None:
    arrays = {f"{name}/{at}": each for name, own in blueprint.weights.items() for at, each in enumerate(own)}
    counts = {name: len(own) for name, own in blueprint.weights.items()}
    described = {"layers": json.dumps(blueprint.layers), "counts": json.dumps(counts)}
    with atomic(file) as partial:
        safetensors.numpy.save_file(arrays, partial, described | {"key": encoder_key(blueprint)})


def _read(file: Path) -> tuple[Blueprint, str] | None:
    """With the key of its features. None if the file is missing or damaged."""
    try:
        with safe_open(file, "np") as stored:
            described = stored.metadata()
            weights = {
                name: [stored.get_tensor(f"{name}/{at}") for at in range(count)]
                for name, count in json.loads(described["counts"]).items()
            }
        blueprint = Blueprint(json.loads(described["layers"]), weights)
        return (blueprint, described["key"]) if encoder_key(blueprint) == described["key"] else None
    except (OSError, SafetensorError, KeyError, ValueError):
        return None
