import numpy as np
import pytest
from numpy.testing import assert_allclose

from lowrank_dpm.engine.geometry import padded
from lowrank_dpm.training.cascade.low_rank import proximal
from tests.engines import (
    ORACLE,
)

pytestmark = pytest.mark.slow


def solve(backend, count, mu, **settings):
    rng = np.random.default_rng(count)
    signs = rng.choice(np.float32([-1, 1]), count)
    pattern = rng.standard_normal((3, 4, 1)) * rng.standard_normal((3, 1, 5))
    examples = rng.standard_normal((count, 3, 4, 5)) + 0.2 * signs[:, None, None, None] * pattern
    weights, length = np.full(count, 1 / count, np.float32), backend.capacity(count)
    examples, signs, weights = (padded(each, length) for each in (examples, signs, weights))
    problem = proximal.pose(np.float32(examples), signs, weights, mu, **settings)
    start = proximal.begin(problem, np.zeros((3, 4, 5), np.float32))
    end = backend.iterate(proximal.step, proximal.should_continue, problem, start)
    return end, proximal.true_objective(problem, end.point)


def test_rounds_of_mining_share_one_loop_and_reach_the_portable_objective(backend, compiled):
    for count, mu in [(150, 0.05), (431, 0.02), (1024, 0.1)]:
        (end, objective), (expected, wanted) = (solve(b, count, mu) for b in (backend, ORACLE))
        assert 5 < end.iteration < 1000
        assert_allclose(objective, wanted, rtol=1e-4)
        assert_allclose(end.point.outputs[:count], expected.point.outputs, atol=1e-2)
    assert len(compiled) <= 1


def test_the_limit_on_iterations_holds(backend):
    end, _ = solve(backend, 150, 0.05, iterations=3)
    assert end.iteration == 3
