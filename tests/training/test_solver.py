import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from lowrank_dpm.training.svm.components import blank_component
from lowrank_dpm.training.svm.examples import (
    BYTE_SCALE,
    KEY_WIDTH,
    Weights,
    as_bytes,
    make_examples,
    no_examples,
    weights_of,
)
from lowrank_dpm.training.svm.mixture import Learner, drop_easy_negatives, optimise
from lowrank_dpm.training.svm.solver import solve


def two_classes(seed, count, features, geometry=3, apart=0.1):
    rng = np.random.default_rng(seed)
    signs = np.where(np.arange(count) % 3, -1.0, 1.0)
    cells = rng.uniform(0.3, 0.7, (count, features)) + apart * signs[:, None] * rng.random(features)
    keys = np.arange(count)[:, None] * np.ones(KEY_WIDTH)
    examples = make_examples(as_bytes(cells), rng.normal(0, 1, (count, geometry)), keys, 1)
    return examples._replace(costs=signs * rng.uniform(0.5, 2, count))


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), c=st.sampled_from([0.03, 0.3, 3]))
def test_the_optimum_is_that_of_a_general_solver(seed, c):
    examples, lowest = two_classes(seed, 24, 6), np.array([0.2, -np.inf, 0.01])
    features = np.column_stack([examples.cells / BYTE_SCALE, examples.geometry, np.ones(24)])
    signed, limits = features * np.sign(examples.costs)[:, None], c * np.abs(examples.costs)
    best = optimize.minimize(
        lambda x: x[:9] @ x[:9] / 2 + limits @ x[10:],
        np.ones(34),
        jac=lambda x: np.concatenate([x[:9], [0], limits]),
        method="SLSQP",
        bounds=optimize.Bounds(np.concatenate([[-np.inf] * 6, lowest, [-np.inf], np.zeros(24)])),
        constraints=optimize.LinearConstraint(np.hstack([signed, np.eye(24)]), 1),
        options={"ftol": 1e-9, "maxiter": 500},
    )

    start = Weights(np.zeros(6), np.zeros(3), 0)
    weights, _, scores = solve(examples, c, lowest, start, 1e-3)
    flat = np.concatenate([weights.cells, weights.geometry, [weights.bias]])
    objective = flat[:9] @ flat[:9] / 2 + limits @ np.maximum(1 - signed @ flat, 0)
    assert (weights.geometry >= lowest).all()
    assert objective == pytest.approx(best.fun, rel=3e-3)
    np.testing.assert_allclose(scores, features @ flat, atol=1e-4)


def learner_of(examples):
    return Learner(blank_component((1, 1)), examples, 0, 0.5)


def test_a_component_with_few_objects_ends_with_as_large_a_norm():
    learners = [learner_of(two_classes(0, count, 32, 1)) for count in (90, 45)]
    for _ in range(3):
        optimise(learners, 0.01, 0, 1e-3, 1)
    large, small = (weights_of(each.component, each.features).norm for each in learners)
    assert small == pytest.approx(large, rel=0.05)
    assert learners[1].share < 0.4 and learners[0].share + learners[1].share == pytest.approx(1)


def test_a_negative_found_again_replaces_the_cached_one_and_inherits_its_dual():
    old = two_classes(0, 6, 32, 1)._replace(duals=np.arange(6.0))
    again = two_classes(1, 8, 32, 1).where(np.array([4, 7]))
    learner = learner_of(old)
    learner.add_negatives([again, no_examples(learner.component)])
    assert learner.examples.images.tolist() == [0, 1, 2, 3, 5, 4, 7]
    assert learner.examples.duals.tolist() == [0, 1, 2, 3, 5, 4, 0]
    np.testing.assert_array_equal(learner.examples.cells[-2:], again.cells)


def test_a_full_cache_keeps_its_positives_and_the_hardest_negatives():
    learner = learner_of(two_classes(0, 6, 32, 1))
    drop_easy_negatives(learner, np.array([-5, -0.9, -1.0, -5, -2, 0.3]), most=2)
    assert learner.examples.images.tolist() == [0, 1, 3, 5]
