"""All the resized images of a pyramid in one list, bit for bit as the portable code makes them.

A pixel is a 32-bit word of red, green and blue. An image is made in tiles, and only within the
window that its levels and the smaller images need. It is stored by rows, on pages of its own.
"""

from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.engine.features import HORIZONTAL_BITS, VERTICAL_BITS
from lowrank_dpm.engine.geometry import Grids, PyramidPlan, cover, overlap, padded, take
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_jax.lists import loop, slices, stored, written

TILE_ROWS, TILE_COLUMNS = 16, 32
PAGE = TILE_ROWS * TILE_COLUMNS
"""The pixels of a page. One is left free at each end of the list."""
_TAPS = 3
"""No step of a chain shrinks by more than half, so an output covers at most this many inputs."""
_SOURCE_COLUMNS = 2 * TILE_COLUMNS + 8
_RED_AND_BLUE = 0xFF00FF


class Images(NamedTuple):
    """Where images lie in the list: a pixel is at `origin + row * stride + column`."""

    origin: Array
    stride: Array
    rows: Array
    columns: Array


class ResizeLayout(NamedTuple):
    """Image 0 is the original. The others follow by their place in a chain.

    Attributes:
        tiles: Numbers each image's tiles, and so its pages.
        images: (images, 4), the fields of `Images`.
        sources: (images, 3): the image that each is resized from, and its window's top and left.
        rounds: The numbers that divide the tiles into groups, each of which reads only earlier
            groups.
        round_count: How many groups there are.
    """

    tiles: Grids
    images: Array
    sources: Array
    rounds: Array
    round_count: Array


