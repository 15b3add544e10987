import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from tests.synthetic import planted_examples

pytestmark = pytest.mark.slow


def test_all_the_runs_for_any_rank_or_count_share_one_loop(backend, compiled):
    for count, setting in [(150, {"mu": 0.05}), (431, {"rank": 1}), (1024, {"rank": 2})]:
        ours, expected = (
            dpm.learn_low_rank_filter(*planted_examples(count), backend=each, **setting)
            for each in (backend, "numpy")
        )
        assert ours.converged and len(ours.history) > 5
        assert_array_equal(ours.ranks, expected.ranks)
        assert_allclose(ours.history[-1], expected.history[-1], rtol=1e-3)
        assert_allclose(ours.history[:5], expected.history[:5], rtol=1e-2)
    assert len(compiled) <= 1


def test_the_limit_on_iterations_holds(backend):
    examples, labels = map(jnp.asarray, planted_examples(150))
    learned = dpm.learn_low_rank_filter(examples, labels, mu=0.05, backend=backend, iterations=3)
    assert len(learned.history) == 3 and not learned.converged


def test_factors_are_applied_under_jit_and_vmap():
    examples, labels = planted_examples(150)
    learned = dpm.learn_low_rank_filter(examples, labels, rank=1)
    maps = examples.reshape(5, 3, 12, 50)
    apply = jax.jit(jax.vmap(lambda each: dpm.apply_low_rank_filter(each, learned)))
    assert_allclose(apply(maps), dpm.apply_low_rank_filter(maps, learned), atol=1e-4)
