"""Setting every rule's thresholds from the statistics of sample detections.

The paper takes minima over labelled positives, which hang on single outliers. The default instead
spends a budget of misses. Detections that matter are scarce, so each statistic is regressed on the
final score, and all samples are moved along that line to stand in for detections of two scores: a
weak one, of which some may be lost, and a protected one, of which hardly any may.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Search
from lowrank_dpm.model import CASCADES, Rule

METHODS = ("budget", "minima")
PROTECTED_MARGIN = 0.4
"""The protected score is at most this far over the floor."""
CROWDED_MARGIN = 0.2
"""The weak score is the floor, or up to this much more where blank areas reach the floor."""
_WEAK_PER_IMAGE, _PROTECTED_PER_IMAGE = 3, 0.1
_UNDER_OPERATING_POINT, _PROTECTED_PER_SHOWN = 0.1, 1.5
AMPLE_TRUST = 1500
"""With fewer trusted samples, the budgets shrink in proportion."""
FEWEST_SAMPLES = 20
"""With fewer distinct ones, nothing is pruned."""
_LONGEST_MOVE = 0.6
"""A sample is not moved further up than this. Left too low, it only makes thresholds safer."""
_ROUNDING = 1e-4
"""Backends may differ by this in the full stages."""


class Traces(NamedTuple):
    """A mirror pair's detections.

    Attributes:
        scores: (n,), exact.
        labelled: (n,), whether each found an annotated object.
        statistics: (n, stages, rules).
        of_seeds: (n, seeds, stages, rules), those of the hypotheses that could lead to each.
    """

    scores: np.ndarray
    labelled: np.ndarray
    statistics: np.ndarray
    of_seeds: np.ndarray

    @staticmethod
    def join(batches: Sequence["Traces"]) -> "Traces":
        """Repeats count once: they come from copies of an image, or from blank areas."""
        joined = [np.concatenate(column) for column in zip(*batches, strict=True)]
        distinct = np.sort(np.unique(joined[0], return_index=True)[1])
        return Traces(*(column[distinct] for column in joined))


class Budget(NamedTuple):
    """The shares of detections that a search's score thresholds may prune, over all its stages."""

    weak: float
    protected: float
    displaced: float = 0.2
    """The share that each of `_DISPLACING_RULES` may touch, at any score."""


BUDGETS: dict[str, Budget] = {
    Search.CASCADE: Budget(0.25, 0.03),
    Search.NEIGHBORHOOD: Budget(0.25, 0.03),
    Search.FLEX3D: Budget(0.5, 0.1),
    Search.COARSE_TO_FINE: Budget(0.25, 0.03, 0.02),
}
_DISPLACING_RULES = Rule.SEMI_POSITIVE, Rule.DEFORMATION
"""These leave a nearby hypothesis or placement in place of what they prune."""


class ThresholdSettings(NamedTuple):
    """`trusted` is how many samples can count as independent; `budget_share` scales all budgets."""

    floor: float
    weak: float
    protected: float
    method: str
    tau: int
    k: int
    trusted: int
    budget_share: float = 1.0


def score_at_rank(scores: np.ndarray, rank: float) -> float:
    """The score that so many exceed; minus infinity if there are no more than that."""
    return float(np.append(np.sort(scores)[::-1], -np.inf)[min(round(rank), len(scores))])


def reference_scores(
    scores: np.ndarray, images: int, floor: float, operating_point: float
) -> tuple[float, float]:
    """The weak and the protected score, by how often a model's detections reach them.

    Models differ widely in the spread of their scores: some put every image's edge over -1.1.
    """
    weak, protected = (
        score_at_rank(scores, rate * images) for rate in (_WEAK_PER_IMAGE, _PROTECTED_PER_IMAGE)
    )
    weak = np.clip(weak, floor, floor + CROWDED_MARGIN)
    protected = np.clip(protected, weak, floor + PROTECTED_MARGIN)
    # What `detect` shows by default must be safe, however often the model finds it. The margin
    # under it is narrower where scores are dense, or it would reach down to the blank areas.
    shown = np.count_nonzero(scores > operating_point)
    safe = max(
        operating_point - _UNDER_OPERATING_POINT,
        min(score_at_rank(scores, _PROTECTED_PER_SHOWN * shown), operating_point),
    )
    protected = max(min(protected, safe), floor)
    return float(min(weak, protected)), float(protected)


def rule_shares(search: str, parts: int, tau: int) -> np.ndarray:
    """(stages, rules): how a budget is divided, and 0 where a search does not apply a rule."""
    stages = np.arange(2 * parts + 1)
    # The first stages hold most hypotheses; the last projected ones guard the costly full parts.
    by_stage = np.where(stages <= parts + 1, 0.4 + 2 / (1 + stages), 0.2)
    shares = np.zeros((len(stages), len(Rule)))
    shares[:, Rule.HYPOTHESIS] = by_stage
    shares[:parts, Rule.DEFORMATION] = by_stage[:parts]
    if search != Search.CASCADE:
        shares[:, Rule.SEMI_POSITIVE] = by_stage
    if search == Search.COARSE_TO_FINE:
        # Within its small budget, the rule costs more than it saves at most early stages.
        shares[:parts, Rule.SEMI_POSITIVE] *= stages[:parts] == parts // 2
    if search == Search.NEIGHBORHOOD:
        shares[0, Rule.SEMI_NEGATIVE] = by_stage[0] / 2
    if Search(search).compares_scales:
        shares[: tau + 1, Rule.PYRAMID_1] = by_stage[: tau + 1] / 6
        # Once the root stage has removed the lowest scores, none is low enough for a wide pyramid.
        shares[0, [Rule.PYRAMID_2, Rule.PYRAMID_3]] = by_stage[0] / 6
    return shares


