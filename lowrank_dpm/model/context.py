"""How the rest of an image bears on a detection's score."""

from dataclasses import dataclass

import numpy as np

from lowrank_dpm.model.frozen import Frozen
from lowrank_dpm.model.scores import MAX_SCORE
from lowrank_dpm.support.errors import InputError

BOX_FEATURES = 8


@dataclass(frozen=True, eq=False)
class Context(Frozen):
    """The context rescoring of Felzenszwalb et al., for one label of a file.

    It multiplies a score's height over -1.1 by a gain. The logarithm of the gain is linear in the
    best score of each label in the image, and in the features of the box.

    Attributes:
        labels: All that were learned together. It applies only in a detector that has them all.
        weights: (labels + 9,), of each label's evidence, of the box features, and of a constant.
        baseline: A score of this label is evidence as far as it exceeds this one.
        least_gain: The lower limit on the gain.
        most_gain: The upper limit, which says how far under its threshold a detector must search.
    """

    labels: tuple[str, ...]
    weights: np.ndarray
    baseline: float
    least_gain: float
    most_gain: float

    def __post_init__(self) -> None:
        self._set("labels", tuple(map(str, self.labels)))
        if len(set(self.labels)) < max(len(self.labels), 2):
            raise InputError(f"a context has the labels {self.labels}, expected two or more")
        self._freeze("weights", np.float32, (len(self.labels) + BOX_FEATURES + 1,))
        self._bound("baseline", float, -1.09, MAX_SCORE)
        self._bound("least_gain", float, 0.01, 1)
        self._bound("most_gain", float, 1, 100)
