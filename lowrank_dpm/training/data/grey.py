"""Grey copies of images, which are made as they are read."""

from dataclasses import fields

import numpy as np
from PIL import Image

from lowrank_dpm.datasets import Dataset, Sample


class GreySample(Sample):
    """The same boxes, in the image as a grey camera would take it."""

    @staticmethod
    def like(sample: Sample) -> "GreySample":
        return GreySample(*(getattr(sample, each.name) for each in fields(Sample)))

    def read(self) -> np.ndarray:
        shades = np.asarray(Image.fromarray(super().read()).convert("L"))
        return np.stack([shades] * 3, axis=2)


def in_grey(data: Dataset) -> Dataset:
    return Dataset.from_samples(map(GreySample.like, data), data.source)
