"""Runs a portable search as one program, on one device and under fixed JAX settings.

JAX compiles a program for each combination of shapes, so lists have one of a few capacities. Loops
go over the chunks that are used, and change their lists in place.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.engine import Listed, Runner
from lowrank_dpm.engine.geometry import Cells, Maps, take
from lowrank_dpm.engine.runner import Tree
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.errors import UnavailableError
from lowrank_dpm_jax.lists import capacity_for, fill, loop, out_of_memory, slices, stored, written

CPU_WORKSPACE = 2**18
"""Values in the temporaries of one loop iteration: few enough to stay in a core's cache."""
ACCELERATOR_WORKSPACE = 2**25
"""Each iteration costs an accelerator several launches, so it takes few and large ones."""
CALLS_AT_ONCE = 4
"""Enough to keep a device busy. Further threads wait, so that memory does not grow with them."""

_LEAST_COST = 1024
"""Most lists of survivors are short, and a chunk costs as much when it is nearly empty."""
_NOWHERE = 2**31 - 1
_LOADED_IN = os.getpid()
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory")


def local_devices() -> list[Any]:
    try:
        return list(jax.local_devices())
    except (AssertionError, RuntimeError) as error:
        # JAX fails a bare assertion when it is told to use a GPU and sees none.
        cause = str(error) or "no such device is visible; check the driver and JAX_PLATFORMS"
        raise UnavailableError(f"JAX cannot start its platform: {cause}") from error


@cache
def _compiled(function: Callable[..., Any], **fixed: Hashable) -> Callable[..., Any]:
    return jax.jit(partial(function, **fixed), static_argnums=0)


def _chunk(listed: Listed, places: Array) -> tuple[Array, Any]:
    """The indices and the entries at some places of a list. What is stored past its end is lost."""
    indices = jnp.where(places < listed.size, take(listed.indices, places), _NOWHERE)
    return indices, jax.tree.map(lambda values: take(values, indices), listed.entries)


