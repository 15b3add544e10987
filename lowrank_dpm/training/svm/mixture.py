"""The mixture's components, their caches of examples, and the objective that joins them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lowrank_dpm.model import Component, Features
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.training.svm.examples import (
    Examples,
    geometry_bounds,
    join_examples,
    weights_of,
    with_weights,
)
from lowrank_dpm.training.svm.solver import solve

LEAST_QUADRATIC = 0.001

_EASY = -1.12
"""A negative that scores less is unlikely to matter again."""
_ALWAYS_KEPT = 300
_LEAST_SHARE = 0.25
"""Of an equal share. A component that fits all its examples gains nothing from less."""
_EQUAL_NORMS = 1.04
_MOST_BALANCINGS = 3


@dataclass
class Learner:
    """One component and its examples.

    Attributes:
        component: The current weights.
        examples: Its cache.
        group: The group of objects that it started from.
        share: Its share of the regulariser.
        features: What its filters weigh.
    """

    component: Component
    examples: Examples
    group: int
    share: float
    features: Features = Features.HOG

    def add_positives(self, batches: Iterable[Examples], cost: float) -> None:
        fresh = [batch._replace(costs=batch.costs * cost) for batch in batches]
        self.examples = join_examples([self.examples, *fresh])

    def add_negatives(self, batches: Iterable[Examples]) -> None:
        """A negative at the place of a cached one replaces it, and starts from its dual."""
        joined = join_examples([self.examples, *batches])
        self.examples = joined
        negatives = np.flatnonzero(~joined.positive)[::-1]
        _, newest, places = np.unique(
            joined.keys[negatives], axis=0, return_index=True, return_inverse=True
        )
        if len(newest) < len(negatives):
            keep = joined.positive
            keep[negatives[newest]] = True
            joined.duals[negatives[newest]] = np.bincount(places, joined.duals[negatives])
            self.examples = joined.where(keep)

    def without(self, images: list[int]) -> "Learner":
        """A copy that has no example from these images."""
        return replace(self, examples=self.examples.where(~np.isin(self.examples.images, images)))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.examples.positive.any() and not self.examples.positive.all())


def optimise(
    learners: list[Learner], c: float, stiffness: float, tolerance: float, threads: int
) -> list[np.ndarray]:
    """Minimise max(|w|**2 of a component) / 2 + c * sum(cost * hinge); give the scores.

    Penalising only the largest component, as voc-release5 does, keeps those with few objects from
    fading. The maximum is the largest of the weighted means, and with the weights fixed each
    component is an SVM of its own; so the weights are moved until the norms agree.

    Args:
        learners: Are updated.
        c: The cost of a violation.
        stiffness: The least quadratic cost of moving a part, relative to its component's norm.
        tolerance: See `solve`.
        threads: Components are solved side by side.
    """

    def solve_one(learner: Learner) -> tuple[np.ndarray, float]:
        start = weights_of(learner.component, learner.features)
        least = max(stiffness * start.norm, LEAST_QUADRATIC)
        lowest = geometry_bounds(len(learner.component.parts), least)
        weights, duals, scores = solve(
            learner.examples, c / learner.share, lowest, start, tolerance
        )
        learner.component = with_weights(learner.component, weights, learner.features)
        learner.examples = learner.examples._replace(duals=duals)
        return scores, max(weights.norm, 1e-6)

    for _ in range(_MOST_BALANCINGS):
        scores, norms = zip(*map_all(solve_one, learners, threads), strict=True)
        old = np.array([learner.share for learner in learners])
        shares = old * np.power(norms, 1.5)
        shares = np.maximum(shares / shares.sum(), _LEAST_SHARE / len(learners))
        shares /= shares.sum()
        for learner, share in zip(learners, shares.tolist(), strict=True):
            learner.share = share
        if np.abs(np.log(shares / old)).max() < np.log(_EQUAL_NORMS):
            break
    return list(scores)


def drop_easy_negatives(learner: Learner, scores: np.ndarray, most: int) -> None:
    """Keep at most so many negatives, the hardest."""
    keep = learner.examples.positive
    negatives = np.flatnonzero(~keep)
    count = min(max(int((scores[negatives] > _EASY).sum()), _ALWAYS_KEPT), most)
    if count < len(negatives):
        keep[negatives[np.argsort(-scores[negatives], kind="stable")[:count]]] = True
        learner.examples = learner.examples.where(keep)
