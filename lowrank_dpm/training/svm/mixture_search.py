"""The search with a current mixture, and the examples that it finds."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import Candidates, Engine, PreparedImage, SearchOptions
from lowrank_dpm.engine.geometry import anchor_positions
from lowrank_dpm.model import CHANNELS, PADDING_CELL, Model
from lowrank_dpm.selection import BoxMaker
from lowrank_dpm.training.svm.components import STEPS_PER_OCTAVE
from lowrank_dpm.training.svm.examples import (
    BYTE_SCALE,
    Examples,
    geometry_features,
    make_examples,
)
from lowrank_dpm.training.workers import cpu_kernel

ByComponent = list[tuple[int, Examples]]
"""Batches of examples, each with the index of the component that learns from it."""


def mixture_searches(
    models: Sequence[Model], mirror: bool, backend: str | Backend
) -> list["MixtureSearch"]:
    """A search for each model, on one engine. It is exact unless the model has a cascade."""
    engine = get_backend(backend).compile(models, SearchOptions(threads=1))
    return [MixtureSearch(engine, index, 2 if mirror else 1) for index in range(len(models))]


class MixtureSearch:
    """One model of an engine. It can be pickled, and shared by threads.

    Attributes:
        sides: 2 if the model has a mirror pair for each component; or else 1.
    """

    def __init__(self, engine: Engine, index: int, sides: int) -> None:
        self.engine, self.model, self.sides = engine, engine.models[index], sides
        self.scanner, self.boxes = engine.scanners[index], BoxMaker(self.model)
        self.windows = np.array([component.window for component in self.model.components])

    def examples(
        self,
        image: PreparedImage,
        found: Candidates,
        keys: np.ndarray,
        sign: int,
        shrunk: float = 0,
    ) -> ByComponent:
        """Candidates as examples; those of a pair's second component are mirrored back.

        The image may be one that was `shrunk` by some steps.
        """
        batches, scan, features = [], image.scan, self.model.features
        offsets, part_shape = PADDING_CELL - features.lowest, self.model.part_shape
        for index in np.unique(found.components).tolist():
            learned, is_mirror_image = divmod(index, self.sides)
            component, is_own = self.model.components[index], found.components == index
            own = found.where(is_own)
            scales, corners = own.hypotheses(scan).scales, np.stack(own[1:3], axis=1)[:, None]
            # The root and then each part: its level, top, left, rows and columns.
            filters = np.empty((len(scales), 1 + len(component.parts), 5), np.int64)
            filters[:, 0, 0], filters[:, 0, 3:] = scan.root_levels[scales], component.window
            filters[:, 1:, 0], filters[:, 1:, 3:] = scan.part_levels[scales, None], part_shape
            filters[:, :1, 1:3], filters[:, 1:, 1:3] = corners, own.placements
            cells = np.empty((len(scales), component.root.size + component.parts.size), np.uint8)
            values, table = image.cells.values, image.cells.grids.table
            _cut(values, table, filters, offsets, is_mirror_image, features.mirror_channels, cells)

            shifts = anchor_positions(corners, component.anchors) - own.placements
            shifts[..., 1] *= -1 if is_mirror_image else 1
            geometry = geometry_features(shifts, own.steps + shrunk >= STEPS_PER_OCTAVE)
            batches.append((learned, make_examples(cells, geometry, keys[is_own], sign)))
        return batches


@partial(cpu_kernel, reorders=False)
def _cut(
    values: np.ndarray,
    grids: np.ndarray,
    filters: np.ndarray,
    offsets: np.ndarray,
    is_mirrored: int,
    mirror_channels: np.ndarray,
    cells: np.ndarray,
) -> None:
    """`as_bytes` of the cells under the filters, in one pass where NumPy would take seven."""
    for example in range(len(filters)):
        written = 0
        for level, y, x, rows, columns in filters[example]:
            start, top, bottom, left, right = grids[level]
            for row in range(y, y + rows):
                for across in range(columns):
                    column = x + columns - 1 - across if is_mirrored else x + across
                    is_inside = top <= row < bottom and left <= column < right
                    number = start + (row - top) * (right - left) + column - left
                    cell, out = values[number if is_inside else 0], cells[example, written:]
                    for channel in range(CHANNELS):
                        source = np.uint64(mirror_channels[channel] if is_mirrored else channel)
                        value = (cell[source] if is_inside else np.float32(0)) + offsets[channel]
                        out[channel] = value * np.float32(BYTE_SCALE) + np.float32(0.5)
                    written += CHANNELS
