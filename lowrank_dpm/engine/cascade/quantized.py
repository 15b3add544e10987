"""The integer filters of the cascade's early stages, which every backend applies bit for bit."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.features.projection import PLANE_LIMIT, PLANE_SCALES
from lowrank_dpm.model import PLANES, Cascade, ComponentCascade, on_padding

PROJECTED_DISPLACEMENT = 3
"""How many cells a part may move in the projected stages."""
PRODUCT_SHIFT = 16
"""Each product of the root's horizontal pass is shifted right by this, rounding down."""
_INT16_MAX = 2**15 - 1
_TINY = 1e-20


class QuantizedRoot(NamedTuple):
    """A sum of separable terms, whose partial sums all fit 16 bits.

    The score is `bias` + `scale` * the sum, over terms and horizontal taps, of
    (tap * the vertical pass over the term's plane) >> PRODUCT_SHIFT.
    """

    planes: np.ndarray
    vertical: np.ndarray
    horizontal: np.ndarray
    scale: np.float32
    bias: np.float32


class QuantizedParts(NamedTuple):
    """Weights (parts, rows, columns, 8) int8; a response is `biases` + `scales` * their product.

    The sum over any aligned pair of planes fits 16 bits.
    """

    weights: np.ndarray
    scales: np.ndarray
    biases: np.ndarray


def _cheapest_terms(cascade: ComponentCascade) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keep a plane's factors where that takes fewer multiplications than filtering it densely.

    Dense filtering is the same thing with one term per filter row, each with one vertical tap.
    """
    rows, columns = cascade.root_vertical.shape[1], cascade.root_horizontal.shape[1]
    planes, verticals, horizontals = [], [], []
    for plane in range(PLANES):
        vertical = cascade.root_vertical[cascade.root_planes == plane].astype(float)
        horizontal = cascade.root_horizontal[cascade.root_planes == plane].astype(float)
        if len(vertical) * (rows + columns) > rows * (1 + columns):
            vertical, horizontal = np.eye(rows), vertical.T @ horizontal
        planes.append(np.full(len(vertical), plane))
        verticals.append(vertical)
        horizontals.append(horizontal / PLANE_SCALES[plane])
    return np.concatenate(planes), np.concatenate(verticals), np.concatenate(horizontals)


def quantize_root(cascade: ComponentCascade) -> QuantizedRoot:
    planes, vertical, horizontal = _cheapest_terms(cascade)
    # Rounding adds up to a half to each tap, which both budgets leave room for.
    budget = _INT16_MAX // PLANE_LIMIT - vertical.shape[1] / 2
    steps = (np.abs(vertical).sum(axis=1, keepdims=True) + _TINY) / budget
    horizontal = horizontal * steps
    budget = 2**PRODUCT_SHIFT - 3 * horizontal.size - 4
    step = max(
        np.abs(horizontal).sum() / budget, np.abs(horizontal).max(initial=_TINY) / _INT16_MAX
    )
    return QuantizedRoot(
        planes,
        np.rint(vertical / steps).astype(np.int16),
        np.rint(horizontal / step).astype(np.int16),
        np.float32(step * 2**PRODUCT_SHIFT),
        np.float32(cascade.root_bias),
    )


def quantize_parts(parts: np.ndarray, basis: np.ndarray) -> QuantizedParts:
    count, rows, columns, _ = parts.shape
    weights = parts.astype(float) @ basis / PLANE_SCALES
    sizes = np.abs(weights)
    pair_sums = sizes.reshape(count, rows * columns, PLANES // 2, 2).sum(axis=(1, 3))
    budget = _INT16_MAX // PLANE_LIMIT - rows * columns
    steps = np.maximum(
        pair_sums.max(axis=1) / budget, sizes.max(axis=(1, 2, 3), initial=_TINY) / 127
    )
    return QuantizedParts(
        np.rint(weights / steps[:, None, None, None]).astype(np.int8),
        steps.astype(np.float32),
        on_padding(parts),
    )


def cascade_displacement(cascade: Cascade) -> int:
    """The most cells from its anchor at which any stage reads a part."""
    return max(cascade.max_displacement, PROJECTED_DISPLACEMENT)