def low_quantile(values: np.ndarray, share: float, trusted: int) -> float:
    """The value that this share of new samples falls under.

    Beyond what the trusted number of samples can show, the tail is continued exponentially, which
    errs low for a bell curve.
    """
    if len(values) < FEWEST_SAMPLES // 2:
        return -math.inf
    smallest_seen = 1 / (min(len(values), trusted) + 1)
    # This runs thousands of times on a few values, where `np.quantile` is ten times as slow.
    values, rank = np.sort(values), max(share, smallest_seen) * (len(values) + 1) - 1
    seen = np.interp(rank, np.arange(len(values)), values)
    tail = values[: max(len(values) // 10, FEWEST_SAMPLES // 2)]
    return float(seen - (tail[-1] - tail.mean()) * math.log(max(smallest_seen / share, 1)))


def _moved(values: np.ndarray, scores: np.ndarray, moves: np.ndarray, trusted: int) -> np.ndarray:
    """What statistics (n, hypotheses) would be after each row of (targets, n) moves of the scores.

    The slope is that of each detection's first hypothesis, at the safer end of its doubt.
    """
    centred = np.array([scores, values[:, 0]])
    centred -= centred.mean(axis=1, keepdims=True)
    (variance, covariance), (_, spread) = centred @ centred.T
    slope = covariance / variance
    doubt = 2 * math.sqrt(max(spread / variance - slope**2, 0) / min(len(scores), trusted))
    return values + (moves * np.clip(slope - doubt * np.sign(moves), 0, 1))[..., None]


def by_budget(
    traces: Traces,
    statistics: np.ndarray,
    shares: np.ndarray,
    budget: Budget,
    settings: ThresholdSettings,
) -> np.ndarray:
    """Thresholds (stages, rules) that lose a detection only if they prune all its hypotheses.

    `statistics` are (detections, hypotheses, stages, rules), with NaN for absent hypotheses.
    """
    thresholds, is_there = np.full(shares.shape, -np.inf), ~np.isnan(statistics[:, :, 0, 0])
    scores, labelled, statistics, is_there = (
        each[is_there[:, 0]] for each in (traces.scores, traces.labelled, statistics, is_there)
    )
    if len(scores) < FEWEST_SAMPLES:
        return thresholds
    budget_share = settings.budget_share * min(settings.trusted / AMPLE_TRUST, 1)
    confident = scores > settings.protected + np.where(labelled, 0, PROTECTED_MARGIN / 2)
    score_rules = [rule for rule in Rule if rule not in _DISPLACING_RULES]
    alive, of_scores = np.array([is_there, is_there]), shares[:, score_rules].sum()
    moves = np.minimum([settings.weak - scores, settings.protected - scores], _LONGEST_MOVE)
    for stage, rule in np.argwhere(shares):
        values = statistics[..., stage, rule].astype(float)
        moved = _moved(values, scores, moves, settings.trusted)
        weak, protected = (
            best[best > -np.inf] for best in np.where(alive, moved, -np.inf).max(axis=2)
        )
        if rule in _DISPLACING_RULES:
            share = budget_share * budget.displaced * shares[stage, rule] / shares[:, rule].sum()
            threshold = low_quantile(weak, share, settings.trusted)
        else:
            share = budget_share * shares[stage, rule] / of_scores
            threshold = min(
                low_quantile(weak, share * budget.weak, settings.trusted),
                low_quantile(protected, share * budget.protected, settings.trusted),
            )
            if confident.any():  # Real objects may not follow the line that weak detections draw.
                real = np.sort(np.fmax.reduce(values[confident], axis=1))
                threshold = min(threshold, real[int((len(real) - 1) * share * budget.protected)])
        thresholds[stage, rule] = threshold
        alive &= moved >= threshold
    return thresholds - _ROUNDING


def _by_minima(samples: Traces, shares: np.ndarray, settings: ThresholdSettings) -> np.ndarray:
    """Over the labelled detections above the floor; over all of those if too few are labelled."""
    over_floor = samples.scores > settings.floor
    for chosen in (over_floor & samples.labelled, over_floor):
        if chosen.sum() >= FEWEST_SAMPLES:
            return np.where(shares > 0, samples.statistics[chosen].min(axis=0) - _ROUNDING, -np.inf)
    return np.full(shares.shape, -np.inf)


def thresholds_of(search: str, traces: Traces, settings: ThresholdSettings) -> np.ndarray:
    """A search's `ComponentCascade.threshold_table`."""
    parts = traces.statistics.shape[1] // 2
    shares = rule_shares(search, parts, tau := min(settings.tau, parts))
    if settings.method == "minima":
        thresholds = _by_minima(traces, shares, settings)
    else:
        thresholds = by_budget(
            traces, traces.statistics[:, None], shares, BUDGETS[search], settings
        )
    if Search(search).compares_scales and np.isfinite(thresholds).any():
        thresholds[tau, Rule.SCALE] = -settings.k
    return thresholds


def set_thresholds(traces: Traces, settings: ThresholdSettings) -> dict[str, np.ndarray]:
    """The table of each of the papers' cascades."""
    return {search: thresholds_of(search, traces, settings) for search in CASCADES}
