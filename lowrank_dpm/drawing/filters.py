"""A component's filters and deformation costs as grey images, from 0 to 1."""

import numpy as np

from lowrank_dpm.channels import HALF_TURN
from lowrank_dpm.model import Component

PART_CELL = 12
"""Pixels per cell of a part. A root's cells have twice as many."""
_GAMMA = 0.8  # Lifts the weaker weights out of the black.


def root_image(component: Component) -> np.ndarray:
    return _normalized(glyphs(component.root, 2 * PART_CELL))


def part_images(component: Component) -> np.ndarray:
    """(parts, rows, columns), all on one scale of brightness."""
    return _normalized(np.array([glyphs(part, PART_CELL) for part in component.parts]))


def cost_images(component: Component) -> np.ndarray:
    """(parts, rows, columns): what it costs to move each part's centre to each of its pixels."""
    costs = []
    for axis, cells in enumerate(component.parts.shape[1:3]):
        moves = (np.arange(cells * PART_CELL) + 0.5) / PART_CELL - cells / 2
        quadratic, linear = component.deformations[:, axis].T[..., None]
        costs.append(quadratic * moves**2 - linear * moves)
    total = costs[0][:, :, None] + costs[1][:, None, :]
    return _normalized(total - total.min(axis=(1, 2), keepdims=True))


def glyphs(weights: np.ndarray, cell: int) -> np.ndarray:
    """In each cell, a bar along each edge direction, as bright as its positive weight."""
    rows, columns = weights.shape[:2]
    # The two signed channels and the unsigned one of an orientation all answer to the same edge.
    folded = weights[..., : 3 * HALF_TURN].reshape(rows, columns, 3, HALF_TURN).sum(axis=2)
    lit = np.maximum(folded, 0)[..., None, None] * _bars(cell)
    return lit.max(axis=2).swapaxes(1, 2).reshape(rows * cell, columns * cell)


def _bars(cell: int) -> np.ndarray:
    """(orientations, cell, cell): a smooth line through the centre, across each gradient."""
    y, x = np.mgrid[:cell, :cell] - (cell - 1) / 2
    angles = np.pi / HALF_TURN * np.arange(HALF_TURN)[:, None, None]
    distance = np.abs(x * np.cos(angles) + y * np.sin(angles))
    return np.clip(0.8 + cell / 32 - distance, 0, 1) * np.clip(cell / 2 - np.hypot(x, y), 0, 1)


def _normalized(image: np.ndarray) -> np.ndarray:
    return (image / (image.max() or 1)) ** _GAMMA
