"""From gradients to HOG cells, a row of cells at a time so that the histograms stay in cache.

A *run* is the square of pixels between four cell centres. Its pixels all vote for those four cells,
so one addition of four lanes casts a pixel's votes.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.features import CAP, ENERGY_EPSILON, HALF_TURN, ORIENTATIONS, TEXTURE_WEIGHT
from lowrank_dpm.model import CHANNELS, TRUNCATION
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    address,
    evens,
    fma,
    join,
    load,
    minimum,
    odds,
    prefetch,
    shuffler,
    splat,
    sqrt,
    store,
)
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.colour import COLOUR_SCRATCH_SIZE, colour_planes
from lowrank_dpm_numpy.features.gradient import Gradients, compute_gradients, row_start
from lowrank_dpm_numpy.features.layout import (
    TILE_COLUMNS,
    TILE_ROWS,
    StoredLevel,
    feature_grid,
    projected_grid,
)
from lowrank_dpm_numpy.features.projection import project_row
from lowrank_dpm_numpy.features.resize import row_of
from lowrank_dpm_numpy.memory import fill, round_up

_CORNER_START = np.array([1, 0, 1, 0, 1, 1, 0, 0], np.float32)
_CORNER_SLOPE = np.array([-1, 1, -1, 1, -1, -1, 1, 1], np.float32)
_TWO_VECTORS = 2 * LANES
_PLANES_OF_SCRATCH = 4 * ORIENTATIONS + 3 * ORIENTATIONS + 4

_low_pairs = shuffler(lambda _: (0, 8, 1, 9, 4, 12, 5, 13))
_high_pairs = shuffler(lambda _: (2, 10, 3, 11, 6, 14, 7, 15))
_low_halves = shuffler(lambda _: (0, 1, 2, 3, 8, 9, 10, 11))
_high_halves = shuffler(lambda _: (4, 5, 6, 7, 12, 13, 14, 15))

_Four = tuple[Vector, Vector, Vector, Vector]


class Outputs(NamedTuple):
    features: Pointer
    planes: Pointer
    basis: Pointer
    is_projected: bool


@inline
def _plane_width(columns: int) -> int:
    # An odd number of vectors keeps the planes out of each other's cache sets.
    return round_up(columns + 2, 2 * LANES) + LANES


@inline
def hog_scratch_size(columns: int) -> int:
    return _PLANES_OF_SCRATCH * _plane_width(columns) + LANES * CHANNELS + COLOUR_SCRATCH_SIZE


@inline
def _corner_weights(dy: float, dx: float) -> Vector:
    """Shares of the top left, bottom left, top right and bottom right cells."""
    vertical = fma(load(address(_CORNER_SLOPE), 4), np.float32(dy), load(address(_CORNER_START), 4))
    return vertical * fma(
        load(address(_CORNER_SLOPE) + 4, 4), np.float32(dx), load(address(_CORNER_START) + 4, 4)
    )


@inline
def _cast(votes: Pointer, orientation: int, width: int, weights: Vector, magnitude: float) -> None:
    target = votes + np.int64(orientation) * 2 * width
    store(target, fma(weights, magnitude, load(target, 4)))


@inline
def _cast_two(
    arrays: tuple[Pointer, Pointer],
    run: int,
    pixels: tuple[Pointer, Pointer],
    x: int,
    cell: int,
    width: int,
    weights: Vector,
) -> None:
    """The votes of a pixel in an odd run, and of the same pixel in the even run after it."""
    (even, odd), (orientations, magnitudes) = arrays, pixels
    _cast(odd + run, orientations[x], width, weights, magnitudes[x])
    _cast(even + run + 4, orientations[x + cell], width, weights, magnitudes[x + cell])


@inline
def _vote_in_cells_of(
    cell: int, gradients: Gradients, level: StoredLevel, run_row: int, votes: Pointer
) -> None:
    """Cast the votes of a row of runs into (2, orientations, cells, 2).

    Neighbouring runs share two cells. Even and odd runs get an array each, because a load that
    partly overlaps a recent store is slow. Consecutive votes go to different runs, so none waits.
    """
    width = _plane_width(level.columns)
    lead, corner = cell - cell // 2, level.left * cell
    odd_votes = votes + 2 * ORIENTATIONS * width + 4
    # The outermost pixels of the whole grid cast no vote.
    first = 1 - corner
    end = min((level.columns + 3) * cell - lead, (level.whole_columns + 2) * cell - 1 - corner)
    first_row = run_row * cell - lead
    # The centre of a cell of odd size is that of a pixel, which is then the first of its run.
    inset = 0.0 if cell % 2 else 0.5
    for y in range(max(first_row, 1), min(first_row + cell, (level.whole_rows + 2) * cell - 1)):
        start = row_start(gradients, min(y, gradients.image.rows - 2)) + corner
        orientations, magnitudes = gradients.orientations + start, gradients.magnitudes + start
        for phase in range(cell):
            weights = _corner_weights((y - first_row + inset) / cell, (phase + inset) / cell)
            x, run = phase - lead, 0
            if x >= first:
                _cast(votes, orientations[x], width, weights, magnitudes[x])
            x += cell
            if x < first:
                _cast(votes + 4, orientations[x + cell], width, weights, magnitudes[x + cell])
                x, run = x + 2 * cell, 4
            arrays, pixels = (votes, odd_votes), (orientations, magnitudes)
            while x + 3 * cell < end:
                _cast_two(arrays, run, pixels, x, cell, width, weights)
                _cast_two(arrays, run + 4, pixels, x + 2 * cell, cell, width, weights)
                x, run = x + 4 * cell, run + 8
            if x + cell < end:
                _cast_two(arrays, run, pixels, x, cell, width, weights)
                x, run = x + 2 * cell, run + 4
            if x < end:
                _cast(odd_votes + run, orientations[x], width, weights, magnitudes[x])


@routine
def _vote(gradients: Gradients, level: StoredLevel, run_row: int, votes: Pointer) -> None:
    """The usual sizes get loops of their own, which then take no time to find their pixels."""
    if level.cell_size == 4:
        _vote_in_cells_of(4, gradients, level, run_row, votes)
    elif level.cell_size == 8:
        _vote_in_cells_of(8, gradients, level, run_row, votes)
    else:
        _vote_in_cells_of(level.cell_size, gradients, level, run_row, votes)


@inline
def _collect_plane(votes: Pointer, width: int, finished: Pointer, begun: Pointer) -> Vector:
    odd_votes = votes + 2 * ORIENTATIONS * width + 4
    front = load(votes + 2, LANES) + load(odd_votes, LANES)
    back = load(votes + (LANES + 2), LANES) + load(odd_votes + LANES, LANES)
    store(votes, splat(np.float32(0), _TWO_VECTORS))
    store(odd_votes, splat(np.float32(0), _TWO_VECTORS))
    total = load(finished, LANES) + evens(front, back)
    store(finished, total)
    store(begun, odds(front, back))
    return total


@routine
def _collect(
    votes: Pointer, columns: int, finished: Pointer, begun: Pointer, energy: Pointer
) -> None:
    """Move a row of runs' votes to the row of cells that it finishes and the one that it begins."""
    width = _plane_width(columns)
    for x in range(0, columns + 2, LANES):
        total = splat(np.float32(0), LANES)
        for index in range(HALF_TURN):
            near, far = index * width + x, (index + HALF_TURN) * width + x
            folded = _collect_plane(votes + 2 * near, width, finished + near, begun + near)
            folded += _collect_plane(votes + 2 * far, width, finished + far, begun + far)
            total = fma(folded, folded, total)
        store(energy + x, total)
    # Votes are cleared as they are read. The last runs have cast some for cells past the end.
    for index in range(ORIENTATIONS):
        past = votes + 2 * (index * width + round_up(columns + 2, LANES))
        store(past, splat(np.float32(0), 4))
        store(past + (2 * ORIENTATIONS * width + 4), splat(np.float32(0), 4))


