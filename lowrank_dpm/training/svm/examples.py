"""Training examples: what a component's weights multiply, for one placement of its filters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.model import CHANNELS, Component, Features

BYTE_SCALE = 255
"""Features span at most 1, so a byte holds one to 0.002; that moves a score by about 0.002."""
KEY_WIDTH = 8

# Scaling a feature by s regularises its weight 1 / s**2 times as much. These give voc-release5's
# multipliers: 10 for deformations, and 1 for each of the scale prior's two opposite weights.
_DEFORMATION_SCALE = math.sqrt(1 / 10)
_PRIOR_SCALE = math.sqrt(1 / 2)


class Examples(NamedTuple):
    """One component's examples, as parallel arrays.

    Attributes:
        cells: (n, features) uint8: the HOG cells under the root and then under each part.
        geometry: (n, 4 * parts + 1) float32: the parts' displacements, and the octave.
        keys: (n, KEY_WIDTH) int32: the image, and for a negative its place in the image.
        costs: (n,) float64: each example's weight in the loss, negated for a negative.
        duals: (n,) float64: the solver's variables, from which it starts next time.
    """

    cells: np.ndarray
    geometry: np.ndarray
    keys: np.ndarray
    costs: np.ndarray
    duals: np.ndarray

    def where(self, keep: np.ndarray) -> "Examples":
        return Examples(*(values[keep] for values in self))

    @property
    def images(self) -> np.ndarray:
        return self.keys[:, 0]

    @property
    def positive(self) -> np.ndarray:
        return self.costs > 0


class Weights(NamedTuple):
    """A component as the solver sees it: score = cells . w / BYTE_SCALE + geometry . w + bias."""

    cells: np.ndarray
    geometry: np.ndarray
    bias: float

    @property
    def norm(self) -> float:
        return math.sqrt(np.square(self.cells, dtype=float).sum() + np.square(self.geometry).sum())


def _offset_of(weights: np.ndarray, features: Features) -> float:
    """What it adds to a score that the cells of examples count from `Features.lowest`."""
    return -float(weights.reshape(-1, CHANNELS).sum(axis=0, dtype=float) @ features.lowest)


def as_bytes(cells: np.ndarray) -> np.ndarray:
    """`Examples.cells`, from features (n, ..., channels) less `Features.lowest`."""
    return (cells * BYTE_SCALE + 0.5).astype(np.uint8).reshape(len(cells), -1)


def make_examples(cells: np.ndarray, geometry: np.ndarray, keys: np.ndarray, sign: int) -> Examples:
    """Examples of unit cost."""
    costs, duals = np.full(len(cells), sign, float), np.zeros(len(cells))
    return Examples(cells, geometry.astype(np.float32), keys.astype(np.int32), costs, duals)


def positive_keys(images: np.ndarray) -> np.ndarray:
    """The keys of positives in these images."""
    return np.pad(images[:, None], ((0, 0), (0, KEY_WIDTH - 1)))


def no_examples(component: Component) -> Examples:
    cells = np.empty((0, component.root.size + component.parts.size), np.uint8)
    geometry = np.empty((0, component.deformations.size + 1))
    return make_examples(cells, geometry, np.empty((0, KEY_WIDTH)), 1)


def join_examples(batches: Sequence[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*batches, strict=True)))


def example_bytes(component: Component) -> int:
    return sum(math.prod(array.shape[1:]) * array.itemsize for array in no_examples(component))


def geometry_features(shifts: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """From (n, parts, 2) anchors less placements, and (n,) whether above the finest octave."""
    deformation = -np.stack([shifts**2, shifts], axis=3).reshape(len(shifts), 2 * shifts[0].size)
    octave = np.where(coarse, _PRIOR_SCALE, -_PRIOR_SCALE)
    return np.column_stack([deformation * _DEFORMATION_SCALE, octave])


def geometry_bounds(parts: int, least_quadratic: float) -> np.ndarray:
    """Lower bounds on `Weights.geometry`."""
    return np.append(np.tile((least_quadratic / _DEFORMATION_SCALE, -np.inf), 2 * parts), -np.inf)


def weights_of(component: Component, features: Features) -> Weights:
    cells = np.concatenate([component.root.ravel(), component.parts.ravel()])
    deformations = component.deformations.ravel().astype(float) / _DEFORMATION_SCALE
    geometry = np.append(deformations, component.scale_prior[1] / _PRIOR_SCALE)
    return Weights(cells, geometry, component.bias - _offset_of(cells, features))


def with_weights(component: Component, weights: Weights, features: Features) -> Component:
    root, parts = np.split(weights.cells, [component.root.size])
    return replace(
        component,
        root=root.reshape(component.root.shape),
        parts=parts.reshape(component.parts.shape),
        deformations=weights.geometry[:-1].reshape(-1, 2, 2) * _DEFORMATION_SCALE,
        scale_prior=np.array([-1, 1]) * weights.geometry[-1] * _PRIOR_SCALE,
        bias=weights.bias + _offset_of(weights.cells, features),
    )
