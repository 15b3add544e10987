"""The least time in which a device could do a detector's work, from rates measured on it."""

import operator
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lowrank_dpm import Detector
from lowrank_dpm.backend import Backend
from lowrank_dpm.engine.geometry import Scanner, plan_passes
from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm.support.arrays import Array

_REPEATS = 10
_FIRST_SIDE, _LAST_SIDE, _LONG_PRODUCT = 1024, 8192, 0.01
"""The matrices double until their product takes this many seconds, which keeps any device busy."""


class Rates(NamedTuple):
    """Per second: float32 operations in a matrix product, and bytes read or written in a copy."""

    operations: float
    memory_bytes: float


def measure_rates(backend: Backend, copied_side: int = _LAST_SIDE) -> Rates:
    """The rate of memory is that of copying a matrix of this side."""

    def seconds(side: int, work: Callable[[Array], Array]) -> float:
        matrix = backend.xp.ones((side, side), dtype=backend.xp.float32)
        # Reading a value waits for the device.
        float(work(matrix)[0, 0])
        start = perf_counter()
        for _ in range(_REPEATS):
            result = work(matrix)
        float(result[0, 0])
        return (perf_counter() - start) / _REPEATS

    side = _FIRST_SIDE
    while (product := seconds(side, lambda a: a @ a)) < _LONG_PRODUCT and side < _LAST_SIDE:
        side *= 2
    # In place, or the time would be that of getting fresh pages.
    copy = seconds(copied_side, lambda a: operator.iadd(a, 1))
    return Rates(2 * side**3 / product, 8 * copied_side**2 / copy)


def floor_seconds(detector: Detector, shape: tuple[int, int], rates: Rates) -> float:
    """Writing the features and reading them once, or if it takes longer, the exact search's sums.

    Those are counted for every filter on every cell of the image, and on none of the padding.
    """
    memory_bytes = operations = 0
    for plan, scans in plan_passes(shape, [Scanner(model) for model in detector.models]):
        cells = plan.shapes.prod(axis=1)
        memory_bytes += 2 * 4 * CHANNELS * int(cells.sum())
        for model, search, scan in zip(detector.models, detector.searches, scans, strict=True):
            if search != "exact":
                continue
            for component, tried in zip(model.components, scan.bounds.any(axis=2), strict=True):
                operations += 2 * component.root.size * np.sum(cells[scan.root_levels[tried]])
                operations += 2 * component.parts.size * np.sum(cells[scan.part_levels[tried]])
    return max(memory_bytes / rates.memory_bytes, operations / rates.operations)