@inline
def _capped(votes: Vector, scales: _Four, output: Pointer) -> _Four:
    """Half of each block's capped value; their sum is the feature."""
    cap = np.float32(CAP / 2)
    a, b = minimum(votes * scales[0], cap), minimum(votes * scales[1], cap)
    c, d = minimum(votes * scales[2], cap), minimum(votes * scales[3], cap)
    store(output, (a + b) + (c + d))
    return a, b, c, d


@inline
def _add(left: _Four, right: _Four) -> _Four:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2], left[3] + right[3]


@inline
def _transposed(planes: Pointer) -> _Four:
    """Four channels of eight cells; result k holds cell k and cell k + 4."""
    a, b = load(planes, 8), load(planes + LANES, 8)
    c, d = load(planes + 2 * LANES, 8), load(planes + 3 * LANES, 8)
    a, b, c, d = _low_pairs(a, c), _low_pairs(b, d), _high_pairs(a, c), _high_pairs(b, d)
    return _low_pairs(a, b), _high_pairs(a, b), _low_pairs(c, d), _high_pairs(c, d)


@inline
def _store_cells(cell: Pointer, front: Vector, back: Vector) -> None:
    store(cell, _low_halves(front, back))
    store(cell + 4 * CHANNELS, _high_halves(front, back))


