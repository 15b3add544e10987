"""HOG of all the levels of a pyramid at once.

A block is the square of pixels between the centres of four histogram cells. A window of n features
along an axis has n + 3 blocks, and its features are stored in that larger grid. The spare places
hold padding cells where they are past the edge of the level, and anything where they are not.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.engine.features import (
    DIRECTIONS,
    HALF_TURN,
    ORIENTATIONS,
    colour_features,
    normalized_planes,
)
from lowrank_dpm.engine.geometry import Grids, take
from lowrank_dpm.model import CHANNELS
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_jax.lists import Span, fill, indexable, loop, slices, stored, written
from lowrank_dpm_jax.resize import PAGE, ResizeLayout
from lowrank_dpm_jax.runner import JitRunner

SPARE_CELLS = 3
RUN = 8
"""Blocks vote so many at a time, so a grid's width is a multiple of this."""
CELL_PAGE = 128
"""Cells are normalized so many at a time, so each grid begins at a multiple of this."""
_ORIENTATION_BITS = 5


class HogLayout(NamedTuple):
    """The levels, in order of cell size.

    Attributes:
        blocks: Their grids.
        levels: (levels, 7): the `Images` that they are made from; their own rows and columns of
            features; and whether they have colour.
        groups: (cell sizes + 1,), the pages at which the blocks of each cell size begin.
        has_colour: Whether any level has.
    """

    blocks: Grids
    levels: Array
    groups: Array
    has_colour: Array


def _votes(pixels: Array, layout: ResizeLayout, pages: Array) -> Array:
    """The orientation and, above it, the squared magnitude of each pixel's largest gradient."""
    stride = take(layout.images[:, 1], layout.tiles.cells(pages).grids)
    steps = jnp.stack([-stride, stride, 0 * stride - 1, 0 * stride + 1])
    up, down, before, after = stored(slices(pixels, pages * PAGE + steps, PAGE))
    dx = dy = strongest = jnp.full_like(up, -1)
    for shift in (0, 8, 16):
        x, y = (
            (last >> shift & 0xFF) - (first >> shift & 0xFF)
            for first, last in ((before, after), (up, down))
        )
        strength = x * x + y * y
        dx, dy = (jnp.where(strength > strongest, *pair) for pair in ((x, dx), (y, dy)))
        strongest = jnp.maximum(strength, strongest)
    return strongest << _ORIENTATION_BITS | orientations(dx, dy)


def orientations(dx: Array, dy: Array) -> Array:
    """Vectors work these out sooner than `gradient_tables` could be read, a pixel at a time."""
    products = (dx * x + dy * y for x, y in DIRECTIONS.T.tolist())
    # The low bits of a key make the first direction win a tie, and tell the sign.
    keys = (abs(each) << 5 | (15 - index) << 1 | (each < 0) for index, each in enumerate(products))
    best = reduce(jnp.maximum, keys)
    return 15 - (best >> 1 & 15) + HALF_TURN * (best & 1)


def with_votes(
    votes: Array, pixels: Array, layout: ResizeLayout, span: Span, at_once: int
) -> Array:
    """The list with the votes of these pages of pixels."""
    pages = votes.reshape(-1, PAGE)
    return fill(partial(_votes, pixels, layout), at_once, len(pages), span, pages).ravel()


