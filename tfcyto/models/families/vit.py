"""Vision transformers with a class token: DINOv2, and any timm checkpoint of the same plan."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models.layers import Builder, Maps, Vectors
from tfcyto.models.registry import ANY_VIT, ModelInfo, local_weights, register
from tfcyto.models.weights import WEIGHTS_FILE, hub_file, tensor_shapes
from tfcyto.wording import some_of

CONFIG_FILE = "config.json"
SPARE_TENSORS = ("head.", "mask_token")
# Tensors do not show the number of heads. In timm each is 64 wide, but these widths have 16 heads.
SIXTEEN_HEADS = (1152, 1280, 1408, 1664)
# timm's arguments that show in the tensors, are read here, or have no effect on a trained network.
KNOWN_ARGUMENTS = re.compile(
    r"img_size|patch_size|in_chans|embed_dim|depth|num_heads|mlp_ratio|init_values|num_classes|reg_tokens"
    r"|no_embed_class|global_pool|class_token|qkv_bias|fc_norm|dynamic_img_(size|pad)|\w*drop\w*_rate"
)


@dataclass(frozen=True)
class Shape:
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    layer_scale: bool
    gated: bool = False
    registers: int = 0
    prefix_has_positions: bool = True  # the class and register tokens
    averages_patches: bool = False  # and does not take the class token
    norm_after_pooling: bool = False


def vit(shape: Shape, net: Builder, x: Maps) -> Vectors:
    from tfcyto.models import transformer as parts

    x = parts.patches(net, x, shape.width, shape.patch)
    prefix = [parts.tokens(net, x, "cls_token")]
    if shape.registers:
        prefix.append(parts.tokens(net, x, "reg_token", shape.registers))
    if not shape.prefix_has_positions:
        x = parts.add_positions(net, x)
    x = net.apply("Concatenate", [*prefix, x], "tokens", axis=1)
    if shape.prefix_has_positions:
        x = parts.add_positions(net, x, 1 + shape.registers)
    x = net.end_stage(x, "stem")

    for index in range(shape.depth):
        name = f"blocks.{index}"
        scales = [f"{name}.ls{number}.gamma" if shape.layer_scale else None for number in (1, 2)]
        if index == shape.depth - 1:
            x = net.explain_here(x)  # the patches that leave the last block no longer affect the class token
        x = parts.residual(
            net, x, parts.self_attention(net, x, name, shape.heads), f"{name}.attended", scales[0]
        )
        x = parts.residual(net, x, parts.mlp(net, x, name, shape.hidden, shape.gated), name, scales[1])
        x = net.end_stage(x, f"block{index + 1}")

    if shape.averages_patches:
        x = net.apply("Cropping1D", x, "patch_tokens", cropping=(1 + shape.registers, 0))
    else:
        x = parts.first_token(net, x, "class_token")
    if not shape.norm_after_pooling:
        x = parts.layer_norm(net, x, "norm")
    x = net.apply("GlobalAveragePooling1D", x, "global_pool")
    return parts.layer_norm(net, x, "fc_norm") if shape.norm_after_pooling else x


def _of_shape(shape: Shape) -> dict[str, Any]:
    return {
        "build": partial(vit, shape),
        "stages": ("stem", *(f"block{number + 1}" for number in range(shape.depth))),
        "patch_size": shape.patch,
        "smallest_size": 2 * shape.patch,
    }


def _from_checkpoint(info: ModelInfo, settings: ModelSettings) -> ModelInfo:
    hub_id, weights = settings.name if "/" in settings.name else None, local_weights(settings)
    if weights and (weights.with_name(CONFIG_FILE).is_file() or not hub_id):
        config_file = weights.with_name(CONFIG_FILE)
    elif hub_id:
        config_file = hub_file(hub_id, CONFIG_FILE)
    else:
        raise UserError(
            "model.name is 'vit', which takes its shape from a checkpoint. Set model.weights to a "
            ".safetensors file, or model.name to vit_small_dinov2 or to a name on Hugging Face (owner/model)."
        )
    config = _read_config(config_file, hub_id or str(config_file))
    weights = weights or hub_file(settings.name, WEIGHTS_FILE)
    tensors = tensor_shapes(weights)
    try:
        shape = _shape_of(tensors, config)
    except (KeyError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise UserError(
            f"{hub_id or weights} is not a ViT that tfcyto can build (missing or unusual: {error}). Expected "
            "timm's VisionTransformer with a class token and learned positions; see docs/models.md."
        ) from None
    return replace(
        info,
        name=settings.name,
        hub_id=hub_id,
        parameters=sum(
            math.prod(size) for name, size in tensors.items() if not name.startswith(SPARE_TENSORS)
        ),
        mean=config["mean"],
        std=config["std"],
        from_checkpoint=None,
        **_of_shape(shape),
    )


def _read_config(file: Path, source: str) -> dict[str, Any]:
    """timm's config, flattened."""
    try:
        config = json.loads(file.read_bytes())
        architecture, arguments = str(config["architecture"]), dict(config.get("model_args", {}))
        pretrained = config.get("pretrained_cfg", config)
        colours = {name: tuple(map(float, pretrained[name])) for name in ("mean", "std")}
        if len(colours["mean"]) != 3 or len(colours["std"]) != 3 or not min(colours["std"]) > 0:
            raise ValueError("mean and std need three values each")
    except FileNotFoundError:
        raise UserError(
            f"{file} is missing. It says how the ViT's images are normalised: put the {CONFIG_FILE} from the "
            "model's page beside its weights."
        ) from None
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{source} is not in timm's format (missing or unusual in {CONFIG_FILE}: {error}). "
            "Checkpoints for the transformers library do not load; look for the model's timm version."
        ) from None
    if not architecture.startswith(("vit_", "deit", "flexivit")) or "rope" in architecture:
        raise UserError(
            f"{source} is a {architecture}, and only plain ViTs load this way. For a network that "
            "`tfcyto models` lists, give its name there, and set model.weights to your file."
        )
    if unknown := [name for name in arguments if not KNOWN_ARGUMENTS.fullmatch(name)]:
        raise UserError(f"{source} needs settings that tfcyto's ViT does not have: {some_of(unknown)}.")
    return config | arguments | colours


