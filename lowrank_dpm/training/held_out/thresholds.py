"""The default threshold of each label, and scores that mean the same for all of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from lowrank_dpm.evaluation import Curve
from lowrank_dpm.model import Model
from lowrank_dpm.scores import BACKGROUND_SCORE, rescaled_score

_LOWEST, _TRIED = -0.9, 190
"""Background crowds against the margin at -1, so no useful threshold lies lower."""
_BLUR = 0.12
"""Each score counts as spread about so widely, in units of its height. Among few
objects, the best threshold would otherwise be decided by one or two."""
_AS_GOOD = 0.3
"""Thresholds are as good as the best if they cost less than one more mistake would."""
_PULL_TO_ZERO = 1.0
"""What a unit of distance from the SVM's own threshold costs. Only a handful of objects feel it."""
_COMMON_OBJECTS = 25
"""What the other labels say about a label's threshold weighs as much as so many of its objects."""


def choose_thresholds(curves: Sequence[Curve]) -> list[float | None]:
    """For each label, the threshold of the best F1 score; None if no object was found."""
    if not (found := [curve for curve in curves if curve.hits.any()]):
        return [None] * len(curves)
    highest = max(1, *(np.median(curve.scores[curve.hits]) for curve in found))
    tried = np.linspace(_LOWEST, highest, _TRIED, endpoint=False)
    f1 = {curve: _blurred_f1(curve, tried) for curve in found}
    others = _COMMON_OBJECTS * min(len(found) - 1, 1) * np.mean(list(f1.values()), axis=0)
    return [
        _middle_of_best(tried, curve.objects * f1[curve] + others) if curve in f1 else None
        for curve in curves
    ]


def _middle_of_best(tried: np.ndarray, merits: np.ndarray) -> float:
    """Merits count objects. Where they leave a wide choice, the middle is the safest."""
    merits = merits - _PULL_TO_ZERO * np.abs(tried)
    return float(tried[merits >= merits.max() - _AS_GOOD].mean())


def _blurred_f1(curve: Curve, tried: np.ndarray) -> np.ndarray:
    heights = np.log(np.maximum(curve.scores - BACKGROUND_SCORE, 1e-6))
    kept = (expit((heights - np.log(t - BACKGROUND_SCORE)) / _BLUR) for t in tried)
    return np.array([2 * each[curve.hits].sum() / (each.sum() + curve.objects) for each in kept])


def gain_between(threshold: float, operating_point: float) -> float:
    """The factor on a score's height that takes the first to the second."""
    return (operating_point - BACKGROUND_SCORE) / (threshold - BACKGROUND_SCORE)


def rescaled_scores(model: Model, gain: float) -> Model:
    """A model that finds the same boxes, with scores of so many times the height."""
    components = [
        replace(
            each,
            root=gain * each.root,
            parts=gain * each.parts,
            deformations=gain * each.deformations,
            scale_prior=gain * each.scale_prior,
            bias=rescaled_score(each.bias, gain),
        )
        for each in model.components
    ]
    return replace(model, components=tuple(components))
