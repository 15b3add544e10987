"""The range of scores, and the confidence that a score gives."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import TypeVar

import numpy as np

from lowrank_dpm.support.frozen import Frozen

Scores = TypeVar("Scores", float, np.ndarray)

BACKGROUND_SCORE = -1.1
"""An SVM leaves the background just under its margin at -1. A score's height counts from here."""
DEFAULT_FLOOR = BACKGROUND_SCORE
MAX_SCORE = 1e6

_BACKGROUND_ODDS = 99
_LEAST_HEIGHT = 0.1


def rescaled_score(score: Scores, gain: float) -> Scores:
    """The score whose height is so many times as great."""
    return BACKGROUND_SCORE + gain * (score - BACKGROUND_SCORE)


@dataclass(frozen=True)
class ConfidenceCurve(Frozen):
    """The probability that a detection is right: 1 / (1 + exp(slope * (midpoint - score))).

    Attributes:
        midpoint: The score at which half of the detections are right.
        slope: By how much a unit of score raises the logarithm of the odds.
    """

    midpoint: float
    slope: float

    def __post_init__(self) -> None:
        self._bound("midpoint", float, -MAX_SCORE, MAX_SCORE)
        self._bound("slope", float, 1 / MAX_SCORE, MAX_SCORE)

    @staticmethod
    def around(operating_point: float) -> "ConfidenceCurve":
        """Where none was fitted: 0.5 at the operating point, and 0.01 at the background's score."""
        height = max(operating_point - BACKGROUND_SCORE, _LEAST_HEIGHT)
        return ConfidenceCurve(operating_point, math.log(_BACKGROUND_ODDS) / height)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return probabilities(self.slope * (np.asarray(scores, float) - self.midpoint))

    def score_at(self, confidence: float) -> float:
        """The score that has this confidence; infinite for 0 and 1."""
        with np.errstate(divide="ignore"):
            return float(self.midpoint + (np.log(confidence) - np.log1p(-confidence)) / self.slope)


class ConfidenceCurves:
    """The curve of each of several models."""

    def __init__(self, curves: Iterable[ConfidenceCurve]) -> None:
        self._midpoints, self._slopes = np.array(list(map(astuple, curves))).T

    def __call__(self, scores: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
        log_odds = self._slopes[class_ids] * (scores - self._midpoints[class_ids])
        return probabilities(log_odds).astype(np.float32)


def probabilities(log_odds: np.ndarray) -> np.ndarray:
    """The logistic function, in a form that does not overflow."""
    return np.exp(-np.logaddexp(0, -log_odds))
