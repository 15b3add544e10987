"""What the user may choose about a calibration, checked once."""

import math
from dataclasses import dataclass

from lowrank_dpm.model.structure import MAX_ROOT_SIDE
from lowrank_dpm.scores import DEFAULT_FLOOR, MAX_SCORE
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.cascade.thresholds import METHODS

DEFAULT_RANK = 3.0
DEFAULT_TAU, DEFAULT_K = 2, 4

_LIMITS = {
    "floor": (-MAX_SCORE, MAX_SCORE),
    "rank": (0.125, MAX_ROOT_SIDE),
    "mu": (0, MAX_SCORE),
    "tau": (0, math.inf),
    "k": (1, math.inf),
    "seed": (0, math.inf),
}


@dataclass(frozen=True)
class CalibrationSettings:
    """`calibrate_each` describes the fields."""

    floor: float = DEFAULT_FLOOR
    rank: float | None = None
    mu: float | None = None
    tau: int | None = None
    k: int | None = None
    method: str = METHODS[0]
    seed: int = 0

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            if (value := getattr(self, name)) is not None or name in ("floor", "seed"):
                check_number(name, value, *limits, whole=name in ("tau", "k", "seed"))
        if self.rank is not None and self.mu is not None:
            raise InputError("give rank or mu, not both: each decides the other")
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}: choose from {', '.join(METHODS)}")
