"""How a pyramid's levels lie in memory.

A level is a grid of cells with a margin that reads as padding. The margin at the end of a row is
also the one at the start of the next. Cells are stored less the padding cell, so margins are zero
and filters can skip whatever lies beyond them; the truncation channel is -1 inside the image.
"""

from typing import NamedTuple

from lowrank_dpm.engine.features import PLANE_LIMIT
from lowrank_dpm.model import CHANNELS, MAX_PART_SIDE, PLANES
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.memory import round_up

TILE_ROWS, TILE_COLUMNS = 3, 3
"""Full filters are applied at this many positions at once, which sets the features' margin."""
FEATURE_SLACK = 16
"""Cells after a level, for the last vector of its last row."""

PROJECTED_TILE = 4
PROJECTED_MARGIN = MAX_PART_SIDE + PROJECTED_TILE - 1
PROJECTED_ZERO = PLANE_LIMIT + 1
"""Added to projected values, because the byte multiplication takes one unsigned operand."""

BLOCK_ROWS, BLOCK_COLUMNS = 4, 8
"""So many cells are rounded to bytes together."""


class StoredLevel(NamedTuple):
    """A row of the table of levels.

    What is stored may be a window of the whole level, whose first cell is at `top` and `left`. An
    origin is the index of that cell.
    """

    rows: int
    columns: int
    feature_origin: int
    projected_origin: int
    first_rounded: int
    top: int
    left: int
    cell_size: int
    has_colour: int
    whole_rows: int
    whole_columns: int


FEATURE_ORIGIN, WHOLE_ROWS = map(StoredLevel._fields.index, ("feature_origin", "whole_rows"))


class Levels(NamedTuple):
    """A pyramid's cells in each of their forms, and its table."""

    features: Pointer
    planes: Pointer
    rounded: Pointer
    rounded_blocks: Pointer
    """For each block, whether it has been rounded yet."""
    table: Pointer


class Grid(NamedTuple):
    """One level, or a window of it. `stride` is the distance between rows, in elements."""

    origin: Pointer
    rows: int
    columns: int
    stride: int
    top: int
    left: int


@inline
def feature_grid(features: Pointer, level: StoredLevel) -> Grid:
    stride = (level.columns + TILE_COLUMNS - 1) * CHANNELS
    origin = features + level.feature_origin * CHANNELS
    return Grid(origin, level.rows, level.columns, stride, level.top, level.left)


@inline
def projected_grid(planes: Pointer, level: StoredLevel) -> Grid:
    stride = (level.columns + PROJECTED_MARGIN) * PLANES
    origin = planes + level.projected_origin * PLANES
    return Grid(origin, level.rows, level.columns, stride, level.top, level.left)


@inline
def rounded_shape(rows: int, columns: int) -> tuple[int, int]:
    """A level in bytes has a margin of its own all round, and is made up of whole blocks."""
    return (
        round_up(rows + 2 * PROJECTED_MARGIN, BLOCK_ROWS),
        round_up(columns + 2 * PROJECTED_MARGIN, BLOCK_COLUMNS),
    )
