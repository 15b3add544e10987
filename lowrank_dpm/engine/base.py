"""An engine computes the features of an image, and searches them for the objects of some models."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from lowrank_dpm.engine.candidates import Candidates, SearchResult, Survivors, Trace
from lowrank_dpm.engine.coarse_to_fine import Refinement, bounding, in_regions, plan_round
from lowrank_dpm.engine.geometry import Hypotheses, Pass, PyramidPlan, Scan, Scanner, lay_out
from lowrank_dpm.engine.options import Search, SearchOptions
from lowrank_dpm.engine.prepared import PreparedImage
from lowrank_dpm.engine.pyramid import Pyramid
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.threads import map_all, usable_cores
from lowrank_dpm.support.arrays import Array

EnginePyramid = TypeVar("EnginePyramid", bound=Pyramid)
Found: TypeAlias = tuple[Candidates, Survivors | None]


class Searcher(Protocol):
    """One model's filters, laid out for an engine. It keeps nothing about any image."""

    def __call__(self, pyramid: Any, scan: Scan, threshold: float) -> Found:
        """The hypotheses that score strictly over the threshold, and a cascade's counts."""


class CascadeSearcher(Searcher, Protocol):
    def trace(self, pyramid: Any, scan: Scan, component: int, at: Hypotheses) -> Trace:
        """What each stage of the cascade adds to the scores of at least one hypothesis."""


class ModelSearch(NamedTuple):
    """A searcher, and the threshold to run it at."""

    run: Searcher
    threshold: float


class Rounds(NamedTuple):
    """How one model is searched. Only the coarse-to-fine search has a second round.

    Attributes:
        first: Runs at every position of the scales that are not left to the second round.
        second: Runs in small regions of the other scales.
        refinement: Finds those regions from the candidates of the first round.
    """

    first: ModelSearch
    second: ModelSearch
    refinement: Refinement


