"""The range of scores, and the floor from which their heights are measured."""

DEFAULT_FLOOR = -1.1
MAX_SCORE = 1e6


def stretched_score(score: float, gain: float) -> float:
    """The score that is so many times as far from the floor."""
    return DEFAULT_FLOOR + gain * (score - DEFAULT_FLOOR)
