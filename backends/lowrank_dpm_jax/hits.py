"""Bringing the hypotheses that scored over the threshold to the host."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model
from lowrank_dpm.search.hits import Hits, most_parts
from lowrank_dpm.search.scan import Scan
from lowrank_dpm_jax.deformation import Parts
from lowrank_dpm_jax.grids import take
from lowrank_dpm_jax.layout import Roots, ScanLayout

FIRST_CAPACITY = 2048
GROWTH = 8
"""Every capacity is a program to compile, so they are far apart."""


class Candidates(NamedTuple):
    """A list of fixed capacity.

    Attributes:
        count: The hypotheses over the threshold, which may be more than the list holds.
        at: The first of them.
        scores: (capacity,).
        placements: (capacity, slots, 2).
    """

    count: Array
    at: Roots
    scores: Array
    placements: Array


def as_float32(threshold: float) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(threshold)


def append(listed: Array, count: Array, numbers: Array, wanted: Array) -> tuple[Array, Array]:
    """Add the wanted numbers to a list. The count goes on when the list is full."""
    ends = count + jnp.cumsum(wanted)
    places = jnp.where(wanted, ends - 1, len(listed))
    return listed.at[places].set(numbers, mode="drop"), ends[-1]


def candidates(
    scores: Array,
    threshold: Array,
    shifts: Callable[[Array, Roots, Array], Array],
    parts: Parts,
    layout: ScanLayout,
    capacity: int,
) -> Candidates:
    """List the numbers whose score is over the threshold; `shifts` gets them, and the slots."""
    listed, count = append(
        jnp.zeros(capacity, jnp.int32), 0, jnp.arange(len(scores)), scores > threshold
    )
    at, slots = layout.decode(listed)[0], jnp.arange(parts.present.shape[1])
    each = Roots(*(values[:, None] for values in at))
    rests = jnp.stack(parts.rests(each, slots)[1:], axis=2)
    placements = rests + shifts(listed[:, None], each, slots)
    present = take(parts.present, at.components)[..., None]
    return Candidates(count, at, take(scores, listed), jnp.where(present, placements, 0))


def fetch_hits(collect: Callable[[int], Candidates], model: Model, scan: Scan) -> Hits:
    """Run `collect(capacity)`, and again with a list that is long enough if that overflowed."""
    capacity = FIRST_CAPACITY
    found = jax.device_get(collect(capacity))
    if found.count > capacity:
        while capacity < found.count:
            capacity *= GROWTH
        found = jax.device_get(collect(capacity))
    components, scales, rows, columns = (each[: found.count].astype(np.int64) for each in found.at)
    scores = found.scores[: found.count].copy()
    placements = found.placements[: found.count, : most_parts(model)].copy()
    return Hits(scan.steps[scales], rows, columns, components, scores, placements)
