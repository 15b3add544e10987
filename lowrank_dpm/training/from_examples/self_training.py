"""One kind of object, learned from its examples and then again from its own surest finds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import iou
from lowrank_dpm.channels import ORIENTATIONS
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.engine import Engine, SearchOptions
from lowrank_dpm.model import Model
from lowrank_dpm.stages.counter_examples import Looks, looks_of
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.from_examples.kinds import Seen, sort_into_kinds
from lowrank_dpm.training.from_examples.regression import Regression
from lowrank_dpm.training.from_examples.template import Template, most_elongated
from lowrank_dpm.training.from_examples.threshold import LOWEST, parting_score
from lowrank_dpm.training.from_examples.tiles import Tile
from lowrank_dpm.training.from_examples.windows import Windows
from lowrank_dpm.training.whitening import Whitening
from lowrank_dpm.training.workers import crop_backend

_FIRST_SURE, _LEAST_SURE, _MARGIN = 0.65, 0.55, 0.2
"""In shares of the typical score: a find is learned from if it is over the first, and in later
rounds if it is over the second and clear of the threshold. Rare objects would otherwise give way
to anything common that is a little like them."""
_GROWTH, _MOST_LEARNED, _MOST_FINDS = 3, 300, 1500
_LEAST_SHARE, _LEAST_SCORE = 0.35, 2.5
"""The examples may be the only objects there are. A typical object has at least this share of a
learned one's score, and at least this score."""
_SCORE_RANGE = 4.0
"""What a typical object outscores the background by in the finished model."""


