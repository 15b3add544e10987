"""The rounds of training. Early ones look at a sample of the data, and the last at all of it."""

import math
import sys
from typing import NamedTuple

from lowrank_dpm.training.data.layout import MANY_IMAGES

_MOST_VISITS = 12_000
"""Of the last rounds together. More images than this add few negatives of a new kind."""
_LEAST_VISITS = 100
_FEW_IMAGES, _FEWEST_VISITS = 25, 4
ALL = sys.maxsize
"""As many positives as there are objects, and no fewer than any round takes."""


class Round(NamedTuple):
    """Choose the latent positives once, then mine and solve once for each batch.

    Attributes:
        positives: The most copies of objects to use; 0 keeps the stretched ones.
        batches: How many images each batch mines.
        has_parts: Whether the components have their parts yet.
        own_group: Whether objects must stay with the component that they were sorted into.
        stiffness: A lower bound on the cost of moving parts. It is relaxed gradually, so that
            parts learn what to look for before they are free to wander.
        tolerance: The solver's.
        adds: Whether the last round's positives stay beside the new ones.
        balancings: The most times that a batch is solved, to even out the components' norms.
    """

    positives: int
    batches: tuple[int, ...]
    has_parts: bool = False
    own_group: bool = False
    stiffness: float = 0.0
    tolerance: float = 0.03
    adds: bool = False
    balancings: int = 3


_QUICK = (
    Round(0, (6, 15)),
    Round(200, (15, 25), own_group=True),
    Round(250, (20, 30)),
    Round(150, (6, 10, 15), True, stiffness=0.04),
    Round(200, (15, 20), True, stiffness=0.015),
)
_USUAL = (
    *[Round(600, (20, 40), own_group=True)] * 2,
    Round(1000, (30, 60)),
    Round(1000, (40, 30, 40), True, stiffness=0.04),
    *(Round(1000, (30, 60), True, stiffness=each) for each in (0.022, 0.01, 0.0)),
)
_THOROUGH = (
    *[Round(1200, (30, 90), own_group=True)] * 3,
    Round(1200, (60, 120)),
    Round(1500, (100, 30, 60), True, stiffness=0.04),
    *(Round(1500, (60, 120), True, stiffness=each) for each in (0.025, 0.018, 0.012, 0.006, 0.0)),
)


def plan_rounds(images: int, has_parts: bool, thorough: bool = False) -> list[Round]:
    visits = min(max(images, _LEAST_VISITS), _MOST_VISITS)

    def late(positives: int, *shares: float, adds: bool = False) -> Round:
        batches = tuple(math.ceil(share * visits) for share in shares)
        return Round(positives, batches, has_parts, tolerance=0.01, adds=adds)

    if images < MANY_IMAGES:
        rounds = [*_QUICK, late(200, 0.15, 0.25), late(ALL, 0.15, 0.25, 0.3, adds=True)]
    else:
        rounds = [Round(0, (20,)), *(_THOROUGH if thorough else _USUAL)]
        rounds += [late(3000, 0.05, 0.1, 0.15), late(ALL, 0.2, 0.25, 0.25)]
    return [_within(each, images) for each in rounds if has_parts or not each.has_parts]


def plan_adaptation(images: int, has_parts: bool) -> list[Round]:
    """The rounds that fit learned weights to another kind of image."""
    visits = min(max(images, _LEAST_VISITS), _MOST_VISITS)
    batches = 6, math.ceil(0.12 * visits), math.ceil(0.2 * visits)
    return [_within(Round(max(200, visits // 2), batches, has_parts, tolerance=0.02), images)]


def _within(this: Round, images: int) -> Round:
    """A few images soon have nothing new to show, so their rounds are shorter.

    Their batches are small and many, and even out the components' norms as they go.
    """
    if images < MANY_IMAGES:
        this = this._replace(balancings=1)
    share = min(max(images / _FEW_IMAGES, 0.5), 1)
    visits = max(math.ceil(share * images), min(images, _FEWEST_VISITS))
    positives = this.positives if this.positives == ALL else round(share * this.positives)
    return this._replace(positives=positives, batches=tuple(min(n, visits) for n in this.batches))


def image_work(this: Round) -> int:
    """The time that mining an image takes, in about the time of matching an object."""
    return 8 if this.has_parts else 3
