"""What the exact search finds in one picture, as samples to learn roots and thresholds from.

True or false, a detection shows what a high score looks like at each stage, so no label is needed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.arrays import to_host
from lowrank_dpm.calibration.basis import mirrored_planes, shared_basis
from lowrank_dpm.calibration.families import Family, find_families
from lowrank_dpm.calibration.probe import Probe, View
from lowrank_dpm.calibration.thresholds import CROWDED_MARGIN
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation.matching import MIN_OVERLAP, best_overlaps
from lowrank_dpm.features.hog import PADDING_CELL
from lowrank_dpm.features.projection import project
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm.search.hits import Hits, Hypotheses, ranked

_FEWEST_PEAKS, _MOST_PEAKS = 10, 40
"""Per picture and family: the detections well over the floor, topped up with the next best."""
_POSITIVES, _NEGATIVES = 14000, 12000
"""Windows per family, over all pictures."""
_MOST_POSITIVES_PER_PICTURE = 100
_CLEAR_OVERLAP = 0.7


class Peaks(NamedTuple):
    """One component's detections in a picture, after suppression within its family."""

    hypotheses: Hypotheses
    scores: np.ndarray
    labelled: np.ndarray
    """Which of them are the best detection of an annotated object."""


class FamilyFindings(NamedTuple):
    """Windows are (n, rows, columns, planes) int8, turned to face as the first component does."""

    positives: np.ndarray
    """Windows that score high. Peaks are left out, so that thresholds are set on unseen ones."""
    negatives: np.ndarray
    peak_windows: np.ndarray
    positive_scores: np.ndarray
    peak_terms: np.ndarray


class Findings(NamedTuple):
    peaks: dict[int, Peaks]
    families: list[FamilyFindings]
    farthest_move: int


class _Windows:
    """Cuts the projected cells under roots out of a pyramid."""

    def __init__(self, view: View) -> None:
        levels = [to_host(view.pyramid[index]) for index in view.scan.root_levels.tolist()]
        self._shapes = np.array([level.shape[:2] for level in levels], np.int64).reshape(-1, 2)
        self._starts = np.cumsum([0, *self._shapes.prod(axis=1)])
        cells = np.concatenate(
            [*(level.reshape(-1, CHANNELS) for level in levels), PADDING_CELL[None]]
        )
        self._cells = project(cells, shared_basis()).astype(np.int8).view(np.int64).ravel()

    def at(self, where: Hypotheses, window: tuple[int, int]) -> np.ndarray:
        rows, columns = self._shapes[where.scales].T[..., None, None]
        y = where.rows[:, None, None] + np.arange(window[0])[:, None]
        x = where.columns[:, None, None] + np.arange(window[1])
        inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
        index = np.where(inside, self._starts[where.scales, None, None] + y * columns + x, -1)
        return self._cells[index].view(np.int8).reshape(*index.shape, PLANES)


class Surveyor:
    """`levels` are each component's lowest score of interest; `pictures` is how many will come."""

    def __init__(self, probe: Probe, levels: np.ndarray, pictures: int, seed: int) -> None:
        self._arguments = probe, levels, pictures, seed
        self._probe, self._levels, self._seed = probe, levels.astype(np.float32), seed
        self._positives = min(-(-_POSITIVES // pictures), _MOST_POSITIVES_PER_PICTURE)
        self._negatives = -(-_NEGATIVES // pictures)
        self._exact = probe.backend.exact_search(probe.model)
        self._boxes = probe.backend.box_maker(probe.model)
        self._families = find_families(probe.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Surveyor, self._arguments

    def survey(self, numbered: tuple[int, Sample]) -> Findings:
        rng, view = np.random.default_rng([self._seed, numbered[0]]), self._probe.view(numbered[1])
        # Moving the biases gives each component a threshold of its own.
        shifted = replace(view.scan, offsets=view.scan.offsets - self._levels[:, None])
        hits = self._exact(view.pyramid, shifted, 0.0)[0]
        hits = hits._replace(scores=hits.scores + self._levels[hits.components])
        peaks: dict[int, Peaks] = {}
        windows = _Windows(view)
        families = [
            self._family(view, windows, family, hits, peaks, rng) for family in self._families
        ]
        return Findings(peaks, families, self._farthest_move(hits))

    def _family(
        self,
        view: View,
        windows: _Windows,
        family: Family,
        hits: Hits,
        peaks: dict[int, Peaks],
        rng: np.random.Generator,
    ) -> FamilyFindings:
        probe, model = self._probe, self._probe.model
        hits = ranked(hits.where(np.isin(hits.components, family)))
        boxes, _, inside = self._boxes(hits, view.shape)
        hits, boxes = hits.where(inside), boxes[inside]
        best = probe.backend.suppress(boxes, model.overlap)
        over_floor = np.count_nonzero(hits.scores[best] > model.floor)
        clearly_over = np.count_nonzero(hits.scores[best] > model.floor + CROWDED_MARGIN)
        best = best[: np.clip(clearly_over, _FEWEST_PEAKS, _MOST_PEAKS)]
        labelled = np.zeros(len(boxes), bool)
        nearest, overlaps = best_overlaps(boxes[best], view.objects)
        matched = overlaps >= MIN_OVERLAP
        labelled[best[matched][np.unique(nearest[matched], return_index=True)[1]]] = True
        others = rng.permutation(np.setdiff1d(np.arange(len(boxes)), best))[: self._positives]

        def of_component(rows: np.ndarray, index: int) -> tuple[np.ndarray, Hypotheses]:
            rows = rows[hits.components[rows] == index]
            rows = rows[np.lexsort((hits.columns[rows], hits.rows[rows], hits.steps[rows]))]
            scales = np.searchsorted(view.scan.steps, hits.steps[rows])
            return rows, Hypotheses(scales, hits.rows[rows], hits.columns[rows])

        found = []
        for index in family:
            rows, at_peaks = of_component(best, index)
            peaks[index] = Peaks(at_peaks, hits.scores[rows], labelled[rows])
            negatives = probe.at_random(view, index, -(-self._negatives // len(family)), rng)
            negatives = negatives.where(
                self._are_clear(view, index, negatives, boxes[best[:over_floor]])
            )
            positive_rows, positives = of_component(others, index)
            places = positives, negatives, at_peaks
            cut = [windows.at(where, model.components[index].window) for where in places]
            turned = cut if index == family[0] else map(mirrored_planes, cut)
            found.append((*turned, hits.scores[positive_rows], probe.terms(view, index, at_peaks)))
        return FamilyFindings(*map(np.concatenate, zip(*found, strict=True)))

    def _are_clear(
        self, view: View, index: int, at: Hypotheses, detections: np.ndarray
    ) -> np.ndarray:
        """Which windows are away from every detection over the floor, and from every object."""
        corners = np.stack([at.columns, at.rows], axis=1) + 1
        window = self._probe.model.components[index].window[::-1]
        boxes = np.hstack([corners, corners + window]) * view.scan.cell_pixels[at.scales, None]
        return best_overlaps(boxes, np.vstack([detections, view.objects]))[1] < _CLEAR_OVERLAP

    def _farthest_move(self, hits: Hits) -> int:
        farthest = 0
        for index, component in enumerate(self._probe.model.components):
            own = hits.where(hits.components == index)
            rests = 2 * np.stack([own.rows, own.columns], axis=1)[:, None] + 1 + component.anchors
            moves = own.placements[:, : len(component.parts)] - rests
            farthest = max(farthest, int(np.abs(moves).max(initial=0)))
        return farthest