class JitRunner(Runner):
    """It uses JAX's default device, as that is at first use."""

    def __init__(self) -> None:
        super().__init__(jnp)
        self.turns = threading.Semaphore(CALLS_AT_ONCE)

    def __hash__(self) -> int:
        """Runners that would trace the same programs share them."""
        return hash((self.is_on_cpu, self.workspace))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and hash(other) == hash(self)

    @cached_property
    def device(self) -> Any:
        # This waits for real work because JAX claims most of a GPU's memory with its first array.
        with jax.ensure_compile_time_eval():
            return jax.device_put(np.int32(0)).device

    @property
    def is_on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    @property
    def workspace(self) -> int:
        return CPU_WORKSPACE if self.is_on_cpu else ACCELERATOR_WORKSPACE

    def capacity(self, needed: int, like: int) -> int:
        """It changes only with the pyramid's, for all but unusual models."""
        return capacity_for(needed, like)

    def place(self, tree: Tree) -> Tree:
        """Integers and floats become 32 bits wide."""
        with self.running():
            return jax.device_put(tree, self.device)

    def place_control(self, table: np.ndarray) -> Array:
        return self.place(table)

    def fetch(self, tree: Tree) -> Tree:
        with self.running():
            return jax.device_get(tree)

    def run(self, function: Callable[..., Tree], *arguments: Any, **fixed: Hashable) -> Tree:
        with self.running():
            return _compiled(function, **fixed)(self, *arguments)

    def repeat(self, step: Callable, times: int, state: Tree) -> tuple[Tree, Array]:
        def body(state: Tree, number: Array) -> tuple[Tree, Array]:
            state, counts = step(number, state)
            return state, jnp.asarray(counts)

        return lax.scan(body, state, jnp.arange(times))

    def fill(self, compute: Callable[[Array], Tree], count: Any, capacity: int, cost: int) -> Tree:
        return fill(compute, self.chunk_length(cost), capacity, (0, count))

    def listed(self, compute: Callable, count: Any, capacity: int, cost: int) -> Listed:
        entries = self.fill(compute, count, capacity, cost)
        return Listed(entries, jnp.int32(count), jnp.arange(capacity))

    def map(self, change: Callable, listed: Listed, cost: int, when: Any = True) -> Listed:
        def visit(places: Array, entries: Any) -> Any:
            indices, old = _chunk(listed._replace(entries=entries), places)
            return jax.tree.map(
                lambda values, old, new: values if new is old else written(values, indices, new),
                *(entries, old, change(old)),
            )

        return listed._replace(entries=self._over(visit, listed.entries, listed, cost, when))

    def filter(self, stays: Callable, listed: Listed, cost: int, when: Any = True) -> Listed:
        def visit(places: Array, kept: tuple[Array, Array]) -> tuple[Array, Array]:
            count, all_indices = kept
            indices, chunk = _chunk(listed._replace(indices=all_indices), places)
            mask = stays(chunk) & (places < listed.size)
            ends = count + jnp.cumsum(mask)
            return ends[-1], written(all_indices, jnp.where(mask, ends - 1, _NOWHERE), indices)

        start = jnp.where(when, 0, listed.size), listed.indices
        return Listed(listed.entries, *self._over(visit, start, listed, cost, when))

    def extend(self, listed: Listed, convert: Callable, more: Listed, cost: int) -> Listed:
        def visit(places: Array, entries: Any) -> Any:
            return written(entries, listed.size + places, convert(_chunk(more, places)[1]))

        return Listed(self._over(visit, listed.entries, more, cost), listed.size + more.size)

    def spread(self, numbered: Callable, listed: Listed, length: int, when: Any) -> Array:
        def visit(places: Array, spread: Array) -> Array:
            numbers, values = numbered(_chunk(listed, places)[1])
            return written(spread, jnp.where(places < listed.size, numbers, _NOWHERE), values)

        return self._over(visit, jnp.full(length, -jnp.inf), listed, 1, when)

    def patches(self, maps: Maps, corners: Cells, shape: tuple[int, int]) -> Array:
        start, top, bottom, left, right = maps.grids.entries(corners.grids[..., None])
        rows, first = corners.rows[..., None] + jnp.arange(shape[0]), corners.columns[..., None]
        channels = maps.values.shape[1]
        starts = (start + (rows - top) * (right - left) + first - left) * channels
        values = slices(maps.values.ravel(), starts, shape[1] * channels)
        columns = first + np.arange(shape[1]).repeat(channels)
        in_rows, in_columns = (rows >= top) & (rows < bottom), (columns >= left) & (columns < right)
        values = jnp.where(in_rows[..., None] & in_columns[..., None, :], values, 0)
        return values.reshape(*rows.shape, shape[1], channels)

    def stored(self, tree: Tree) -> Tree:
        return stored(tree)

    def small_integers(self, values: Array) -> Array:
        return values.astype(jnp.int8)

    def product(self, left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, preferred_element_type=jnp.int32).astype(jnp.float32)

    def _over(
        self, visit: Callable, state: Tree, listed: Listed, cost: int, when: Any = True
    ) -> Tree:
        length = min(self.chunk_length(max(cost, _LEAST_COST)), len(listed.indices))
        return loop(visit, state, length, (0, jnp.where(when, listed.size, 0)))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds all use of the device. The settings are the thread's, and are put back."""
        if os.getpid() != _LOADED_IN:
            raise UnavailableError(
                "JAX would hang in a forked process: start workers with "
                "multiprocessing.get_context('spawn'), or use the numpy backend"
            )
        try:
            with (
                # By default a GPU rounds the factors of a float32 product to 10 bits.
                jax.default_matmul_precision("highest"),
                jax.enable_x64(False),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
            ):
                yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
                raise out_of_memory(str(error).splitlines()[0]) from error
            raise
