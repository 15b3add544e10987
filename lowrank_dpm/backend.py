"""What a backend is, and the table that finds one by name."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, ClassVar, TypeVar

import numpy as np
from array_api_compat import array_namespace, is_jax_array, is_torch_array

from lowrank_dpm.boxes.nms import suppressors, voted
from lowrank_dpm.engine import Engine, PortableEngine, Pyramid, SearchOptions
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm.engine.pyramid import build_pyramid
from lowrank_dpm.images import ImageSource, as_image
from lowrank_dpm.model import Features, Model
from lowrank_dpm.selection import BoxMaker, BoxSelector
from lowrank_dpm.support.arrays import Array, Namespace, map_arrays, to_host
from lowrank_dpm.support.errors import InputError, MissingExtraError, UnavailableError
from lowrank_dpm.support.extras import import_extra

State = TypeVar("State")

_BACKENDS: dict[str, tuple[str, tuple[str, str, str] | None]] = {
    "numpy": ("lowrank_dpm_numpy", None),
    "cupy": ("lowrank_dpm_cupy", ("cupy", "cuda12", "the cupy backend")),
    "jax": ("lowrank_dpm_jax", ("jax", "jax", "the jax backend")),
}
"""For each name, the package whose `create_backend()` makes it, and what it needs of an extra."""


class Backend:
    """An array namespace, and all that runs on it without a model.

    This class runs the portable code on any namespace. A tuned backend replaces the parts that
    matter with faster ones that give the same answers.

    To replace a part, override these:

    - How the portable searches are run, for example to compile them: `PortableEngine.runner`.
    - The features: `build_pyramid`. With a layout of your own, supply the searches too.
    - The searches: `Engine.exact_search` and `cascade_search`. Each gives a function from a
      pyramid, a scan and a threshold to candidates; a cascade's also has `trace`, for calibration.
    - The features of small regions or of tiles: `Engine.search_passes`; or a whole round,
      `first_round` and `refined`.
    - Box prediction and NMS: `box_maker` and `suppressors`. To keep candidates on a device,
      `Engine.search` may return anything that `box_selector` takes.
    - Batches: `Engine.search_many`, `works_in_batches` and `hold`; and for the box refiner,
      `hog_many` and `suppressors_many`.
    - The low-rank solver's loop: `iterate` and `capacity`.

    Attributes:
        engine: Searches images.
        box_maker: Predicts the boxes of one model's candidates.
        box_selector: Turns the result of a search into detections.
        works_in_batches: Whether `detect_many` gives the engine many images at once, rather than
            one to each thread.
    """

    engine: ClassVar[type[Engine]] = PortableEngine
    box_maker: ClassVar[type[BoxMaker]] = BoxMaker
    box_selector: ClassVar[type[BoxSelector]] = BoxSelector
    works_in_batches: ClassVar[bool] = False

    def __init__(self, xp: Namespace) -> None:
        # PyTorch's own namespace departs from the standard, and array-api-compat mends that.
        self.xp = xp if hasattr(xp, "__array_api_version__") else array_namespace(xp.empty(0))

    def compile(
        self,
        models: Sequence[Model],
        options: SearchOptions | None = None,
        thresholds: Sequence[float] = (),
    ) -> Engine:
        """Lay out the models' filters, once. By default the thresholds are the options'."""
        options = options or SearchOptions()
        return self.engine(
            self, models, options, thresholds or [*map(options.threshold_for, models)]
        )

    def read(self, image: ImageSource) -> Array:
        """An image for `hog`."""
        return as_image(image)

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> Pyramid:
        return build_pyramid(self.upload(pixels), plan)

    def halved(self, pixels: Array) -> Array:
        """The rounded mean of each square of four pixels. An odd last row or column is doubled."""
        xp, sums = self.xp, self.upload(pixels)
        if sums.shape[0] % 2:
            sums = xp.concat([sums, sums[-1:, ...]])
        sums = xp.astype(sums[0::2, ...], xp.uint16) + sums[1::2, ...]
        if sums.shape[1] % 2:
            sums = xp.concat([sums, sums[:, -1:, :]], axis=1)
        return xp.astype((sums[:, 0::2, :] + sums[:, 1::2, :] + 2) >> 2, xp.uint8)

    def upload(self, pixels: Array) -> Array:
        """An image on the device, in any form that `build_pyramid` takes."""
        if not isinstance(pixels, type(empty := self.xp.empty(0))):
            return self.xp.asarray(to_host(pixels))
        # The filters are on the default device, and PyTorch computes across no two.
        return pixels.to(empty.device) if is_torch_array(pixels) else pixels

    def hog(self, pixels: Array, cell_size: int, features: Features = Features.HOG) -> Array:
        plan = one_level(tuple(pixels.shape[:2]), Level(0, cell_size, features))
        return self.build_pyramid(pixels, plan).levels()[0]

    def hog_many(self, crops: np.ndarray, cell_size: int, features: Features) -> np.ndarray:
        """The features of a stack of small images, from the host to the host."""
        return np.stack([to_host(self.hog(crop, cell_size, features)) for crop in crops])

    def suppressors_many(
        self, lists: Sequence[np.ndarray], overlaps: Sequence[float]
    ) -> list[np.ndarray]:
        return list(map(self.suppressors, lists, overlaps))

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return suppressors(sorted_boxes, overlap)

    def nms(
        self, sorted_boxes: np.ndarray, overlap: float, voting_scores: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices that NMS keeps, and their boxes, which are voted on if scores are given."""
        best = self.suppressors(sorted_boxes, overlap)
        kept = np.flatnonzero(best == np.arange(len(best)))
        if voting_scores is not None:
            sorted_boxes = voted(sorted_boxes, voting_scores, best)
        return kept, sorted_boxes[kept]

    def hold(self, pixels: Array) -> Array:
        """An image that any thread may read, and that stays when its source reuses its buffer."""
        return pixels if is_jax_array(pixels) else np.array(to_host(pixels))

    def capacity(self, examples: int) -> int:
        """How many examples a solver should be given, the extra ones having no weight."""
        return examples

    def iterate(
        self,
        step: Callable[[Any, State], State],
        should_continue: Callable[[Any, State], Array],
        problem: Any,
        state: State,
    ) -> State:
        """Run a solver whose problem and state are named tuples of host arrays and numbers."""
        problem, state = (map_arrays(self.xp.asarray, values) for values in (problem, state))
        while should_continue(problem, state):
            state = step(problem, state)
        return map_arrays(to_host, state)

    def devices(self) -> list[str]:
        """A description of each device that this backend can use."""
        return ["CPU"]

    def __getstate__(self) -> dict[str, Any]:
        """A module cannot be pickled, but its name can."""
        return vars(self) | {"xp": self.xp.__name__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, xp=import_module(state["xp"]))


@lru_cache(maxsize=32)
def one_level(image_shape: tuple[int, int], level: Level) -> PyramidPlan:
    """Crops come in few sizes, and planning one takes as long as its features do."""
    return PyramidPlan(image_shape, [level], 1)


def get_backend(backend: str | Backend) -> Backend:
    """The backend of this name, imported on first use; a `Backend` is returned as it is."""
    if isinstance(backend, Backend):
        return backend
    if backend not in _BACKENDS:
        raise InputError(f"unknown backend {backend!r}: choose from {', '.join(_BACKENDS)}")
    package, extra = _BACKENDS[backend]
    if extra is not None:
        import_extra(*extra)
    return import_module(package).create_backend()


def backend_problems() -> dict[str, str | None]:
    """For each backend, why it cannot be used here, or None if it can."""
    problems: dict[str, str | None] = dict.fromkeys(_BACKENDS)
    for name in _BACKENDS:
        try:
            get_backend(name)
        except (MissingExtraError, UnavailableError) as error:
            problems[name] = str(error)
    return problems


def available_backends() -> list[str]:
    """The names of the backends that are usable on this machine."""
    return [name for name, problem in backend_problems().items() if problem is None]
