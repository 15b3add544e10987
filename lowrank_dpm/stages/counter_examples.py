"""Counter-examples: a detection goes if it looks more like one of them than like an example.

The filter that tells objects from the background is blind to the small things, such as a hue, that
tell two kinds of them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.channels import CHANNELS, TEXTURE, Features
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.stages.refiner import CROP
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm.support.frozen import Frozen

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.training.held_out.results import HeldOut

_TAPER = np.array([0.4, 0.9, 1, 1, 0.9, 0.4], np.float32)
"""The weight of each row and column of cells. The outer ones show an object's neighbours."""
_POOLING = (np.eye(5, 6) + np.eye(5, 6, 1)) / 2 * _TAPER
_COLOUR_WEIGHT, _SIZE_WEIGHT = 3.5, 5.0
_LENGTH = len(_POOLING) ** 2 * CHANNELS + 1


@dataclass(frozen=True, eq=False)
class Looks(Frozen):
    """Rows that `looks_of` gave, or means of such rows.

    Attributes:
        like: (n, 801), of objects.
        unlike: (m, 801), of things that are not to be found.
    """

    like: np.ndarray
    unlike: np.ndarray

    def __post_init__(self) -> None:
        for name in ("like", "unlike"):
            self._freeze(name, np.float32, (None, _LENGTH))


class CounterExamples(Stage[Looks]):
    name, record_type = "counter_examples", Looks | None
    order, joins_labels, least_gain = 5, False, 0.0

    def apply(self, found: Detections, pixels: Array) -> Detections:
        keep, pixels = np.ones(len(found), bool), to_host(pixels)
        for index, record in self.records.items():
            own = found.class_ids == index
            looks = looks_of(pixels, found.boxes[own], self.models[index].features, self.backend)
            like, unlike = (
                squared_distances(looks, each).min(axis=1, initial=np.inf)
                for each in (record.like, record.unlike)
            )
            keep[own] = like <= unlike
        return found[keep]

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Looks, "HeldOut"]]:
        """Where every object has a box, the SVM has learned what the others look like."""
        return []


def looks_of(
    pixels: np.ndarray, boxes: np.ndarray, features: Features, backend: "Backend"
) -> np.ndarray:
    """A row for each box: blurred cells, and the logarithm of its diagonal."""
    crops = (CROP.around(pixels, box) for box in boxes.astype(float))
    cells = np.array(
        [to_host(backend.hog(crop, CROP.cell_size, features)) for crop in crops], float
    )
    cells = cells.reshape(-1, len(_TAPER), len(_TAPER), CHANNELS)
    cells[..., TEXTURE] *= _COLOUR_WEIGHT
    pooled = np.einsum("ay,bx,nyxc->nabc", _POOLING, _POOLING, cells, optimize=True)
    sizes = _SIZE_WEIGHT * np.log(np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T))
    return np.column_stack([pooled.reshape(-1, _LENGTH - 1), sizes])


def squared_distances(looks: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = others.astype(float)
    return np.vecdot(looks, looks)[:, None] + np.vecdot(others, others) - 2 * looks @ others.T
