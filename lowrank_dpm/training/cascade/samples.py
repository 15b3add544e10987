"""What the exact search finds in one image, as samples to learn roots and thresholds from.

True or false, a detection shows what a high score looks like at each stage, so no label is needed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import MIN_OVERLAP, best_overlaps, iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import Candidates, Engine, PreparedImage
from lowrank_dpm.engine.coarse_to_fine import coarse_steps
from lowrank_dpm.engine.features.projection import project
from lowrank_dpm.engine.geometry import Hypotheses, Scan, anchor_positions
from lowrank_dpm.model import PADDING_CELL
from lowrank_dpm.training.cascade.coarse_to_fine import SEED_GAP
from lowrank_dpm.training.cascade.images import read_shrunk
from lowrank_dpm.training.cascade.thresholds import CROWDED_MARGIN
from lowrank_dpm.training.cascade.tracing import at_random, stage_terms
from lowrank_dpm.training.mirroring import MirrorPair, cut_windows
from lowrank_dpm.training.workers import crop_backend

_FEWEST_PEAKS, _MOST_PEAKS = 10, 40
"""Per image and pair: the detections well over the floor, topped up with the next best."""
_POSITIVES, _NEGATIVES = 14000, 12000
"""Windows per pair, over all images."""
_MOST_POSITIVES_PER_IMAGE = 100
_CLEAR_OVERLAP = 0.7
_MOST_SEEDS, _SEED_OVERLAP = 6, 0.6


class Peaks(NamedTuple):
    """One component's detections in an image, after NMS within its mirror pair."""

    hypotheses: Hypotheses
    scores: np.ndarray
    labelled: np.ndarray
    """Which of them are the best detection of an annotated object."""
    seeds: np.ndarray
    """(peaks, `_MOST_SEEDS`, 3): the scale, row and column of the hypotheses at the coarse scales
    that could lead to each. The scale is -1 where there are fewer."""

    def where(self, keep: np.ndarray) -> "Peaks":
        return Peaks(self.hypotheses.where(keep), *(values[keep] for values in self[1:]))


class PairSamples(NamedTuple):
    """Windows are (n, rows, columns, planes) int8, turned to face as the first component does."""

    positives: np.ndarray
    """Windows that score high. Peaks are left out, so that thresholds are set on unseen ones."""
    negatives: np.ndarray
    peak_windows: np.ndarray
    positive_scores: np.ndarray
    peak_terms: np.ndarray


class ImageSamples(NamedTuple):
    peaks: dict[int, Peaks]
    pairs: list[PairSamples]
    farthest_move: int


