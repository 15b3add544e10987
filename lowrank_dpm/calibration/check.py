"""Trying a calibrated model on pictures that had no part in its calibration."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.calibration.pictures import read_shrunk
from lowrank_dpm.calibration.thresholds import Settings
from lowrank_dpm.datasets import Sample
from lowrank_dpm.detections import Detections, Survivors
from lowrank_dpm.detector import Detector
from lowrank_dpm.evaluation import Curve, best_f1_threshold, match_detections
from lowrank_dpm.evaluation.matching import MIN_OVERLAP, iou
from lowrank_dpm.model import CASCADES, Model
from lowrank_dpm.workers import Workers

SCORE_SLACK = 0.1
"""A detection is kept if another overlaps it as a hit would, and scores at most this much less."""


class Check(NamedTuple):
    figures: dict[str, Any]
    """JSON values that the same pictures always give. Counts are of detections over each level."""
    speed_ups: dict[str, float]


def kept(exact: Detections, fast: Detections) -> np.ndarray:
    """Which of the exact detections the fast search has too."""
    close = fast.scores >= exact.scores[:, None] - SCORE_SLACK
    return (close & (iou(exact.boxes, fast.boxes) >= MIN_OVERLAP)).any(axis=1)


def _run_all(detectors: Sequence[Detector], sample: Sample) -> list[tuple[Detections, float]]:
    pixels, results = read_shrunk(sample, detectors[0].models[0])[0], []
    for detector in detectors:
        started = time.perf_counter()
        results.append((detector.detect(pixels), time.perf_counter() - started))
    return results


def check_held_out(
    model: Model, pictures: Sequence[Sample], settings: Settings, workers: Workers
) -> Check:
    if not pictures:
        return Check({}, {})
    detectors = [
        Detector(model, workers.backend, search, model.floor, threads=1)
        for search in ("exact", *CASCADES)
    ]
    runs = workers.gather("Checking on held-out pictures", _run_all, detectors, pictures)
    exact = [run[0][0] for run in runs]
    scores = np.concatenate([found.scores for found in exact])
    levels = sorted({settings.floor, settings.weak, settings.protected})
    over = scores > np.array(levels)[:, None]
    figures: dict[str, Any] = {"levels": levels, "exact": over.sum(axis=1).tolist()}
    speed_ups = {}
    for index, search in enumerate(CASCADES, 1):
        fast = [run[index][0] for run in runs]
        is_kept = np.concatenate(list(map(kept, exact, fast)))
        counts = Survivors.total([counts for found in fast for counts in found.survivors if counts])
        figures[search] = {
            "kept": (over & is_kept).sum(axis=1).tolist(),
            "survivors": (np.r_[counts.entered[0], counts.left] / len(runs)).round(1).tolist(),
        }
        # The median is not swayed by a first call that compiles.
        speed_ups[search] = float(np.median([run[0][1] / run[index][1] for run in runs]))
    return Check(figures, speed_ups)


def _judge(detector: Detector, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    found = detector.detect(sample.image)
    return found.scores, match_detections(found.boxes, found.scores, sample)


def best_operating_point(
    model: Model, pictures: Sequence[Sample], workers: Workers
) -> tuple[float, float] | None:
    """The threshold of the best F1 score, and that score; None if no object is found."""
    if not pictures:
        return None
    detector = Detector(model, workers.backend, threshold=model.floor, threads=1)
    judged = workers.gather("Choosing the operating point", _judge, detector, pictures)
    scores, outcomes = map(np.concatenate, zip(*judged, strict=True))
    curve = Curve.of(scores, outcomes, sum(int((~sample.ignore).sum()) for sample in pictures))
    return best_f1_threshold(curve, model.floor) if curve.hits.any() else None