class SelfTraining:
    """Holds a filter and what it has found. The boxes of other labels are counter-examples.

    Attributes:
        typical: The score of a typical object, in standard deviations of the background.
    """

    def __init__(
        self,
        data: Dataset,
        label: str,
        template: Template,
        tiles: Sequence[Tile],
        whitening: Whitening,
        mirror: bool,
        threads: int,
    ) -> None:
        self._data, self._label, self._template, self._tiles = data, label, template, tiles
        self._whitening, self._options = whitening, SearchOptions(threads=threads)
        counts = [len(sample.boxes) for sample in data]
        images, nothing = np.repeat(range(len(data)), counts), np.zeros(sum(counts))
        self._boxed = Windows(images, np.vstack([each.boxes for each in data]), nothing, nothing)
        self._is_own = np.concatenate([sample.labels == label for sample in data])

        cells = np.concatenate([self._cells_of(each) for each in data if label in each.labels])
        if not cells[..., :ORIENTATIONS].any():
            raise InputError(f"the image is flat in and around every box of {label!r}")
        features = template.upright(0, cells, whitening.mean)
        first = self._examples = self._boxed.where(self._is_own)._replace(features=features)
        if template.turns:  # The first search tells how the others are turned against this one.
            first = first.where(np.array([most_elongated(first.boxes)]))
        elif mirror:
            both = (cells + template.features.mirrored(cells)) / 2
            first = first._replace(features=template.upright(0, both, whitening.mean))
        self._own = first.where(slice(0))
        self._fit(first)
        self._search()

    def _cells_of(self, sample: Sample) -> np.ndarray:
        image, boxes = Image.fromarray(sample.read()), sample.only(self._label).boxes
        return np.array([self._template.cells_around(image, box) for box in boxes])

    def sure_finds(self) -> Windows:
        sure = max(self._threshold() + _MARGIN, _LEAST_SURE) if self._own.size else _FIRST_SURE
        return self._finds.where(self._finds.scores > sure * self.typical)

    def example_overlap(self) -> float:
        """The mean IoU of the examples with what was found on them."""
        rows = self._examples.matches(self._on_boxes)
        overlaps = iou(self._examples.boxes[rows >= 0], self._on_boxes.boxes[rows[rows >= 0]])
        return float(overlaps.sum() / len(rows))

    def improve(self) -> None:
        """Learn from the best of the sure finds, and search again."""
        most = min(_GROWTH * (self._examples.size + self._own.size + 2), _MOST_LEARNED)
        self._own = self.sure_finds().where(slice(most))
        self._fit(self._examples)
        self._search()

    def _threshold(self) -> float:
        return parting_score(self._finds.scores / self.typical)

    def _fit(self, examples: Windows) -> None:
        self._regression = fitted = Regression(self._whitening, examples, self._own)
        self._least_typical = max(_LEAST_SHARE * fitted.learned_score, _LEAST_SCORE)
        # A single example's score says little, as the finds were chosen for being like it.
        of_examples = fitted.held_out_scores[: examples.size].mean() if examples.size > 1 else 0
        self.typical = max(np.median(fitted.held_out_scores), of_examples, self._least_typical)

    def _search(self) -> None:
        lowest = LOWEST * (self.typical if self._own.size else self._least_typical)
        weights, mean = self._regression.weights, self._whitening.mean
        model = self._template.model(self._label, weights, mean, self.typical)
        engine = crop_backend().compile([model], self._options)
        found = Windows.joined(*(self._search_in(tile, engine, lowest) for tile in self._tiles))
        if self._template.turns:
            rows = self._examples.matches(found)
            self._examples.features[rows >= 0] = found.features[rows[rows >= 0]]
        found = self._regression.held_out(found)
        is_new = found.matches(self._boxed) < 0
        self._finds, self._on_boxes = (
            found.where(is_new).where(slice(_MOST_FINDS)),
            found.where(~is_new),
        )
        if not self._own.size:  # A few examples say less about new objects than the best finds do.
            best = self._finds.scores[:3]
            self.typical = max(best.sum() / max(len(best), 1), self._least_typical)

    def _search_in(self, tile: Tile, engine: Engine, lowest: float) -> Windows:
        [prepared], backend = engine.prepare(tile.pixels), crop_backend()
        found = prepared.search(lowest).ranked()
        boxes, _, inside = backend.box_maker(prepared.model)(found, prepared.shape)
        votes = _SCORE_RANGE / self.typical * found.scores[inside]
        kept, boxes = backend.nms(boxes[inside], prepared.model.overlap, votes)
        found, boxes = found.where(inside.nonzero()[0][kept[:_MOST_FINDS]]), boxes[:_MOST_FINDS]
        features = np.empty((len(boxes), len(self._regression.weights)), np.float32)
        for view in np.unique(found.components):
            own = found.components == view
            cells = prepared.features(view, found.where(own).hypotheses(prepared.scan))
            features[own] = self._template.upright(view, cells, self._whitening.mean)
        images = np.full(len(boxes), tile.image)
        return Windows(images, boxes + np.tile(tile.corner, 2), features, found.scores)

    def finish(self) -> Model:
        """The model, whose operating point is 0."""
        threshold = self._threshold()
        weights = _SCORE_RANGE / self.typical * self._regression.weights
        mean, bias = self._whitening.mean, -_SCORE_RANGE * threshold
        model = self._template.model(self._label, weights, mean, _SCORE_RANGE, bias)
        if self._is_own.all():
            return model
        return replace(model, counter_examples=self._kinds(threshold))  # type: ignore[call-arg]

    def _kinds(self, threshold: float) -> Looks:
        """A box that was found is seen as the detector will see it."""
        finds = self._finds.where(self._finds.scores > threshold * self.typical)
        rows, count = self._boxed.matches(self._on_boxes), self._boxed.size
        boxes, scores = np.vstack([self._boxed.boxes, finds.boxes]), np.zeros(count)
        boxes[:count][rows >= 0] = self._on_boxes.boxes[rows[rows >= 0]]
        scores[rows >= 0] = self._on_boxes.scores[rows[rows >= 0]] / self.typical
        images = np.r_[self._boxed.images, finds.images]
        by_image = [
            looks_of(
                self._data[image].read(),
                boxes[images == image],
                self._template.features,
                crop_backend(),
            )
            for image in np.unique(images)
        ]
        looks = np.concatenate(by_image)[np.argsort(np.argsort(images, kind="stable"))]
        unlike = Seen(looks[:count][~self._is_own], scores[~self._is_own])
        found = Seen(looks[count:], finds.scores / self.typical)
        return sort_into_kinds(looks[:count][self._is_own], unlike, found)
