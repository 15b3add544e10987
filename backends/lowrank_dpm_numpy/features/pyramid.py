"""Builds a pyramid, or windows of one. All threads enter one kernel and take tasks from a list."""

import threading
from functools import partial
from types import SimpleNamespace

import numpy as np

from lowrank_dpm.engine.geometry import Grids, Maps
from lowrank_dpm.model import CHANNELS, PADDING_CELL, PLANES
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address, fetch_and_add, load_when_written
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.features.gradient import Gradients, gradient_stride
from lowrank_dpm_numpy.features.hog import Outputs, compute_levels, hog_scratch_size
from lowrank_dpm_numpy.features.layout import FEATURE_ORIGIN, LEVEL_WIDTH, TILE_COLUMNS
from lowrank_dpm_numpy.features.projection import project_band
from lowrank_dpm_numpy.features.resize import PlanarImage, resize, resize_scratch_size
from lowrank_dpm_numpy.features.windows import (
    FIRST_BYTE,
    FIRST_LEVEL,
    IMAGE_WIDTH,
    LEVEL_COUNT,
    ORIGINAL,
    RESIZE,
    SHAPE,
    SOURCE,
    TASK_WIDTH,
    WindowPlan,
)
from lowrank_dpm_numpy.memory import Lease, Pool

_NO_BASIS = np.empty(0, np.float32)


@inline
def _planar(pixels: Pointer, image: Pointer) -> PlanarImage:
    at = image + SHAPE
    return PlanarImage(pixels + image[FIRST_BYTE], at[0], at[1], at[2], at[3], at[4], at[5])


@inline
def _wait_for(unfinished: Pointer) -> None:
    """The tasks that this waits for are already running, and are short."""
    while load_when_written(unfinished):
        pass


@kernel
def _build(
    original: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    progress: np.ndarray,
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ring_rows: int,
) -> None:
    """`progress` is each image's unfinished bands, and then the number of tasks taken."""
    images, levels, tasks = address(tables[0]), address(tables[1]), address(tables[2])
    pixels, unfinished, basis = address(outputs[0]), address(progress), outputs[3]
    (rows, columns, _), taken = original.shape, unfinished + (len(progress) - 1)
    while True:
        number = fetch_and_add(taken, 1)
        if number >= len(tables[2]):
            return
        task = tasks + number * TASK_WIDTH
        image, band, bands = images + task[1] * IMAGE_WIDTH, task[2], task[3]
        if task[0] == RESIZE:
            source = PlanarImage(address(original), rows, columns, 0, rows, 0, columns)
            if image[SOURCE] != ORIGINAL:
                _wait_for(unfinished + image[SOURCE])
                source = _planar(pixels, images + image[SOURCE] * IMAGE_WIDTH)
            is_original = image[SOURCE] == ORIGINAL
            resize(source, is_original, _planar(pixels, image), band, bands, address(buffers[0]))
            fetch_and_add(unfinished + task[1], -1)
        else:
            _wait_for(unfinished + task[1])
            compute_levels(
                Gradients(
                    _planar(pixels, image), address(buffers[1]), address(buffers[2]), ring_rows
                ),
                levels + image[FIRST_LEVEL] * LEVEL_WIDTH,
                image[LEVEL_COUNT],
                (band, bands),
                Outputs(address(outputs[1]), address(outputs[2]), address(basis), len(basis) > 0),
                address(buffers[3]),
            )


class PackedPyramid:
    """All levels in one buffer, as `layout` describes.

    Attributes:
        table: The table of levels.
        threads: How many threads work on it.
        scratch: Where they lease their own buffers.
    """

    def __init__(
        self,
        image: np.ndarray,
        plan: WindowPlan,
        basis: np.ndarray | None,
        threads: int,
        pools: tuple[Pool, Pool],
    ) -> None:
        """Rows are projected on any `basis` as they are made, while they are still in the cache."""
        self.table, self.threads, self.scratch = plan.levels, threads, pools[1]
        self._lease = lease = Lease(pools[0])
        self.features = lease.get("features", plan.feature_cells * CHANNELS, np.float32)
        self._planes = lease.get("planes", plan.projected_cells * PLANES, np.int8)
        self._projections = {} if basis is None else {basis.tobytes(): self._planes}
        self._projecting = threading.Lock()

        pixels, progress = lease.get("pixels", plan.pixel_bytes, np.uint8), np.append(plan.bands, 0)
        outputs = pixels, self.features, self._planes, _NO_BASIS if basis is None else basis
        ring_rows = 1 << (plan.largest_cell - 1).bit_length()
        ring = ring_rows * gradient_stride(plan.widest_image)

        def work(_: int) -> None:
            own = Lease(self.scratch)
            buffers = (
                own.get("taps", resize_scratch_size(plan.widest_image), np.int32),
                own.get("orientations", ring, np.uint8),
                own.get("magnitudes", ring, np.float32),
                own.get(
                    "votes", plan.most_levels * hog_scratch_size(plan.widest_level), np.float32
                ),
            )
            _build(image, plan[:3], progress, outputs, buffers, ring_rows)

        map_all(work, range(min(threads, len(plan.tasks) // 2)), threads)

    def projected(self, basis: np.ndarray) -> np.ndarray:
        """The levels in the planes of a basis, computed once for all the models that have it."""
        key = basis.tobytes()
        with self._projecting:
            if key not in self._projections:
                planes = np.empty_like(self._planes) if self._projections else self._planes
                project = partial(project_band, self.features, self.table, basis, planes)
                map_all(partial(project, self.threads), range(self.threads), self.threads)
                self._projections[key] = planes
            return self._projections[key]

    def on_host(self) -> Maps:
        """A view, valid while the pyramid lives. A grid takes in the margin after each row."""
        bounds = np.insert(self.table[:, :2] + (0, TILE_COLUMNS - 1), [0, 1], 0, axis=1)
        grids = Grids.at(self.table[:, FEATURE_ORIGIN], bounds)
        return Maps(self.features.reshape(-1, CHANNELS), grids)

    def levels(self) -> list[np.ndarray]:
        cells = self.on_host()
        return [cells.crop(index, row[:2]) + PADDING_CELL for index, row in enumerate(self.table)]


def contiguous(pixels: Array) -> np.ndarray:
    """Kernels only read it, but one that is marked read-only would compile them again."""
    image = np.ascontiguousarray(to_host(pixels))
    if image.flags.writeable:
        return image
    unmarked = image.__array_interface__ | {"data": (image.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=unmarked, owner=image))
