"""The nuclear-norm SVM of Yan et al. (equation 6), by accelerated proximal gradient.

    minimise  mu * (sum of each plane's singular values) + sum of weight * hinge(sign * output)

Unlike the paper's Algorithm 1, the hinge is smoothed, the gradient is taken at the extrapolated
point, step sizes come from power iteration, momentum restarts when the objective rises, and there
is an unpenalised bias. `step` and `should_continue` never branch on a value, so a backend may
compile the whole loop.
"""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from lowrank_dpm.support.arrays import Array, constant

_POWER_ITERATIONS = 12
_STEP_SAFETY = 1.1
"""Power iteration approaches the largest eigenvalue from below."""


class LowRankProblem(NamedTuple):
    """`pose` makes one.

    Attributes:
        examples: (n, planes * rows * columns), less `centre`.
        centre: Their weighted mean. Removing it parts the bias from the filter, which is the same
            problem, far better conditioned.
        signs: (n,), 1 for positives and -1 for negatives.
        weights: (n,), each example's share of the loss.
        curvatures: (planes, 1, 1), bounds on the loss's curvature at a smoothing of 1.
        mu: The weight of the nuclear norm.
        smoothing: The width of the hinge's rounded corner.
        tolerance: Stop when a step promises less than this share of the objective.
        iterations: Or after this many.
    """

    examples: Array
    centre: Array
    signs: Array
    weights: Array
    curvatures: Array
    mu: float
    smoothing: float
    tolerance: float
    iterations: int


class Point(NamedTuple):
    """A filter (planes, rows, columns), the bias for centred examples, and their outputs (n,)."""

    filter: Array
    bias: Array
    outputs: Array


class Iterate(NamedTuple):
    point: Point
    ahead: Point
    """Where the next gradient is taken."""
    momentum: Array
    objective: Array
    promise: Array
    iteration: Array
    history: Array
    """(iterations,), which ends with equation 6 itself at each point so far."""