@routine
def _emit(
    histograms: Pointer,
    above: Pointer,
    below: Pointer,
    level: StoredLevel,
    pixels: tuple[Pointer, int],
    planes: Pointer,
    output: Pointer,
) -> None:
    """Normalise a row of cells by the scales of the blocks above and below it.

    `pixels` are the first red one under the row, and the distance to the green one.
    """
    columns, cell_size = level.columns, level.cell_size
    width, zero = _plane_width(columns), splat(np.float32(0), LANES)
    store(planes + LANES * TRUNCATION, zero - 1)
    for start in range(0, columns, LANES):
        # The last vector ends with the row if it can, as the next row may be another thread's.
        x = max(min(start, columns - LANES), 0)
        scales = (
            load(below + x + 1, LANES),
            load(above + x + 1, LANES),
            load(below + x, LANES),
            load(above + x, LANES),
        )
        for line in range(0, LANES * CHANNELS, 16):
            prefetch(output + ((start + 2 * LANES) * CHANNELS + line))
        texture = zero, zero, zero, zero
        for index in range(HALF_TURN):
            near = load(histograms + index * width + x + 1, LANES)
            far = load(histograms + (index + HALF_TURN) * width + x + 1, LANES)
            texture = _add(texture, _capped(near, scales, planes + LANES * index))
            texture = _add(texture, _capped(far, scales, planes + LANES * (index + HALF_TURN)))
            _capped(near + far, scales, planes + LANES * (index + ORIENTATIONS))
        last_four = planes + LANES * (ORIENTATIONS + HALF_TURN)
        if level.has_colour:
            scratch = planes + LANES * CHANNELS
            colour_planes(pixels[0] + x * cell_size, pixels[1], cell_size, scratch, last_four)
        else:
            sums = join(join(texture[0], texture[1]), join(texture[2], texture[3]))
            store(last_four, sums * (2 * TEXTURE_WEIGHT))
        for first in range(0, LANES, 8):
            for channel in range(0, CHANNELS, 8):
                source = planes + (LANES * channel + first)
                front, back = _transposed(source), _transposed(source + 4 * LANES)
                cell = output + (x + first) * CHANNELS + channel
                _store_cells(cell, front[0], back[0])
                _store_cells(cell + CHANNELS, front[1], back[1])
                _store_cells(cell + 2 * CHANNELS, front[2], back[2])
                _store_cells(cell + 3 * CHANNELS, front[3], back[3])
    fill(output + columns * CHANNELS, (TILE_COLUMNS - 1) * CHANNELS, 0.0)