def _shares(votes: Array, layout: HogLayout, size: int, in_order: bool, pages: Array) -> Array:
    """(2, 18, pages, cells): what a block and the next add to the cell below and the one above.

    `in_order` says that the device adds votes one after another. A GPU's order, and so its
    rounding, would differ on every run, so there a matrix product adds them.
    """
    runs = len(pages) * CELL_PAGE // RUN + 1
    at = layout.blocks.cells(pages[0] * CELL_PAGE + RUN * jnp.arange(runs)[:, None])
    *image, rows, columns, _ = jnp.unstack(take(layout.levels, at.grids), axis=-1)
    origin, stride, height, width = image
    y = (at.rows - 1) * size + size // 2 + jnp.arange(size)
    x = ((at.columns - 1) * size + size // 2 + jnp.arange(RUN * size))[:, None]
    # Where the grid overhangs the image, the last gradient votes again.
    starts = origin + jnp.clip(y, 0, height - 2) * stride
    last = take(votes, starts + width - 2)[..., None]
    vote = stored(slices(votes, starts + x[..., 0], RUN * size))
    vote = jnp.where(x > width[:, None] - 2, last, vote)
    y_votes = (y >= 1) & (y <= (rows + 2) * size - 2)
    x_votes = (x >= 1) & (x <= (columns[:, None] + 2) * size - 2)
    squares = jnp.where(y_votes[..., None] & x_votes, vote >> _ORIENTATION_BITS, 0)
    magnitudes, bins = (
        jnp.sqrt(squares.astype(jnp.float32)),
        vote & 2**_ORIENTATION_BITS - 1,
    )

    later = (np.arange(size) + size // 2 + 0.5) / size - 0.5
    along = np.stack([later, 1 - later], axis=1).astype(np.float32)
    weights, count = np.einsum("ya,xb->yxab", along, along).reshape(size, size, 4), runs * RUN
    if in_order:
        blocks = RUN * jnp.arange(runs)[:, None, None] + np.arange(RUN * size) // size
        slots, magnitudes = stored((bins * count + blocks, magnitudes))
        values = magnitudes[..., None] * np.tile(weights, (1, RUN, 1))
        sums = jax.ops.segment_sum(values.reshape(-1, 4), slots.ravel(), ORIENTATIONS * count)
    else:
        is_own = bins == jnp.arange(ORIENTATIONS)[:, None, None, None]
        values = jnp.where(is_own, magnitudes, 0).reshape(ORIENTATIONS, runs, size, RUN, size)
        sums = jnp.einsum("oryjx,yxk->orjk", values, weights)
    sums = sums.reshape(ORIENTATIONS, count, 2, 2)
    shares = sums[:, : count - RUN, :, 0] + sums[:, 1 : count - RUN + 1, :, 1]
    return shares.reshape(ORIENTATIONS, -1, CELL_PAGE, 2).transpose(3, 0, 1, 2)


def _means(pixels: Array, layout: HogLayout, size: int, pages: Array) -> Array:
    """(pages, 3, cells), the mean colour of the pixels under each cell of features."""
    runs = len(pages) * CELL_PAGE // RUN
    at = layout.blocks.cells(pages[0] * CELL_PAGE + RUN * jnp.arange(runs))
    origin, stride, *_ = jnp.unstack(take(layout.levels, at.grids), axis=-1)
    starts = origin + ((at.rows + 1) * size + jnp.arange(size)[:, None]) * stride
    words = stored(slices(pixels, starts + (at.columns + 1) * size, RUN * size))
    shifts = jnp.array([0, 8, 16])[:, None, None]
    columns = stored(sum(row >> shifts & 0xFF for row in words))
    sums: Array = sum(jnp.unstack(columns.reshape(3, -1, CELL_PAGE, size), axis=-1))
    return sums.swapaxes(0, 1).astype(jnp.float32) / (255 * size * size)


def _features(shares: Array, means: Array, layout: HogLayout, pages: Array) -> Array:
    """(pages, cells, channels). Neighbours in the list are neighbours in a row."""
    first = pages * CELL_PAGE
    grids = layout.blocks.cells(first).grids
    start, top, _, left, right = (each[:, None] for each in layout.blocks.entries(grids))
    *_, rows, columns, has_colour = jnp.unstack(take(layout.levels, grids[:, None]), axis=-1)
    width = jnp.maximum(right - left, 1)
    corners = first + width[:, 0] * jnp.arange(4)[:, None]
    starts = (shares.shape[-1] * jnp.arange(2 * ORIENTATIONS)).reshape(2, -1, 1, 1)
    starts = starts + jnp.stack([corners[:-1], corners[1:]])[:, None]
    below, above = stored(slices(shares.ravel(), starts, CELL_PAGE + 2))
    planes = [each[:, 0] for each in normalized_planes(stored(below + above))]
    colours = colour_features(take(means, pages).swapaxes(1, 2))
    planes[-1] = jnp.where(has_colour > 0, jnp.moveaxis(colours, -1, 0), planes[-1])
    index = first[:, None] - start + jnp.arange(CELL_PAGE)
    row = lax.div(index, width)
    is_real = (top + row < rows) & (left + index - row * width < columns)
    planes = stored(jnp.concat([*planes, jnp.full_like(planes[0][:1], -1)]))
    return jnp.where(is_real[..., None], jnp.moveaxis(planes, 0, -1), 0)


class Lists(NamedTuple):
    """What a pyramid is made in. They may hold anything finite, such as an earlier pyramid.

    Attributes:
        pixels: Of all the images.
        votes: One for each pixel.
        shares: (2, 18, cells), as `_shares` gives them.
        means: (pages, 3, cells of a page), of the colours.
        features: (cells, channels), less the padding cell.
    """

    pixels: Array
    votes: Array
    shares: Array
    means: Array
    features: Array

    @staticmethod
    def blank(pixels: int, cells: int) -> "Lists":
        indexable(max(pixels, 2 * ORIENTATIONS * cells))
        shapes = (2, ORIENTATIONS, cells), (cells // CELL_PAGE, 3, CELL_PAGE), (cells, CHANNELS)
        floats = (jnp.zeros(shape, jnp.float32) for shape in shapes)
        return Lists(jnp.zeros(pixels, jnp.int32), jnp.zeros(pixels, jnp.int32), *floats)


def with_features(
    runner: JitRunner, lists: Lists, layout: HogLayout, cell_sizes: tuple[int, ...]
) -> Lists:
    """The lists with the features of the cells of `layout.blocks`, given the pixels and votes."""
    pages = len(lists.means)

    def at_once(cost: int) -> int:
        return min(max(runner.workspace // (cost * CELL_PAGE), 1), pages)

    def vote(size: int, chunk: Array, shares: Array) -> Array:
        new = _shares(lists.votes, layout, size, runner.is_on_cpu, chunk)
        runs = pages * jnp.arange(2 * ORIENTATIONS)[:, None] + chunk
        runs = jnp.where(chunk < pages, runs, len(shares))
        return written(shares, runs, new.reshape(*runs.shape, CELL_PAGE))

    shares, means = lists.shares.reshape(-1, CELL_PAGE), lists.means
    for index, size in enumerate(cell_sizes):
        first, end = layout.groups[index], layout.groups[index + 1]
        shares = loop(partial(vote, size), shares, at_once(8 * size**2 + 144), (first, end))
        coloured, average = (first, end * layout.has_colour), partial(_means, lists.pixels, layout)
        means = fill(partial(average, size), at_once(2 * size**2), pages, coloured, means)
    shares = shares.reshape(lists.shares.shape)
    compute, span = partial(_features, shares, means, layout), (layout.groups[0], end)
    features = fill(compute, at_once(256), pages, span, lists.features.reshape(pages, -1, CHANNELS))
    return lists._replace(shares=shares, means=means, features=features.reshape(-1, CHANNELS))
