"""The loops and lists of every runner, against plain Python."""

from typing import NamedTuple

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.backend import get_backend
from lowrank_dpm.engine import Listed, Runner
from lowrank_dpm.engine.geometry import take

CAPACITY, ROOM = 700, 64
COST = 2**12
"""So high that a list has several chunks."""


class Entry(NamedTuple):
    number: object
    value: object


@pytest.fixture(scope="module", params=["strict", "jax"])
def runner(request):
    if request.param == "strict":
        return Runner(array_api_strict)
    pytest.importorskip("jax", reason="needs the 'jax' extra")
    return get_backend("jax").runner


def thin_twice(runner, values, count, limits):
    """Two rounds of adding 1 and keeping what is over a limit. A limit of 0 is not applied."""

    def step(number, listed):
        limit = limits[number]
        listed = runner.map(lambda each: each._replace(value=each.value + 1), listed, COST)
        listed = runner.filter(lambda each: each.value > limit, listed, COST, when=limit > 0)
        return listed, listed.size

    listed = runner.listed(lambda at: Entry(at, take(values, at)), count, CAPACITY, COST)
    listed, counts = runner.repeat(step, 2, listed)
    kept = Listed(Entry(runner.xp.arange(ROOM), values[:ROOM]), 1)
    kept = runner.extend(kept, lambda each: each, listed, COST)
    return kept, counts, runner.spread(tuple, listed, CAPACITY, when=True)


@given(st.integers(0, CAPACITY), st.lists(st.integers(0, 12), min_size=2, max_size=2))
def test_lists_keep_their_order_and_count_what_does_not_fit(runner, count, limits):
    values = np.random.default_rng(count).integers(10, size=CAPACITY).astype(np.float32)
    placed = *runner.place((values, np.int64(count))), runner.place_control(np.array(limits))
    (kept, size, _), counts, spread = runner.fetch(runner.run(thin_twice, *placed))

    expected, sizes = dict(enumerate(values[:count].tolist())), []
    for limit in limits:
        expected = {number: value + 1 for number, value in expected.items() if value + 1 > limit}
        sizes.append(len(expected))
    assert (counts.tolist(), size) == (sizes, 1 + len(expected))
    assert list(zip(*kept, strict=True))[:size][:ROOM] == [(0, values[0]), *expected.items()][:ROOM]
    if expected:
        assert spread.tolist() == [expected.get(number, -np.inf) for number in range(CAPACITY)]