def pose(
    examples: Array,
    signs: Array,
    weights: Array,
    mu: float,
    *,
    smoothing: float = 1.0,
    tolerance: float = 1e-6,
    iterations: int = 1000,
) -> LowRankProblem:
    """The problem for examples (n, planes, rows, columns)."""
    xp = array_namespace(examples)
    count, planes = examples.shape[:2]
    flat = xp.reshape(examples, (count, -1))
    centre = weights @ flat / xp.sum(weights)
    flat = flat - centre
    # Planes differ in variance by orders of magnitude, so each gets a step size of its own.
    variances = xp.sum(xp.reshape(weights @ (flat * flat), (planes, -1)), axis=1, keepdims=True)
    scales = 1 / xp.sqrt(variances + 1e-6 * xp.max(variances) + 1e-12)
    start = np.random.default_rng(0).standard_normal((planes, flat.shape[1] // planes))
    vector = xp.astype(constant(start.astype(np.float32), flat), flat.dtype)
    for _ in range(_POWER_ITERATIONS):
        outputs = flat @ xp.reshape(vector * scales, (-1,))
        vector = xp.reshape((weights * outputs) @ flat, (planes, -1)) * scales
        largest = xp.linalg.vector_norm(vector) + 1e-12
        vector = vector / largest
    curvatures = (_STEP_SAFETY * largest / (scales * scales))[..., None]
    return LowRankProblem(
        flat, centre, signs, weights, curvatures, mu, smoothing, tolerance, iterations
    )


def begin(problem: LowRankProblem, weights: Array, bias: float = 0.0) -> Iterate:
    """The state at a filter (planes, rows, columns) and its bias for uncentred examples."""
    xp = array_namespace(weights)
    flat = xp.reshape(weights, (-1,))
    centred_bias = flat @ problem.centre + bias
    point = Point(weights, centred_bias, problem.examples @ flat + centred_bias)
    unknown = xp.full_like(centred_bias, xp.inf)
    first = xp.zeros_like(centred_bias, dtype=xp.int32)
    history = xp.zeros(problem.iterations, dtype=weights.dtype, device=device(weights))
    return Iterate(point, point, xp.ones_like(centred_bias), unknown, unknown, first, history)


def uncentred_bias(problem: LowRankProblem, point: Point) -> float:
    return float(
        point.bias - array_namespace(point.filter).reshape(point.filter, (-1,)) @ problem.centre
    )


def crushing_mu(problem: LowRankProblem, like: Array) -> float:
    """A mu that makes a filter of this shape zero: a bound on the loss's gradient there."""
    xp = array_namespace(problem.examples)
    gradient = xp.reshape((problem.weights * problem.signs) @ problem.examples, like.shape)
    return float(xp.max(xp.linalg.svdvals(gradient)))


def hinge(problem: LowRankProblem, outputs: Array) -> Array:
    xp = array_namespace(outputs)
    return xp.sum(problem.weights * xp.maximum(1 - problem.signs * outputs, xp.zeros_like(outputs)))


def smoothed_hinge(problem: LowRankProblem, outputs: Array) -> tuple[Array, Array]:
    """The loss, and its derivative by each output."""
    xp = array_namespace(outputs)
    shortfall = xp.maximum(1 - problem.signs * outputs, xp.zeros_like(outputs))
    slope = xp.minimum(shortfall / problem.smoothing, xp.ones_like(outputs))
    losses = slope * (shortfall - slope * (problem.smoothing / 2))
    return xp.sum(problem.weights * losses), -problem.weights * problem.signs * slope


def shrink_singular_values(planes: Array, amounts: Array) -> tuple[Array, Array]:
    """The nuclear norm's proximal map on each plane, and the norm of the result."""
    xp = array_namespace(planes)
    left, values, right = xp.linalg.svd(planes, full_matrices=False)
    values = xp.maximum(values[:, None, :] - amounts, xp.zeros_like(amounts))
    return (left * values) @ right, xp.sum(values)


def step(problem: LowRankProblem, state: Iterate) -> Iterate:
    xp = array_namespace(problem.examples)
    ahead, sizes = state.ahead, problem.smoothing / problem.curvatures
    bias_size = problem.smoothing / xp.sum(problem.weights)
    _, slopes = smoothed_hinge(problem, ahead.outputs)
    gradient = xp.reshape(slopes @ problem.examples, ahead.filter.shape)
    weights, norm = shrink_singular_values(ahead.filter - sizes * gradient, sizes * problem.mu)
    bias = ahead.bias - bias_size * xp.sum(slopes)
    point = Point(weights, bias, problem.examples @ xp.reshape(weights, (-1,)) + bias)

    objective = smoothed_hinge(problem, point.outputs)[0] + problem.mu * norm
    before = xp.where(objective > state.objective, xp.ones_like(objective), state.momentum)
    momentum = (1 + xp.sqrt(1 + 4 * before * before)) / 2
    # Outputs are linear in the filter, so extrapolating them saves a pass over the examples.
    pairs = zip(point, state.point, strict=True)
    further = Point(*(new + (before - 1) / momentum * (new - old) for new, old in pairs))
    promise = xp.sum((weights - ahead.filter) ** 2 / sizes) + (bias - ahead.bias) ** 2 / bias_size
    sharp = hinge(problem, point.outputs) + problem.mu * norm
    history = xp.concat([state.history[1:], xp.reshape(sharp, (1,))])
    return Iterate(point, further, momentum, objective, promise, state.iteration + 1, history)


def is_settled(problem: LowRankProblem, state: Iterate) -> Array:
    return (state.promise <= problem.tolerance * state.objective) & (state.iteration > 0)


def should_continue(problem: LowRankProblem, state: Iterate) -> Array:
    return ~is_settled(problem, state) & (state.iteration < problem.iterations)
