"""The coarse-to-fine search: three scales an octave, and the others only around what those find.

The papers prune neighbours after scoring them. Here a neighbour in scale that nothing points to is
never scored, and its features need not be computed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowrank_dpm.engine.candidates import Candidates
from lowrank_dpm.engine.cascade.rules import competing_span, matching_cells, scale_ratios
from lowrank_dpm.engine.geometry import Pass, Scan, Scanner, cover, overlap, plan_passes
from lowrank_dpm.engine.options import Search
from lowrank_dpm.model import Model

COARSE_OCTAVES = (0, 0.4, 0.7)
"""Where the coarse scales lie in each octave. Objects too small for any window need the first."""
REFINED_OCTAVES = 0.2
"""How far refinement goes in scale, either way."""
REFINED_RADIUS = 1
"""And how many cells it goes from the window that has the nearest centre."""
SEED_RADIUS, SEED_LEAD = 2, 0.375
"""A candidate is no seed if one within so many cells and half an octave leads it by more."""
_AT_ONCE = 256


def refined_steps(model: Model) -> int:
    return max(round(REFINED_OCTAVES * model.levels_per_octave), 1)


def coarse_steps(scanner: Scanner, steps: range) -> list[int]:
    """Those that are searched everywhere. Each component has one within range of all its others."""
    per_octave, span = scanner.model.levels_per_octave, refined_steps(scanner.model)
    phases = {round(share * per_octave) % per_octave for share in COARSE_OCTAVES}
    chosen = {step for step in steps if step % per_octave in phases}
    for first, last in scanner.component_steps(steps):
        for end, inward in ((first, 1), (last, -1)):
            near = (end + inward * offset for offset in range(span + 1))
            if not any(step in chosen and first <= step <= last for step in near):
                chosen.add(end)
    return sorted(chosen)


def plan_round(
    scanners: Sequence[Scanner], searches: Sequence[Search], shape: tuple[int, int], refining: bool
) -> list[Pass]:
    """The passes over the scales that are searched everywhere, or over those left to refinement."""
    by_model = []
    for scanner, search in zip(scanners, searches, strict=True):
        steps = scanner.steps(shape)
        first = coarse_steps(scanner, steps) if search.refines else steps
        by_model.append([step for step in steps if step not in first] if refining else first)
    is_whole = any(search.compares_scales for search in searches)
    return plan_passes(shape, scanners, by_model, divisible=not is_whole)


class Refinement:
    """Where one model's other scales are searched, given its coarse candidates."""

    def __init__(self, model: Model, lowest_seed: float) -> None:
        self.lowest_seed, self._steps, self._span = (
            lowest_seed,
            refined_steps(model),
            competing_span(model),
        )
        self._windows = np.array([component.window for component in model.components])
        self._ratios = scale_ratios(model)

    def _matching(self, of: np.ndarray, offsets: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """The row and column of `windows`, some steps away, that are centred nearest to places."""
        ratios = self._ratios.take(len(self._ratios) // 2 + offsets, mode="clip")[..., None]
        return matching_cells(of[..., 1:3], self._windows[of[..., 3]], ratios, windows)

    def seeds(self, found: Candidates) -> np.ndarray:
        """(n, 4) the step, row, column and component of the candidates that are worth refining.

        Around a clear object very many score enough, and only the best of them can lead to more.
        """
        strong = found.scores > self.lowest_seed
        if not strong.any():
            return np.empty((0, 4), np.int64)
        places, scores = np.array(found[:4]).T[strong], found.scores[strong]
        order, seeds = np.lexsort((places[:, 1], places[:, 0])), []
        for start in range(0, len(order), _AT_ONCE):
            own = order[start : start + _AT_ONCE]
            others = self._near_rows(places, own)
            offsets = places[others, 0] - places[own, 0, None]
            cells = self._matching(places[own, None], offsets, self._windows[places[others, 3]])
            is_near = (np.abs(cells - places[others, 1:3]).max(axis=2) <= SEED_RADIUS) & (
                np.abs(offsets) <= self._span
            )
            leads = scores[others] - scores[own, None] > np.float32(SEED_LEAD)
            seeds.append(places[own[~(is_near & leads).any(axis=1)]])
        return np.concatenate(seeds)

    def _near_rows(self, places: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Those that could be near a run of sorted places, so that not all pairs are compared."""
        first, last = places[own[[0, -1]]]
        if len(places) <= _AT_ONCE or first[0] != last[0]:
            return np.arange(len(places))
        offsets, windows = places[:, 0] - first[0], self._windows[places[:, 3]]
        top, bottom = (self._matching(end, offsets, windows)[:, 0] for end in (first, last))
        slack = SEED_RADIUS + self._windows.max()
        return np.flatnonzero(
            (np.abs(offsets) <= self._span)
            & (places[:, 1] >= top - slack)
            & (places[:, 1] <= bottom + slack)
        )

    def regions(self, seeds: np.ndarray, scan: Scan) -> Scan:
        """A scale for each seed at each of the scan's steps near it, for its component alone."""
        if not len(seeds):
            return scan.select(seeds[:, 0])
        offsets = scan.steps - seeds[:, :1]
        seed, scales = np.nonzero(np.abs(offsets) <= self._steps)
        components = seeds[seed, 3]
        middles = self._matching(seeds[seed], offsets[seed, scales], self._windows[components])
        around = middles.repeat(2, axis=1) + (-REFINED_RADIUS, REFINED_RADIUS + 1) * 2
        bounds = np.zeros((len(scan.bounds), len(seed), 4), np.int64)
        bounds[components, np.arange(len(seed))] = overlap(around, scan.bounds[components, scales])
        return replace(scan.select(scales), bounds=bounds)


def bounding(regions: Scan) -> Scan:
    """One scale for each step, with each component's bounds around all its regions there."""
    steps, firsts = np.unique(regions.steps, return_index=True)
    merged = regions.select(firsts)
    for scale, step in enumerate(steps):
        merged.bounds[:, scale] = cover(regions.bounds[:, regions.steps == step].swapaxes(0, 1))
    return merged


def in_regions(found: Candidates, regions: Scan) -> Candidates:
    """The candidates that lie in the regions themselves, which are small."""
    if not len(found.scores):
        return found
    components, scales = np.nonzero(regions.bounds[..., 0] < regions.bounds[..., 1])
    columns = regions.steps[scales], components, regions.bounds[components, scales]
    places = {
        (step, row, column, component)
        for step, component, (top, bottom, left, right) in zip(
            *(c.tolist() for c in columns), strict=True
        )
        for row in range(top, bottom)
        for column in range(left, right)
    }
    return found.where(
        np.array([each in places for each in zip(*(c.tolist() for c in found[:4]), strict=True)])
    )
