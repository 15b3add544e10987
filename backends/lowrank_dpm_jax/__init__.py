"""The JAX backend: the portable searches as compiled programs, on a pyramid of its own.

A round of a search is one program for each model. The host waits for the candidates of each round
and for the box refiner's features, so at most three times for a model and an image. It waits once
more for each further million cells, and if over 4,096 candidates make a search run again. An image
that is already on the device costs up to three more waits, to see if it is grey and to crop it.
Candidates become boxes on the host, where they are needed to seed the second round, and where
float64 settles overlaps at the limit of NMS as the other backends do.

Resizing and HOG are JAX's own, because the portable ones would be compiled for every level's shape.
Weights, thresholds and the places of levels are arguments. The pyramid is compiled again for
another size class, or a cell size other than 4 and 8. The search is compiled again for another size
class, largest root, number of components, shape, number or reach of the parts, for "flex3d", and
for more candidates. For `person` the first class goes up to 800x600 pixels and the second to
1920x1080; each later one is twice the last. Their lists take 65 and 260 MB, and up to four sets are
kept until a detector is dropped.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from weakref import finalize

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.backend import Backend
from lowrank_dpm.detector.levels import Levels
from lowrank_dpm.engine import FlatPyramid, PortableEngine, SearchResult
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm.images import ImageSource, as_image
from lowrank_dpm.images.normalizing import array_size
from lowrank_dpm.model import Features
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_jax.lists import capacity_for
from lowrank_dpm_jax.pyramid import DeviceImage, PyramidBuilder, free_idle_lists
from lowrank_dpm_jax.runner import JitRunner, local_devices

_FEWEST_EXAMPLES = 1024

# JAX looks inside a list, but not inside a subclass of it.
jax.tree_util.register_pytree_node(
    Levels,
    lambda levels: (list(levels), (levels.scales, levels.cell_sizes)),
    lambda layout, levels: Levels(levels, *layout),
)


class JaxEngine(PortableEngine):
    def __init__(self, *arguments: Any) -> None:
        finalize(self, free_idle_lists)
        super().__init__(*arguments)

    @cached_property
    def runner(self) -> JitRunner:
        return self.backend.runner

    def search(self, pixels: Array) -> SearchResult:
        with self.runner.turns:
            return super().search(pixels)

    def lent_pyramid(self, pixels: Array, plan: PyramidPlan, wanted: Any) -> Any:
        return self.backend.pyramids.lent(pixels, plan, wanted)


@jax.jit(static_argnums=(0, 1))
def _loop(step: Callable, should_continue: Callable, problem: Any, state: Any) -> Any:
    return lax.while_loop(partial(should_continue, problem), partial(step, problem), state)


@jax.jit
def _halved(pixels: Array) -> Array:
    return Backend(jnp).halved(pixels)


def _read_on_host(image: Array) -> np.ndarray:
    return as_image(np.asarray(image))


class JaxBackend(Backend):
    """It does not heed `threads`: XLA has one pool for the process, which is not ours to size."""

    engine = JaxEngine

    def __init__(self) -> None:
        super().__init__(jnp)
        self.runner = JitRunner()
        self.pyramids = PyramidBuilder(self.runner)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_backend, ()

    def upload(self, pixels: Array) -> DeviceImage:
        return self.pyramids.upload(pixels)

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> FlatPyramid:
        return self.pyramids(pixels, plan)

    def read(self, image: ImageSource) -> Array:
        """Which value means white depends on the values, so traced ones visit the host for that."""
        if isinstance(image, jax.core.Tracer):
            rgb = jax.ShapeDtypeStruct((*array_size(image), 3), jnp.uint8)
            if image.dtype != jnp.uint8 or image.shape[2:] in ((2,), (4,)):
                return jax.pure_callback(_read_on_host, rgb, image, vmap_method="sequential")
        return super().read(image)

    def halved(self, pixels: Array) -> Array:
        """JAX would compile a program for each shape, so an image on the host is halved there."""
        return _halved(pixels) if isinstance(pixels, jax.Array) else Backend(np).halved(pixels)

    def hog(self, pixels: Array, cell_size: int, features: Features = Features.HOG) -> Array:
        return self.pyramids.of_image(pixels, Level(0, cell_size, features))

    def hog_many(self, crops: np.ndarray, cell_size: int, features: Features) -> np.ndarray:
        return self.pyramids.of_crops(crops, Level(0, cell_size, features))

    def capacity(self, examples: int) -> int:
        """Mining gives every round another number of examples, and each would be a program."""
        return capacity_for(examples, _FEWEST_EXAMPLES)

    def iterate(self, step: Any, should_continue: Any, problem: Any, state: Any) -> Any:
        """One compiled loop. The solver's gradients are its own: there is no autodiff."""
        with self.runner.running():
            return jax.device_get(
                _loop(step, should_continue, *self.runner.place((problem, state)))
            )

    def devices(self) -> list[str]:
        return [f"{device.device_kind} ({device})" for device in local_devices()]


def create_backend() -> Backend:
    local_devices()
    return JaxBackend()
