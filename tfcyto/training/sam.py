"""Sharpness-aware minimisation (Foret et al. 2021) and LookSAM (Liu et al. 2022), as pure functions."""

from typing import Any

from keras import ops

LOOK_SAM_ALPHA = 0.7
TINY = 1e-12


def uphill(weights: list[Any], gradients: list[Any], rho: Any) -> list[Any]:
    """The point a distance ρ uphill, where SAM takes its gradient. One norm covers all the weights."""
    step = rho / (norm(gradients) + TINY)
    return [w + ops.cast(gradient * step, w.dtype) for w, gradient in zip(weights, gradients, strict=True)]


def flat_direction(gradient: Any, sharp_gradient: Any) -> Any:
    """The unit vector along what SAM adds at right angles to the gradient. It changes slowly."""
    along = ops.sum(gradient * sharp_gradient) / (ops.sum(gradient * gradient) + TINY)
    across = sharp_gradient - along * gradient
    length = norm([across])
    # A step that overflows in float16 is skipped, and must not spoil the ones that follow it.
    return ops.where(ops.isfinite(length), across / (length + TINY), 0.0)


def look_sam_gradient(gradient: Any, direction: Any) -> Any:
    """An estimate of SAM's gradient from an earlier step's `flat_direction`, with no second pass."""
    return gradient + direction * (LOOK_SAM_ALPHA * norm([gradient]))


def norm(parts: list[Any]) -> Any:
    return ops.sqrt(sum(ops.sum(part * part) for part in parts))
