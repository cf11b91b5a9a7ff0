"""Sharpness-aware minimisation (Foret et al. 2021) and LookSAM (Liu et al. 2022), as pure functions.

Weights and gradients are single float32 vectors of all trainable values, so each norm is over all of them.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

LOOK_SAM_ALPHA = 0.7
TINY = 1e-12


def sam_gradient(gradient_at: Callable[[Any], Any], weights: Any, gradient: Any, rho: Any) -> Any:
    """The gradient at the point a distance ρ uphill."""
    return gradient_at(weights + gradient * (rho / (_norm(gradient) + TINY)))


def flat_direction(gradient: Any, sharp_gradient: Any) -> Any:
    """The unit vector along what SAM adds at right angles to the gradient. It changes slowly."""
    along = ops.sum(gradient * sharp_gradient) / (ops.sum(gradient * gradient) + TINY)
    across = sharp_gradient - along * gradient
    length = _norm(across)
    # A step that overflows in float16 is skipped, and must not spoil the ones that follow it.
    return ops.where(ops.isfinite(length), across / (length + TINY), 0.0)


def look_sam_gradient(gradient: Any, direction: Any) -> Any:
    """An estimate of SAM's gradient from an earlier step's `flat_direction`, with no second pass."""
    return gradient + direction * (LOOK_SAM_ALPHA * _norm(gradient))


def _norm(vector: Any) -> Any:
    return ops.sqrt(ops.sum(vector * vector))
