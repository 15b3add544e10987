"""The SVM of one component, by dual coordinate descent (Hsieh et al. 2008).

It minimises |w|**2 / 2 + sum(limit * hinge), with a free bias and lower bounds on the geometry's
weights. Examples are read as the bytes they are stored in, in a fixed order by one thread.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.training.svm.examples import BYTE_SCALE, Examples, Weights
from lowrank_dpm.training.workers import cpu_kernel

_EPOCHS_PER_CHECK = 6
_MOST_CHECKS = 60
_NEAR_MARGIN = 0.04
"""Between checks, examples are skipped if their duals are at a bound and this far from moving."""
_BIAS_CURVATURE = 0.25
"""The squared length of the constant feature, relative to the examples'."""
_CENTRE_SAMPLE = 200


class _SvmProblem(NamedTuple):
    """With a free bias, centring changes no score. It removes the mean that all HOG windows share,
    along which coordinate descent would crawl."""

    cells: np.ndarray
    centre: np.ndarray
    geometry: np.ndarray
    """Already centred."""
    lowest: np.ndarray
    signs: np.ndarray
    limits: np.ndarray


class _SvmState(NamedTuple):
    duals: np.ndarray
    cells: np.ndarray
    """The weights of the bytes."""
    geometry: np.ndarray
    """Before they are raised to their bounds."""


def solve(
    examples: Examples, c: float, lowest: np.ndarray, start: Weights, tolerance: float
) -> tuple[Weights, np.ndarray, np.ndarray]:
    """Solve until the duality gap is this share of the objective. Both classes need examples.

    Args:
        examples: Their duals are where the descent starts.
        c: Multiplies their costs.
        lowest: Lower bounds on the geometry's weights.
        start: The previous solution, of which only the bias is needed.
        tolerance: That share.

    Returns:
        The weights, and each example's dual and score.
    """
    signs, limits = np.sign(examples.costs), c * np.abs(examples.costs)
    centre, geometry_centre = (_between_classes(values, signs) for values in examples[:2])
    centre = centre.astype(np.float32)
    geometry = examples.geometry - geometry_centre
    problem = _SvmProblem(examples.cells, centre, geometry, lowest, signs, limits)
    duals = _balanced(np.minimum(examples.duals, limits), signs, limits)
    state = _SvmState(duals, np.zeros_like(centre), np.zeros_like(lowest))
    curvatures, scores = np.empty((2, len(signs)))
    _prepare(problem, state, curvatures)
    bias_step = max(_BIAS_CURVATURE * curvatures.mean(), 1)
    curvatures += bias_step

    def at_centre(weights: Weights) -> float:
        on_cells = (weights.cells * centre).sum(dtype=float) / BYTE_SCALE
        return float(on_cells + (weights.geometry * geometry_centre).sum())

    bias, rng = start.bias + at_centre(start), np.random.default_rng(0)
    active = np.arange(len(signs))
    for _ in range(_MOST_CHECKS):
        for _ in range(_EPOCHS_PER_CHECK):
            bias = _descend(problem, state, curvatures, rng.permutation(active), bias, bias_step)
        weights = Weights(state.cells * BYTE_SCALE, np.maximum(state.geometry, lowest), 0)
        _score_all(problem, state, bias, scores)
        slack, imbalance = 1 - signs * scores, (signs * duals).sum()
        loss = (limits * np.maximum(slack, 0)).sum()
        gap = loss - (duals * slack).sum() + abs(imbalance)
        if gap <= tolerance * (loss + weights.norm**2 / 2):
            break
        # The method of multipliers frees the bias: it drives the duals' imbalance to zero.
        bias += bias_step * imbalance
        settled = np.where(slack < 0, duals == 0, duals == limits) & (np.abs(slack) > _NEAR_MARGIN)
        active = np.flatnonzero(~settled)
    else:
        bias -= bias_step * imbalance
    return weights._replace(bias=bias - at_centre(weights)), duals, scores


def _between_classes(values: np.ndarray, signs: np.ndarray) -> np.ndarray:
    classes = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
    samples = [rows[:: len(rows) // _CENTRE_SAMPLE + 1] for rows in classes]
    return np.mean([values[rows].mean(axis=0, dtype=float) for rows in samples], axis=0)


def _balanced(duals: np.ndarray, signs: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """A start whose two classes weigh the same, as at the optimum, even if positives are new."""
    positive = signs > 0
    if not duals[positive].any():
        share = min(duals.sum() / limits[positive].sum(), 1)
        duals = np.where(positive, share * limits, duals)
    totals = np.array([duals[~positive].sum(), duals[positive].sum()])
    return duals * (totals.min() / np.maximum(totals, 1e-30))[positive.astype(int)]


@cpu_kernel
def _score(problem: _SvmProblem, state: _SvmState, index: int) -> float:
    cells, centre, weights = problem.cells[index], problem.centre, state.cells
    on_cells = np.float32(0)
    for j in range(len(cells)):
        on_cells += weights[j] * (np.float32(cells[j]) - centre[j])
    score = float(on_cells)
    for j in range(len(state.geometry)):
        score += max(state.geometry[j], problem.lowest[j]) * problem.geometry[index, j]
    return score


@cpu_kernel
def _add(problem: _SvmProblem, state: _SvmState, index: int, amount: float) -> None:
    cells, centre, weights = problem.cells[index], problem.centre, state.cells
    per_byte = np.float32(amount / BYTE_SCALE**2)
    for j in range(len(cells)):
        weights[j] += per_byte * (np.float32(cells[j]) - centre[j])
    for j in range(len(state.geometry)):
        state.geometry[j] += amount * problem.geometry[index, j]


@cpu_kernel
def _prepare(problem: _SvmProblem, state: _SvmState, lengths: np.ndarray) -> None:
    """Sum the weights that the duals stand for, and write the examples' squared lengths."""
    for index in range(len(lengths)):
        cells, centre, on_cells = problem.cells[index], problem.centre, np.float32(0)
        for j in range(len(cells)):
            difference = np.float32(cells[j]) - centre[j]
            on_cells += difference * difference
        lengths[index] = on_cells / BYTE_SCALE**2
        for value in problem.geometry[index]:
            lengths[index] += value * value
        if state.duals[index]:
            _add(problem, state, index, state.duals[index] * problem.signs[index])


@cpu_kernel
def _score_all(problem: _SvmProblem, state: _SvmState, bias: float, scores: np.ndarray) -> None:
    for index in range(len(scores)):
        scores[index] = _score(problem, state, index) + bias


@cpu_kernel
def _descend(
    problem: _SvmProblem,
    state: _SvmState,
    curvatures: np.ndarray,
    order: np.ndarray,
    bias: float,
    bias_step: float,
) -> float:
    """Optimise each dual in turn. Returns the new bias."""
    for index in order:
        sign, old = problem.signs[index], state.duals[index]
        slack = 1 - sign * (_score(problem, state, index) + bias)
        new = min(max(old + slack / curvatures[index], 0.0), problem.limits[index])
        if new != old:
            state.duals[index] = new
            _add(problem, state, index, (new - old) * sign)
            bias += bias_step * (new - old) * sign
    return bias
