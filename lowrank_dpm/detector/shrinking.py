"""The search for large objects alone, which starts from a shrunk copy of the image.

A pyramid would resize the whole image for each of its chains of scales. Halving keeps the scales as
they are, and it depends only on the model, so a model finds the same beside any others.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections, clip
from lowrank_dpm.engine import Engine, SearchOptions
from lowrank_dpm.engine.geometry import Scanner
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.threads import usable_cores
from lowrank_dpm.selection import BoxSelector
from lowrank_dpm.support.arrays import Array

_LAST_HALVING_PIXELS = 2_500_000
"""The last halving gives the parts of the smallest objects cells of half the size. That costs
`face` nothing but `person` up to 3 points of AP, so only a copy of over so many pixels gets it."""


def halvings_for(model: Model, options: SearchOptions) -> int:
    """How often an image can be halved while an object of `min_size` still fills each window.

    Scores change a little, so the papers' searches get none, and neither do the models of earlier
    releases, which have no thresholds for seeds.
    """
    if options.min_size is None or model.cascade is None or not options.search_for(model).refines:
        return 0
    if not any(stage.for_seeds for each in model.cascade.components for stage in each.stages):
        return 0
    tallest = model.cell_size * max(component.window[0] for component in model.components)
    first_step = round(model.levels_per_octave * math.log2(options.min_size / tallest))
    return max(first_step // model.levels_per_octave, 0)


class _Group(NamedTuple):
    """The models that search the same copy."""

    halvings: int
    indices: np.ndarray
    engine: Engine
    boxes: BoxSelector


_Result: TypeAlias = tuple[tuple[int, int], list[_Group], list[Any]]
"""An image's rows and columns, its groups, and what each one's engine found."""


class ShrinkingEngine:
    """Stands for the engine of some models, of which one at least has `halvings_for`."""

    def __init__(
        self,
        backend: Backend,
        models: Sequence[Model],
        options: SearchOptions,
        thresholds: Sequence[float],
    ) -> None:
        self._backend, self._models, self._thresholds = backend, models, thresholds
        self._most = [halvings_for(model, options) for model in models]
        self._most_parts = max(model.most_parts for model in models)
        self._groups: dict[tuple[int, ...], list[_Group]] = {}
        limits = options.min_size, options.max_size, options.components
        self.scanners = [Scanner(model, *limits) for model in models]
        self.searches, self.options = tuple(map(options.search_for, models)), options
        self.threads, self.build_pyramid = options.threads or usable_cores(), backend.build_pyramid

    def search(self, pixels: Array) -> _Result:
        return next(self.search_many([pixels]))

    def search_many(self, images: Iterable[Array]) -> Iterator[_Result]:
        for groups, alike in groupby(images, self._groups_for):
            copies, results, done = list(alike), [], 0
            shapes = [pixels.shape[:2] for pixels in copies]
            for group in groups:
                for _ in range(group.halvings - done):
                    copies = list(map(self._backend.halved, copies))
                results.append(list(group.engine.search_many(copies)))
                done = group.halvings
            for shape, *own in zip(shapes, *results, strict=True):
                yield shape, groups, own

    def boxes(self, result: _Result) -> Detections:
        """What `BoxSelector` gives, in the pixels of the whole image."""
        shape, groups, results = result
        several = list(map(partial(self._enlarged, shape), groups, results))
        survivors = [each for found in several for each in found.survivors]
        order = np.concat([group.indices for group in groups]).argsort()
        found = Detections.joined(several)
        found = found[np.lexsort((found.class_ids, -found.scores))]
        return replace(found, survivors=tuple(survivors[index] for index in order))

    def _groups_for(self, pixels: Array) -> list[_Group]:
        """By rising halvings. They are compiled when an image first needs them."""
        area = math.prod(pixels.shape[:2])
        counts = tuple(
            n - (n > 0 and area <= _LAST_HALVING_PIXELS * 4 ** (n - 1)) for n in self._most
        )
        if counts not in self._groups:
            self._groups[counts] = [self._compile(count, counts) for count in sorted(set(counts))]
        return self._groups[counts]

    def _compile(self, halvings: int, by_model: Sequence[int]) -> _Group:
        indices, backend = np.flatnonzero(np.equal(by_model, halvings)).tolist(), self._backend
        sizes = self.options.min_size, self.options.max_size
        smallest, largest = (size and size / 2**halvings for size in sizes)
        options = replace(self.options, min_size=smallest, max_size=largest)
        models = [self._models[index] for index in indices]
        engine = backend.compile(models, options, [self._thresholds[index] for index in indices])
        return _Group(halvings, np.array(indices), engine, backend.box_selector(backend, models))

    def _enlarged(self, shape: tuple[int, int], group: _Group, result: Any) -> Detections:
        found = group.boxes(result)
        parts = np.full((len(found), self._most_parts, 4), np.nan, np.float32)
        parts[:, : found.parts.shape[1]] = found.parts * 2**group.halvings
        boxes = clip(found.boxes * 2**group.halvings, shape)[0].astype(np.float32)
        return replace(found, boxes=boxes, parts=parts, class_ids=group.indices[found.class_ids])
