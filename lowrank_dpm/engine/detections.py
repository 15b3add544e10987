"""What a detector returns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lowrank_dpm.model import Model, Rule


@dataclass(frozen=True, eq=False)
class Survivors:
    """How one model's cascade thinned its hypotheses, summed over the components.

    Attributes:
        entered: (stages,), the hypotheses that each stage scored.
        pruned: (stages, rules), those that each `Rule` removed after the stage.
    """

    entered: np.ndarray
    pruned: np.ndarray

    @property
    def left(self) -> np.ndarray:
        """The survivors of each stage."""
        return self.entered - self.pruned.sum(axis=1)

    @staticmethod
    def none(stages: int) -> "Survivors":
        return Survivors(np.zeros(stages, np.int64), np.zeros((stages, len(Rule)), np.int64))

    @staticmethod
    def total(counts: Sequence["Survivors"]) -> "Survivors":
        """The sum over several components or images."""
        total = Survivors.none(max(len(count.entered) for count in counts))
        for count in counts:
            total.entered[: len(count.entered)] += count.entered
            total.pruned[: len(count.pruned)] += count.pruned
        return total


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, as parallel arrays, best score first.

    Attributes:
        boxes: (n, 4) float32 x1, y1, x2, y2: 0-based, half-open, clipped to the upright image.
        scores: (n,) float32 SVM margins.
        class_ids: (n,), the index of each detection's model in the detector.
        labels: (n,) strings, the label of that model.
        components: (n,), the index of the component in its model.
        parts: (n, parts, 4) float32 boxes, not clipped; NaN where a component has fewer parts.
        survivors: For each model, the counts of its cascade; None where the search was exact.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    labels: np.ndarray
    components: np.ndarray
    parts: np.ndarray
    survivors: tuple[Survivors | None, ...] = field(default=(), repr=False)

    @staticmethod
    def merged(
        models: Sequence[Model],
        class_ids: np.ndarray,
        columns: Sequence[np.ndarray],
        survivors: Iterable[Survivors | None],
    ) -> "Detections":
        """From the boxes, scores, components and parts of one model after another."""
        order = np.argsort(-columns[1], kind="stable")
        boxes, scores, components, parts = (values[order] for values in columns)
        return Detections(
            boxes.astype(np.float32),
            scores,
            class_ids[order],
            np.array([model.label for model in models])[class_ids[order]],
            components.astype(np.int64),
            parts.astype(np.float32),
            tuple(survivors),
        )

    def counts(self, labels: Iterable[str] = ()) -> dict[str, int]:
        """How many detections each label has. The given labels come first, even with none."""
        return dict.fromkeys(labels, 0) | Counter(self.labels.tolist())

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Detections":
        """The detections that an index, a slice or a mask selects."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(
            self.boxes[rows],
            self.scores[rows],
            self.class_ids[rows],
            self.labels[rows],
            self.components[rows],
            self.parts[rows],
            self.survivors,
        )
