"""The seeds and the regions of `lowrank_dpm.engine.coarse_to_fine.Refinement`, for many models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.engine.cascade import competing_span, scale_ratios
from lowrank_dpm.engine.coarse_to_fine import (
    REFINED_RADIUS,
    SEED_LEAD,
    SEED_RADIUS,
    Refinement,
    refined_steps,
)
from lowrank_dpm.model import Model
from lowrank_dpm_numpy.cascade.pruning import matching_cell
from lowrank_dpm_numpy.cascade.survivors import ScoreMap
from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.compiler.tables import rows_of, table
from lowrank_dpm_numpy.features.rectangles import Rectangle, overlap

_REFINED_SIDE = 2 * REFINED_RADIUS + 1


class Hypothesis(NamedTuple):
    """Components are numbered through all models. `scale` is a row of a table of `ScoreMap`."""

    component: int
    scale: int
    row: int
    column: int


class _Place(NamedTuple):
    """The fields are in the order of `np.lexsort`'s keys."""

    column: int
    row: int
    component: int
    step: int
    model: int


class _Component(NamedTuple):
    """`ratios` is the index of the middle one of its model's `scale_ratios`."""

    rows: int
    columns: int
    ratios: int
    competing_span: int
    refined_steps: int


@inline
def _matching(
    place: _Place, step: int, own: _Component, other: _Component, ratios: Pointer
) -> tuple[int, int]:
    ratio = ratios[own.ratios + step - place.step]
    return (
        matching_cell(place.row, own.rows, ratio, other.rows),
        matching_cell(place.column, own.columns, ratio, other.columns),
    )


@inline
def _first_from(places: Pointer, start: int, end: int, row: int, column: int) -> int:
    """A binary search among those of one component at one step."""
    while start < end:
        index = (start + end) // 2
        middle = places[index]
        is_before = middle.row < row or (middle.row == row and middle.column < column)
        start, end = (index + 1, end) if is_before else (start, index)
    return start


@inline
def _best_around(
    places: Pointer, scores: Pointer, start: int, end: int, middle: tuple[int, int]
) -> np.float32:
    best, (row, column) = np.float32(-np.inf), middle
    index = _first_from(places, start, end, row - SEED_RADIUS, column - SEED_RADIUS)
    while index < end and places[index].row <= row + SEED_RADIUS:
        other = places[index]
        if abs(other.column - column) <= SEED_RADIUS:
            best, index = max(best, scores[index]), index + 1
        else:
            next_row = other.row + (other.column > column)
            index = _first_from(places, index, end, next_row, column - SEED_RADIUS)
    return best


@kernel
def _find_seeds(
    sorted_places: np.ndarray,
    sorted_scores: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray],
    starts: np.ndarray,
    seeds: np.ndarray,
) -> int:
    """`starts` is scratch for the runs of one component at one step."""
    places, scores, runs = rows_of(sorted_places, _Place), address(sorted_scores), address(starts)
    components, ratios = rows_of(tables[0], _Component), address(tables[1])
    count = found = nearest = 0
    for index in range(len(sorted_places)):
        if index == 0 or places[index][2:4] != places[index - 1][2:4]:
            runs[count], count = index, count + 1
    runs[count] = len(sorted_places)
    for index in range(len(sorted_places)):
        place, is_seed = places[index], True
        own = components[place.component]
        # Those of earlier models, or of too fine a step, are near no later candidate either.
        while (places[runs[nearest]].model, places[runs[nearest]].step) < (
            place.model,
            place.step - own.competing_span,
        ):
            nearest += 1
        for run in range(nearest, count):
            first = places[runs[run]]
            if first.model > place.model or first.step > place.step + own.competing_span:
                break
            middle = _matching(place, first.step, own, components[first.component], ratios)
            best = _best_around(places, scores, runs[run], runs[run + 1], middle)
            if best - scores[index] > np.float32(SEED_LEAD):
                is_seed = False
                break
        rows_of(seeds, _Place)[found] = place
        found += is_seed
    return found


@kernel
def _list_regions(
    seeds: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray],
    scales: tuple[np.ndarray, np.ndarray],
    listed: np.ndarray,
) -> int:
    maps, starts, count = rows_of(scales[0], ScoreMap), address(scales[1]), 0
    for index in range(len(seeds)):
        seed = rows_of(seeds, _Place)[index]
        own = rows_of(tables[0], _Component)[seed.component]
        for scale in range(starts[seed.component], starts[seed.component + 1]):
            layout = maps[scale]
            if abs(layout.step - seed.step) <= own.refined_steps:
                row, column = _matching(seed, layout.step, own, own, address(tables[1]))
                top, left, side = row - REFINED_RADIUS, column - REFINED_RADIUS, _REFINED_SIDE
                region = overlap(Rectangle(*layout[:4]), top, top + side, left, left + side)
                for y in range(region.top, region.bottom):
                    for x in range(region.left, region.right):
                        rows_of(listed, Hypothesis)[count] = Hypothesis(seed.component, scale, y, x)
                        count += 1
    return count


class Seeding:
    """Finds the hypotheses that some models' second rounds try."""

    def __init__(self, models: Sequence[Model], refinements: Sequence[Refinement]) -> None:
        ratios, components, middle = list(map(scale_ratios, models)), [], 0
        for model, own in zip(models, ratios, strict=True):
            shared = middle + len(own) // 2, competing_span(model), refined_steps(model)
            components += [(*component.window, *shared) for component in model.components]
            middle += len(own)
        self._tables = np.array(components, np.int64), np.concatenate(ratios)
        self._firsts = np.cumsum([0, *(len(model.components) for model in models)])
        self._lowest = np.array([each.lowest_seed for each in refinements], np.float32)
        self._per_seed = _REFINED_SIDE**2 * 2 * max(map(refined_steps, models))

    def seeds(self, found: Sequence[Candidates]) -> np.ndarray:
        """From each model's candidates of the first round."""
        steps, rows, columns, components, scores = map(
            np.concatenate, zip(*(each[:5] for each in found), strict=True)
        )
        models = np.arange(len(found)).repeat([len(each.scores) for each in found])
        strong = (scores > self._lowest[models]).nonzero()[0]
        keys = np.array([columns, rows, components + self._firsts[models], steps, models])[
            :, strong
        ]
        order, seeds = np.lexsort(keys), table(len(strong), _Place)
        starts = np.empty(len(strong) + 1, np.int64)
        places = np.ascontiguousarray(keys.T[order])
        return seeds[: _find_seeds(places, scores[strong[order]], self._tables, starts, seeds)]

    def regions(self, seeds: np.ndarray, maps: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A table of `Hypothesis`, with repeats, given the `maps` and `starts` of `Patching`."""
        listed = table(len(seeds) * self._per_seed, Hypothesis)
        return listed[: _list_regions(seeds, self._tables, (maps, starts), listed)]
