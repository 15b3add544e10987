"""Responses of a bank of filters everywhere on a pyramid, as matrix products.

A list of corners begins each row one filter width left of its level, where all cells are padding.
Those cells also serve as the padding right of the row before, so the list is filtered as one long
row. Entry `OUTSIDE` thereby gets the response to padding alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.features.projection import project
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.search.quantized import PRODUCT_SHIFT, QuantizedRoot
from lowrank_dpm_jax.grids import capacity_for, padded, take
from lowrank_dpm_jax.layout import Coverage
from lowrank_dpm_jax.pyramid import Atlas

_USUAL_TERMS = 16


class SeparableRoots(NamedTuple):
    """The `QuantizedRoot` of every component, filled up with zeros to one size.

    Attributes:
        vertical: (rows, planes, components * terms), each term's taps in its own plane.
        horizontal: (columns, components * terms).
        scales: (components,).
    """

    vertical: Array
    horizontal: Array
    scales: Array


def arrange_filters(filters: np.ndarray) -> np.ndarray:
    """Filters (n, rows, columns, channels) as the (rows, channels, columns, n) of `correlate`."""
    return np.ascontiguousarray(filters.transpose(1, 3, 2, 0), np.float32)


def arrange_separable(roots: list[QuantizedRoot], window: tuple[int, int]) -> SeparableRoots:
    terms = capacity_for(max(len(root.planes) for root in roots), _USUAL_TERMS)
    vertical = [
        padded(root.vertical[:, :, None] * np.eye(PLANES)[root.planes, None], terms, window[0])
        for root in roots
    ]
    horizontal = [padded(root.horizontal, terms, window[1]) for root in roots]
    return SeparableRoots(
        np.concatenate(vertical).transpose(1, 2, 0).astype(np.float32),
        np.concatenate(horizontal).T.astype(np.int32),
        np.array([root.scale for root in roots]),
    )


def _filter(
    atlas: Atlas, where: Coverage, vertical: Array, width: int, finish: Callable[..., Array]
) -> Array:
    """Multiply each corner's column of cells by `vertical`, and `finish` each `width` results."""
    height, channels = vertical.shape[:2]
    matrix = vertical.reshape(height * channels, -1)

    def compute(numbers: Array) -> Array:
        count = len(numbers)
        at = where.corners.cells(numbers[0] + jnp.arange(count + width - 1)[:, None])
        cells = atlas.read(take(where.levels, at.grids), at.rows + jnp.arange(height), at.columns)
        products = cells.reshape(len(cells), -1) @ matrix
        return finish([products[x : x + count] for x in range(width)])

    return where.corners.fill(compute, max(matrix.shape))


@jax.jit
def correlate(atlas: Atlas, where: Coverage, filters: Array, scales: Array | None = None) -> Array:
    """The (corners, n) responses, each filter's times its scale if there are any."""
    *_, width, count = filters.shape

    def finish(columns: list[Array]) -> Array:
        sums = sum(column[:, x * count : (x + 1) * count] for x, column in enumerate(columns))
        return sums if scales is None else sums * scales

    return _filter(atlas, where, filters, width, finish)


@jax.jit
def correlate_separable(planes: Atlas, where: Coverage, roots: SeparableRoots) -> Array:
    """The (corners, components) responses of the low-rank roots, less their biases."""

    def finish(columns: list[Array]) -> Array:
        products: Array = sum(
            (column.astype(jnp.int32) * taps) >> PRODUCT_SHIFT
            for column, taps in zip(columns, roots.horizontal, strict=True)
        )
        sums = products.reshape(len(products), len(roots.scales), -1).sum(axis=2)
        return sums.astype(jnp.float32) * roots.scales

    return _filter(planes, where, roots.vertical, len(roots.horizontal), finish)


@jax.jit
def project_all(atlas: Atlas, basis: Array) -> Array:
    """The planes as float32, which holds the integer sums of the projected stages exactly."""

    def compute(numbers: Array) -> Array:
        return project(take(atlas.values, numbers), basis).astype(jnp.float32)

    return atlas.grids.fill(compute, 2 * len(basis))
