"""Sorting the finds into the examples' kind and those of the counter-examples."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.stages.counter_examples import Looks, squared_distances

_ROUNDS = 6
_MOST_KINDS, _MOST_SINGLES = 20, 100
_SAME_SCORE = 0.3
"""A counter-example that scores so much under the finds that gather round it is not of their kind.
It is a false find, and they are merely the objects that are nearest to it."""


class Seen(NamedTuple):
    """The rows of `looks_of` some boxes; and their scores, of which a typical object's is 1."""

    looks: np.ndarray
    scores: np.ndarray


def sort_into_kinds(examples: np.ndarray, unlike: Seen, finds: Seen) -> Looks:
    """K-means, seeded by the boxes. A kind's mean is a far better guide than one of its members."""
    order = np.argsort(-unlike.scores, kind="stable")[:_MOST_SINGLES]
    seeds = order[unlike.scores[order] > 0][:_MOST_KINDS]
    looks = np.concatenate([examples, unlike.looks[seeds], finds.looks])
    given = np.r_[np.zeros(len(examples), int), 1 : len(seeds) + 1]
    distances = squared_distances(looks, looks)
    kinds = np.r_[given, np.full(len(finds.looks), -1)]
    for done in range(_ROUNDS):
        members = kinds[:, None] == np.arange(len(seeds) + 1)
        counts = members.sum(axis=0)
        means = distances @ members / np.maximum(counts - members, 1)
        # Less half of this, the mean distance to the other members is that to their true centre.
        spreads = (means * members).sum(axis=0) / counts
        spreads = np.where(counts > 1, spreads, spreads[counts.argmax()]) * bool(done)
        kinds[len(given) :] = (means - spreads / 2).argmin(axis=1)[len(given) :]
    of_finds, centres = kinds[len(given) :], []
    for kind, seed in enumerate(seeds, 1):
        scores = finds.scores[of_finds == kind]
        if len(scores) and np.median(scores) < unlike.scores[seed] + _SAME_SCORE:
            centres.append(looks[kinds == kind].mean(axis=0))
        else:
            of_finds[of_finds == kind] = 0
    own = looks[kinds == 0].mean(axis=0)
    return Looks(np.vstack([examples, own]), np.vstack([unlike.looks[order], *centres]))
