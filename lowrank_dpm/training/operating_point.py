"""The default threshold of each label, and scores that mean the same for all of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from lowrank_dpm.evaluation import Curve
from lowrank_dpm.model import Model
from lowrank_dpm.model.scores import DEFAULT_FLOOR, stretched_score

_THRESHOLDS = np.arange(-0.9, 1, 0.01)
"""Background crowds against the margin at -1, so no useful threshold lies lower."""
_BLUR = 0.12
"""Each score counts as spread about so widely, in units of its height over the floor. Among few
objects, the best threshold would otherwise be decided by one or two."""
_NEW_OBJECTS = 0.9
"""A held-out object had a say in where the parts of the others were placed. A new one had none, and
reaches about this share of its height over the floor."""
_AS_GOOD = 0.3
"""Thresholds are as good as the best if they cost less than one more mistake would."""
_PULL_TO_ZERO = 1.0
"""What a unit of distance from the SVM's own threshold costs. Only a handful of objects feel it."""
_COMMON_OBJECTS = 25
"""What the other labels say about a label's threshold weighs as much as so many of its objects."""


def choose_thresholds(curves: Sequence[Curve]) -> list[float | None]:
    """For each label, the threshold of the best F1 score; None if no object was found."""
    f1 = [_blurred_f1(curve) if curve.hits.any() else None for curve in curves]
    if not (known := [each for each in f1 if each is not None]):
        return [None] * len(curves)
    others = _COMMON_OBJECTS * min(len(known) - 1, 1) * np.mean(known, axis=0)
    return [
        None if own is None else _middle_of_best(curve.objects * own + others)
        for curve, own in zip(curves, f1, strict=True)
    ]


def _middle_of_best(merits: np.ndarray) -> float:
    """Merits count objects. Where they leave a wide choice, the middle is the safest."""
    merits = merits - _PULL_TO_ZERO * np.abs(_THRESHOLDS)
    middle = _THRESHOLDS[merits >= merits.max() - _AS_GOOD].mean()
    return float(stretched_score(middle, _NEW_OBJECTS))


def _blurred_f1(curve: Curve) -> np.ndarray:
    heights = np.log(np.maximum(curve.scores - DEFAULT_FLOOR, 1e-6))
    kept = (expit((heights - np.log(t - DEFAULT_FLOOR)) / _BLUR) for t in _THRESHOLDS)
    return np.array([2 * each[curve.hits].sum() / (each.sum() + curve.objects) for each in kept])


def gain_between(threshold: float, operating_point: float) -> float:
    """The factor on a score's height over the floor that takes the first to the second."""
    return (operating_point - DEFAULT_FLOOR) / (threshold - DEFAULT_FLOOR)


def stretched_scores(model: Model, gain: float) -> Model:
    """A model that finds the same boxes, with scores so many times as far from the floor."""
    components = [
        replace(
            each,
            root=gain * each.root,
            parts=gain * each.parts,
            deformations=gain * each.deformations,
            scale_prior=gain * each.scale_prior,
            bias=stretched_score(each.bias, gain),
        )
        for each in model.components
    ]
    if context := model.context:
        context = replace(context, baseline=stretched_score(context.baseline, gain))
    return replace(model, components=tuple(components), context=context)
