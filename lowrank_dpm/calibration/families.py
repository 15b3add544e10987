"""Components that are each other's mirror image, and so share samples and one calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowrank_dpm.calibration.basis import mirrored_planes
from lowrank_dpm.features.hog import mirrored
from lowrank_dpm.model import Component, ComponentCascade, Model
from lowrank_dpm.model.cascade import PLANES

Family = tuple[int, ...]
"""A component's index, and its mirror image's if the model has that too."""


def _are_mirrors(one: Component, other: Component) -> bool:
    if one.root.shape != other.root.shape or one.parts.shape != other.parts.shape:
        return False
    anchors, deformations = one.anchors.copy(), one.deformations.copy()
    anchors[:, 1] = 2 * one.window[1] - one.parts.shape[2] - anchors[:, 1]
    deformations[:, 1, 1] *= -1
    pairs = [
        (mirrored(one.root), other.root),
        (mirrored(one.parts), other.parts),
        (anchors, other.anchors),
        (deformations, other.deformations),
        (one.bias + one.scale_prior, other.bias + other.scale_prior),
    ]
    return all(np.allclose(first, second, atol=1e-5) for first, second in pairs)


def find_families(model: Model) -> list[Family]:
    waiting, families = list(range(len(model.components))), []
    while waiting:
        first = waiting.pop(0)
        twins = [k for k in waiting if _are_mirrors(model.components[first], model.components[k])]
        families.append((first, *twins[:1]))
        waiting = [k for k in waiting if k not in twins[:1]]
    return families


def for_components(
    families: Sequence[Family], cascades: Sequence[ComponentCascade]
) -> tuple[ComponentCascade, ...]:
    """Each component's cascade, from that of the first in each family."""
    signs = mirrored_planes(np.ones((1, PLANES), np.float32))[0]
    by_index = {}
    for (first, *twins), cascade in zip(families, cascades, strict=True):
        by_index[first] = cascade
        for twin in twins:
            horizontal = cascade.root_horizontal[:, ::-1] * signs[cascade.root_planes, None]
            by_index[twin] = replace(cascade, root_horizontal=horizontal)
    return tuple(by_index[index] for index in sorted(by_index))
