"""Checkpoints with timm's names and random values, and the reference image."""

import json

import numpy as np
from safetensors.numpy import save_file

from tfcyto.config.schema import ModelSettings


def reference_image(size):
    y, x, c = np.indices((size, size, 3))
    return ((x * x + 3 * y * (c + 1) + x * y // 7 + 40 * c) % 256)[None].astype(np.float32)


def write_checkpoint(path, shapes):
    random = np.random.default_rng(0)
    tensors = {name: 0.1 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name in tensors:
        if name.endswith(("running_var", "bn.weight", "norm.weight", "norm1.weight", "norm2.weight")):
            tensors[name] += 1
    save_file(tensors, path)
    return tensors


def tiny_shapes():
    shapes, inputs = {}, 3
    for stage, filters, kernel in (("stem", 16, 3), ("stage1", 32, 3), ("stage2", 64, 3), ("stage3", 96, 1)):
        shapes[f"{stage}.conv.weight"], inputs = (filters, inputs, kernel, kernel), filters
        shapes |= {
            f"{stage}.bn.{part}": (filters,) for part in ("weight", "bias", "running_mean", "running_var")
        }
    return shapes


def write_vit(folder, width=8, gated=True, **config):
    """One block, patches of 8 px on a 3 × 3 grid, two heads and two register tokens."""
    linear = {"attn.qkv": (3 * width, width), "attn.proj": (width, width)}
    linear |= {
        "mlp.fc1": (24 if gated else 12, width),
        "mlp.fc2": (width, 12),
        "norm1": (width,),
        "norm2": (width,),
    }
    weights = {f"blocks.0.{name}": shape for name, shape in linear.items()}
    weights |= {"patch_embed.proj": (width, 3, 8, 8), "norm": (width,)}
    shapes = {"cls_token": (1, 1, width), "reg_token": (1, 2, width), "pos_embed": (1, 9, width)}
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = write_checkpoint(folder / "model.safetensors", shapes)
    usual = {"architecture": "vit_tiny_patch8", "model_args": {"num_heads": 2}}
    usual["pretrained_cfg"] = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}
    (folder / "config.json").write_text(json.dumps(usual | config))
    return ModelSettings(name="vit", weights=str(folder / "model.safetensors")), tensors
