"""The mixture's components, their caches of examples, and the objective that joins them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lowrank_dpm.channels import CHANNELS, TEXTURE
from lowrank_dpm.model import Component, Features
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.training.svm.examples import (
    BYTE_SCALE,
    Examples,
    geometry_bounds,
    join_examples,
    no_examples,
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
        """All the positives, the earlier ones too, then have this cost."""
        joined = join_examples([self.examples, *batches])
        self.examples = joined._replace(costs=np.where(joined.positive, cost, joined.costs))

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

    def without_colour(self) -> "Learner":
        """A start for grey images: the weights of the gradients, and no examples.

        The bias takes over what colour added to the scores, midway between the two classes.
        """
        own = self.component
        root, parts = own.root.copy(), own.parts.copy()
        weights = np.vstack([each[..., TEXTURE].reshape(-1, 4) for each in (root, parts)])
        cells = self.examples.cells.reshape(len(self.examples.cells), -1, CHANNELS)[..., TEXTURE]
        means = [cells[self.examples.positive == each].mean(axis=0) for each in (True, False)]
        usual = np.mean(means, axis=0) / BYTE_SCALE + self.features.lowest[TEXTURE]
        root[..., TEXTURE] = parts[..., TEXTURE] = 0
        plain = replace(own, root=root, parts=parts, bias=own.bias + (weights * usual).sum())
        return Learner(plain, no_examples(plain), self.group, self.share, Features.HOG)

    @property
    def positives(self) -> int:
        return int(self.examples.positive.sum())

    @property
    def has_both_classes(self) -> bool:
        return bool(self.examples.positive.any() and not self.examples.positive.all())


def optimise(
    learners: list[Learner],
    c: float,
    stiffness: float,
    tolerance: float,
    threads: int,
    balancings: int = 3,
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
        balancings: The most times that each is solved.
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

    for _ in range(balancings):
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
