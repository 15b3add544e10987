"""The thresholds of the coarse-to-fine search, which rise with the detector's own threshold."""

import numpy as np

from lowrank_dpm.engine import Search
from lowrank_dpm.model import CoarseToFine, Rule
from lowrank_dpm.training.cascade.thresholds import (
    Budget,
    ThresholdSettings,
    Traces,
    by_budget,
    rule_shares,
    score_at_rank,
    thresholds_of,
)

_OVER_FLOOR = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.1, 1.5)
"""The final scores that thresholds are set for. Those between are interpolated."""
SEED_GAP, SEED_MARGIN = 0.25, 0.35
"""An object's best score at the coarse scales is usually within the first of its best at any, and
seldom further under it than the second."""
_SEEDS_PER_IMAGE = 2
"""Samples that are refined at any threshold. With fewer, weak true detections lose their rank."""
_SEEDS_PER_DETECTION = 5
"""More are if the protected score needs it, up to this many for each detection over it."""
_PROTECTED_GAP = 0.2
_FIRST_ROUND = Budget(0.15, 0.02, 0.05)
"""Of objects, not of hypotheses: one is lost only if every seed near it is pruned."""
_FACTORS, _AFFORDABLE, _FEWEST_REAL = (8, 4, 2, 1, 0.5), 0.025, 25
"""That budget is multiplied by the first factor that loses at most this share of the samples over
the score, if there are so many."""
_BY_KIND_OF_STAGE = 0.5, 0.3, 0.2
"""The shares of that for the low-rank root, the next stages and the full parts. A miss at the root
saves the most time."""
_LONE_PAIR_SLACK = 0.1
"""The first round of a model with one mirror pair is so much more lenient. Its cascade takes little
time beside the pyramid, and no other pair can find what it misses."""


def plan_refinement(scores: np.ndarray, images: int, settings: ThresholdSettings) -> CoarseToFine:
    """From the scores of the samples in so many images."""
    floor, protected = settings.floor, settings.protected
    usual = score_at_rank(scores, _SEEDS_PER_IMAGE * images)
    most = score_at_rank(scores, _SEEDS_PER_DETECTION * int(np.sum(scores > protected)))
    lowest_seed = max(min(usual, max(protected - SEED_GAP, most)), floor)
    return CoarseToFine(tuple(floor + step for step in _OVER_FLOOR), SEED_MARGIN, lowest_seed)


def thresholds_by_score(
    traces: Traces, settings: ThresholdSettings, scores: tuple[float, ...], is_alone: bool
) -> dict[str, np.ndarray]:
    """The two rounds' tables (scores, stages, rules), which never fall as the score rises."""
    raised = [
        settings._replace(
            floor=score,
            weak=max(settings.weak, score),
            protected=max(settings.protected, score + min(_PROTECTED_GAP, score - settings.floor)),
        )
        for score in scores
    ]
    tables = {
        "for_seeds": [_first_round(traces, each) - is_alone * _LONE_PAIR_SLACK for each in raised],
        "by_score": [thresholds_of(Search.COARSE_TO_FINE, traces, each) for each in raised],
    }
    return {name: np.maximum.accumulate(rows) for name, rows in tables.items()}


def _first_round(traces: Traces, settings: ThresholdSettings) -> np.ndarray:
    """The thresholds for one score, with the widest budget that its real detections can afford.

    The budget is of detections that are just over the score. Where most are far over, it is cheap.
    """
    shares = _first_round_shares(traces.statistics.shape[1] // 2)
    real = traces.of_seeds[
        (traces.scores > settings.floor) & ~np.isnan(traces.of_seeds[:, 0, 0, 0])
    ]
    for factor in _FACTORS if len(real) >= _FEWEST_REAL else [1]:
        weak, protected, displaced = _FIRST_ROUND
        budget = Budget(min(factor * weak, 1), factor * protected, displaced)
        thresholds = by_budget(traces, traces.of_seeds, shares, budget, settings)
        is_lost = ~(real >= thresholds).all(axis=(2, 3)).any(axis=1)
        if is_lost.sum() <= _AFFORDABLE * settings.budget_share * len(real):
            break
    return thresholds


def _first_round_shares(parts: int) -> np.ndarray:
    shares = rule_shares(Search.COARSE_TO_FINE, parts, 0)
    groups = np.split(shares[:, Rule.HYPOTHESIS], [1, parts + 2])
    for stages, share in zip(groups, _BY_KIND_OF_STAGE, strict=True):
        stages *= share / (stages.sum() or 1)
    return shares
