"""What the user may choose, checked once, and the defaults that follow from the data's size."""

import math
from dataclasses import dataclass

from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError

MOST_COMPONENTS = 16
_OBJECTS_PER_LOOK, _OBJECTS_PER_SHAPE = 100, 25
DEFAULT_PARTS = 8


@dataclass(frozen=True)
class TrainingSettings:
    """Everything but the data that decides which weights are learned. See `train`."""

    components: int | None
    parts: int
    c: float | None
    mirror: bool
    tilt: float
    seed: int
    cache_mb: float
    colour: bool | None = None
    turns: bool | None = None
    levels_per_octave: int = 10
    window_cells: int | None = None
    serves_grey: bool = True

    def __post_init__(self) -> None:
        limits = {
            "components": (int, 1, MOST_COMPONENTS),
            "parts": (int, 0, 16),
            "c": (float, 1e-5, 100),
            "tilt": (float, 0, 90),
            "levels_per_octave": (int, 1, 40),
            "window_cells": (int, 16, 400),
            "seed": (int, 0, math.inf),
            "cache_mb": (float, 4, 1e6),
        }
        for name, (kind, lowest, highest) in limits.items():
            value = getattr(self, name)
            if value is not None or name not in ("components", "c", "window_cells"):
                check_number(name, value, lowest, highest, whole=kind is int)
                object.__setattr__(self, name, kind(value))
        object.__setattr__(self, "mirror", bool(self.mirror))
        for name in ("colour", "turns"):
            if getattr(self, name) not in (None, True, False):
                raise InputError(f"{name} must be True, False or None, not {getattr(self, name)!r}")

    @property
    def tilt_sides(self) -> tuple[int, ...]:
        """The ways to lean that need a component; a mirror pair covers both."""
        return () if not self.tilt else (1,) if self.mirror else (1, -1)

    def c_for(self, objects: int, factor: float = 1) -> float:
        """The loss is a sum, so fewer objects need a higher cost to outweigh the regulariser."""
        if self.c is not None:
            return self.c
        return 0.001 * max(1, factor * (1500 / objects) ** 0.75)


def default_components(objects: int, one_shape: bool) -> int:
    """Boxes of unlike shapes gain from a component each much sooner than unlike looks do."""
    each = _OBJECTS_PER_LOOK if one_shape else _OBJECTS_PER_SHAPE
    return min(1 + objects // each, 3)
