"""Fitting the confidence that scores give (Platt 1999)."""

import numpy as np

from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.scores import ConfidenceCurve
from lowrank_dpm.support.regression import logistic_regression

_PRIOR = (1, 0), (0.5, 2.0)
"""The means and spreads of the factor on the usual slope, and of the logarithm of the odds at the
operating point. A handful of objects are often parted perfectly from the background, and would
otherwise give a step."""
_FLATTEST = 0.05
"""Of the usual slope. Confidence must rise with the score, even where held-out hits do not."""


def fit_confidence(curve: Curve, operating_point: float) -> ConfidenceCurve:
    """The likeliest curve for detections in images that the model has not seen."""
    usual = ConfidenceCurve.around(operating_point).slope
    leads = usual * (curve.scores - operating_point)
    steeper, shift = logistic_regression(np.c_[leads, np.ones(len(leads))], curve.hits, _PRIOR)
    slope = usual * max(steeper, _FLATTEST)
    return ConfidenceCurve(round(operating_point - shift / slope, 3), float(f"{slope:.3g}"))
