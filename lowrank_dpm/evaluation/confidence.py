"""Fitting the confidence that scores give (Platt 1999)."""

import numpy as np
from scipy.optimize import minimize

from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.scores import ConfidenceCurve, probabilities

_SHIFT_SPREAD, _SLOPE_SPREAD = 2.0, 0.5
"""How far a fitted curve is expected to be from the usual one: in the logarithm of the odds at the
operating point, and in that of the slope. A handful of objects are often parted perfectly from the
background, and would otherwise give a step."""


def fit_confidence(curve: Curve, operating_point: float) -> ConfidenceCurve:
    """The likeliest curve for detections in images that the model has not seen."""
    usual = ConfidenceCurve.around(operating_point)
    leads, spreads = usual.slope * (curve.scores - operating_point), (_SHIFT_SPREAD, _SLOPE_SPREAD)

    def cost(changes: np.ndarray) -> tuple[float, np.ndarray]:
        steepened = np.exp(changes[1]) * leads
        log_odds = changes[0] + steepened
        errors, pulls = probabilities(log_odds) - curve.hits, changes / np.square(spreads)
        loss = np.logaddexp(0, np.where(curve.hits, -log_odds, log_odds)).sum()
        return loss + pulls @ changes / 2, pulls + np.array([errors.sum(), errors @ steepened])

    shift, steeper = minimize(cost, np.zeros(2), jac=True, bounds=[(-20, 20), (-3, 3)]).x
    slope = usual.slope * np.exp(steeper)
    return ConfidenceCurve(round(operating_point - shift / slope, 3), float(f"{slope:.3g}"))
