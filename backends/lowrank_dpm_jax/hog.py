"""LUT HOG of all the levels of a pyramid at once.

A block is the square of pixels between the centres of four histogram cells. A level of n features
along an axis has n + 3 blocks, and its features are stored in that larger grid, with padding cells
in the spare places.
"""

from dataclasses import dataclass
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.engine.features import ORIENTATIONS, gradient_tables, normalize, with_colour
from lowrank_dpm.model import PADDING_CELL
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_jax.grids import FAR_AWAY, PagedGrids, static, take, take_row
from lowrank_dpm_jax.resize import RUN

SPARE_CELLS = 3
_COARSE_STEPS, _FINE_STEPS = 2.0**8, 2.0**16
"""Both sums fit 31 bits for cells of 64 pixels a side."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HogLayout:
    """The levels, in order of cell size.

    Attributes:
        blocks: Their grids.
        images: (levels, 7): the first pixel, stride, rows and columns of their images; their
            own rows and columns of features; and whether they have colour.
        groups: (cell sizes + 1,), the numbers at which the blocks of each cell size begin.
        cell_sizes: Those that occur.
        has_colour: Whether any level has.
    """

    blocks: PagedGrids
    images: Array
    groups: Array
    cell_sizes: tuple[int, ...] = static()
    has_colour: bool = static()


@cache
def vote_table() -> np.ndarray:
    """The orientation and, above its eight bits, the squared magnitude of every gradient."""
    dy, dx = np.mgrid[-255:256, -255:256]
    return ((dx * dx + dy * dy) << 8 | gradient_tables()[0]).astype(np.int32).ravel()


def _votes(pixels: Array, table: Array, runs: PagedGrids, numbers: Array) -> Array:
    """(n, RUN) entries of `vote_table`, for the first of the colours with the largest gradient."""
    *_, stride = take_row(runs.table, runs.cells(numbers).grids)
    steps = jnp.stack([-stride, stride]), jnp.arange(-1, 2)[:, None]
    up, down, before, here, after = take(pixels, jnp.concat([numbers + step for step in steps]))
    row = jnp.concat([before[:, -1:], here, after[:, :1]], axis=1)
    index, strongest = jnp.zeros_like(here), jnp.full_like(here, -1)
    for shift in (0, 8, 16):
        dx, dy = (
            (last >> shift & 0xFF) - (first >> shift & 0xFF)
            for first, last in ((row[:, :-2], row[:, 2:]), (up, down))
        )
        strength = dx * dx + dy * dy
        index = jnp.where(strength > strongest, (dy + 255) * 511 + dx + 255, index)
        strongest = jnp.maximum(strength, strongest)
    return take(table, index)


def _sum_into(slots: Array, values: Array, count: int) -> Array:
    """Sums (count, k) of values (n, k) by slot.

    A GPU adds in another order on every run. Integer sums do not depend on it, so each value is
    split into two fixed-point halves.
    """
    scaled = values * _COARSE_STEPS
    whole = jnp.floor(scaled)
    halves = jnp.concat([whole, (scaled - whole) * _FINE_STEPS + 0.5], axis=1).astype(jnp.int32)
    sums = jax.ops.segment_sum(halves, slots, count).astype(jnp.float32)
    coarse, fine = jnp.split(sums, 2, axis=1)
    return (coarse + fine / _FINE_STEPS) / _COARSE_STEPS


def _shares(votes: Array, layout: HogLayout, size: int, numbers: Array) -> Array:
    """(n, 18, 2): what a block and the next add to the cell below them and to the cell above."""
    count = len(numbers) + 1
    at = layout.blocks.cells(numbers[0] + jnp.arange(count)[:, None])
    origin, stride, height, width, rows, columns, _ = take_row(layout.images, at.grids)

    def along(block: Array, cells: Array, side: Array) -> tuple[Array, Array]:
        pixel = (jnp.maximum(block, -1) - 1) * size + size // 2 + jnp.arange(size)
        # Where the grid overhangs the image, the last gradient votes again.
        return jnp.minimum(pixel, side - 2), (pixel >= 1) & (pixel <= (cells + 2) * size - 2)

    (y, y_votes), (x, x_votes) = along(at.rows, rows, height), along(at.columns, columns, width)
    vote = take(votes, (origin + y * stride)[:, :, None] + x[:, None])
    squares = jnp.where(y_votes[:, :, None] & x_votes[:, None], vote >> 8, 0)
    later = (np.arange(size) + size // 2 + 0.5) / size - 0.5
    weights = np.kron(*[np.stack([later, 1 - later], axis=1)] * 2).astype(np.float32)
    values = jnp.sqrt(squares.astype(jnp.float32)).reshape(count, -1, 1) * weights
    slots = ORIENTATIONS * jnp.arange(count)[:, None, None] + (vote & 0xFF)
    shares = _sum_into(slots.ravel(), values.reshape(-1, 4), count * ORIENTATIONS)
    shares = shares.reshape(count, ORIENTATIONS, 2, 2)
    return shares[:-1, ..., 0] + shares[1:, ..., 1]


def _means(pixels: Array, layout: HogLayout, size: int, numbers: Array) -> Array:
    """(n, 3) the mean colour of the pixels under each cell of features."""
    at = layout.blocks.cells(numbers[:, None])
    origin, stride, *_ = take_row(layout.images, at.grids)
    y, x = ((jnp.maximum(cell, -1) + 1) * size + jnp.arange(size) for cell in at[1:])
    words = take(pixels.ravel(), (origin + y * stride)[:, :, None] + x[:, None])
    sums = [(words >> shift & 0xFF).sum(axis=(1, 2)) for shift in (0, 8, 16)]
    return jnp.stack(sums, axis=1).astype(jnp.float32) / (255 * size * size)


def _features(shares: Array, means: Array, layout: HogLayout, numbers: Array) -> Array:
    # Neighbours in the list are neighbours in a row, so a chunk is a strip three cells high.
    strip = layout.blocks.cells(numbers[0] + jnp.arange(len(numbers) + 2))
    stacked = take(
        shares,
        layout.blocks.numbers(strip.grids, strip.rows + jnp.arange(4)[:, None], strip.columns),
    )
    features = normalize(stacked[:-1, ..., 0] + stacked[1:, ..., 1])[0]
    *_, rows, columns, colour = take_row(layout.images, strip.grids)
    if layout.has_colour:
        coloured = with_colour(features, take(means, numbers))
        features = jnp.where(colour[:-2, None], coloured, features)
    real = (strip.rows != FAR_AWAY) & (strip.rows < rows) & (strip.columns < columns)
    return jnp.where(real[:-2, None], features - PADDING_CELL, 0)


@jax.jit
def hog_all(pixels: Array, runs: PagedGrids, table: Array, layout: HogLayout) -> Array:
    """The (capacity, channels) features of the cells of `layout.blocks`, less the padding cell."""
    blocks = layout.blocks
    resized = runs.table[1, 0], runs.end
    votes = runs.fill(partial(_votes, pixels, table, runs), 8 * RUN, resized).ravel()
    shares = jnp.zeros((blocks.capacity, ORIENTATIONS, 2), jnp.float32)
    means = jnp.zeros((blocks.capacity, 3), jnp.float32)
    for index, size in enumerate(layout.cell_sizes):
        span = layout.groups[index], layout.groups[index + 1]
        cost = 8 * (size * size + ORIENTATIONS)
        shares = blocks.fill(partial(_shares, votes, layout, size), cost, span, shares)
        if layout.has_colour:
            means = blocks.fill(partial(_means, pixels, layout, size), cost, span, means)
    return blocks.fill(partial(_features, shares, means, layout), 256)
