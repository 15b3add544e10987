"""Choosing thresholds by their F1 score."""

from collections.abc import Sequence

import numpy as np

from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.scores import BACKGROUND_SCORE, rescaled_score
from lowrank_dpm.support.errors import InputError

_LEAST_MARGIN = 1e-3  # Well above the rounding of a float32 score.
_TRIED = np.arange(-0.9, 1, 0.01)
"""Background crowds against the margin at -1, so no useful threshold lies lower."""
_BLUR = 0.12
"""Each score counts as spread about so widely, in units of its height. Among few
objects, the best threshold would otherwise be decided by one or two."""
_AS_GOOD = 0.3
"""Thresholds are as good as the best if they cost less than one more mistake would."""
USUAL_THRESHOLD = -0.55
"""About the best for a model of a few images, whose new objects fall far short of the margin."""
_OF_WEAKEST = 0.4
"""Where every object scores high, as alike ones do, so much of the weakest one's height is safe."""
_PULL, _FEW_OBJECTS = 8.0, 6
"""What a unit of distance from the higher of those costs with so few objects. More weaken it."""
_COMMON_OBJECTS = 25
"""What the other labels say about a label's threshold weighs as much as so many of its objects."""


def best_f1_threshold(curve: Curve, floor: float | None = None) -> tuple[float, float]:
    """The threshold with the best F1 score, and that score.

    The threshold lies midway between the last detection kept and the first one dropped, which
    leaves the widest margin for new images. If none is dropped, `floor`, the threshold of the
    search, stands in for the first.

    Raises:
        InputError: No detection found an object, so that every threshold is as bad.
    """
    if not curve.hits.any():
        raise InputError("no detection found an annotated object, so no threshold can be chosen")
    scores = curve.scores
    lowest = min(scores[-1] - _LEAST_MARGIN, np.inf if floor is None else floor)
    following = np.append(scores[1:], lowest)
    f1 = curve.f1(np.cumsum(curve.hits), np.arange(1, len(scores) + 1))
    # No threshold parts equal scores.
    best = np.argmax(np.where(following < scores, f1, -1))
    return float((scores[best] + following[best]) / 2), float(f1[best])


def choose_thresholds(curves: Sequence[Curve]) -> list[float | None]:
    """The same for labels that have few objects: smoothed, and leaning on each other.

    A label of which no object was found gets None.
    """
    if not (found := [curve for curve in curves if curve.hits.any()]):
        return [None] * len(curves)
    f1 = {curve: _blurred_f1(curve) for curve in found}
    others = _COMMON_OBJECTS * min(len(found) - 1, 1) * np.mean(list(f1.values()), axis=0)
    usual = USUAL_THRESHOLD
    if all(curve.hits.sum() == curve.objects for curve in curves):
        weakest = min(float(curve.scores[curve.hits].min()) for curve in found)
        usual = max(usual, rescaled_score(weakest, _OF_WEAKEST))
    merits = {curve: curve.objects * f1[curve] + others for curve in found}
    return [
        _middle_of_best(merits[curve], curve.objects, usual) if curve in merits else None
        for curve in curves
    ]


def _middle_of_best(merits: np.ndarray, objects: int, usual: float) -> float:
    """Merits count objects. Where they leave a wide choice, the middle is the safest."""
    merits = merits - _PULL * min(_FEW_OBJECTS / objects, 1) * np.abs(_TRIED - usual)
    return float(_TRIED[merits >= merits.max() - _AS_GOOD].mean())


def _blurred_f1(curve: Curve) -> np.ndarray:
    heights = np.log(np.maximum(curve.scores - BACKGROUND_SCORE, 1e-6))
    kept = (
        0.5 + np.tanh((heights - np.log(t - BACKGROUND_SCORE)) / (2 * _BLUR)) / 2 for t in _TRIED
    )
    return np.array([curve.f1(each[curve.hits].sum(), each.sum()) for each in kept])
