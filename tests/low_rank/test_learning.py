import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.backend import Backend
from lowrank_dpm.low_rank import LowRankFilter
from lowrank_dpm.support.errors import InputError
from tests.synthetic import planted_examples

EXAMPLES, LABELS = planted_examples(300)


def scores(examples, learned):
    return (examples * learned.filter).sum(axis=(1, 2, 3)) + learned.bias


@pytest.mark.parametrize("setting", [{"mu": 0.03}, {"rank": 1}, {"rank": 2}], ids=str)
def test_the_parts_of_the_result_describe_one_filter(setting):
    learned = dpm.learn_low_rank_filter(EXAMPLES, LABELS, **setting)
    assert (learned.filter.shape, learned.filter.dtype) == ((3, 4, 5), np.float32)
    assert_array_equal(learned.ranks, np.linalg.matrix_rank(learned.filter, 1e-4))
    planes, vertical, horizontal = learned.factors
    rebuilt = np.einsum("tp,ty,tx->pyx", np.eye(3)[planes], vertical, horizontal)
    assert_allclose(rebuilt, learned.filter, atol=1e-5)
    hinge = np.maximum(1 - LABELS * scores(EXAMPLES, learned), 0).mean()
    objective = hinge + learned.mu * np.linalg.svdvals(learned.filter).sum()
    assert learned.history[-1] == pytest.approx(objective, rel=1e-4)
    assert learned.converged and learned.history[-1] < 0.6 * learned.history[0]


@pytest.mark.parametrize(("rank", "terms"), [(0.1, 1), (2 / 3, 2), (1, 3), (2, 6), (3, 9)])
def test_a_rank_is_the_mean_over_the_planes(rank, terms):
    assert dpm.learn_low_rank_filter(EXAMPLES, LABELS, rank=rank).ranks.sum() == terms


@pytest.mark.parametrize(
    ("planes", "positives", "scale"), [(1, 0.5, 1), (3, 0.1, 1), (3, 0.5, 255), (3, 0.5, 1e-4)]
)
def test_a_planted_filter_is_found_whatever_the_scale_and_the_share_of_positives(
    planes, positives, scale
):
    examples, labels = planted_examples(3000, planes, positives)
    learned = dpm.learn_low_rank_filter(scale * examples[:1000], labels[:1000], rank=1)
    right = np.sign(scores(scale * examples[1000:], learned)) == labels[1000:]
    assert min(right[labels[1000:] == label].mean() for label in (1, -1)) > 0.75
    assert right.mean() > 0.93


def test_a_weight_counts_as_copies_do():
    counts = np.arange(len(LABELS)) % 3
    weighted = dpm.learn_low_rank_filter(EXAMPLES, LABELS, mu=0.03, weights=counts)
    copied = dpm.learn_low_rank_filter(EXAMPLES.repeat(counts, 0), LABELS.repeat(counts), mu=0.03)
    assert weighted.history[-1] == pytest.approx(copied.history[-1], rel=1e-3)


@pytest.mark.parametrize("rank", [1, np.inf])
def test_examples_that_tell_nothing_give_no_filter(rank):
    learned = dpm.learn_low_rank_filter(np.ones((4, 2, 3, 3)), [1, -1, -1, -1], rank=rank)
    assert learned.ranks.tolist() == [0, 0] and learned.bias < 0
    assert_allclose(dpm.apply_low_rank_filter(np.ones((2, 4, 3)), learned), [[learned.bias]] * 2)


def test_lists_other_libraries_and_other_backends_give_the_same():
    expected = dpm.learn_low_rank_filter(EXAMPLES, LABELS, mu=0.03)
    strict = [*map(array_api_strict.asarray, np.float64(EXAMPLES))]
    learned = dpm.learn_low_rank_filter(
        strict, LABELS.tolist(), mu=np.float64(0.03), backend=Backend(array_api_strict)
    )
    assert_allclose(learned.filter, expected.filter, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"examples": EXAMPLES[:, 0]}, r"not \(300, 4, 5\); for one plane"),
        ({"examples": EXAMPLES[:0]}, "planes, rows, columns"),
        ({"examples": EXAMPLES * np.nan}, "NaN"),
        ({"examples": np.float64(EXAMPLES) * 1e100}, "beyond"),
        ({"examples": EXAMPLES * 1j}, "real numbers"),
        ({"examples": [EXAMPLES[0], EXAMPLES[0, 1:]]}, "real numbers"),
        ({"labels": LABELS[1:]}, "300 examples, but labels"),
        ({"labels": LABELS > 0}, r"2 \* labels - 1"),
        ({"labels": abs(LABELS)}, "both a 1 and a -1"),
        ({"weights": LABELS > 0}, "both a 1 and a -1"),
        ({"weights": LABELS}, "0 or more"),
        ({"mu": 0.1}, "either rank or mu"),
        ({"rank": None}, "either rank or mu"),
        ({"rank": 0}, "rank must be"),
        ({"rank": None, "mu": -1}, "mu must be"),
        ({"iterations": 0}, "iterations must be"),
        ({"backend": "torch"}, "unknown backend"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        dpm.learn_low_rank_filter(**{"examples": EXAMPLES, "labels": LABELS, "rank": 1} | change)


@given(st.integers(0, 99), st.tuples(*[st.integers(1, 4)] * 3), st.tuples(*[st.integers(0, 3)] * 2))
def test_the_factors_score_each_window_as_the_filter_does(seed, shape, more):
    rng = np.random.default_rng(seed)
    weights = np.float32(rng.standard_normal(shape) * rng.integers(0, 2, (shape[0], 1, 1)))
    learned = LowRankFilter(weights, 0.5, 0, np.zeros(1), True)
    maps = rng.integers(0, 9, (2, shape[0], *np.add(shape[1:], more)), np.uint8)
    windows = sliding_window_view(maps, shape[1:], (2, 3))
    expected = np.einsum("npyxij,pij->nyx", windows, weights) + 0.5
    assert_allclose(dpm.apply_low_rank_filter(maps, learned), expected, atol=1e-3)
    device = array_api_strict.Device("device1")
    found = dpm.apply_low_rank_filter(array_api_strict.asarray(maps[0], device=device), learned)
    assert found.device == device
    host = found.to_device(array_api_strict.Device("CPU_DEVICE"))
    assert_allclose(np.from_dlpack(host), expected[0], atol=1e-3)


def test_a_map_that_is_too_small_or_has_its_planes_last():
    learned = dpm.learn_low_rank_filter(EXAMPLES, LABELS, rank=1)
    assert dpm.apply_low_rank_filter(np.ones((3, 2, 9)), learned).shape == (0, 5)
    with pytest.raises(InputError, match=r"not \(9, 9, 3\); put the planes first"):
        dpm.apply_low_rank_filter(np.ones((9, 9, 3)), learned)
    with pytest.raises(InputError, match="not LowRankFilter and ndarray"):
        dpm.apply_low_rank_filter(learned, EXAMPLES)
