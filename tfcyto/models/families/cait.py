"""CaiT (Touvron et al.): talking-heads attention among patches, then class attention, with LayerScale."""

from functools import partial

from tfcyto.models.layers import Builder, Maps, Tokens, Vectors
from tfcyto.models.registry import ModelInfo, register

CLASS_BLOCKS = 2


def cait(net: Builder, x: Maps, *, patch: int, width: int, depth: int, heads: int) -> Vectors:
    from tfcyto.models import transformer as parts

    def finish_block(x: Tokens, attended: Tokens, name: str) -> Tokens:
        x = parts.residual(net, x, attended, f"{name}.attended", f"{name}.gamma_1")
        return parts.residual(net, x, parts.mlp(net, x, name, 4 * width), name, f"{name}.gamma_2")

    x = net.end_stage(parts.add_positions(net, parts.patches(net, x, width, patch)), "stem")
    for index in range(depth):
        name = f"blocks.{index}"
        x = finish_block(x, parts.self_attention(net, x, name, heads, talking=True), name)
        x = net.end_stage(x, f"block{index + 1}")

    x = net.explain_here(x)
    token = parts.tokens(net, x, "cls_token")
    for index in range(CLASS_BLOCKS):
        name = f"blocks_token_only.{index}"
        both = net.apply("Concatenate", [token, x], f"{name}.join", axis=1)
        both = parts.layer_norm(net, both, f"{name}.norm1")
        query = parts.linear(net, parts.first_token(net, both, f"{name}.token"), f"{name}.attn.q", width)
        keys, values = (parts.linear(net, both, f"{name}.attn.{part}", width) for part in "kv")
        attended = net.apply(parts.Attention, [query, keys, values], f"{name}.attn", heads=heads)
        token = finish_block(token, parts.linear(net, attended, f"{name}.attn.proj", width), name)
    return net.apply("Flatten", parts.layer_norm(net, token, "norm"), "global_pool")


register(
    ModelInfo(
        name="cait_xxs24",
        summary="CaiT-XXS-24",
        build=partial(cait, patch=16, width=192, depth=24, heads=4),
        parameters=11_763_264,
        stages=("stem", *(f"block{number}" for number in range(1, 25))),
        licence="Apache-2.0",
        hub_id="timm/cait_xxs24_224.fb_dist_in1k",
        spare_tensors=("head.",),
        patch_size=16,
    )
)
