"""A detector's models for one kind of image, made ready for the last three steps of detection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector.shrinking import ShrinkingEngine, halvings_for
from lowrank_dpm.engine import SearchOptions, SearchResult
from lowrank_dpm.model import Model
from lowrank_dpm.scores import ConfidenceCurves
from lowrank_dpm.selection import BoxSelector
from lowrank_dpm.stages import STAGES
from lowrank_dpm.support.arrays import Array


class Variant:
    """Whole models, compiled.

    Attributes:
        engine: Finds their candidates.
        boxes: Turns candidates into boxes, and applies NMS.
        enlargement: The most that the engine enlarges an image by.
    """

    def __init__(self, backend: Backend, models: Sequence[Model], options: SearchOptions) -> None:
        if options.overlap is not None:
            models = [replace(model, overlap=options.overlap) for model in models]
        self._stages = [each for stage in STAGES if (each := stage(models, backend)).records]
        self._thresholds = np.array(list(map(options.threshold_for, models)))
        self._curves = ConfidenceCurves(model.confidence_curve for model in models)
        lowest = [self._lowest_score(index, own, options) for index, own in enumerate(models)]
        models = list(map(self._with_first_overlap, range(len(models)), models))
        self.engine: Any
        self.boxes: Callable[[Any], Detections]
        if any(halvings_for(model, options) for model in models):
            self.engine = ShrinkingEngine(backend, models, options, lowest)
            self.boxes = self.engine.boxes
        else:
            self.engine = backend.compile(models, options, lowest)
            self.boxes = backend.box_selector(backend, models)
        self.enlargement = max(scanner.enlargement for scanner in self.engine.scanners)

    def stages(self, found: Detections, pixels: Array) -> Detections:
        """The detections after each stage that the models have, and over their thresholds."""
        return self.stages_of_batch([found], [pixels])[0]

    def stages_of_batch(
        self, found: Sequence[Detections], pixels: Sequence[Array]
    ) -> list[Detections]:
        found = list(found)
        for stage in self._stages:
            if used := [index for index, own in enumerate(found) if len(own)]:
                changed = stage.apply_many([found[i] for i in used], [pixels[i] for i in used])
                for index, own in zip(used, changed, strict=True):
                    found[index] = own
        return [self._with_confidence(self._over_thresholds(own)) for own in found]

    def _over_thresholds(self, found: Detections) -> Detections:
        is_over = found.scores > self._thresholds[found.class_ids]
        return found if is_over.all() else found[is_over]

    def _with_confidence(self, found: Detections) -> Detections:
        return replace(found, confidence=self._curves(found.scores, found.class_ids))

    def _with_first_overlap(self, index: int, model: Model) -> Model:
        least = max((s.least_overlap for s in self._stages if index in s.records), default=0)
        return replace(model, overlap=least) if least > model.overlap else model

    def _lowest_score(self, index: int, model: Model, options: SearchOptions) -> float:
        """Where a model's search stops. It goes under the floor only if the threshold does.

        A search for high scores alone prunes harder, and would lose some that the default finds.
        So a threshold over the default one only filters.
        """
        threshold = options.threshold_for(model)
        if threshold < model.floor:
            return threshold
        lowest = min(threshold, options.default_threshold(model))
        for stage in reversed(self._stages):
            lowest = stage.lowest_score(index, lowest) if index in stage.records else lowest
        return max(lowest, model.floor)


def no_detections(backend: Backend, models: Sequence[Model]) -> Detections:
    return BoxSelector(backend, models)(SearchResult((1, 1), [], [None] * len(models)))
