"""The colour features of a vector of cells, as in `lowrank_dpm.engine.features.colour`."""

import numpy as np

from lowrank_dpm.engine.features import COLOUR_WEIGHT, DARK, HALF_CHROMA
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    convert,
    evens,
    fma,
    load,
    odds,
    splat,
    sqrt,
    store,
)
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector

_LARGEST_CELL = 64
COLOUR_SCRATCH_SIZE = _LARGEST_CELL * LANES


@inline
def _cell_means(pixels: Pointer, row_step: int, cell: int, sums: Pointer) -> Vector:
    """Of one colour, from 0 to 1. Columns are summed first, and then neighbouring pairs."""
    for x in range(0, cell * LANES, LANES):
        column = splat(np.int32(0), LANES)
        for y in range(cell):
            column += convert(load(pixels + (y * row_step + x), LANES), np.int32)
        store(sums + x, convert(column, np.float32))
    per_cell = cell
    while per_cell % 2 == 0:
        per_cell //= 2
        for x in range(0, per_cell * LANES, LANES):
            front, back = load(sums + 2 * x, LANES), load(sums + (2 * x + LANES), LANES)
            store(sums + x, evens(front, back) + odds(front, back))
    if per_cell > 1:
        for lane in range(LANES):
            total = np.float32(0)
            for x in range(per_cell):
                total += sums[lane * per_cell + x]
            sums[lane] = total
    return load(sums, LANES) * np.float32(1 / (255 * cell * cell))


@routine
def colour_planes(pixels: Pointer, plane: int, cell: int, sums: Pointer, output: Pointer) -> None:
    """Write four vectors, for the cells from a red pixel on. Its green one is `plane` further."""
    red = _cell_means(pixels, 3 * plane, cell, sums)
    green = _cell_means(pixels + plane, 3 * plane, cell, sums)
    blue = _cell_means(pixels + 2 * plane, 3 * plane, cell, sums)
    intensity = (red + green + blue) * (1 / 3)
    red_green, yellow_blue = red - green, (red + green) * 0.5 - blue
    chroma = sqrt(fma(red_green, red_green, yellow_blue * yellow_blue))
    gain = splat(np.float32(COLOUR_WEIGHT), LANES) / (chroma + (intensity + DARK) * HALF_CHROMA)
    store(output, red_green * gain)
    store(output + LANES, yellow_blue * gain)
    store(output + 2 * LANES, chroma * gain)
    store(output + 3 * LANES, (intensity - 0.5) * COLOUR_WEIGHT)