def _shape_of(tensors: dict[str, tuple[int, ...]], config: dict[str, Any]) -> Shape:
    width, patch = tensors["cls_token"][-1], tensors["patch_embed.proj.weight"][-1]
    heads = int(config.get("num_heads") or (16 if width in SIXTEEN_HEADS else width // 64))
    pooling = config.get("global_pool") or "token"
    if heads < 1 or width % heads or pooling not in ("token", "avg"):
        raise ValueError(f"{heads} heads at width {width}, with '{pooling}' pooling")
    hidden, positions = tensors["blocks.0.mlp.fc2.weight"][1], tensors["pos_embed"][1]
    return Shape(
        patch=patch,
        width=width,
        depth=sum(name.endswith(".attn.qkv.weight") for name in tensors),
        heads=heads,
        hidden=hidden,
        layer_scale="blocks.0.ls1.gamma" in tensors,
        gated=tensors["blocks.0.mlp.fc1.weight"][0] == 2 * hidden,
        registers=tensors.get("reg_token", (1, 0))[1],
        prefix_has_positions=not config.get("no_embed_class", math.isqrt(positions) ** 2 == positions),
        averages_patches=pooling == "avg",
        norm_after_pooling="fc_norm.weight" in tensors,
    )


DINOV2 = ModelInfo(
    name="vit_small_dinov2",
    summary="ViT-S/14, trained without labels (DINOv2)",
    parameters=21_628_800,
    licence="Apache-2.0",
    hub_id="timm/vit_small_patch14_dinov2.lvd142m",
    spare_tensors=SPARE_TENSORS,
    **_of_shape(Shape(patch=14, width=384, depth=12, heads=6, hidden=1536, layer_scale=True)),
)
register(DINOV2)
register(
    replace(
        DINOV2,
        name=ANY_VIT,
        summary="Any timm ViT, from a file or by its owner/model name",
        licence="the checkpoint's",
        hub_id=None,
        from_checkpoint=_from_checkpoint,
    )
)
