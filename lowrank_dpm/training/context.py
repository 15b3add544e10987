"""Learning each label's context rescoring from held-out images, if it gains there."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from lowrank_dpm.engine.rescoring import context_features, evidence_of, scores_in_context
from lowrank_dpm.evaluation import Curve, match_detections
from lowrank_dpm.evaluation.matching import Outcome
from lowrank_dpm.model import Context
from lowrank_dpm.model.scores import DEFAULT_FLOOR, stretched_score
from lowrank_dpm.training.held_out import HeldOut

_FEWEST_IMAGES = 500
"""In fewer, what occurs together is an accident of the collection."""
_LEAST_GAIN, _MOST_GAIN = 0.6, 1.25
"""Context must not overrule a clear detection, and a higher limit would slow the search."""
_RIDGE = 1.0
_FOLDS = 5
_WORTHWHILE = 0.005
"""The gain in mean AP that pays for searching at a lower threshold."""
_LEAST_HEIGHT = 0.02


class FittedContext(NamedTuple):
    """A label's context, and its AP when each image is rescored by weights from other images."""

    context: Context
    ap: float


def fit_contexts(
    held_out: Sequence[HeldOut], thresholds: Mapping[str, float]
) -> dict[str, FittedContext]:
    """A context for every label or for none. Each label's threshold keeps its meaning."""
    if len(held_out) < 2:
        return {}
    images = sorted(set.intersection(*(set(each.found) for each in held_out)))
    if len(images) < _FEWEST_IMAGES:
        return {}
    pairs = [(each, stretched_score(thresholds[each.label], 1 / _MOST_GAIN)) for each in held_out]
    evidence = {
        image: [evidence_of(each.found[image].scores, baseline) for each, baseline in pairs]
        for image in images
    }
    labels, fitted, gains = tuple(each.label for each in held_out), {}, []
    for each, baseline in pairs:
        (judged, objects), threshold = _judged(each, evidence), thresholds[each.label]
        limits, scores = (baseline, _LEAST_GAIN, _MOST_GAIN), judged.scores.copy()
        for fold in range(_FOLDS):
            rows = judged.folds == fold
            context = Context(labels, _weights(judged.where(~rows), threshold), *limits)
            scores[rows] = scores_in_context(scores[rows], judged.features[rows], context)
        before, after = (
            Curve.of(own, judged.outcomes, objects, len(images)).all_point_ap()
            for own in (judged.scores, scores)
        )
        context = Context(labels, _weights(judged, threshold), *limits)
        fitted[each.label] = FittedContext(context, after)
        gains.append(after - before)
    return fitted if np.mean(gains) > _WORTHWHILE else {}


class _Judged(NamedTuple):
    scores: np.ndarray
    features: np.ndarray
    outcomes: np.ndarray
    folds: np.ndarray

    def where(self, keep: np.ndarray) -> "_Judged":
        return _Judged(*(values[keep] for values in self))


def _judged(held_out: HeldOut, evidence: dict[int, list[float]]) -> tuple[_Judged, int]:
    """A label's detections in the images that have evidence, and the number of its objects."""
    rows, objects = [], 0
    for place, (image, around) in enumerate(evidence.items()):
        sample, (boxes, scores) = held_out.data[image].only(held_out.label), held_out.found[image]
        features = context_features(around, boxes, sample.image_size[::-1])
        outcomes = match_detections(boxes, scores, sample)
        rows.append((scores, features, outcomes, np.full(len(scores), place % _FOLDS)))
        objects += int(np.count_nonzero(~sample.ignore))
    judged = _Judged(*map(np.concatenate, zip(*rows, strict=True)))
    return judged.where(judged.outcomes != Outcome.IGNORED), objects


def _weights(judged: _Judged, threshold: float) -> np.ndarray:
    """Gains after which a detection at the threshold is as likely to be right as it was before."""
    hits = judged.outcomes == Outcome.HIT
    heights = np.maximum(judged.scores - DEFAULT_FLOOR, _LEAST_HEIGHT)
    columns = np.column_stack([np.log(heights / (threshold - DEFAULT_FLOOR)), judged.features])
    slope, *weights = _logistic_regression(columns, hits)
    _, plain_log_odds = _logistic_regression(columns[:, [0, -1]], hits)
    weights[-1] -= plain_log_odds
    # Where higher scores are hardly likelier to be right, there is nothing to adjust.
    return np.array(weights) / slope if slope > 1 else np.zeros(len(weights))


def _logistic_regression(columns: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """The weights of the first column and of the last, a constant, are nearly free."""
    ridge = _RIDGE * np.array([0.01, *[1] * (columns.shape[1] - 2), 0.01])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = np.vecdot(columns, weights), ridge * weights
        value = np.logaddexp(0, odds).sum() - odds[hits].sum() + weights @ pull / 2
        return value, np.einsum("ni,n->i", columns, expit(odds) - hits) + pull

    return minimize(loss, np.zeros(len(ridge)), jac=True, method="BFGS").x
