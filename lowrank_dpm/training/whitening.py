"""Filters from whitened features, which need no negatives (Hariharan, Malik and Ramanan 2012).

The background is described once, by the mean of a cell and by how cells at each offset vary
together. The linear discriminant between it and any object is then one linear solve.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve


@dataclass(frozen=True, eq=False)
class Background:
    """The statistics of cells, taken to be the same at every place and scale.

    Attributes:
        mean: (channels,).
        covariances: (2 * rows - 1, 2 * columns - 1, channels, channels): those of a cell with the
            cell at each offset from it, for windows of up to so many rows and columns.
    """

    mean: np.ndarray
    covariances: np.ndarray

    @staticmethod
    def of(levels: Iterable[np.ndarray], window: tuple[int, int]) -> "Background":
        """From feature maps (rows, columns, channels), for this window and all within it."""
        levels = [level for level in levels if level.size]
        (rows, columns), count = window, sum(level[..., 0].size for level in levels)
        mean = np.sum([level.sum(axis=(0, 1), dtype=float) for level in levels], axis=0) / count
        sums = np.zeros((2 * rows - 1, 2 * columns - 1, len(mean), len(mean)))
        for level in levels:
            # With zeros after each row, an offset is one shift of the flat list of cells.
            padded = np.pad((level - mean).astype(np.float32), ((0, 0), (0, columns - 1), (0, 0)))
            cells = padded.reshape(-1, len(mean))
            for down in range(min(rows, len(level))):
                for across in range(1 - columns if down else 0, columns):
                    shift = down * padded.shape[1] + across
                    products = cells[: len(cells) - shift].T @ cells[shift:]
                    sums[rows - 1 + down, columns - 1 + across] += products
                    if shift:
                        sums[rows - 1 - down, columns - 1 - across] += products.T
        # One divisor for all offsets, though far ones have fewer pairs, keeps variances positive.
        return Background(mean, sums / count)

    def covariance(self, window: tuple[int, int]) -> np.ndarray:
        """That of a window's flattened features."""
        rows, columns = np.indices(window).reshape(2, -1)
        middle_row, middle_column = np.array(self.covariances.shape[:2]) // 2
        blocks = self.covariances[
            middle_row + rows - rows[:, None], middle_column + columns - columns[:, None]
        ]
        return blocks.swapaxes(1, 2).reshape(2 * (len(rows) * len(self.mean),))


class Whitening:
    """Makes filters of one shape.

    Args:
        background: What the filters are to ignore.
        window: Their rows and columns.
        ridge: Is added to each feature's variance. The paper has 0.01; less suits more examples.
    """

    def __init__(self, background: Background, window: tuple[int, int], ridge: float) -> None:
        self.mean = background.mean
        covariance = background.covariance(window)
        covariance[np.diag_indices_from(covariance)] += ridge
        self._factor = cho_factor(covariance, overwrite_a=True, check_finite=False)

    def filters(self, objects: np.ndarray) -> np.ndarray:
        """The filter that best tells each of (..., rows, columns, channels) from the background.

        Given the mean of several objects, it is their linear discriminant. The object outscores the
        mean background by the square of their Mahalanobis distance.
        """
        differences = (objects - self.mean).reshape(-1, len(self._factor[0]))
        solved = cho_solve(self._factor, differences.T, check_finite=False)
        return solved.T.reshape(objects.shape).astype(np.float32)
