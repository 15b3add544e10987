"""Where each model is tried on an image of a given size.

Cells count from the corner of the unpadded level, so windows that leave the image have negative
rows or columns. A window at row y starts (y + 1) cells below the top of the image, because
features lack the outermost ring of cells.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.geometry.grids import Grids
from lowrank_dpm.engine.geometry.plan import Level, PyramidPlan
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array

COARSEST_SIDE = 5
"""The pyramid ends where the image's shorter side is this many cells."""
THINNEST_SIDE = 3
"""It goes on while a thinner window still fits, down to the last side that has any features."""
CELLS_PER_PASS = 1_000_000
"""Larger pyramids are made and searched in several passes, to bound memory."""


class Hypotheses(NamedTuple):
    """Root positions of one component, sorted by scale (an index into the scan), row and column."""

    scales: Array
    rows: Array
    columns: Array

    def where(self, keep: Array) -> "Hypotheses":
        return Hypotheses(self.scales[keep], self.rows[keep], self.columns[keep])


@dataclass(frozen=True, eq=False)
class Scan:
    """One model's view of a pyramid. Its scales run from fine to coarse.

    Attributes:
        steps: (scales,); a root cell covers cell_size * 2 ** (step / levels per octave) pixels.
        cell_pixels: (scales,), that number of pixels.
        root_levels: (scales,), indices into the pyramid.
        part_levels: (scales,), likewise.
        bounds: (components, scales, 4): top, bottom, left and right of the root positions,
            half-open; all 0 where a component is not tried.
        offsets: (components, scales) float32, the bias and the priors of scale and size.
    """

    steps: np.ndarray
    cell_pixels: np.ndarray
    root_levels: np.ndarray
    part_levels: np.ndarray
    bounds: np.ndarray
    offsets: np.ndarray

    def select(self, scales: np.ndarray) -> "Scan":
        """The scan of these scales, which may repeat."""
        by_scale = self.steps, self.cell_pixels, self.root_levels, self.part_levels
        own = (values.take(scales, axis=1) for values in (self.bounds, self.offsets))
        return Scan(*(values[scales] for values in by_scale), *own)

    def grids(self, component: int) -> Grids:
        """Numbers a component's hypotheses."""
        return Grids.pack(self.bounds[component])

    def hypotheses(self, component: int, numbers: np.ndarray | None = None) -> Hypotheses:
        """Those with the given sorted numbers, or all."""
        grids = self.grids(component)
        return Hypotheses(*grids.cells(np.arange(grids.end) if numbers is None else numbers))


class Pass(NamedTuple):
    """A pyramid to build, and how each model scans it."""

    plan: PyramidPlan
    scans: list[Scan]


