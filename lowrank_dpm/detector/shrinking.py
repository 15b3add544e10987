"""The search for large objects alone, which starts from a shrunk copy of the image.

A pyramid would resize the whole image for each of its chains of scales. Halving keeps the scales as
they are, and it depends only on the model, so a model finds the same beside any others.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections, clip
from lowrank_dpm.engine import Engine, SearchOptions
from lowrank_dpm.engine.geometry import Scanner
from lowrank_dpm.model import Model
from lowrank_dpm.selection import BoxSelector
from lowrank_dpm.support.arrays import Array


def halvings_for(model: Model, options: SearchOptions) -> int:
    """How often an image can be halved while an object of `min_size` still fills two windows.

    In one window its parts would get cells of half the size, which costs `person` 3 points of AP.
    Scores still change a little, so the papers' searches get none, and neither do the models of
    earlier releases, which have no thresholds for seeds.
    """
    if options.min_size is None or model.cascade is None or not options.search_for(model).refines:
        return 0
    if not any(stage.for_seeds for each in model.cascade.components for stage in each.stages):
        return 0
    tallest = model.cell_size * max(component.window[0] for component in model.components)
    first_step = round(model.levels_per_octave * math.log2(options.min_size / tallest))
    return max(first_step // model.levels_per_octave - 1, 0)


class _Group(NamedTuple):
    """The models that search the same copy."""

    halvings: int
    indices: np.ndarray
    engine: Engine
    boxes: BoxSelector


class ShrinkingEngine:
    """Stands for the engine of some models, of which one at least has `halvings_for`."""

    def __init__(
        self,
        backend: Backend,
        models: Sequence[Model],
        options: SearchOptions,
        thresholds: Sequence[float],
    ) -> None:
        self._backend, self._groups = backend, list[_Group]()
        halvings = np.array([halvings_for(model, options) for model in models])
        for count in np.unique(halvings).tolist():
            indices = np.flatnonzero(halvings == count)
            own, sizes = [models[index] for index in indices], (options.min_size, options.max_size)
            smallest, largest = (size and size / 2**count for size in sizes)
            divided = replace(options, min_size=smallest, max_size=largest)
            engine = backend.compile(own, divided, [thresholds[index] for index in indices])
            self._groups.append(_Group(count, indices, engine, backend.box_selector(backend, own)))
        self._most_parts = max(model.most_parts for model in models)
        self._order = np.argsort(np.argsort(halvings, kind="stable"))
        limits = options.min_size, options.max_size, options.components
        self.scanners = [Scanner(model, *limits) for model in models]
        self.searches = tuple(map(options.search_for, models))
        self.options, self.threads, self.build_pyramid = (
            options,
            engine.threads,
            engine.build_pyramid,
        )

    def search(self, pixels: Array) -> tuple[tuple[int, int], list[Any]]:
        """The image's rows and columns, and the result of each group."""
        return next(self.search_many([pixels]))

    def search_many(self, images: Iterable[Array]) -> Iterator[Any]:
        images, results, done = list(images), [], 0
        shapes = [pixels.shape[:2] for pixels in images]
        for group in self._groups:
            for _ in range(group.halvings - done):
                images = list(map(self._backend.halved, images))
            results.append(list(group.engine.search_many(images)))
            done = group.halvings
        return zip(shapes, map(list, zip(*results, strict=True)), strict=True)

    def boxes(self, result: tuple[tuple[int, int], list[Any]]) -> Detections:
        """What `BoxSelector` gives, in the pixels of the whole image."""
        shape, results = result
        several = list(map(partial(self._enlarged, shape), self._groups, results))
        survivors = [each for found in several for each in found.survivors]
        found = Detections.joined(several)
        found = found[np.lexsort((found.class_ids, -found.scores))]
        return replace(found, survivors=tuple(survivors[index] for index in self._order))

    def _enlarged(self, shape: tuple[int, int], group: _Group, result: Any) -> Detections:
        found = group.boxes(result)
        parts = np.full((len(found), self._most_parts, 4), np.nan, np.float32)
        parts[:, : found.parts.shape[1]] = found.parts * 2**group.halvings
        boxes = clip(found.boxes * 2**group.halvings, shape)[0].astype(np.float32)
        return replace(found, boxes=boxes, parts=parts, class_ids=group.indices[found.class_ids])
