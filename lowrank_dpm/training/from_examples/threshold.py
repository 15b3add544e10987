"""Where objects end and the background begins, among scores that have no labels."""

import numpy as np

from lowrank_dpm.scores import probabilities

LOWEST = 0.3
"""Scores are 0 for the mean background and 1 for a typical object. Lower ones are not looked at."""
_TRIED = np.arange(LOWEST, 0.9, 0.005)
_ROUNDS = 20
_USUAL_DECAY, _USUAL_SPREAD, _USUAL_WEIGHT = 0.07, 0.2, 4
"""What is assumed of the background and of the objects weighs as much as a few scores."""
_DEGREES_OF_FREEDOM = 5


def parting_score(scores: np.ndarray) -> float:
    """The score that is as likely an object's as not.

    Expectation maximisation fits a mixture: the background's scores thin out exponentially, and the
    objects' have Student's distribution, whose long tail allows for those that are half hidden.
    """
    scores = scores[scores > LOWEST]
    is_object = (scores > 0.5).astype(float)
    for _ in range(_ROUNDS):
        objects, others = is_object.sum(), (1 - is_object).sum()
        mean = (is_object @ scores + 1) / (objects + 1)
        squares = is_object @ (scores - mean) ** 2 + _USUAL_WEIGHT * _USUAL_SPREAD**2
        variance = squares / (objects + _USUAL_WEIGHT)
        excess = (1 - is_object) @ (scores - LOWEST) + _USUAL_WEIGHT * _USUAL_DECAY
        decay = excess / (others + _USUAL_WEIGHT)

        at = np.r_[scores, _TRIED]
        shortfall = np.minimum(at - mean, 0) ** 2 / (variance * _DEGREES_OF_FREEDOM)
        log_odds = np.log((objects + 1) / (others + 1) * decay / np.sqrt(2 * np.pi * variance))
        log_odds += (at - LOWEST) / decay - (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(shortfall)
        is_object = probabilities(log_odds[: len(scores)])
    return float(_TRIED[np.abs(log_odds[len(scores) :]).argmin()])
