"""The parts of the images that are learned from, which bounds the time and the memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets import Dataset

_MOST_CELLS = 120_000
"""At the finest level. About a thousand objects fit in them."""
_TILE_SIDE = 120


class Tile(NamedTuple):
    """Pixels of one of the images, and the x and y of their corner in it."""

    image: int
    corner: np.ndarray
    pixels: np.ndarray


def choose_tiles(data: Dataset, label: str, cell_pixels: float) -> list[Tile]:
    """Whole images if they are few and small, and otherwise the tiles nearest to the boxes."""
    areas = [np.prod(sample.image_size) / cell_pixels**2 for sample in data]
    side = np.inf if sum(areas) <= _MOST_CELLS else _TILE_SIDE * cell_pixels
    ranked = []
    for image, sample in enumerate(data):
        centres = sample.boxes.reshape(-1, 2, 2).mean(axis=1)
        for region in _regions(sample.image_size, side):
            gaps = np.abs(centres - centres.clip(region[:2], region[2:])).sum(axis=1)
            # What is seen around a counter-example helps less.
            gaps += (sample.labels != label) * cell_pixels
            ranked.append((gaps.min(initial=np.inf), image, region))
    ranked.sort(key=lambda each: each[0])
    cells = np.cumsum([np.prod(region[2:] - region[:2]) for *_, region in ranked]) / cell_pixels**2
    chosen = sorted(ranked[: np.searchsorted(cells, _MOST_CELLS) + 1], key=lambda each: each[1])
    tiles = []
    for image, own in itertools.groupby(chosen, lambda each: each[1]):
        pixels = data[image].read()
        for *_, (left, top, right, bottom) in own:
            tiles.append(Tile(image, np.array([left, top]), pixels[top:bottom, left:right].copy()))
    return tiles


def _regions(size: tuple[int, int], side: float) -> Iterator[np.ndarray]:
    edges = (np.linspace(0, length, max(round(length / side), 1) + 1, dtype=int) for length in size)
    for (left, right), (top, bottom) in itertools.product(*map(itertools.pairwise, edges)):
        yield np.array([left, top, right, bottom])