def lay_out_images(plan: PyramidPlan, wanted: np.ndarray) -> tuple[ResizeLayout, np.ndarray]:
    """The layout that has these bounds of the pixels of each level, and each level's image."""
    shapes, parents, rounds = [plan.image_shape], [0], [1]
    latest, homes = [0] * len(plan.chains), np.zeros(len(plan.levels), np.int64)
    for group in zip_longest(*plan.chains):
        for chain, image in enumerate(group):
            if image is not None:
                if image[:2] != shapes[latest[chain]]:
                    parents.append(latest[chain])
                    latest[chain] = len(shapes)
                    shapes.append(image[:2])
                homes[list(image.levels)] = latest[chain]
        rounds.append(len(shapes))

    sides = np.array(shapes)
    whole = np.insert(sides, [0, 1], 0, axis=1)
    windows = overlap(
        cover(wanted[:, None] * (homes[:, None] == range(len(sides)))[..., None]), whole
    )
    for index in range(len(sides) - 1, 0, -1):
        if (parent := parents[index]) and windows[index].any():
            read = windows[index] * sides[parent].repeat(2) // sides[index].repeat(2) + (-1, 2) * 2
            windows[parent] = cover(np.stack([windows[parent], overlap(read, whole[parent])]))
    windows[0] = whole[0]

    counts = -(-np.diff(windows)[:, ::2] // (TILE_ROWS, TILE_COLUMNS))
    strides = counts[:, 1] * TILE_COLUMNS
    counts[0], strides[0] = (1, -(-sides[0].prod() // PAGE)), sides[0, 1]
    tiles = Grids.pack(np.insert(counts, [0, 1], 0, axis=1), first=1)
    origins = tiles.table[: len(sides), 0] * PAGE - windows[:, 0] * strides - windows[:, 2]
    tables = np.c_[origins, strides, sides], np.c_[parents, windows[:, ::2]], tiles.table[rounds, 0]
    images, sources, starts = (padded(table, len(tiles.table)) for table in tables)
    return ResizeLayout(tiles, images, sources, starts, np.int32(len(rounds) - 1)), homes


def _divided(left: Array, right: Array | int, added: Array | int, divisor: Array) -> list[Array]:
    """`divmod(left * right + added, divisor)`, where the product may not fit 32 bits.

    Floats give nearly the quotient. What is left over is small, and so right despite any overflow.
    """
    quotient = (left.astype(jnp.float32) * right / divisor).astype(jnp.int32)
    quotient += jnp.floor((left * right + added - quotient * divisor) / divisor).astype(jnp.int32)
    rest = left * right + added - quotient * divisor
    step = (rest >= divisor).astype(jnp.int32) - (rest < 0)
    return [quotient + step, rest - step * divisor]


def resampling_taps(output: Array, source: Array, target: Array, bits: int) -> tuple[Array, Array]:
    """As the portable function, for some outputs. The weights have a new first axis."""
    first, rest = _divided(output, source, 0, target)
    edges = jnp.arange(_TAPS + 1).reshape(-1, *[1] * output.ndim)
    covered = jnp.clip(edges * target - rest, 0, source)
    before, fraction = _divided(2 * output + 1, source, -target, 2 * target)
    fraction = jnp.where((before < 0) | (before >= source - 1), 0, fraction)
    enlarges = target > source
    covered = jnp.where(enlarges, jnp.where(edges == 0, fraction, 0), covered)
    total = jnp.where(enlarges, 2 * target, source)
    shares = stored(_divided(stored(covered), 1 << bits, total >> 1, total)[0])
    bilinear = jnp.stack([(1 << bits) - shares[0], shares[0], 0 * shares[0]])
    first = jnp.where(enlarges, jnp.clip(before, 0, source - 1), first)
    return stored((first, jnp.where(enlarges, bilinear, shares[1:] - shares[:-1])))


def _with_tiles(layout: ResizeLayout, numbers: Array, pixels: Array) -> Array:
    """The list (runs, TILE_COLUMNS) with these tiles made."""
    images, down, along = layout.tiles.cells(numbers[:, None])
    parents, top, left = jnp.unstack(take(layout.sources, images), axis=-1)
    own, source = (Images(*jnp.unstack(take(layout.images, i), axis=-1)) for i in (images, parents))
    rows = top + down * TILE_ROWS + jnp.arange(TILE_ROWS)
    columns = left + along * TILE_COLUMNS + jnp.arange(TILE_COLUMNS)
    first_rows, vertical = resampling_taps(rows, source.rows, own.rows, VERTICAL_BITS)
    first_columns, horizontal = resampling_taps(
        columns, source.columns, own.columns, HORIZONTAL_BITS
    )
    taps = jnp.arange(_TAPS)[:, None, None]
    starts = source.origin + (first_rows + taps) * source.stride + first_columns[:, :1]
    inputs = stored(slices(pixels.ravel(), starts, _SOURCE_COLUMNS))
    # The vertical sums fit 16 bits, so one multiplication serves two colours.
    masks = jnp.array([_RED_AND_BLUE, 0xFF00])[:, None, None, None]
    sums = sum((inputs[y] & masks) * vertical[y, ..., None] for y in range(_TAPS))

    # Turned on its side, a tile is resampled by whole columns.
    turned = stored(stored(sums).transpose(1, 3, 0, 2).reshape(-1, 2 * TILE_ROWS))
    within = first_columns - first_columns[:, :1] + taps
    picked = take(turned, within + jnp.arange(len(numbers))[:, None] * _SOURCE_COLUMNS)
    outer, middle = jnp.split(stored(picked), 2, axis=-1)
    bits = VERTICAL_BITS + HORIZONTAL_BITS
    red, green, blue = (
        sum(jnp.unstack(colour * horizontal[..., None]), 1 << bits - 1) >> bits
        for colour in (outer & 0xFFFF, middle >> 8, outer >> 16 & 0xFFFF)
    )
    tiles = stored(red | green << 8 | blue << 16).swapaxes(1, 2)
    runs = lax.div(own.origin + rows * own.stride + columns[:, :1], TILE_COLUMNS)
    return written(pixels, jnp.where(own.stride > 0, runs, len(pixels)), tiles)


def resize_all(pixels: Array, layout: ResizeLayout, tiles_at_once: int) -> Array:
    """The flat list of all the images, given one `with_original`."""

    def resize_round(index: Array, runs: Array) -> Array:
        # What spills into the next round is wrong, but nothing reads it before it is made again.
        span = layout.rounds[index], layout.rounds[index + 1]
        return loop(partial(_with_tiles, layout), runs, tiles_at_once, span)

    runs = pixels.reshape(-1, TILE_COLUMNS)
    return lax.fori_loop(0, layout.round_count, resize_round, runs).ravel()


def with_original(pixels: Array, image: Array) -> Array:
    """The list with the pixels of an image, which may be flat and padded, as its image 0."""
    red, green, blue = image.reshape(-1, 3)[: len(pixels) - PAGE].astype(jnp.int32).T
    return lax.dynamic_update_slice(pixels, red | green << 8 | blue << 16, (PAGE,))
