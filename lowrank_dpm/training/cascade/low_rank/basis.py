"""The principal components of cells, on which the early stages of a cascade work.

Models with one basis share one projected pyramid. Each component is even or odd under mirroring,
so a filter and its mirror image are approximated equally well.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np
from PIL import Image

from lowrank_dpm.datasets import Sample
from lowrank_dpm.model import CHANNELS, PLANES, TRUNCATION, ComponentCascade, Features, Model
from lowrank_dpm.training.workers import crop_backend

_BASIS_IMAGES, _BASIS_SIDE, _BASIS_CELL = 24, 400, 8


def bases_for(models: Sequence[Model], images: Sequence[Sample]) -> list[np.ndarray]:
    """The basis of each model: that of HOG, or one for all those that have colour."""
    components = [each for model in models if model.colour for each in model.components]
    filters = [each for component in components for each in (component.root, component.parts)]
    fitted = colour_basis(images, filters) if filters else shared_basis()
    return [fitted if model.colour else shared_basis() for model in models]


def colour_basis(images: Sequence[Sample], filters: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Which colours matter differs from one kind of object to another, so this one is fitted."""

    def cells_of(sample: Sample) -> np.ndarray:
        image = Image.fromarray(sample.read())
        image.thumbnail((_BASIS_SIDE, _BASIS_SIDE))
        return crop_backend().hog(np.array(image), _BASIS_CELL, Features.COLOUR)

    levels = map(cells_of, images[:_BASIS_IMAGES])
    return fit_basis(levels, filters, Features.COLOUR).astype(np.float32)


def fit_basis(
    levels: Iterable[np.ndarray],
    filters: Sequence[np.ndarray] = (),
    features: Features = Features.HOG,
) -> np.ndarray:
    """Uncentred components of these features and their mirror images, as columns.

    They are the leading ones; or, after the first, those that move the filters' responses most.
    """
    moments, identity = _moments(levels), np.eye(CHANNELS)[:, :TRUNCATION]
    mirror = identity[features.mirror_channels]
    vectors = []
    for sign in (1, -1):
        is_spanned, span = np.linalg.eigh((identity + sign * mirror)[:TRUNCATION])
        span = identity @ span[:, is_spanned > 1]
        vectors.append(span @ np.linalg.eigh(span.T @ moments @ span)[1])
    axes = np.hstack(vectors)
    merits = (axes * (moments @ axes)).sum(axis=0)
    first = merits.argmax()
    if filters:
        merits *= (axes * (_moments(filters) @ axes)).sum(axis=0)
    merits[first] = np.inf
    chosen = axes[:, np.argsort(-merits, kind="stable")[: PLANES - 1]]
    chosen *= np.sign(chosen[np.abs(chosen).round(9).argmax(axis=0), np.arange(PLANES - 1)])
    return np.column_stack([chosen, np.arange(CHANNELS) == TRUNCATION])


def _moments(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """`einsum`, unlike BLAS, gives the same sums on any number of threads."""
    cells = (each.reshape(-1, CHANNELS).astype(float) for each in arrays)
    return sum((np.einsum("ni,nj->ij", each, each) for each in cells), np.zeros((CHANNELS,) * 2))


@cache
def shared_basis() -> np.ndarray:
    with files(__package__).joinpath("basis.txt").open() as table:
        return np.loadtxt(table, np.float32)


def mirrored_cascade(
    cascade: ComponentCascade, basis: np.ndarray, features: Features
) -> ComponentCascade:
    """The cascade of a component's mirror image. Mirroring only changes the sign of some planes."""
    signs = np.sign((basis * basis[features.mirror_channels]).sum(axis=0))
    horizontal = cascade.root_horizontal[:, ::-1] * signs[cascade.root_planes, None]
    return replace(cascade, root_horizontal=horizontal)
