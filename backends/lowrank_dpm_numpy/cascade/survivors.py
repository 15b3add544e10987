"""What the stages of one component's cascade share: its score maps and its survivors.

Each scale has a map of scores, in which NaN marks pruned hypotheses and a border. Survivors are
listed by scale, row and column.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import PYRAMID_RADII
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd import load, reinterpret, store
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.features.layout import StoredLevel
from lowrank_dpm_numpy.memory import fill

BORDER = max(PYRAMID_RADII.values())
MAP_SLACK = 80
"""Entries after each map, for the widest run of vectors that starts inside it."""

SEPARATED_AT_ONCE = 8
"""The cells of a row that the root stage copies together."""

ROW, COLUMN, SCORE, SLOT = range(4)
SURVIVOR = 4
"""The int32 fields of a survivor. Its score is a float32; its slot indexes the table of terms."""


class ScoreMap(NamedTuple):
    """Where the hypotheses of one scale lie, on their levels and in the maps."""

    top: int
    bottom: int
    left: int
    right: int
    step: int
    root_level: int
    part_level: int
    offset: float
    listed: int
    """How many hypotheses are given, where not all are tried."""
    corner: int
    """The index in the maps of the score at (top, left)."""
    stride: int


class SurvivorLists(NamedTuple):
    """The survivors of scale s are entries `starts[s]` to `starts[s + 1]` of `survivors`."""

    layouts: Pointer
    scales: int
    starts: Pointer
    survivors: Pointer
    maps: Pointer


@inline
def placed(layout: ScoreMap, level: StoredLevel, width: int, used: int) -> tuple[ScoreMap, int]:
    """The layout with its corner and stride, for a root of this width; and the end of its map."""
    top, bottom, left, right = layout[:4]
    # The root stage filters a level as one long row with this stride, so the gap between two rows
    # of cells must hold the overhang of a window on either side.
    end = right + width - 1
    stored = min(level.left + level.columns, end + SEPARATED_AT_ONCE - 1)
    gapped = max(stored - left, end - max(level.left, left)) if top < bottom else 0
    stride = max(right - left + BORDER, gapped)
    corner = used + BORDER * (stride + 1)
    own = ScoreMap(top, bottom, left, right, *layout[4:9], corner, stride)
    return own, corner + (bottom - top + BORDER) * stride + MAP_SLACK


@inline
def blank_maps(alive: SurvivorLists) -> None:
    for scale in range(alive.scales):
        layout = alive.layouts[scale]
        fill(alive.maps + layout.corner, (layout.bottom - layout.top) * layout.stride, np.nan)


@inline
def map_index(layout: ScoreMap, row: int, column: int) -> int:
    return layout.corner + (row - layout.top) * layout.stride + column - layout.left


@inline
def survivor_at(alive: SurvivorLists, index: int) -> Pointer:
    return alive.survivors + index * SURVIVOR


@inline
def score_of(survivor: Pointer) -> float:
    return reinterpret(survivor, np.float32)[SCORE]


@inline
def set_score(survivor: Pointer, score: float) -> None:
    reinterpret(survivor, np.float32)[SCORE] = score


@inline
def copy_survivor(source: Pointer, target: Pointer) -> None:
    store(target, load(source, SURVIVOR))
