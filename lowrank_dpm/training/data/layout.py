"""The model's outline: which objects share a component, its window, and how it is searched."""

import math
from typing import NamedTuple

import numpy as np

from lowrank_dpm.images import MAX_PIXELS
from lowrank_dpm.model.structure import MAX_ROOT_SIDE
from lowrank_dpm.training.data.objects import Objects
from lowrank_dpm.training.settings import MOST_COMPONENTS, default_components

CELL_SIZE = 8
Window = tuple[int, int]

_WINDOW_AREAS = (3000, 5000)
"""In pixels. Less leaves no room for parts; more costs time and loses small objects."""
_SMALL_SHARE = 0.2
"""A window is as large as its objects at this quantile."""
_SHORTEST_SIDE = 3
"""Cells; a part is as long."""
_UNDERSIZED_SHARE = 0.15
_UNSEEN_SHARE, _STILL_FOUND = 0.01, 1.5
"""All but this share of the objects get a window of at most so many times their area."""
MANY_IMAGES = 1000
"""So many always have some objects that are tiny, and finding those would slow every search."""
_ENLARGEMENTS = (1.2, 4.0)
"""An object that needs less than the first still overlaps a window well enough to be found."""
_ASPECT_RANGE = math.log(1.75)
"""A box whose aspect ratio is further from a window's cannot overlap it by much over 0.7."""
_ONE_SHAPE = math.log(1.2)
_SHAPES_COVERED = 0.9
_MOST_SHAPES = 6


class Grouping(NamedTuple):
    """A group index for each object, and what the groups go by: "pose", "shape" or "appearance"."""

    groups: np.ndarray
    by: str


def group_objects(objects: Objects, components: int | None) -> Grouping:
    """Group by pose or shape. Groups by appearance are equal runs, for clustering to rearrange."""
    poses, by_pose = np.unique(objects.poses, return_inverse=True)
    if (
        components is None
        and not objects.turns.any()
        and poses[0]
        and 1 < len(poses) <= MOST_COMPONENTS
    ):
        return Grouping(by_pose, "pose")
    aspects = _log_aspects(objects)
    low, high = np.quantile(aspects, [0.08, 0.92])
    is_one_shape = high - low < _ONE_SHAPE
    count = min(components or default_components(len(aspects), is_one_shape), len(aspects))
    if is_one_shape:
        return Grouping(equal_groups(aspects, count), "appearance" if count > 1 else "shape")

    counts = [count] if components else range(count, min(_MOST_SHAPES, len(aspects)) + 1)
    # Equal groups train best, unless the shapes come in clusters of unequal size.
    splits = [split(aspects, k) for k in counts for split in (equal_groups, _shape_clusters)]
    best = max(splits, key=lambda groups: min(_covered(aspects, groups), _SHAPES_COVERED))
    return Grouping(best, "shape")


def equal_groups(values: np.ndarray, count: int) -> np.ndarray:
    """Each value's group, when the sorted values are cut into runs of equal length."""
    return np.argsort(np.argsort(values, kind="stable")) * count // len(values)


def choose_windows(objects: Objects, grouping: Grouping, cells: int | None = None) -> list[Window]:
    """A window for each group, of about so many cells if that is given."""
    count = grouping.groups.max() + 1
    if grouping.by == "appearance":
        return [_window(objects, cells)] * count
    return [_window(objects.where(grouping.groups == group), cells) for group in range(count)]


def choose_enlargement(
    objects: Objects, groups: np.ndarray, windows: list[Window], most_pixels: int, images: int
) -> float:
    """The factor that brings all but the smallest objects up to the size of their windows."""
    areas = np.prod(windows, axis=1)[groups] * CELL_SIZE**2
    excess = areas / objects.sides.prod(axis=1)
    most, nearly_all = np.quantile(
        excess, (1 - _UNDERSIZED_SHARE, 1 - _UNSEEN_SHARE), method="lower"
    )
    needed = math.sqrt(most if images >= MANY_IMAGES else max(most, nearly_all / _STILL_FOUND))
    # The detector must accept the largest image, however it rounds to a level.
    room = 2.0 ** math.floor(math.log2(MAX_PIXELS / most_pixels) / 2)
    return 1.0 if needed < _ENLARGEMENTS[0] else round(min(needed, room, _ENLARGEMENTS[1]), 2)


def _log_aspects(objects: Objects) -> np.ndarray:
    heights, widths = objects.sides.T
    return np.log(heights / widths)


def _window(objects: Objects, cells: int | None) -> Window:
    log_aspect = np.median(_log_aspects(objects))
    ratio = math.exp(abs(log_aspect))
    small = np.quantile(objects.sides.prod(axis=1), _SMALL_SHARE)
    area = cells * CELL_SIZE**2 if cells else np.clip(small, *_WINDOW_AREAS)
    short = max(round(math.sqrt(area / ratio) / CELL_SIZE), _SHORTEST_SIDE)
    short = max(min(short, round(MAX_ROOT_SIDE / ratio)), 1)
    long = min(round(short * ratio), MAX_ROOT_SIDE)
    return (long, short) if log_aspect > 0 else (short, long)


def _shape_clusters(aspects: np.ndarray, count: int) -> np.ndarray:
    """k-medians along a line, from centres spread over the range of all but the outliers."""
    low, high = np.quantile(aspects, [0.03, 0.97])
    centres = np.linspace(low, high, count)
    for _ in range(20):
        nearest = np.abs(aspects[:, None] - centres).argmin(axis=1)
        groups = np.unique(nearest, return_inverse=True)[1]
        centres = _medians(aspects, groups)
    return groups


def _medians(aspects: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.array([np.median(aspects[groups == group]) for group in range(groups.max() + 1)])


def _covered(aspects: np.ndarray, groups: np.ndarray) -> float:
    """The share of objects that are close in shape to their group."""
    return float(np.mean(np.abs(aspects - _medians(aspects, groups)[groups]) < _ASPECT_RANGE))
