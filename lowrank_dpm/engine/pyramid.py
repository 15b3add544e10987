"""What a feature pyramid is; and the portable one, with all its levels in one list of cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.features.hog import hog
from lowrank_dpm.engine.features.resize import resize
from lowrank_dpm.engine.geometry import Grids, Maps, PyramidPlan
from lowrank_dpm.model import CHANNELS, PADDING_CELL
from lowrank_dpm.support.arrays import Array, constant, to_host


class Pyramid(Protocol):
    """A backend's features of one image, in whatever layout suits its searches."""

    def levels(self) -> list[Array]:
        """A copy of each level of the plan, as (rows, columns, channels) arrays of the backend."""

    def on_host(self) -> Maps:
        """The levels with `PADDING_CELL` subtracted from each cell, so that padding is 0."""


@dataclass(frozen=True, eq=False)
class FlatPyramid:
    """The cells less the padding cell, and the (levels, 2) shapes. A grid may be larger."""

    cells: Maps
    shapes: np.ndarray
    _planes: dict[bytes, Array] = field(default_factory=dict)

    def planes(self, basis: np.ndarray, project: Callable[[], Array]) -> Array:
        """The cells' projection, which is made once for all the models that have this basis."""
        if (key := basis.tobytes()) not in self._planes:
            self._planes[key] = project()
        return self._planes[key]

    @staticmethod
    def of(levels: Sequence[Array], like: Array) -> "FlatPyramid":
        """From (rows, columns, channels) arrays of the library and device of `like`."""
        xp, padding = array_namespace(like), constant(PADDING_CELL[None], like)
        shapes = np.array([level.shape[:2] for level in levels], np.int64).reshape(-1, 2)
        rows = [xp.reshape(level, (-1, CHANNELS)) for level in levels if 0 not in level.shape]
        grids = Grids.pack(np.insert(shapes, [0, 1], 0, axis=1))
        return FlatPyramid(Maps(xp.concat([*rows, padding]) - padding, grids), shapes)

    def on_host(self) -> Maps:
        return self.cells._replace(values=to_host(self.cells.values))

    def levels(self) -> list[Array]:
        # Cutting levels out on a device could compile a program for each of their shapes.
        cells = self.on_host()
        crops = (cells.crop(index, shape) for index, shape in enumerate(self.shapes))
        return [constant(crop + PADDING_CELL, self.cells.values) for crop in crops]


def build_pyramid(image: Array, plan: PyramidPlan) -> FlatPyramid:
    features = {}
    for chain in plan.chains:
        scaled = image
        for rows, columns, levels in chain:
            scaled = resize(scaled, rows, columns)
            for index in levels:
                level = plan.levels[index]
                features[index] = hog(scaled, level.cell_size, level.features)
    return FlatPyramid.of([features[index] for index in sorted(features)], image)