class Engine(ABC, Generic[EnginePyramid]):
    """Models made ready for one backend. It is immutable, so threads may share it.

    Images are (rows, columns, 3) uint8 arrays of any library.

    Attributes:
        thresholds: For each model, the score that its candidates exceed.
        searches: The search that each model gets.
        scanners: The scales and positions at which each model is tried.
        rounds: What runs each model's search.
    """

    def __init__(
        self,
        backend: Any,
        models: Sequence[Model],
        options: SearchOptions,
        thresholds: Sequence[float],
    ) -> None:
        self.backend, self.models, self.options = backend, models, options
        self.thresholds, self.threads = thresholds, options.threads or usable_cores()
        self.searches = tuple(map(options.search_for, models))
        limits = options.min_size, options.max_size, options.components
        self.scanners = [Scanner(model, *limits) for model in models]
        self.rounds = list(map(partial(_compile, self), models, self.searches, thresholds))
        self._passes = lru_cache(maxsize=256)(partial(plan_round, self.scanners, self.searches))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.backend.compile, (self.models, self.options, self.thresholds)

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> EnginePyramid:
        return self.backend.build_pyramid(pixels, plan)

    @abstractmethod
    def exact_search(self, model: Model) -> Searcher: ...

    @abstractmethod
    def cascade_search(self, model: Model, name: str) -> CascadeSearcher: ...

    def search(self, pixels: Array) -> SearchResult:
        """Each model's candidates in one image, found on all the threads."""
        by_model = zip(*self.first_round(pixels), strict=True)
        found, survivors = zip(*map(_joined, self.models, by_model), strict=True)
        over = map(Candidates.over, self.refined(pixels, found), self.thresholds)
        return SearchResult(tuple(pixels.shape[:2]), list(over), survivors)

    def first_round(self, pixels: Array) -> Iterator[list[Found]]:
        """What each model finds in each pass over the scales that are searched everywhere."""
        passes, searches = self._passes(pixels.shape[:2], False), [own.first for own in self.rounds]
        return self.search_passes(pixels, passes, searches, sparse=False)

    def refined(self, pixels: Array, found: Sequence[Candidates]) -> Sequence[Candidates]:
        """Each model's candidates of the first round, and those that they lead to in the second."""
        _, searches, refinements = zip(*self.rounds, strict=True)
        seeds = list(map(Refinement.seeds, refinements, found))
        if not any(map(len, seeds)):
            return found
        passes = (
            Pass(plan, list(map(Refinement.regions, refinements, seeds, scans)))
            for plan, scans in self._passes(pixels.shape[:2], True)
        )
        by_pass = self.search_passes(pixels, passes, searches, sparse=True)
        batches = zip(found, *([each for each, _ in own] for own in by_pass), strict=True)
        return list(map(Candidates.join, self.models, batches))

    def search_many(self, images: Iterable[Array]) -> Iterator[SearchResult]:
        """The same for a few images. A backend that works in batches starts them together."""
        return map(self.search, images)

    def search_passes(
        self, pixels: Array, passes: Iterable[Pass], searches: Sequence[ModelSearch], sparse: bool
    ) -> Iterator[list[Found]]:
        """What each model finds in each pass. `sparse` scans cover little of their levels.

        Those have a scale for each region. The regions of a step are searched as one, since a
        device correlates a whole level for each scale, and compiles for each number of them.
        """
        for plan, scans in passes:
            if not sparse:
                yield self._search_pass(pixels, Pass(plan, scans), searches, sparse)
            elif any(len(scan.steps) for scan in scans):
                merged = Pass(plan, list(map(bounding, scans)))
                pairs = zip(self._search_pass(pixels, merged, searches, sparse), scans, strict=True)
                yield [(in_regions(found, own), counts) for (found, counts), own in pairs]

    def _search_pass(
        self, pixels: Array, searched: Pass, searches: Sequence[ModelSearch], sparse: bool
    ) -> list[Found]:
        pyramid = self.build_pyramid(pixels, searched.plan)
        return search_models(pyramid, searched.scans, searches, self.threads)

    def prepare(
        self, pixels: Array, steps: Sequence[Sequence[int]] | None = None
    ) -> list[PreparedImage]:
        """One pyramid of an image, as each model sees it at its own steps; by default, at all."""
        shape = tuple(pixels.shape[:2])
        steps = steps or [scanner.steps(shape) for scanner in self.scanners]
        plan, scans = lay_out(shape, self.scanners, steps)
        pyramid = self.build_pyramid(pixels, plan)
        return [PreparedImage(self, index, shape, own, pyramid) for index, own in enumerate(scans)]

    @cached_property
    def tracers(self) -> list[CascadeSearcher]:
        """Tracing prunes nothing, so any cascade serves, whichever search a model has."""
        return [self.cascade_search(model, Search.CASCADE) for model in self.models]


def search_models(
    pyramid: Pyramid, scans: Sequence[Scan], searches: Sequence[ModelSearch], threads: int
) -> list[Found]:
    def search(index: int) -> Found:
        return searches[index].run(pyramid, scans[index], searches[index].threshold)

    # Few models cannot keep the threads busy; each of their searches divides its own work.
    return map_all(search, range(len(scans)), threads if len(scans) >= 4 * threads else 1)


def _compile(engine: Engine, model: Model, search: Search, threshold: float) -> Rounds:
    if not search.refines:
        run = engine.cascade_search(model, search) if search.prunes else engine.exact_search(model)
        only = ModelSearch(run, threshold)
        return Rounds(only, only, Refinement(model, math.inf))
    assert model.cascade is not None and model.cascade.coarse_to_fine is not None
    seeds_over = model.cascade.coarse_to_fine.seed_threshold(threshold)
    lower, higher = sorted((threshold, seeds_over))
    tuned = replace(model, cascade=model.cascade.for_threshold(threshold))
    first = ModelSearch(engine.cascade_search(tuned, Search.NEIGHBORHOOD), lower)
    # The second round has no rule that reads neighbours, so what it finds in a region is what a
    # search of the whole scale would find there.
    second = ModelSearch(engine.cascade_search(tuned, Search.CASCADE), higher)
    return Rounds(first, second, Refinement(model, seeds_over))


def _joined(model: Model, passes: Sequence[Found]) -> Found:
    """One model's candidates of all passes. It has counts if the first pass has."""
    if len(passes) == 1:
        return passes[0]
    batches, counts = zip(*passes, strict=True)
    return Candidates.join(model, batches), counts[0] and Survivors.total(counts)
