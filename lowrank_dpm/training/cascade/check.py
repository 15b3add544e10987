"""Trying a calibrated model on images that had no part in its calibration."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.boxes import MIN_OVERLAP, Detections, iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.detector import Detector
from lowrank_dpm.engine import FAST_SEARCHES, Search, Survivors
from lowrank_dpm.model import CASCADES, Model
from lowrank_dpm.training.cascade.images import read_shrunk
from lowrank_dpm.training.cascade.thresholds import ThresholdSettings
from lowrank_dpm.training.workers import Workers

SCORE_SLACK = 0.1
"""A detection is kept if another overlaps it as a hit would, and scores at most this much less."""
TOLERATED_LOSS = {Search.NEIGHBORHOOD: 0.05, Search.COARSE_TO_FINE: 0.1}
"""Of the detections on held-out images; and one more, which may be chance. Coarse scales pass over
a few that score well at one scale only, whatever the thresholds."""
_PROJECTED_COST, _FULL_COST = 1.5, 30
"""What a stage costs per survivor on the CPU, where the exact search takes 1 for each filter."""


class Check(NamedTuple):
    figures: dict[str, Any]
    """JSON values that the same images always give. Counts are of detections over each level."""
    speed_ups: dict[str, float]
    entered: np.ndarray | None = None
    """The hypotheses an image that enter each stage of the default search and threshold."""


def kept(exact: Detections, fast: Detections) -> np.ndarray:
    """Which of the exact detections the fast search has too."""
    close = fast.scores >= exact.scores[:, None] - SCORE_SLACK
    return (close & (iou(exact.boxes[:, None], fast.boxes) >= MIN_OVERLAP)).any(axis=1)


def _timed(detectors: Sequence[Detector], sample: Sample) -> list[tuple[Detections, float]]:
    pixels, results = read_shrunk(sample, detectors[0].models[0])[0], []
    for detector in detectors:
        started = time.perf_counter()
        results.append((detector.detect(pixels), time.perf_counter() - started))
    return results


class HeldOutCheck:
    """Holds the exact search's detections, against which any thresholds can then be tried."""

    def __init__(
        self, model: Model, images: Sequence[Sample], floor: float, workers: Workers
    ) -> None:
        self._images, self._floor, self._workers = images, floor, workers
        [self._exact] = self._run("Searching the held-out images", model, [Search.EXACT]) or [()]

    def _run(
        self, task: str, model: Model, searches: Sequence[str], threshold: float | None = None
    ) -> list[tuple]:
        """For each search, the detections and the time of each image."""
        lowest = self._floor if threshold is None else max(threshold, self._floor)
        own = [self._workers.detector(model, search=each, threshold=lowest) for each in searches]
        return list(zip(*self._workers.gather(task, _timed, own, self._images), strict=True))

    def __call__(self, model: Model, settings: ThresholdSettings) -> Check:
        if not self._images:
            return Check({}, {})
        exact, exact_seconds = zip(*self._exact, strict=True)
        shown = max(model.operating_point, settings.protected)
        levels = sorted({settings.floor, settings.weak, settings.protected, shown})
        over = np.concatenate([found.scores for found in exact]) > np.array(levels)[:, None]
        figures: dict[str, Any] = {"levels": levels, "exact": over.sum(axis=1).tolist()}
        assert model.cascade is not None
        searches = FAST_SEARCHES if model.cascade.coarse_to_fine else CASCADES
        speed_ups, runs = {}, self._run("Checking on held-out images", model, searches)
        for search, run in zip(searches, runs, strict=True):
            fast, seconds = zip(*run, strict=True)
            is_kept = np.concatenate(list(map(kept, exact, fast)))
            counts = Survivors.total([found.survivors[0] for found in fast])
            figures[search] = {
                "kept": (over & is_kept).sum(axis=1).tolist(),
                "survivors": (np.r_[counts.entered[0], counts.left] / len(run)).round(1).tolist(),
            }
            # The median is not swayed by a first call that compiles.
            speed_ups[search] = float(np.median(np.divide(exact_seconds, seconds)))
        usual = Search.COARSE_TO_FINE if model.cascade.coarse_to_fine else Search.NEIGHBORHOOD
        [run] = self._run("Checking on held-out images", model, [usual], model.operating_point)
        entered = Survivors.total([found.survivors[0] for found, _ in run]).entered / len(run)
        return Check(figures, speed_ups, entered)


def loses_too_much(check: Check, search: Search, settings: ThresholdSettings) -> bool:
    """Over the protected score; or for coarse-to-fine, over the operating point."""
    if search not in check.figures:
        return False
    level = -1 if search.refines else check.figures["levels"].index(settings.protected)
    wanted = check.figures["exact"][level]
    lost = wanted - check.figures[search]["kept"][level]
    return bool(lost > 1 + TOLERATED_LOSS[search] * wanted)


def saves_time(check: Check, parts: int) -> bool:
    """Judged by the survivors rather than the clock, so that the answer is always the same."""
    if (entered := check.entered) is None:
        return False
    everywhere = check.figures[Search.NEIGHBORHOOD]
    projected, full = sum(entered[1 : parts + 1]), sum(entered[parts + 1 :])
    cost = 0.5 * entered[0] + _PROJECTED_COST * projected + _FULL_COST * full
    return bool(cost < (parts + 1) * everywhere["survivors"][0])
