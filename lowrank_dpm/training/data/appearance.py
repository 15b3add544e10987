"""Sorting objects by their looks: which way each faces, which look alike, and how they lie.

Products go through `einsum`, whose sums, unlike those of BLAS, do not depend on a thread count.
"""

import math

import numpy as np
from scipy import ndimage

from lowrank_dpm.model import Features
from lowrank_dpm.training.data.layout import equal_groups

_ITERATIONS = 20


def cluster(views: np.ndarray, count: int, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """k-means in which every object joins a cluster through one of its views.

    Args:
        views: (objects, 1 or 2, rows, columns, channels): the features of each object and, with
            mirroring, of its mirror image.
        count: The number of clusters, at most that of the objects. None of them ends empty.
        features: What the cells hold.

    Returns:
        Each object's cluster and view.
    """
    points = views.astype(np.float32)
    if views.shape[1] == 2:
        # An exactly vertical gradient falls into one bin whichever way its image faces.
        points[:, 0] = (points[:, 0] + features.mirrored(points[:, 1])) / 2
        points[:, 1] = features.mirrored(points[:, 0])
    points = points.reshape(*views.shape[:2], -1)
    points -= points.mean(axis=(0, 1))
    if views.shape[1] == 2:
        # What mirroring changes most is how far an object is turned to one side.
        turn = _along_main_axis(points[:, 0] - points[:, 1])
        groups, chosen = equal_groups(np.abs(turn), count), (turn < 0).astype(int)
    else:
        groups = equal_groups(_along_main_axis(points[:, 0]), count)
        chosen = np.zeros(len(points), int)

    for _ in range(_ITERATIONS):
        members = points[np.arange(len(points)), chosen]
        centres = np.stack([members[groups == group].mean(axis=0) for group in range(count)])
        nearness = np.einsum("nvd,kd->nkv", points, centres)
        nearness -= (centres**2).sum(axis=1)[:, None] / 2
        moved = np.divmod(nearness.reshape(len(points), -1).argmax(axis=1), views.shape[1])
        if len(np.unique(moved[0])) < count or np.array_equal(moved, (groups, chosen)):
            break
        groups, chosen = moved
    return groups, chosen


def range_of_angles(crops: np.ndarray) -> float:
    """How many degrees objects lie to either side of their usual angle, up to quarter turns.

    Four times the direction of an edge is the same for all sides of a rectangle, so its mean in a
    crop gives an object's angle. The result is half the width of the even distribution that has
    the circular variance of those: near 0 for chips on a board, and 45 for round things.

    Args:
        crops: (objects, rows, columns, 3) pixels.
    """
    shades = ndimage.gaussian_filter(crops.mean(axis=3), (0, 1, 1))
    down, across = np.gradient(shades, axis=(1, 2))
    edges = (np.hypot(down, across) * np.exp(4j * np.arctan2(down, across))).sum(axis=(1, 2))
    agreement = np.clip(abs(edges.sum()) / max(np.abs(edges).sum(), 1e-9), 1e-9, 1)
    return min(math.degrees(math.sqrt(-6 * math.log(agreement)) / 4), 45)


def _along_main_axis(points: np.ndarray) -> np.ndarray:
    """The points' coordinates, up to scale, along their first principal axis."""
    along = np.random.default_rng(0).standard_normal(len(points), np.float32)
    for _ in range(_ITERATIONS):
        along = np.einsum("nd,d->n", points, np.einsum("nd,n->d", points, along))
        along /= max(np.abs(along).max(), 1e-20)
    return along
