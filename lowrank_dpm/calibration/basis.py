"""The principal components of HOG cells, which all calibrated models share.

Models with one basis share one projected pyramid. Each component is even or odd under mirroring,
so a filter and its mirror image are approximated equally well.
"""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import numpy as np

from lowrank_dpm.features.hog import MIRRORED_CHANNELS
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.model.structure import CHANNELS, TRUNCATION


def fit_basis(levels: Iterable[np.ndarray]) -> np.ndarray:
    """(32, 8): the leading uncentred components of these features and their mirror images."""
    moments = np.zeros((CHANNELS, CHANNELS))
    for level in levels:
        cells = level.reshape(-1, CHANNELS)
        moments += cells.T @ cells
    moments += moments[np.ix_(MIRRORED_CHANNELS, MIRRORED_CHANNELS)]
    leading = np.linalg.eigh(moments)[1][:, :-PLANES:-1]
    leading *= np.sign(leading[np.abs(leading).round(9).argmax(axis=0), np.arange(PLANES - 1)])
    return np.column_stack([leading, np.arange(CHANNELS) == TRUNCATION])


@cache
def shared_basis() -> np.ndarray:
    with files(__package__).joinpath("basis.txt").open() as table:
        return np.loadtxt(table, np.float32)


def mirrored_planes(cells: np.ndarray) -> np.ndarray:
    """Projected windows or filters (..., columns, 8) as they are for the mirrored picture."""
    parities = np.sign((shared_basis() * shared_basis()[MIRRORED_CHANNELS]).sum(axis=0))
    return cells[..., ::-1, :] * parities.astype(cells.dtype)
