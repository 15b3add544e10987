"""What the stages of one component's cascade share: its score maps and its survivors.

Each scale has a map of scores, in which NaN marks pruned hypotheses and a border. Survivors are
listed by scale, row and column.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import PYRAMID_RADII
from lowrank_dpm.engine.geometry import Scan
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd import load, reinterpret, store
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.features.layout import COLUMNS, LEFT

BORDER = max(PYRAMID_RADII.values())
MAP_SLACK = 80
"""Entries after each map, for the widest run of vectors that starts inside it."""

ROW, COLUMN, SCORE, SLOT = range(4)
SURVIVOR = 4
"""The int32 fields of a survivor. Its score is a float32; its slot indexes the table of terms."""


class ScoreMap(NamedTuple):
    """Where the hypotheses of one scale lie, on their levels and in the maps."""

    top: int
    bottom: int
    left: int
    right: int
    root_level: int
    part_level: int
    corner: int
    """The index in the maps of the score at (top, left)."""
    stride: int


_MAP_FIELDS = len(ScoreMap._fields)


class SurvivorLists(NamedTuple):
    """The survivors of scale s are entries `starts[s]` to `starts[s + 1]` of `survivors`."""

    layouts: Pointer
    scales: int
    starts: Pointer
    survivors: Pointer
    maps: Pointer


def lay_out_maps(scan: Scan, levels: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, int]:
    """The table (components, scales, fields) of `ScoreMap`, and the largest size of all maps."""
    top, bottom, left, right = scan.bounds.transpose(2, 0, 1)
    # The root stage filters a level as one long row with this stride, so the gap between two rows
    # of cells must hold the overhang of a window on either side.
    first, columns = levels[scan.root_levels, LEFT], levels[scan.root_levels, COLUMNS]
    gapped = np.maximum(first + columns - left, right - first + widths[:, None] - 1) * (
        top < bottom
    )
    stride = np.maximum(right - left + BORDER, gapped)
    before = BORDER * (stride + 1)
    sizes = before + (bottom - top + BORDER) * stride + MAP_SLACK
    ends = sizes.cumsum(axis=1)
    layouts = np.empty((*top.shape, _MAP_FIELDS), np.int64)
    layouts[..., :4], layouts[..., 4], layouts[..., 5] = (
        scan.bounds,
        scan.root_levels,
        scan.part_levels,
    )
    layouts[..., 6], layouts[..., 7] = ends - sizes + before, stride
    return layouts, int(ends.max(initial=0))


@inline
def score_map_of(alive: SurvivorLists, scale: int) -> ScoreMap:
    at = alive.layouts + scale * _MAP_FIELDS
    return ScoreMap(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7])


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
