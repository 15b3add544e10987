"""What training and calibration ask about the features of one image."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.channels import PADDING_CELL
from lowrank_dpm.engine.candidates import Candidates, Trace
from lowrank_dpm.engine.geometry import Cells, Hypotheses, Maps, Scan
from lowrank_dpm.engine.pyramid import Pyramid

if TYPE_CHECKING:
    from lowrank_dpm.engine.base import Engine


class PreparedImage:
    """An image's pyramid, which stays in the engine's memory, as one of its models scans it."""

    def __init__(
        self, engine: "Engine", index: int, shape: tuple[int, int], scan: Scan, pyramid: Pyramid
    ) -> None:
        self.model, self.shape, self.scan = engine.models[index], shape, scan
        self._engine, self._index, self._pyramid = engine, index, pyramid

    def search(self, threshold: float, regions: Scan | None = None) -> Candidates:
        """The hypotheses over the threshold, in the scan or in a narrowed copy of it."""
        run = self._engine.rounds[self._index].first.run
        return run(self._pyramid, regions or self.scan, threshold)[0]

    def features(
        self, component: int, at: Hypotheses, placements: np.ndarray | None = None
    ) -> np.ndarray:
        """The cells (n, rows, columns, channels) under roots, or under the placed parts."""
        cells = Cells(self.scan.root_levels[at.scales], at.rows, at.columns)
        shape = self.model.components[component].window
        if placements is not None:
            levels, shape = self.scan.part_levels[at.scales, None], self.model.part_shape
            cells = Cells(levels, placements[..., 0], placements[..., 1])
        return self.cells.patches(cells, shape) + PADDING_CELL

    def trace(self, component: int, at: Hypotheses) -> Trace:
        """What each stage of the model's cascade adds to the scores of these hypotheses."""
        if not len(at.scales):
            parts = len(self.model.components[component].parts)
            return Trace(np.empty((0, 2, 1 + parts), np.float32), np.empty((0, parts), np.float32))
        return self._engine.tracers[self._index].trace(self._pyramid, self.scan, component, at)

    @cached_property
    def cells(self) -> Maps:
        """Every level on the host, less `PADDING_CELL`."""
        return self._pyramid.on_host()
