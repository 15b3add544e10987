"""The features rounded to bytes, for processors that multiply four times as many bytes as floats.

A full part's placements are compared on these, and only the best get their exact responses.
Most cells lie under no survivor, so a block is rounded only when it is first needed.
"""

import numpy as np

from lowrank_dpm.channels import CHANNELS, TEXTURE, TRUNCATION
from lowrank_dpm.engine.features import CAP
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    address,
    convert,
    fetch_and_add,
    fma,
    load,
    load_when_written,
    store,
)
from lowrank_dpm_numpy.features.layout import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    PROJECTED_MARGIN,
    Grid,
    Levels,
    StoredLevel,
    feature_grid,
    rounded_shape,
)
from lowrank_dpm_numpy.features.rectangles import Rectangle

_LOWEST, _HIGHEST = np.zeros(CHANNELS), np.full(CHANNELS, 2 * CAP)
_LOWEST[TEXTURE], _HIGHEST[TEXTURE] = -0.52, 0.86
_LOWEST[TRUNCATION], _HIGHEST[TRUNCATION] = -1, 0

RANGES = _HIGHEST - _LOWEST
"""Of each channel as it is stored, whether it holds texture or colour."""
STEPS = RANGES / 255
ZEROS = np.rint(-_LOWEST / STEPS).astype(np.uint8)
"""The bytes of a cell of padding."""

_SCALES, _SHIFTS = (1 / STEPS).astype(np.float32), ZEROS + np.float32(0.5)


@inline
def rounded_grid(levels: Levels, level: StoredLevel) -> Grid:
    stride = rounded_shape(level.rows, level.columns)[1] * CHANNELS
    corner = levels.rounded + level.first_rounded * CHANNELS
    origin = corner + PROJECTED_MARGIN * (stride + CHANNELS)
    return Grid(origin, level.rows, level.columns, stride, level.top, level.left)


@routine
def _round_block(source: Grid, top: int, left: int, target: Grid) -> None:
    scales, shifts = load(address(_SCALES), CHANNELS), load(address(_SHIFTS), CHANNELS)
    for y in range(top, top + BLOCK_ROWS):
        row = source.origin + min(max(y, -1), source.rows) * source.stride
        for offset in range(BLOCK_COLUMNS):
            cell = load(row + min(max(left + offset, -1), source.columns) * CHANNELS, CHANNELS)
            rounded = convert(convert(fma(cell, scales, shifts), np.int32), np.uint8)
            store(target.origin + (y * target.stride + (left + offset) * CHANNELS), rounded)


@inline
def _blocks(first: int, end: int, side: int, block: int) -> tuple[int, int]:
    """Along one axis. Beyond the margin, what is read in its place is the margin itself."""
    first, end = min(first, side), max(min(end, side + PROJECTED_MARGIN), 0)
    return max(first + PROJECTED_MARGIN, 0) // block, (end + PROJECTED_MARGIN - 1) // block + 1


@inline
def round_cells(levels: Levels, level: StoredLevel, cells: Rectangle) -> None:
    """Make these ready. Two threads may round one block, as they write the same bytes."""
    source, target = feature_grid(levels.features, level), rounded_grid(levels, level)
    rows = _blocks(cells.top - level.top, cells.bottom - level.top, level.rows, BLOCK_ROWS)
    columns = _blocks(
        cells.left - level.left, cells.right - level.left, level.columns, BLOCK_COLUMNS
    )
    flags = levels.rounded_blocks + level.first_rounded // (BLOCK_ROWS * BLOCK_COLUMNS)
    for y in range(*rows):
        for x in range(*columns):
            flag = flags + (y * (target.stride // (CHANNELS * BLOCK_COLUMNS)) + x)
            if not load_when_written(flag):
                top, left = y * BLOCK_ROWS - PROJECTED_MARGIN, x * BLOCK_COLUMNS - PROJECTED_MARGIN
                _round_block(source, top, left, target)
                fetch_and_add(flag, 1)
