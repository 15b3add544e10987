"""The range of scores."""

from typing import TypeVar

import numpy as np

Scores = TypeVar("Scores", float, np.ndarray)

BACKGROUND_SCORE = -1.1
"""An SVM leaves the background just under its margin at -1. A score's height counts from here."""
DEFAULT_FLOOR = BACKGROUND_SCORE
MAX_SCORE = 1e6


def rescaled_score(score: Scores, gain: float) -> Scores:
    """The score whose height is so many times as great."""
    return BACKGROUND_SCORE + gain * (score - BACKGROUND_SCORE)
