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
from lowrank_dpm_numpy.compiler.simd_integer import HAS_BYTE_QUADS
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.compiler.tables import rows_of
from lowrank_dpm_numpy.features.gradient import Gradients, gradient_stride
from lowrank_dpm_numpy.features.hog import Outputs, compute_levels, hog_scratch_size
from lowrank_dpm_numpy.features.layout import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    FEATURE_ORIGIN,
    TILE_COLUMNS,
    StoredLevel,
)
from lowrank_dpm_numpy.features.projection import project_band
from lowrank_dpm_numpy.features.resize import (
    PlanarImage,
    cropped,
    resize,
    resize_scratch_size,
    row_stride,
)
from lowrank_dpm_numpy.features.windows import ORIGINAL, Task, Window, WindowPlan
from lowrank_dpm_numpy.memory import Lease, Pool

_NO_BASIS = np.empty(0, np.float32)


@inline
def _planar(pixels: Pointer, window: Window) -> PlanarImage:
    stride = row_stride(window.pixels.right - window.pixels.left)
    return PlanarImage(
        pixels + window.first_byte, stride, window.rows, window.columns, *window.pixels[:]
    )


@inline
def _when_resized(pixels: Pointer, window: Window, finished_rows: Pointer) -> PlanarImage:
    """The tasks that this waits for are already running, and are short."""
    while load_when_written(finished_rows) < window.pixels.bottom - window.pixels.top:
        pass
    return _planar(pixels, window)


@kernel
def _build(
    original: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    progress: np.ndarray,
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ring_rows: int,
) -> None:
    """`progress` is each window's finished rows, and then the number of tasks taken."""
    levels, windows = rows_of(tables[0], StoredLevel), rows_of(tables[1], Window)
    pixels, finished, basis = address(outputs[0]), address(progress), outputs[3]
    (rows, columns, _), taken = original.shape, finished + (len(progress) - 1)
    while True:
        number = fetch_and_add(taken, 1)
        if number >= len(tables[3]):
            return
        task = rows_of(tables[3], Task)[number]
        window, origin = windows[task.window], address(tables[2])[task.window]
        if task.levels:
            image = cropped(_when_resized(pixels, window, finished + task.window), task.pixels)
            compute_levels(
                Gradients(image, address(buffers[1]), address(buffers[2]), ring_rows),
                levels + task.first_level,
                task.levels,
                (task.band, task.bands),
                Outputs(address(outputs[1]), address(outputs[2]), address(basis), len(basis) > 0),
                address(buffers[3]),
            )
        else:
            source = PlanarImage(address(original), 0, rows, columns, 0, rows, 0, columns)
            if origin != ORIGINAL:
                source = _when_resized(pixels, windows[origin], finished + origin)
            top, height = task.pixels.top, task.pixels.bottom - task.pixels.top
            first = top + height * task.band // task.bands
            end = top + height * (task.band + 1) // task.bands
            target = _planar(pixels, window)
            resize(source, origin == ORIGINAL, target, (first, end), address(buffers[0]))
            fetch_and_add(finished + task.window, end - first)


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
        cells = plan.rounded_cells * HAS_BYTE_QUADS
        blocks = np.zeros(cells // (BLOCK_ROWS * BLOCK_COLUMNS), np.int64)
        self._rounded = lease.get("rounded", cells * CHANNELS, np.uint8), blocks
        self._projections = {} if basis is None else {basis.tobytes(): self._planes}
        self._projecting = threading.Lock()

        pixels = lease.get("pixels", plan.pixel_bytes, np.uint8)
        progress = np.zeros(len(plan.windows) + 1, np.int64)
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
            _build(image, plan[:4], progress, outputs, buffers, ring_rows)

        map_all(work, range(min(threads, len(plan.tasks) // 2)), threads)

    def projected(self, basis: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arrays of `Levels`. Models that have one basis share their planes."""
        key = basis.tobytes()
        with self._projecting:
            if key not in self._projections:
                planes = np.empty_like(self._planes) if self._projections else self._planes
                project = partial(project_band, self.features, self.table, basis, planes)
                map_all(partial(project, self.threads), range(self.threads), self.threads)
                self._projections[key] = planes
            return self.features, self._projections[key], *self._rounded, self.table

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
