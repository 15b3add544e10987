"""Which resized images and which levels a feature pyramid has."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lowrank_dpm.channels import Features
from lowrank_dpm.engine.features.hog import grid_side


class Level(NamedTuple):
    """The features of the image scaled by 2 ** (-step / steps per octave)."""

    step: int
    cell_size: int
    features: Features = Features.HOG


class ScaledImage(NamedTuple):
    """A resized image, and the indices of the levels that are made from it."""

    rows: int
    columns: int
    levels: tuple[int, ...]


def scaled_side(pixels: int, octaves: float) -> int:
    return math.floor(pixels * 2**-octaves + 0.5)


class PyramidPlan:
    """The work of one pyramid.

    A level depends only on its scale and cell size, never on which others are wanted, so any models
    can share a pyramid.

    Attributes:
        levels: Sorted, without repeats.
        shapes: (levels, 2), their rows and columns of cells.
        cells: Their total.
        homes: For each, the index of its chain, and that of its image in the chain.
        chains: Independent runs of images. The first of each is resized from the original, and
            each later one is half the one before.
    """

    def __init__(
        self, image_shape: tuple[int, int], levels: Iterable[Level], steps_per_octave: int
    ) -> None:
        self.image_shape, self.steps_per_octave = image_shape, steps_per_octave
        self.levels = sorted(set(levels))
        levels_at = defaultdict(list)
        for index, level in enumerate(self.levels):
            levels_at[level.step].append(index)
        last_steps = {step if step < 0 else step % steps_per_octave: step for step in levels_at}
        self.chains: list[list[ScaledImage]] = []
        shapes, self.homes = [(0, 0)] * len(self.levels), [(0, 0)] * len(self.levels)
        for first, last in sorted(last_steps.items()):
            rows, columns = (scaled_side(side, first / steps_per_octave) for side in image_shape)
            self.chains.append([])
            for step in range(first, last + 1, steps_per_octave):
                self.chains[-1].append(ScaledImage(rows, columns, tuple(levels_at[step])))
                for index in levels_at[step]:
                    self.homes[index] = len(self.chains) - 1, len(self.chains[-1]) - 1
                    cell = self.levels[index].cell_size
                    shapes[index] = grid_side(rows, cell) - 2, grid_side(columns, cell) - 2
                rows, columns = (rows + 1) // 2, (columns + 1) // 2
        self.shapes = np.maximum(np.array(shapes, np.int64).reshape(-1, 2), 0)
        self.cells = int(self.shapes[:, 0] @ self.shapes[:, 1])
