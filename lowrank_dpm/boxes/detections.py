"""What a detector returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.boxes.geometry import checked_boxes
from lowrank_dpm.scores import ConfidenceCurve

if TYPE_CHECKING:
    from lowrank_dpm.engine import Survivors

_ARRAYS = (
    "boxes",
    "scores",
    "class_ids",
    "labels",
    "components",
    "parts",
    "confidence",
    "track_ids",
)
_USUAL_CURVE = ConfidenceCurve.around(0)


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, as parallel arrays, best score first.

    Attributes:
        boxes: (n, 4) float32 x1, y1, x2, y2: 0-based, half-open, clipped to the upright image.
        scores: (n,) float32 SVM margins.
        class_ids: (n,), the index of each detection's model in the detector.
        labels: (n,) strings, the label of that model.
        components: (n,), the index of the component in its model; -1 for a box that was given.
        parts: (n, parts, 4) float32 boxes, not clipped; NaN where a component has fewer parts.
        survivors: For each model, the counts of its cascade; None where the search was exact.
            "coarse_to_fine" counts its coarse scales, and tiles count their overlap twice.
        confidence: (n,) float32, the probability that each is right. Unless it is given, it is what
            the scores mean at an operating point of 0.
        track_ids: (n,), each object's identity in its video, from 1. None without a `Tracker`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    labels: np.ndarray
    components: np.ndarray
    parts: np.ndarray
    survivors: tuple["Survivors | None", ...] = field(default=(), repr=False)
    confidence: np.ndarray = field(default=None, kw_only=True)  # type: ignore[arg-type]
    track_ids: np.ndarray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.confidence is None:
            object.__setattr__(self, "confidence", _USUAL_CURVE(self.scores).astype(np.float32))

    @staticmethod
    def of_boxes(
        boxes: ArrayLike, labels: Sequence[str] = ("",), class_ids: np.ndarray | int = 0
    ) -> "Detections":
        """Boxes that no model found, with a score and a confidence of 1.

        Args:
            boxes: (n, 4) x1, y1, x2, y2.
            labels: That of each class.
            class_ids: The class of each box, or of all.
        """
        corners = checked_boxes(boxes, "the detections").astype(np.float32)
        ids, ones = np.full(len(corners), class_ids, np.int64), np.ones(len(corners), np.float32)
        names, no_parts = np.array(labels, str)[ids], np.empty((len(ids), 0, 4), np.float32)
        return Detections(
            corners, ones, ids, names, np.full_like(ids, -1), no_parts, confidence=ones
        )

    @staticmethod
    def merged(
        labels: Sequence[str],
        class_ids: np.ndarray,
        columns: Sequence[np.ndarray],
        survivors: Iterable["Survivors | None"],
    ) -> "Detections":
        """From the boxes, scores, components and parts of one model after another."""
        order = np.argsort(-columns[1], kind="stable")
        boxes, scores, components, parts = (values[order] for values in columns)
        return Detections(
            boxes.astype(np.float32),
            scores,
            class_ids[order],
            np.array(labels)[class_ids[order]],
            components.astype(np.int64),
            parts.astype(np.float32),
            tuple(survivors),
        )

    @staticmethod
    def joined(several: Sequence["Detections"]) -> "Detections":
        """All those of one detector in several views of an image, with the first's survivors."""
        each = [own._arrays() for own in several]
        arrays: Any = {name: np.concat([own[name] for own in each]) for name in each[0]}
        return replace(several[0], **arrays).sorted()

    def counts(self, labels: Iterable[str] = ()) -> dict[str, int]:
        """How many detections each label has. The given labels come first, even with none."""
        return dict.fromkeys(labels, 0) | Counter(self.labels.tolist())

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Detections":
        """The detections in other coordinates, given a function of boxes (..., 4)."""
        boxes, parts = (move(each).astype(np.float32) for each in (self.boxes, self.parts))
        return replace(self, boxes=boxes, parts=parts)

    def sorted(self) -> "Detections":
        """The same detections, best first."""
        return self[np.argsort(-self.scores, kind="stable")]

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with `confidence`, `tracker_id` and `data["class_name"]`."""
        import supervision

        return supervision.Detections(
            self.boxes.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=copy(self.track_ids),
            data={"class_name": self.labels.copy()},
        )

    def _arrays(self) -> dict[str, Any]:
        return {name: own for name in _ARRAYS if (own := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Detections":
        """The detections that an index, a slice or a mask selects."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: own[rows] for name, own in self._arrays().items()})


def as_detections(found: Detections | ArrayLike) -> Detections:
    return found if isinstance(found, Detections) else Detections.of_boxes(found)
