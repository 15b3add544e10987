"""The rounds of training. Early ones look at a sample of the data, and the last at all of it."""

import math
import sys
from typing import NamedTuple

_MOST_VISITS = 12_000
"""Of the last rounds together. More images than this add few negatives of a new kind."""
_LEAST_VISITS = 400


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
    """

    positives: int
    batches: tuple[int, ...]
    has_parts: bool = False
    own_group: bool = False
    stiffness: float = 0.0
    tolerance: float = 0.03

    @property
    def is_last(self) -> bool:
        return self.positives == sys.maxsize


_BRIEF = (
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
    early = _THOROUGH if thorough else _BRIEF
    rounds = [Round(0, (20,)), *(each for each in early if has_parts or not each.has_parts)]
    visits = min(max(images, _LEAST_VISITS), _MOST_VISITS)
    for positives, shares in ((3000, (0.05, 0.1, 0.15)), (sys.maxsize, (0.2, 0.25, 0.25))):
        batches = tuple(math.ceil(share * visits) for share in shares)
        rounds.append(Round(positives, batches, has_parts, tolerance=0.01))
    return [
        each._replace(batches=tuple(min(count, images) for count in each.batches))
        for each in rounds
    ]


def image_work(this: Round) -> int:
    """The time that mining an image takes, in about the time of matching an object."""
    return 8 if this.has_parts else 3