@dataclass(frozen=True)
class Sampler:
    """Takes the samples of one image after another.

    Attributes:
        engine: The model with a cascade that prunes nothing, for the exact search.
        levels: Each component's lowest score of interest.
        images: How many will come.
        for_roots: Whether to cut the windows that roots are learned from.
    """

    engine: Engine
    pairs: list[MirrorPair]
    levels: np.ndarray
    images: int
    seed: int
    for_roots: bool

    def sample(self, numbered: tuple[int, Sample]) -> ImageSamples:
        pixels, objects = read_shrunk(numbered[1], self.engine.models[0])
        rng, [image] = np.random.default_rng([self.seed, numbered[0]]), self.engine.prepare(pixels)
        # Moving the biases gives each component a threshold of its own.
        shifted = replace(image.scan, offsets=image.scan.offsets - self.levels[:, None])
        found = image.search(0.0, shifted)
        found = found._replace(scores=found.scores + self.levels[found.components])
        peaks: dict[int, Peaks] = {}
        pairs = [self._of_pair(image, objects, pair, found, peaks, rng) for pair in self.pairs]
        return ImageSamples(peaks, pairs, self._farthest_move(found))

    def _of_pair(
        self,
        image: PreparedImage,
        objects: np.ndarray,
        pair: MirrorPair,
        found: Candidates,
        peaks: dict[int, Peaks],
        rng: np.random.Generator,
    ) -> PairSamples:
        model, scan, make_boxes = image.model, image.scan, crop_backend().box_maker(image.model)
        assert model.cascade is not None
        found = found.where(np.isin(found.components, pair)).ranked()
        boxes, _, inside = make_boxes(found, image.shape)
        found, boxes = found.where(inside), boxes[inside]
        best, _ = crop_backend().nms(boxes, model.overlap)
        taken = np.vstack([boxes[best[found.scores[best] > model.floor][:_MOST_PEAKS]], objects])
        clearly_over = np.count_nonzero(found.scores[best] > model.floor + CROWDED_MARGIN)
        best = best[: np.clip(clearly_over, _FEWEST_PEAKS, _MOST_PEAKS)]
        labelled = np.zeros(len(boxes), bool)
        nearest, overlaps = best_overlaps(boxes[best], objects)
        matched = overlaps >= MIN_OVERLAP
        labelled[best[matched][np.unique(nearest[matched], return_index=True)[1]]] = True
        wanted = min(-(-_POSITIVES // self.images), _MOST_POSITIVES_PER_IMAGE)
        others = rng.permutation(np.setdiff1d(np.arange(len(boxes)), best))
        others = others[: wanted * self.for_roots]
        random_windows = -(-_NEGATIVES // (self.images * len(pair))) * self.for_roots

        def of_component(rows: np.ndarray, index: int) -> tuple[np.ndarray, Hypotheses]:
            rows = rows[found.components[rows] == index]
            rows = rows[np.lexsort((found.columns[rows], found.rows[rows], found.steps[rows]))]
            return rows, found.where(rows).hypotheses(scan)

        scanner, samples = self.engine.scanners[0], []
        is_coarse = np.isin(found.steps, coarse_steps(scanner, scanner.steps(image.shape)))
        for index in pair:
            rows, at_peaks = of_component(best, index)
            seeds = _seeds_of(rows, found, boxes, is_coarse, scan)
            peaks[index] = Peaks(at_peaks, found.scores[rows], labelled[rows], seeds)
            negatives = at_random(scan, index, random_windows, rng)
            windows = make_boxes.windows(scan.steps[negatives.scales], *negatives[1:], index)
            negatives = negatives.where(best_overlaps(windows, taken)[1] < _CLEAR_OVERLAP)
            positive_rows, positives = of_component(others, index)
            cut = (cut_windows(image, pair, index, at) for at in (positives, negatives, at_peaks))
            planes = (
                project(cells - PADDING_CELL, model.cascade.basis).astype(np.int8) for cells in cut
            )
            samples.append(
                (*planes, found.scores[positive_rows], stage_terms(image, index, at_peaks))
            )
        return PairSamples(*map(np.concatenate, zip(*samples, strict=True)))

    def _farthest_move(self, found: Candidates) -> int:
        farthest = 0
        for index, component in enumerate(self.engine.models[0].components):
            own = found.where(found.components == index)
            corners = np.stack([own.rows, own.columns], axis=1)[:, None]
            moves = own.placements[:, : len(component.parts)] - anchor_positions(
                corners, component.anchors
            )
            farthest = max(farthest, int(np.abs(moves).max(initial=0)))
        return farthest


def _seeds_of(
    peaks: np.ndarray, found: Candidates, boxes: np.ndarray, is_coarse: np.ndarray, scan: Scan
) -> np.ndarray:
    """`Peaks.seeds` for some rows of the candidates, which are sorted best first."""
    seeds, coarse = np.full((len(peaks), _MOST_SEEDS, 3), -1), np.flatnonzero(is_coarse)
    for own, peak in zip(seeds, peaks, strict=True):
        near = coarse[found.scores[coarse] > found.scores[peak] - SEED_GAP]
        near = near[found.components[near] == found.components[peak]]
        near = near[iou(boxes[near], boxes[peak]) >= _SEED_OVERLAP][:_MOST_SEEDS]
        own[: len(near)] = np.transpose(found.where(near).hypotheses(scan))
    return seeds
