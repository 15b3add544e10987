"""Learning a root of low rank (Yan et al., section 4): mining hard negatives around the solver."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.engine.features.projection import PLANE_SCALES
from lowrank_dpm.low_rank.filters import factorize, strongest_terms
from lowrank_dpm.low_rank.learning import MuSearch, Solver, terms_for
from lowrank_dpm.model import Component, ComponentCascade, on_padding
from lowrank_dpm.model.cascade import open_stages

FEWEST_POSITIVES = 300
"""With fewer, the original root cut to the rank prunes better than a learned one."""
_POSITIVE_SHARE = 0.65
"""Of the loss. A cascade works at high recall, so a missed positive costs more."""
_ROUNDS = 10
_ITERATIONS = 80
_CACHE_MARGIN = 1.1
"""Negatives stay in the cache a little beyond the margin, as the next filter may want them."""
_GAIN = 2.0
_FIRST_MU = 0.002


class Root(NamedTuple):
    """A filter (planes, rows, columns) on projected features, and its response to padding."""

    weights: np.ndarray
    bias: float

    def responses(self, windows: np.ndarray) -> np.ndarray:
        """To quantised windows (n, rows, columns, planes)."""
        taps = (self.weights.transpose(1, 2, 0) / PLANE_SCALES).astype(np.float32)
        return windows.reshape(len(windows), taps.size) @ taps.ravel() + self.bias

    @property
    def terms(self) -> int:
        return len(factorize(self.weights).planes)


class LearnedRoot(NamedTuple):
    root: Root
    mu: float
    objective: float
    """Equation 6 over the positives and the mined negatives."""


def projected_root(component: Component, basis: np.ndarray) -> Root:
    weights = (component.root @ basis).transpose(2, 0, 1)
    return Root(weights, float(on_padding(component.root)))


def truncated(root: Root, terms: int) -> Root:
    return Root(strongest_terms(root.weights, terms), root.bias)


def open_cascade(root: Root, order: np.ndarray) -> ComponentCascade:
    """The stages with this root and order of parts, and every rule switched off."""
    return ComponentCascade(*factorize(root.weights), root.bias, open_stages(order))


def _matched(root: Root, original: Root, windows: np.ndarray) -> Root:
    """The SVM has a scale of its own: map its output onto the original's, by least squares.

    The result is then amplified, since it foretells the parts' scores as well as the root's.
    """
    own, wanted = root.responses(windows), original.responses(windows)
    slope = np.cov(own, wanted)[0, 1] / own.var(ddof=1) if own.any() and own.var() > 0 else 0.0
    slope *= _GAIN
    return Root(root.weights * slope, float(wanted.mean() + slope * (root.bias - own.mean())))


def _solve(
    positives: np.ndarray,
    hard: np.ndarray,
    pool_size: int,
    start: Root,
    mu: float,
    backend: Backend,
) -> LearnedRoot:
    counts = len(positives), len(hard)
    windows = np.concatenate([positives, hard]).transpose(0, 3, 1, 2)
    examples = np.divide(windows, PLANE_SCALES[:, None, None], order="C")
    each = _POSITIVE_SHARE / len(positives), (1 - _POSITIVE_SHARE) / pool_size
    labels, shares = np.array([(1, -1), each], np.float32).repeat(counts, axis=1)
    solver = Solver(backend, labels, shares, examples, iterations=_ITERATIONS)
    learned = solver.run(mu, start.weights.astype(np.float32, order="C"), start.bias)
    return LearnedRoot(Root(learned.filter, learned.bias), mu, float(learned.history[-1]))


def learn_root(
    original: Root,
    positives: np.ndarray,
    negatives: np.ndarray,
    rank: float,
    mu: float | None,
    backend: Backend,
) -> LearnedRoot:
    """Learn from quantised windows, with `mu`, or else with the mu that gives a mean `rank`.

    Each round solves on the negatives that the last filter found hard, and moves mu by bisection.
    """
    wanted = terms_for(rank, original.weights)
    means = original.responses(positives).mean(), original.responses(negatives).mean()
    gain = 2 / max(means[0] - means[1], 0.1)
    root = Root(original.weights * gain, float(gain * (original.bias - sum(means) / 2)))
    search = MuSearch(_FIRST_MU if mu is None else mu, wanted)
    outputs = root.responses(negatives)
    for _ in range(_ROUNDS):
        cached = outputs > -_CACHE_MARGIN
        learned = _solve(positives, negatives[cached], len(negatives), root, search.mu, backend)
        root, outputs = learned.root, learned.root.responses(negatives)
        if mu is None and not search.is_near(root.terms):
            search.move(root.terms)
        elif (outputs[~cached] > -1).sum() <= 0.02 * cached.sum():
            break
    if mu is None:
        root = truncated(root, wanted)
    return learned._replace(root=_matched(root, original, np.concatenate([positives, negatives])))


def pruned_share(root: Root, positives: np.ndarray, negatives: np.ndarray, recall: float) -> float:
    """The share of the negatives that a root prunes at a given recall of the positives."""
    return float(
        np.mean(root.responses(negatives) < np.quantile(root.responses(positives), 1 - recall))
    )
