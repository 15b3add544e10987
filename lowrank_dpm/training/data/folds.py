"""Dealing images into folds, so that each can be held out in turn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lowrank_dpm.datasets import Sample

FOLDS = 5
ENOUGH_IMAGES = 800
"""More would hardly move an operating point."""
_ENOUGH_WITH_LABEL = 100
"""More images than usual are held out until so many have the rarest label, up to twice as many."""


def deal(images: Sequence[int], count: int = FOLDS) -> list[list[int]]:
    """Disjoint, sorted folds, dealt as cards are. None is empty."""
    return [sorted(images[first::count]) for first in range(min(count, len(images)))]


def choose_folds(samples: Sequence[Sample], rng: np.random.Generator) -> list[list[int]]:
    """The indices of the folds to hold out, each with its share of every label.

    A small set has five, which hold all its images. A large one has only as many as are needed.
    """
    counts = Counter(label for each in samples for label in set(each.labels.tolist()))
    rarity = {
        label: rank for rank, label in enumerate(sorted(sorted(counts), key=counts.__getitem__))
    }
    rarest = [min(map(rarity.__getitem__, each.labels), default=len(counts)) for each in samples]
    order = np.lexsort((rng.random(len(samples)), np.array(rarest)))
    folds = deal(order.tolist(), max(FOLDS, len(samples) // ENOUGH_IMAGES))
    wanted = _ENOUGH_WITH_LABEL * len(samples) / min(counts.values(), default=1)
    wanted = np.clip(wanted, ENOUGH_IMAGES, 2 * ENOUGH_IMAGES)
    return first_folds(folds, wanted)


def first_folds(folds: list[list[int]], images: float) -> list[list[int]]:
    """As many as hold so many images, or all."""
    return folds[: np.searchsorted(np.cumsum(list(map(len, folds))), images) + 1]
