import array_api_strict
import cvxpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lowrank_dpm as dpm
from lowrank_dpm.low_rank import proximal
from lowrank_dpm.support.arrays import to_host
from tests.engines import (
    ORACLE,
)

SHAPE = (3, 4, 5)


def examples(count=120, seed=0):
    """Planes of unequal scale and far from zero, as projected HOG is; the classes overlap."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, *SHAPE))
    truth = rng.standard_normal((SHAPE[0], SHAPE[1], 1)) * rng.standard_normal(
        (SHAPE[0], 1, SHAPE[2])
    )
    signs = np.where((values * truth).sum(axis=(1, 2, 3)) + rng.normal(2, 3, count) > 0, 1.0, -1.0)
    return (
        values * np.array([2, 1, 0.3])[:, None, None] + 1,
        signs,
        rng.uniform(0.5, 1.5, count) / count,
    )


def solve(problem):
    state = proximal.begin(problem, np.zeros(SHAPE))
    return ORACLE.iterate(proximal.step, proximal.should_continue, problem, state)


@pytest.mark.parametrize("mu", [0.01, 0.1])
def test_the_optimum_is_an_independent_convex_solvers(mu):
    values, signs, weights = examples()
    planes, bias = [cvxpy.Variable(SHAPE[1:]) for _ in range(SHAPE[0])], cvxpy.Variable()
    outputs = (
        values.reshape(len(signs), -1) @ cvxpy.hstack([cvxpy.vec(p, order="C") for p in planes])
        + bias
    )
    loss = weights @ cvxpy.pos(1 - cvxpy.multiply(signs, outputs))
    best = cvxpy.Problem(cvxpy.Minimize(loss + mu * sum(map(cvxpy.normNuc, planes)))).solve(
        "CLARABEL"
    )

    problem = proximal.pose(
        values, signs, weights, mu, smoothing=1e-3, tolerance=1e-12, iterations=6000
    )
    last = solve(problem)
    point = last.point
    assert last.history[-1] == pytest.approx(best, rel=1e-3)
    direct = (values * point.filter).sum(axis=(1, 2, 3)) + proximal.uncentred_bias(problem, point)
    assert_allclose(point.outputs, direct, atol=1e-9)

    total = weights.sum()
    by_default = dpm.learn_low_rank_filter(values, signs, mu=mu / total, weights=weights)
    assert total * by_default.history[-1] == pytest.approx(best, rel=0.01)


def test_a_larger_mu_gives_a_lower_rank():
    filters = [solve(proximal.pose(*examples(), mu)).point.filter for mu in (0.001, 0.05, 0.2, 5)]
    ranks = [np.linalg.matrix_rank(each, tol=1e-8).sum() for each in filters]
    assert ranks[0] > ranks[1] > ranks[2] > ranks[3] == 0


@given(st.integers(0, 99), st.floats(0.05, 2))
def test_the_gradient_is_the_losss(seed, smoothing):
    problem = proximal.pose(*examples(20, seed), 0.1, smoothing=smoothing)
    outputs, direction = np.random.default_rng(seed).normal(0, 1.5, (2, 20))
    lower, upper = (
        proximal.smoothed_hinge(problem, outputs + h * direction)[0] for h in (-1e-7, 1e-7)
    )
    assert proximal.smoothed_hinge(problem, outputs)[1] @ direction == pytest.approx(
        (upper - lower) / 2e-7, abs=1e-6
    )


def test_it_is_written_against_the_array_api():
    objectives = []
    for xp in (np, array_api_strict):
        problem = proximal.pose(*map(xp.asarray, examples()), 0.05)
        state = proximal.begin(problem, xp.zeros(SHAPE))
        for _ in range(5):
            state = proximal.step(problem, state)
        assert to_host(proximal.should_continue(problem, state))
        objectives.append(float(state.history[-1]))
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-12)
