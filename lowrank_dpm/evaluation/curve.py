"""Precision, recall and miss rate as the threshold falls, and the figures that sum them up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.evaluation.matching import Outcome

_CALTECH_RATES = np.logspace(-2, 0, 9)
_LEAST_MISS_RATE = 1e-10  # Keeps the logarithm finite.


@dataclass(frozen=True, eq=False)
class Curve:
    """One label's detections over a data set, best first, without the ignored ones.

    Attributes:
        scores: (n,) falling scores.
        hits: (n,) booleans: whether each detection found an object.
        objects: How many objects there are to find.
        images: How many images were searched.
    """

    scores: np.ndarray
    hits: np.ndarray
    objects: int
    images: int

    @classmethod
    def of(cls, scores: ArrayLike, outcomes: ArrayLike, objects: int, images: int = 1) -> "Curve":
        """The curve of detections in any order, given the `Outcome` of each."""
        scores, outcomes = np.asarray(scores, np.float64), np.asarray(outcomes)
        order = np.argsort(-scores, kind="stable")
        order = order[outcomes[order] != Outcome.IGNORED]
        return cls(scores[order], outcomes[order] == Outcome.HIT, objects, images)

    @property
    def precision(self) -> np.ndarray:
        """(n,) the share of true positives among the detections up to each one."""
        return np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> np.ndarray:
        """(n,) the share of the objects that the detections up to each one found."""
        return np.cumsum(self.hits) / max(self.objects, 1)

    @property
    def false_per_image(self) -> np.ndarray:
        """(n,) the false detections up to each one, per image."""
        return np.cumsum(~self.hits) / self.images

    # The name under which the first release had it.
    false_per_picture = false_per_image

    def f1(self, hits: Any, kept: Any) -> Any:
        """The F1 score where so many detections are kept, of which so many found an object."""
        return 2 * hits / (kept + max(self.objects, 1))

    def sampled_ap(self, recalls: np.ndarray) -> float:
        """The mean, over `recalls`, of the best precision at that recall or more."""
        envelope = np.append(self._envelope(), 0)
        return float(envelope[np.searchsorted(self.recall, recalls)].mean())

    def all_point_ap(self) -> float:
        """The area under the best precision at each recall or more."""
        return float(self._envelope()[self.hits].sum() / max(self.objects, 1))

    def log_average_miss_rate(self) -> float:
        """The geometric mean of the miss rate at nine rates of 0.01 to 1 false per image."""
        allowed = np.searchsorted(self.false_per_image, _CALTECH_RATES, side="right")
        missed = 1 - np.append(0, self.recall)[allowed]
        return float(np.exp(np.log(np.maximum(missed, _LEAST_MISS_RATE)).mean()))

    def _envelope(self) -> np.ndarray:
        return np.maximum.accumulate(self.precision[::-1])[::-1]
