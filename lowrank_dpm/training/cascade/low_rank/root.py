"""Learning a root of low rank (Yan et al., section 4): mining hard negatives around the solver."""

import math
from typing import NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.engine.features.projection import PLANE_SCALES
from lowrank_dpm.engine.geometry import padded
from lowrank_dpm.model import PLANES, Component, ComponentCascade, on_padding
from lowrank_dpm.model.cascade import open_stages
from lowrank_dpm.training.cascade.low_rank import proximal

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
_RANK_SLACK = 1.1
"""The search for mu stops this near the rank; the few weakest terms are then dropped."""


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
        values = np.linalg.svdvals(self.weights)
        return int((values > 1e-5 * values.max()).sum())


class LearnedRoot(NamedTuple):
    root: Root
    mu: float
    objective: float
    """Equation 6 over the positives and the mined negatives."""


def projected_root(component: Component, basis: np.ndarray) -> Root:
    weights = (component.root @ basis).transpose(2, 0, 1)
    return Root(weights, float(on_padding(component.root)))


def _factors(root: Root, terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The plane and the two filters of the terms with the largest singular values."""
    left, values, right = np.linalg.svd(root.weights, full_matrices=False)
    largest = np.sort(np.argsort(-values, axis=None, kind="stable")[:terms])
    planes, ranks = np.divmod(largest, values.shape[1])
    return planes, left[planes, :, ranks] * values[planes, ranks, None], right[planes, ranks]


def truncated(root: Root, terms: int) -> Root:
    weights = np.zeros_like(root.weights)
    for plane, vertical, horizontal in zip(*_factors(root, terms), strict=True):
        weights[plane] += np.outer(vertical, horizontal)
    return Root(weights, root.bias)


def open_cascade(root: Root, order: np.ndarray) -> ComponentCascade:
    """The stages with this root and order of parts, and every rule switched off."""
    return ComponentCascade(*_factors(root, root.terms), root.bias, open_stages(order))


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
    length = backend.capacity(sum(counts))
    windows = padded(np.concatenate([positives, hard]), length).transpose(0, 3, 1, 2)
    examples = np.divide(windows, PLANE_SCALES[:, None, None], order="C")
    each = _POSITIVE_SHARE / len(positives), (1 - _POSITIVE_SHARE) / pool_size
    signs, shares = padded(np.array([(1, -1), each], np.float32).repeat(counts, axis=1), 2, length)
    problem = proximal.pose(examples, signs, shares, mu, iterations=_ITERATIONS)
    state = proximal.begin(problem, start.weights.astype(np.float32, order="C"), start.bias)
    point = backend.iterate(proximal.step, proximal.should_continue, problem, state).point
    root = Root(point.filter, proximal.uncentred_bias(problem, point))
    return LearnedRoot(root, mu, proximal.true_objective(problem, point))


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
    wanted = min(max(round(rank * PLANES), 1), PLANES * min(original.weights.shape[1:]))
    means = original.responses(positives).mean(), original.responses(negatives).mean()
    gain = 2 / max(means[0] - means[1], 0.1)
    root = Root(original.weights * gain, float(gain * (original.bias - sum(means) / 2)))
    too_small, too_large, trying = 0.0, math.inf, _FIRST_MU if mu is None else mu
    outputs = root.responses(negatives)
    for _ in range(_ROUNDS):
        cached = outputs > -_CACHE_MARGIN
        learned = _solve(positives, negatives[cached], len(negatives), root, trying, backend)
        root, outputs = learned.root, learned.root.responses(negatives)
        if mu is None and not wanted <= root.terms <= _RANK_SLACK * wanted + 1:
            too_small, too_large = (
                (trying, too_large) if root.terms > wanted else (too_small, trying)
            )
            # How far the rank is off guides the search, as long as that stays in the bracket.
            guess = trying * np.clip(root.terms / wanted, 0.5, 1.6) ** 2
            trying = float(
                guess if too_small < guess < too_large else math.sqrt(too_small * too_large)
            )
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
