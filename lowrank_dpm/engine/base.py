"""The boundary between the library and its backends."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from array_api_compat import is_jax_array

from lowrank_dpm.engine.boxes import BoxMaker, suppressors, voted
from lowrank_dpm.engine.candidates import Candidates, Trace
from lowrank_dpm.engine.detections import Detections, Survivors
from lowrank_dpm.engine.features.grey import is_grey
from lowrank_dpm.engine.finishing import CROP_CELL, refined, without_rivals
from lowrank_dpm.engine.geometry import (
    Cells,
    Hypotheses,
    Level,
    Maps,
    Pass,
    PyramidPlan,
    Scan,
    Scanner,
    lay_out,
    plan_passes,
)
from lowrank_dpm.engine.options import COARSE_TO_FINE, SearchOptions
from lowrank_dpm.engine.refinement import Refinement, plan_round
from lowrank_dpm.engine.rescoring import rescored, with_usable_contexts
from lowrank_dpm.model import CASCADES, PADDING_CELL, Model
from lowrank_dpm.parallel.threads import map_ahead, map_all, usable_cores
from lowrank_dpm.support.arrays import Array, map_arrays, to_host

State = TypeVar("State")
Found: TypeAlias = tuple[Candidates, Survivors | None]
Pending: TypeAlias = Array | Exception | Callable[[], Array | Exception]
"""Pixels; or why there are none; or a function that gives either, and that any thread may call."""

_SMALL_IMAGE = 1_500_000
"""`detect_many` gives images up to this many pixels a thread each. Larger ones take turns on all
the threads, so that memory does not multiply."""


class Pyramid(Protocol):
    """An engine's features of one image, in whatever layout suits its searches."""

    def levels(self) -> list[Array]:
        """A copy of each level of the plan, as (rows, columns, channels) arrays of the backend."""

    def on_host(self) -> Maps:
        """The cells less the padding cell, with a grid for each level."""


Own = TypeVar("Own", bound=Pyramid)
Given = TypeVar("Given", contravariant=True)


class Search(Protocol[Given]):
    """One model's filters, laid out for an engine. It keeps nothing about any image."""

    def __call__(self, pyramid: Given, scan: Scan, threshold: float) -> Found:
        """The hypotheses that score strictly over the threshold, and a cascade's counts."""


class TracingSearch(Search[Given], Protocol[Given]):
    def trace(self, pyramid: Given, scan: Scan, component: int, at: Hypotheses) -> Trace:
        """What each stage adds to the scores of at least one hypothesis."""


class ModelSearch(NamedTuple):
    """A search, and the threshold to run it at."""

    run: Search
    threshold: float


class Rounds(NamedTuple):
    """A model's first search; and for coarse-to-fine, the second one and where it goes."""

    first: ModelSearch
    refining: ModelSearch
    refinement: Refinement


@dataclass(frozen=True)
class PreparedImage(Generic[Own]):
    """An image that an engine has made ready for several questions about one of its models."""

    shape: tuple[int, int]
    scan: Scan
    _pyramid: Own
    model: int = 0

    @cached_property
    def _cells(self) -> Maps:
        return self._pyramid.on_host()


