"""The JAX backend: a few compiled programs for each size class of picture, on JAX's device."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm import boxes
from lowrank_dpm.arrays import Array, to_host
from lowrank_dpm.backend import Backend, Search, TracingSearch
from lowrank_dpm.features.pyramid import Level, Pyramid, PyramidPlan
from lowrank_dpm.model import Model
from lowrank_dpm_jax.cascade import CascadeSearch
from lowrank_dpm_jax.exact import ExactSearch
from lowrank_dpm_jax.pyramid import PyramidBuilder
from lowrank_dpm_jax.runtime import Runtime, local_devices


class JaxBackend(Backend):
    """Its searches take only its own pyramids."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(jnp)
        self._runtime, self._build_pyramid = runtime, PyramidBuilder(runtime)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_backend, (1,)

    def devices(self) -> list[str]:
        return [f"{device.device_kind} ({device})" for device in local_devices()]

    def asarray(self, array: Array) -> Array:
        with self._runtime.running():
            return self._runtime.put(_jax_or_host(array))

    def hog(self, image: Array, cell_size: int) -> Array:
        return self.pyramid(image, PyramidPlan(image.shape[:2], [Level(0, cell_size)], 1))[0]

    def pyramid(self, image: Array, plan: PyramidPlan) -> Pyramid:
        return self._build_pyramid(_jax_or_host(image), plan)

    def exact_search(self, model: Model) -> Search:
        return cast(Search, ExactSearch(model, self._runtime))

    def cascade_search(self, model: Model, search: str) -> TracingSearch:
        return cast(TracingSearch, CascadeSearch(model, search, self._runtime))

    def suppress(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        # The boxes are few, already on the host, and of 64 bits, which JAX would round.
        return boxes.suppress(sorted_boxes, overlap)

    def iterate(self, step: Any, should_continue: Any, problem: Any, state: Any) -> Any:
        # Detection does not need the calibration package, so it is not imported before this.
        from lowrank_dpm_jax.solver import iterate

        return iterate(step, should_continue, problem, state, self._runtime)


def _jax_or_host(array: Array) -> Array:
    return array if isinstance(array, jax.Array) else to_host(array)


def create_backend(threads: int) -> Backend:
    """`threads` is not used: XLA has one pool for the process, which is not ours to size."""
    local_devices()
    return JaxBackend(Runtime())
