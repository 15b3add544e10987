"""Lists of fixed capacity, and loops over the part of them that is used."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from lowrank_dpm.support.arrays import Array

State = TypeVar("State")
Span = tuple[Array | int, Array | int]
"""The first index and the end."""

_LONGEST_LIST = 2**31 - 1

stored = lax.optimization_barrier
"""Has an array computed once and stored. XLA might otherwise compute it anew for each reader."""


def out_of_memory(cause: object) -> MemoryError:
    return MemoryError(
        "the JAX device has too little free memory for this image: shrink it, raise min_size, "
        f"lower threads, or stop other programs that use the device ({cause})"
    )


def indexable(length: int) -> int:
    if length > _LONGEST_LIST:
        raise out_of_memory(f"a list of {length} entries cannot be indexed with 32 bits")
    return length


def capacity_for(needed: int, usual: int) -> int:
    """The usual capacity, doubled until it is enough."""
    capacity = usual
    while capacity < needed:
        capacity *= 2
    return indexable(capacity)


def slices(values: Array, starts: Array, length: int) -> Array:
    """So many values of a flat list from each start. XLA copies these far faster than single ones.

    A slice that passes an end of the list is moved inside it, so lists have a margin at each end.
    """
    axes = lax.GatherDimensionNumbers((starts.ndim,), (), (0,))
    return lax.gather(values, starts[..., None], axes, (length,), mode="clip")


def written(lists: State, indices: Array, entries: State) -> State:
    """The lists with these entries. Those whose index is past the end are dropped."""
    return jax.tree.map(
        lambda values, new: values.at[indices].set(new, mode="drop", wrap_negative_indices=False),
        lists,
        entries,
    )


def loop(visit: Callable[[Array, State], State], state: State, length: int, span: Span) -> State:
    """Fold `visit(indices, state)` over chunks of consecutive indices. The last may overrun."""
    first, end = (jnp.int32(each) for each in span)

    def body(chunk: Array, state: State) -> State:
        return visit(first + chunk * length + jnp.arange(length), state)

    return lax.fori_loop(0, lax.div(end - first + (length - 1), length), body, state)


def fill(
    compute: Callable[[Array], Any], length: int, capacity: int, span: Span, into: Any = None
) -> Any:
    """Lists that hold `compute(indices)` within the span, and what they held or zeros elsewhere."""
    compute, length = jax.jit(compute), min(length, capacity)
    if into is None:
        chunk = jax.eval_shape(compute, jax.ShapeDtypeStruct((length,), jnp.int32))
        for each in jax.tree.leaves(chunk):
            indexable(capacity * each.size // length)
        into = jax.tree.map(lambda each: jnp.zeros((capacity, *each.shape[1:]), each.dtype), chunk)
    return loop(lambda at, lists: written(lists, at, compute(at)), into, length, span)
