"""Cascades for models that are still being trained, where many images are to be searched."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.datasets import Dataset
from lowrank_dpm.model import Model
from lowrank_dpm.training.cascade.calibrating import with_quick_cascade
from lowrank_dpm.training.cascade.low_rank.basis import colour_basis, shared_basis
from lowrank_dpm.training.workers import Workers

_WORTHWHILE = 200
"""Fewer images are searched exactly in less time than a calibration takes."""
_IMAGES, _LEVELS_PER_OCTAVE = 40, 4


def sped_up(model: Model, data: Dataset, searches: int, floor: float, workers: Workers) -> Model:
    """The model with a cascade, if so many searches will repay that."""
    if searches < _WORTHWHILE or not model.most_parts:
        return model
    rows = np.linspace(0, len(data) - 1, _IMAGES).astype(int)
    images = [sample.only(model.label) for sample in data[rows]]
    basis = colour_basis(images) if model.colour else shared_basis()
    coarse = replace(model, levels_per_octave=_LEVELS_PER_OCTAVE)
    fast = with_quick_cascade(coarse, basis, images, floor, replace(workers, progress=None))
    return replace(model, cascade=fast.cascade)
