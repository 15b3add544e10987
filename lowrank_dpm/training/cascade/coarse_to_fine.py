"""The thresholds of the coarse-to-fine search, which rise with the detector's own threshold."""

import numpy as np

from lowrank_dpm.engine import Search
from lowrank_dpm.model import CoarseToFine
from lowrank_dpm.training.cascade.thresholds import (
    ThresholdSettings,
    Traces,
    score_at_rank,
    thresholds_of,
)

_OVER_FLOOR = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.1, 1.5)
"""The final scores that thresholds are set for. Those between are interpolated."""
SEED_MARGIN = 0.25
"""An object's best score at the coarse scales is seldom lower than its best at any by more."""
_SEEDS_PER_IMAGE = 2
"""Samples that are refined at any threshold. With fewer, weak true detections lose their rank."""
_SEEDS_PER_DETECTION = 5
"""More are if the protected score needs it, up to this many for each detection over it."""
_PROTECTED_GAP = 0.2


def plan_refinement(scores: np.ndarray, images: int, settings: ThresholdSettings) -> CoarseToFine:
    """From the scores of the samples in so many images."""
    floor, protected = settings.floor, settings.protected
    usual = score_at_rank(scores, _SEEDS_PER_IMAGE * images)
    most = score_at_rank(scores, _SEEDS_PER_DETECTION * int(np.sum(scores > protected)))
    lowest_seed = max(min(usual, max(protected - SEED_MARGIN, most)), floor)
    return CoarseToFine(tuple(floor + step for step in _OVER_FLOOR), SEED_MARGIN, lowest_seed)


def thresholds_by_score(
    traces: Traces, settings: ThresholdSettings, scores: tuple[float, ...]
) -> np.ndarray:
    """(scores, stages, rules), which never fall as the score rises."""
    raised = (
        settings._replace(
            floor=score,
            weak=max(settings.weak, score),
            protected=max(settings.protected, score + min(_PROTECTED_GAP, score - settings.floor)),
        )
        for score in scores
    )
    return np.maximum.accumulate(
        [thresholds_of(Search.COARSE_TO_FINE, traces, each) for each in raised]
    )