@routine
def _finish_run_row(
    gradients: Gradients,
    level: StoredLevel,
    run_row: int,
    done: int,
    outputs: Outputs,
    votes: Pointer,
) -> None:
    """Vote with a row of runs, after `done` others. From the fourth on, each gives a row of cells.

    Three rows of histograms take turns in the scratch, as do two of energies and two of scales.
    """
    grid, width = feature_grid(outputs.features, level), _plane_width(level.columns)
    if done == 0:
        fill(votes, _PLANES_OF_SCRATCH * width, 0.0)
    histograms, size = votes + 4 * ORIENTATIONS * width, ORIENTATIONS * width
    energies = histograms + 3 * size
    older_energy, energy = energies + done % 2 * width, energies + (done + 1) % 2 * width
    above, below = older_energy + 2 * width, energy + 2 * width
    _vote(gradients, level, run_row, votes)
    finished, begun = histograms + (done + 1) % 3 * size, histograms + (done + 2) % 3 * size
    _collect(votes, grid.columns, finished, begun, energy)
    for x in range(0, grid.columns + 1, LANES):
        block = load(older_energy + x, LANES) + load(energy + x, LANES)
        block += load(older_energy + x + 1, LANES) + load(energy + x + 1, LANES)
        store(below + x, splat(np.float32(0.5), LANES) / sqrt(block + ENERGY_EPSILON))
    if done < 3:
        return
    y, outside = run_row - 3 - grid.top, (TILE_ROWS - 1) * grid.stride
    row = grid.origin + y * grid.stride
    image, cell = gradients.image, level.cell_size
    corner_pixel = row_of(image, (run_row - 2) * cell) + ((grid.left + 1) * cell - image.left)
    pixels = corner_pixel, image.stride
    _emit(histograms + done % 3 * size, above, below, level, pixels, energies + 4 * width, row)
    if y == 0:
        corner = outside + (TILE_COLUMNS - 1) * CHANNELS
        fill(row + -corner, corner, 0.0)
    if y == grid.rows - 1:
        fill(row + grid.stride, outside, 0.0)
    if outputs.is_projected:
        project_row(grid, y, outputs.basis, projected_grid(outputs.planes, level))


@inline
def _run_rows(level: StoredLevel, band: tuple[int, int]) -> tuple[int, int]:
    """The first row of runs that a band of the level's cells needs, and the end."""
    first = level.top + level.rows * band[0] // band[1]
    return first, level.top + level.rows * (band[0] + 1) // band[1] + 3


@routine
def compute_levels(
    gradients: Gradients,
    levels: Pointer,
    count: int,
    band: tuple[int, int],
    outputs: Outputs,
    scratch: Pointer,
) -> None:
    """Fill one of several bands of rows in an image's levels, which share its gradients.

    `scratch` is float32, of `hog_scratch_size` for each level.
    """
    image = gradients.image
    start, stop = image.rows, 0
    for index in range(count):
        level = levels[index]
        (first, end), cell = _run_rows(level, band), level.cell_size
        start, stop = (
            min(start, (first - 1) * cell + cell // 2),
            max(stop, (end - 1) * cell + cell // 2),
        )
    for y in range(start, stop):
        if image.top < y < image.bottom - 1:
            compute_gradients(gradients, y)
        votes = scratch
        for index in range(count):
            level = levels[index]
            (first, end), cell = _run_rows(level, band), level.cell_size
            run_row, remainder = divmod(y + 1 - cell // 2, cell)
            if remainder == 0 and first <= run_row < end:
                _finish_run_row(gradients, level, run_row, run_row - first, outputs, votes)
            votes += hog_scratch_size(level.columns)