class Engine(ABC, Generic[Own]):
    """Models made ready for one backend. It is immutable, so threads may share it.

    Images are (rows, columns, 3) uint8 arrays of any library. All that comes back is on the host,
    apart from what `hog` and `levels` give.

    Attributes:
        searches: The name of the search that each model gets.
        scanners: Where each is tried.
        boxes: What turns each one's candidates into boxes.
    """

    box_maker = BoxMaker

    def __init__(self, backend: Any, models: Sequence[Model], options: SearchOptions) -> None:
        models = with_usable_contexts(models)
        self.backend, self.models, self.options = backend, models, options
        self.threads = options.threads or usable_cores()
        self._for_grey = [model.for_grey() for model in models]
        for model in (*models, *self._for_grey):
            options.check_model(model)
            options.search_for(model)
        self.searches = tuple(map(options.search_for, models))
        limits = options.min_size, options.max_size, options.components, options.finer_up_to
        self.scanners = [Scanner(model, *limits) for model in models]
        self.enlargement = max((scanner.enlargement for scanner in self.scanners), default=1)
        self.boxes = [self.box_maker(model) for model in models]
        self._rounds = list(map(self._compile, models, self.searches))
        self._passes = lru_cache(maxsize=256)(partial(plan_round, self.scanners, self.searches))

    def _compile(self, model: Model, name: str) -> Rounds:
        threshold = self.options.search_threshold_for(model)
        if name != COARSE_TO_FINE:
            run = self.exact_search(model) if name == "exact" else self.cascade_search(model, name)
            only = ModelSearch(run, threshold)
            return Rounds(only, only, Refinement(model, math.inf))
        assert model.cascade is not None and model.cascade.coarse_to_fine is not None
        seeds_over = model.cascade.coarse_to_fine.seed_threshold(threshold)
        lower, higher = sorted((threshold, seeds_over))
        tuned = replace(model, cascade=model.cascade.for_score(lower))
        # Refinement has no rule that reads neighbours, so what it finds in a region is what a
        # search of the whole scale would find there.
        first, refining = (self.cascade_search(tuned, each) for each in ("neighborhood", "cascade"))
        return Rounds(
            ModelSearch(first, lower), ModelSearch(refining, higher), Refinement(model, seeds_over)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.backend.compile, (self.models, self.options)

    # What a backend must supply.

    @abstractmethod
    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> Own: ...

    @abstractmethod
    def exact_search(self, model: Model) -> Search[Own]: ...

    @abstractmethod
    def cascade_search(self, model: Model, name: str) -> TracingSearch[Own]: ...

    # Detection.

    def engine_for(self, pixels: Array) -> "Engine":
        """This one, or that of the models' weights for grey images."""
        has_choice = any(model.grey for model in self.models)
        return self._grey_engine if has_choice and is_grey(pixels) else self

    @cached_property
    def _grey_engine(self) -> "Engine":
        return self.backend.compile(self._for_grey, self.options)

    def detect(self, pixels: Array) -> Detections:
        """The objects in one image, on all the threads."""
        return self.engine_for(pixels).search_image(pixels)

    def search_image(self, pixels: Array) -> Detections:
        """The same with this engine's own weights, whether or not the image is grey."""
        shape, (firsts, refining, refinements) = pixels.shape[:2], zip(*self._rounds, strict=True)
        by_pass = list(self.search_passes(pixels, self._passes(shape, False), firsts, sparse=False))
        found, survivors = zip(*map(_joined, self.models, zip(*by_pass, strict=True)), strict=True)
        seeds = list(map(Refinement.seeds, refinements, found))
        if any(map(len, seeds)):
            passes = (
                Pass(plan, list(map(Refinement.regions, refinements, seeds, scans)))
                for plan, scans in self._passes(shape, True)
            )
            by_pass = [
                [(each, None) for each in found],
                *self.search_passes(pixels, passes, refining, sparse=True),
            ]
            found = tuple(each[0] for each in map(_joined, self.models, zip(*by_pass, strict=True)))
        return self.finished(self._select(found, survivors, shape), pixels)

    def detect_many(self, images: Iterable[Pending]) -> Iterator[Detections | Exception]:
        """The objects in each image, lazily and in order. Exceptions pass through.

        An array is done with before the next image is asked for, so a source may reuse its buffer.
        """

        def start(image: Pending) -> Detections | Array | Exception:
            pixels = image() if callable(image) else image
            if isinstance(pixels, Exception):
                return pixels
            small = math.prod(pixels.shape[:2]) * self.enlargement**2 <= _SMALL_IMAGE
            return self.detect(pixels) if small else pixels

        held = images if self.threads == 1 else map(hold, images)
        for done in map_ahead(start, held, self.threads):
            yield done if isinstance(done, Detections | Exception) else self.detect(done)

    def no_detections(self) -> Detections:
        return self._select([], [None] * len(self.models), (1, 1))

    def search_passes(
        self, pixels: Array, passes: Iterable[Pass], searches: Sequence[ModelSearch], sparse: bool
    ) -> Iterator[list[Found]]:
        """What each model finds in each pass. `sparse` scans cover little of their levels."""
        for plan, scans in passes:
            if not sparse or any(len(scan.steps) for scan in scans):
                yield self.search_models(
                    self.build_pyramid(pixels, plan), scans, searches, self.threads
                )

    @staticmethod
    def search_models(
        pyramid: Own, scans: Sequence[Scan], searches: Sequence[ModelSearch], threads: int
    ) -> list[Found]:
        def search(index: int) -> Found:
            return searches[index].run(pyramid, scans[index], searches[index].threshold)

        # Few models cannot keep the threads busy; each of their searches divides its own work.
        return map_all(search, range(len(scans)), threads if len(scans) >= 4 * threads else 1)

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return suppressors(sorted_boxes, overlap)

    def nms(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        """The indices that non-maximum suppression keeps."""
        return self.thinned(sorted_boxes, None, overlap)[0]

    def thinned(
        self, sorted_boxes: np.ndarray, voting_scores: np.ndarray | None, overlap: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those indices and their boxes, which are voted on if the scores are given."""
        best = self.suppressors(sorted_boxes, overlap)
        kept = np.flatnonzero(best == np.arange(len(best)))
        if voting_scores is not None:
            sorted_boxes = voted(sorted_boxes, voting_scores, best)
        return kept, sorted_boxes[kept]

    def _select(
        self,
        by_model: Sequence[Candidates],
        survivors: Sequence[Survivors | None],
        shape: tuple[int, int],
    ) -> Detections:
        """Turn each model's candidates into boxes, apply NMS within the model, and merge."""
        most, none = max(model.most_parts for model in self.models), np.empty(0, np.int64)
        batches = [(none, np.empty((0, 4)), np.empty(0, np.float32), none, np.empty((0, most, 4)))]
        for index, (model, found) in enumerate(zip(self.models, by_model, strict=False)):
            if (wanted := found.scores > self.options.search_threshold_for(model)).any():
                found = found.where(wanted).ranked()
                boxes, parts, inside = self.boxes[index](found, shape)
                votes = found.scores[inside] if model.box_voting else None
                kept, boxes = self.thinned(boxes[inside], votes, self.options.overlap_for(model))
                kept = inside.nonzero()[0][kept]
                all_parts = np.full((len(kept), most, 4), np.nan)
                all_parts[:, : parts.shape[1]] = parts[kept]
                own = boxes, found.scores[kept], found.components[kept], all_parts
                batches.append((np.full(len(kept), index), *own))
        class_ids, *columns = map(np.concatenate, zip(*batches, strict=True))
        return Detections.merged(self.models, class_ids, columns, survivors)

    def finished(self, found: Detections, pixels: Array) -> Detections:
        """The detections after the box refiners, the contexts and the rivals of their models."""

        def hog(crop: np.ndarray, model: Model) -> np.ndarray:
            return to_host(self.hog(crop, CROP_CELL, model.colour))

        def nms(boxes: np.ndarray, model: Model) -> np.ndarray:
            return self.nms(boxes, self.options.overlap_for(model))

        if len(found) and any(model.box_refiner is not None for model in self.models):
            found = refined(found, to_host(pixels), self.models, hog, nms)
        if len(found) and any(model.context for model in self.models):
            found = rescored(found, self.models, pixels.shape)
            thresholds = np.array(list(map(self.options.threshold_for, self.models)))
            found = found[found.scores > thresholds[found.class_ids]]
        if len(found) > 1 and len(self.models) > 1 and any(model.rivals for model in self.models):
            found = without_rivals(found, self.models)
        return found

    # Features, and what training and calibration ask about a prepared image.

    def hog(self, pixels: Array, cell_size: int, colour: bool = False) -> Array:
        plan = PyramidPlan(pixels.shape[:2], [Level(0, cell_size, colour)], 1)
        return self.build_pyramid(pixels, plan).levels()[0]

    def levels(self, pixels: Array) -> list[Array]:
        """The features of every level that the models may be tried on."""
        [(plan, _)] = plan_passes(pixels.shape[:2], self.scanners, divisible=False)
        return self.build_pyramid(pixels, plan).levels()

    def prepare(self, pixels: Array, steps: Sequence[int] | None = None) -> PreparedImage[Own]:
        """Compute an image's features for the first model at some steps; by default, at all."""
        own = self.scanners[0].steps(pixels.shape[:2]) if steps is None else steps
        return self.prepare_each(pixels, [own, *[()] * (len(self.models) - 1)])[0]

    def prepare_each(
        self, pixels: Array, steps: Sequence[Sequence[int]]
    ) -> list[PreparedImage[Own]]:
        """The same for each model at its own steps, from one pyramid."""
        shape = pixels.shape[:2]
        plan, scans = lay_out(shape, self.scanners, steps)
        pyramid = self.build_pyramid(pixels, plan)
        return [PreparedImage(shape, scan, pyramid, model) for model, scan in enumerate(scans)]

    def search(
        self, image: PreparedImage[Own], threshold: float, regions: Scan | None = None
    ) -> Candidates:
        """The hypotheses over the threshold, in the image's scan or in a narrowed copy of it."""
        run = self._rounds[image.model].first.run
        return run(image._pyramid, regions or image.scan, threshold)[0]

    def features(
        self,
        image: PreparedImage[Own],
        component: int,
        at: Hypotheses,
        placements: np.ndarray | None = None,
    ) -> np.ndarray:
        """The cells (n, rows, columns, channels) under roots, or under the placed parts."""
        model, scan = self.models[image.model], image.scan
        levels, rows, columns = scan.root_levels[at.scales], at.rows, at.columns
        shape = model.components[component].window
        if placements is not None:
            levels, shape = scan.part_levels[at.scales, None], model.part_shape
            rows, columns = placements[..., 0], placements[..., 1]
        return image._cells.patches(Cells(levels, rows, columns), shape) + PADDING_CELL

    def trace(self, image: PreparedImage[Own], component: int, at: Hypotheses) -> Trace:
        """What each stage of the first model's cascade adds to the scores of these hypotheses."""
        if not len(at.scales):
            parts = len(self.models[0].components[component].parts)
            return Trace(np.empty((0, 2, 1 + parts), np.float32), np.empty((0, parts), np.float32))
        return self._tracer.trace(image._pyramid, image.scan, component, at)

    @cached_property
    def _tracer(self) -> TracingSearch[Own]:
        """Tracing prunes nothing, so any cascade serves, whichever search the model has."""
        return self.cascade_search(self.models[0], CASCADES[0])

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
        xp = self.backend.xp
        problem, state = (map_arrays(xp.asarray, values) for values in (problem, state))
        while should_continue(problem, state):
            state = step(problem, state)
        return map_arrays(to_host, state)


def hold(image: Pending) -> Pending:
    """An image that stays as it is when its source reuses its buffer."""
    if callable(image) or isinstance(image, Exception) or is_jax_array(image):
        return image
    return np.array(to_host(image))


def _joined(model: Model, passes: Sequence[Found]) -> Found:
    """One model's candidates of all passes. It has counts if the first pass has."""
    if len(passes) == 1:
        return passes[0]
    batches, counts = zip(*passes, strict=True)
    return Candidates.join(model, batches), counts[0] and Survivors.total(counts)