class Scanner:
    """Lays out the scans of one model under the user's limits."""

    def __init__(
        self,
        model: Model,
        min_size: float | None = None,
        max_size: float | None = None,
        components: Sequence[int] | None = None,
    ) -> None:
        self.model = model
        per_octave = model.levels_per_octave
        self._finest_native = -per_octave if model.extra_octave else 0
        self._windows = np.array([component.window for component in model.components])
        self._has_parts = np.array([len(component.parts) > 0 for component in model.components])
        self._known_levels: dict[tuple[int, int], tuple[Level, Level]] = {}
        self._offsets = np.array([c.bias + c.scale_prior for c in model.components], np.float32)
        # A part's anchor is on row 2 * y + 1 + anchor, and `_bounds` keeps that inside the padding.
        anchors = [
            c.anchors + 1 if len(c.parts) else np.zeros((1, 2), int) for c in model.components
        ]
        self._first_anchor = np.array([each.min(axis=0) for each in anchors])
        self._last_anchor = np.array([each.max(axis=0) for each in anchors])

        heights = self._windows[:, 0] * model.cell_size
        count = len(heights)
        self._first_steps = np.full(count, self._finest_native, float)
        self._first_steps -= round(per_octave * math.log2(model.enlargement))
        self._last_steps = np.full(count, np.inf)
        own_first_steps = self._first_steps
        if min_size is not None:
            self._first_steps = np.rint(per_octave * np.log2(min_size / heights))
        if model.size_prior:
            self._last_steps = own_first_steps + len(model.size_prior) - 1
            is_beyond = self._first_steps > self._last_steps
            self._last_steps += is_beyond * (self._first_steps - own_first_steps)
        self._size_prior = model.size_prior if min_size is None and max_size is None else ()
        if max_size is not None:
            self._last_steps = np.rint(per_octave * np.log2(max_size / heights))
        unused = self._first_steps > self._last_steps
        if components is not None:
            unused |= ~np.isin(np.arange(count), components)
        self._first_steps[unused], self._last_steps[unused] = np.inf, -np.inf

    @property
    def enlargement(self) -> float:
        """The size of the largest image in the pyramid, relative to the original."""
        first = self._first_steps.min()
        return max(1.0, 2 ** ((self._finest_native - first) / self.model.levels_per_octave))

    def min_size_for(self, enlargement: float) -> int:
        """The smallest `min_size` that enlarges images by no more than this factor."""
        per_octave = self.model.levels_per_octave
        step = self._finest_native - math.floor(per_octave * math.log2(enlargement))
        tallest = self._windows[np.isfinite(self._first_steps), 0].max() * self.model.cell_size
        return math.floor(tallest * 2 ** ((step - 0.5) / per_octave)) + 1

    def steps(self, image_shape: tuple[int, int]) -> range:
        if np.isinf(self._first_steps).all():
            return range(0)
        per_octave = self.model.levels_per_octave
        cells = np.divide(image_shape, self.model.cell_size)
        last = math.floor(per_octave * math.log2(cells.min() / COARSEST_SIDE))
        if len(thin := self._windows[self._windows.min(axis=1) < COARSEST_SIDE]):
            filled = round(per_octave * math.log2((cells / thin).min(axis=1).max()))
            thinnest = math.floor(per_octave * math.log2(cells.min() / THINNEST_SIDE))
            last = max(last, min(filled, thinnest))
        return range(int(self._first_steps.min()), int(min(last, self._last_steps.max())) + 1)

    def component_steps(self, steps: range) -> set[tuple[int, int]]:
        """The first and the last of these steps at which each component is tried."""
        limits = zip(self._first_steps.tolist(), self._last_steps.tolist(), strict=True)
        ends = ((max(first, steps.start), min(last, steps.stop - 1)) for first, last in limits)
        return {(int(first), int(last)) for first, last in ends if first <= last}

    def levels(self, step: int, steps_per_octave: int) -> tuple[Level, Level]:
        """The root's level and the parts' level at a step, in a plan's finer steps."""
        key = step, steps_per_octave
        if key not in self._known_levels:
            self._known_levels[key] = self._find_levels(*key)
        return self._known_levels[key]

    def _find_levels(self, step: int, steps_per_octave: int) -> tuple[Level, Level]:
        per_octave, cell = self.model.levels_per_octave, self.model.cell_size
        stride = steps_per_octave // per_octave
        if step < 0 and self.model.extra_octave:
            step, cell = step + per_octave, cell // 2
        root = Level(step * stride, cell, self.model.features)
        if not self._has_parts.any():
            return root, root
        if step < per_octave:
            return root, root._replace(cell_size=cell // 2)
        return root, root._replace(step=(step - per_octave) * stride)

    def scan(self, steps: np.ndarray, levels: np.ndarray, plan: PyramidPlan) -> Scan:
        """The scan at these steps, given the (scales, 2) indices of their root and part levels."""
        per_octave = self.model.levels_per_octave
        bounds = self._bounds(plan.shapes[levels[:, 0]], plan.shapes[levels[:, 1]])
        bounds[(steps < self._first_steps[:, None]) | (steps > self._last_steps[:, None])] = 0
        offsets = self._offsets.take(steps >= self._finest_native + per_octave, axis=1)
        if self._size_prior and len(steps):
            offsets += np.take(self._size_prior, steps - int(self._first_steps.min()), mode="clip")
        return Scan(
            steps=steps,
            cell_pixels=self.model.cell_size * 2 ** (steps / per_octave),
            root_levels=levels[:, 0].copy(),
            part_levels=levels[:, 1].copy(),
            bounds=bounds,
            offsets=offsets,
        )

    def _bounds(self, root_shapes: np.ndarray, part_shapes: np.ndarray) -> np.ndarray:
        """As in voc-release: the root lies within the padding, and so does each part's anchor."""
        margin = np.add(self.model.padding, 1)
        extent = np.minimum(self._windows.min(axis=0), self.model.part_shape)
        if self.model.max_displacement is not None:
            extent = np.maximum(
                extent, np.subtract(self.model.part_shape, self.model.max_displacement)
            )
        has_parts = self._has_parts[:, None, None]
        first = np.maximum(-margin, -((margin + self._first_anchor[:, None]) // 2))
        first = np.where(has_parts, first, -margin)
        last = root_shapes + margin - self._windows[:, None]
        last_by_parts = (part_shapes + margin - extent - self._last_anchor[:, None]) // 2
        last = np.where(has_parts, np.minimum(last, last_by_parts), last)
        bounds = np.empty((*last.shape[:2], 4), np.int64)
        bounds[..., 0::2], bounds[..., 1::2] = first, last + 1
        part_fits = (part_shapes + 2 * margin >= self.model.part_shape).all(axis=1)
        bounds[(last < first).any(axis=2) | (has_parts[..., 0] & ~part_fits)] = 0
        return bounds


def lay_out(
    image_shape: tuple[int, int], scanners: Sequence[Scanner], steps: Sequence[Sequence[int]]
) -> Pass:
    """The pyramid that these models share, when each is tried at its own steps."""
    per_octave = _shared_steps(scanners)
    wanted = [
        [scanner.levels(step, per_octave) for step in own]
        for scanner, own in zip(scanners, steps, strict=True)
    ]
    levels = (level for pairs in wanted for pair in pairs for level in pair)
    plan, scans = PyramidPlan(image_shape, levels, per_octave), []
    index = {level: position for position, level in enumerate(plan.levels)}
    for scanner, own, pairs in zip(scanners, steps, wanted, strict=True):
        indices = np.array([(index[root], index[part]) for root, part in pairs], np.int64)
        scans.append(scanner.scan(np.array(own, np.int64), indices.reshape(-1, 2), plan))
    return Pass(plan, scans)


def plan_passes(
    image_shape: tuple[int, int],
    scanners: Sequence[Scanner],
    steps: Sequence[Sequence[int]] | None = None,
    *,
    divisible: bool = True,
) -> list[Pass]:
    """Lay out these steps of each model; by default, all.

    A large pyramid is divided by scale modulo an octave, which repeats no work. That needs a search
    that treats scales independently, which `divisible` states.
    """
    steps = [each.steps(image_shape) for each in scanners] if steps is None else steps
    whole, per_octave = lay_out(image_shape, scanners, steps), _shared_steps(scanners)
    if whole.plan.cells <= CELLS_PER_PASS or not divisible:
        return [whole]
    cells: Counter[int] = Counter()
    for level, shape in zip(whole.plan.levels, whole.plan.shapes, strict=True):
        cells[level.step % per_octave] += shape.prod()
    groups: list[list[int]] = []
    for phase in sorted(cells):
        if not groups or sum(cells[each] for each in [*groups[-1], phase]) > CELLS_PER_PASS:
            groups.append([])
        groups[-1].append(phase)

    def share(phases: list[int], scanner: Scanner, own: Sequence[int]) -> list[int]:
        stride = per_octave // scanner.model.levels_per_octave
        return [step for step in own if step * stride % per_octave in phases]

    shares = (list(map(partial(share, phases), scanners, steps)) for phases in groups)
    return [lay_out(image_shape, scanners, each) for each in shares]


def _shared_steps(scanners: Sequence[Scanner]) -> int:
    return math.lcm(*(scanner.model.levels_per_octave for scanner in scanners))
