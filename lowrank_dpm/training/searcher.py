"""The exact search at chosen scales of a picture, and the examples that its hits stand for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.arrays import to_host
from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.boxes import BoxMaker
from lowrank_dpm.features.hog import PADDING_CELL, mirrored
from lowrank_dpm.features.pyramid import Pyramid, PyramidPlan
from lowrank_dpm.model import Component
from lowrank_dpm.search.hits import Hits
from lowrank_dpm.search.scan import Scan, Scanner
from lowrank_dpm.training.examples import Examples, geometry_features, make_examples
from lowrank_dpm.training.templates import PART_SIDE, STEPS_PER_OCTAVE, assemble

ByTemplate = list[tuple[int, Examples]]
"""Batches of examples, each with the index of its template."""


class View(NamedTuple):
    """A pyramid, and where the model is tried on it."""

    pyramid: Pyramid
    scan: Scan


class Searcher:
    """Searches with the current templates. It can be pickled, and shared by threads.

    Attributes:
        sides: 2 if each template is two components of `model`, itself and its mirror image; or 1.
    """

    def __init__(
        self,
        templates: Sequence[Component],
        mirror: bool,
        enlargement: float,
        backend: str | Backend,
    ) -> None:
        self._arguments = templates, mirror, enlargement, backend
        self.model = assemble(templates, mirror, enlargement)
        self.sides = 2 if mirror else 1
        self.backend = get_backend(backend)
        self.scanner, self.box_maker = Scanner(self.model), BoxMaker(self.model)
        self.windows = np.array([component.window for component in self.model.components])
        self._search = self.backend.exact_search(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, self._arguments

    def view(self, pixels: np.ndarray, steps: Sequence[int]) -> View:
        pairs = [self.scanner.levels(step, STEPS_PER_OCTAVE) for step in steps]
        levels = (level for pair in pairs for level in pair)
        plan = PyramidPlan((pixels.shape[0], pixels.shape[1]), levels, STEPS_PER_OCTAVE)
        indices = np.array([[plan.levels.index(level) for level in pair] for pair in pairs])
        scan = self.scanner.scan(np.array(steps, np.int64), indices, plan)
        return View(self.backend.pyramid(pixels, plan), scan)

    def hits(self, view: View, threshold: float) -> Hits:
        return self._search(view.pyramid, view.scan, threshold)[0]

    def window_boxes(self, hits: Hits) -> np.ndarray:
        """The unclipped windows. `BoxMaker` would spend most of its time on the parts."""
        corners = np.stack([hits.columns, hits.rows], axis=1) + 1
        cell = self.model.cell_size * 2 ** (hits.steps / STEPS_PER_OCTAVE)
        return np.hstack([corners, corners + self.windows[hits.components, ::-1]]) * cell[:, None]

    def examples(self, view: View, hits: Hits, keys: np.ndarray, sign: int) -> ByTemplate:
        """The hits as examples of their templates; those of mirror images are mirrored back."""
        scales = np.searchsorted(view.scan.steps, hits.steps)
        root_levels, part_levels = view.scan.root_levels[scales], view.scan.part_levels[scales]
        levels = {index: to_host(view.pyramid[index]) for index in {*root_levels, *part_levels}}
        corners = np.stack([hits.rows, hits.columns], axis=1)[:, None]
        batches = []
        for index in np.unique(hits.components).tolist():
            component, own = self.model.components[index], hits.components == index
            placements = hits.placements[own]
            filters = [
                _cells_under(levels, root_levels[own], corners[own], component.window),
                _cells_under(levels, part_levels[own], placements, (PART_SIDE, PART_SIDE)),
            ]
            shifts = 2 * corners[own] + 1 + component.anchors - placements
            template, is_mirror_image = divmod(index, self.sides)
            if is_mirror_image:
                filters, shifts = [mirrored(cells) for cells in filters], shifts * (1, -1)
            flat = [
                each.reshape(len(each), each[0, ..., 0].size, each.shape[-1]) for each in filters
            ]
            geometry = geometry_features(shifts, hits.steps[own] >= STEPS_PER_OCTAVE)
            batches.append((template, make_examples(np.hstack(flat), geometry, keys[own], sign)))
        return batches


def _cells_under(
    levels: dict[int, np.ndarray], indices: np.ndarray, corners: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """(n, filters, *shape, 32), for (n,) levels and (n, filters, 2) corners of the filters."""
    cells = np.empty((*corners.shape[:2], *shape, len(PADDING_CELL)), np.float32)
    for index in np.unique(indices):
        level, own = levels[index], indices == index
        rows = corners[own, :, 0, None, None] + np.arange(shape[0])[:, None]
        columns = corners[own, :, 1, None, None] + np.arange(shape[1])
        near_rows = np.minimum(np.maximum(rows, 0), level.shape[0] - 1)
        near_columns = np.minimum(np.maximum(columns, 0), level.shape[1] - 1)
        under = level[near_rows, near_columns]
        under[(rows != near_rows) | (columns != near_columns)] = PADDING_CELL
        cells[own] = under
    return cells
