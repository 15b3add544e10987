"""Blank components, their first parts, and the model of their mirror pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from lowrank_dpm.model import CHANNELS, TRUNCATION, Component, Features, Model
from lowrank_dpm.training.data.layout import CELL_SIZE, Window
from lowrank_dpm.training.mirroring import mirror_image

PART_SIDE = 6
STEPS_PER_OCTAVE = 12
"""Searches during training take every second or third of these scales."""
MOST_OUTSIDE = 0.6
"""The share of a window that may lie outside the image."""

_NEW_PART_WEIGHT = 0.005
"""The norm of a new part and its quadratic cost. Their ratio decides where the part is placed;
being small, they leave the root's scores as they are until the part has been trained."""
_COVERED_ENERGY = 0.1
"""What is left of a cell's energy for further parts, once one covers it."""


def blank_component(window: Window) -> Component:
    parts = np.zeros((0, PART_SIDE, PART_SIDE, CHANNELS))
    return Component(np.zeros((*window, CHANNELS)), parts, np.zeros((0, 2)), np.zeros((0, 2, 2)), 0)


def assemble(
    components: Sequence[Component], mirror: bool, enlargement: float, features: Features
) -> Model:
    """The model of these components, each followed by its mirror image if `mirror` is set."""
    pairs = [(each, mirror_image(each, features)) if mirror else (each,) for each in components]
    largest = np.max([each.window for each in components], axis=0)
    return Model(
        label="",
        components=tuple(component for pair in pairs for component in pair),
        padding=tuple(np.ceil(MOST_OUTSIDE * largest)),
        cell_size=CELL_SIZE,
        levels_per_octave=STEPS_PER_OCTAVE,
        enlargement=enlargement,
        channels=features.channels,
    )


def with_parts(component: Component, count: int) -> Component:
    """Cut parts from the root, at twice its resolution, where it has most positive weight."""
    fine = ndimage.zoom(component.root, (2, 2, 1), order=1, mode="nearest", grid_mode=True)
    fine[..., TRUNCATION] = 0
    overhang = np.maximum(PART_SIDE - np.array(fine.shape[:2]), 0) // 2
    fine = np.pad(fine, [(side, side) for side in (*overhang, 0)])
    corners = _cover(np.square(np.maximum(fine, 0), dtype=float).sum(axis=2), count)
    parts = np.stack([fine[y : y + PART_SIDE, x : x + PART_SIDE] for y, x in corners])
    norms = np.sqrt(np.square(parts).sum(axis=(1, 2, 3), keepdims=True))
    return replace(
        component,
        parts=parts * _NEW_PART_WEIGHT / np.maximum(norms, 1e-12),
        anchors=corners - overhang,
        deformations=np.tile((_NEW_PART_WEIGHT, 0), (count, 2, 1)),
    )


def _cover(energy: np.ndarray, count: int) -> np.ndarray:
    """Corners of parts that cover much energy: placed greedily, then each moved given the rest."""
    corners: dict[int, tuple[np.intp, ...]] = {}
    for part in list(range(count)) * 5:
        corners.pop(part, None)
        gains = _gains(energy, corners.values())
        corners[part] = np.unravel_index(gains.argmax(), gains.shape)
    # Two parts at one place would learn the same weights.
    for part in range(count):
        others = [corner for other, corner in corners.items() if other != part]
        if corners[part] in others:
            gains = _gains(energy, others)
            places = np.indices(gains.shape).reshape(2, -1).T
            distances = np.abs(places[:, None] - others).max(axis=2).min(axis=1)
            best = np.lexsort((gains.ravel(), np.minimum(distances, PART_SIDE // 2)))[-1]
            corners[part] = tuple(places[best])
    return np.array(list(corners.values()))


def _gains(energy: np.ndarray, corners: Iterable[tuple[np.intp, ...]]) -> np.ndarray:
    """What one more part would cover at each corner."""
    left = energy.copy()
    for y, x in corners:
        left[y : y + PART_SIDE, x : x + PART_SIDE] *= _COVERED_ENERGY
    return sliding_window_view(left, (PART_SIDE, PART_SIDE)).sum(axis=(2, 3))
