"""Latent positives: the best-scoring placement that overlaps each object.

Only a crop around the object is searched, at the few scales and positions that can overlap it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import clip, iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import Candidates, PreparedImage
from lowrank_dpm.engine.geometry import Scan
from lowrank_dpm.training.data.copies import Copies
from lowrank_dpm.training.data.crops import cut_out
from lowrank_dpm.training.data.layout import CELL_SIZE
from lowrank_dpm.training.svm.components import MOST_OUTSIDE, STEPS_PER_OCTAVE
from lowrank_dpm.training.svm.examples import positive_keys
from lowrank_dpm.training.svm.mixture_search import ByComponent, MixtureSearch

OVERLAP = 0.7

_STRIDE = 2
_MARGIN_CELLS = 2.5
"""Beyond a window: how far its parts may stray, and what normalises their outermost cells."""
_LARGE_BOX = 0.7
"""Any window that covers the image would, once clipped, overlap a box with this share of it."""
_AMPLE_SIZE = 1.2
"""An object that is so many times its window's size has all the detail that a root can see. Parts
need twice that."""


class MatchCriteria(NamedTuple):
    """What a placement needs. `groups` is each component's group, or None to let all compete."""

    search: MixtureSearch
    groups: np.ndarray | None = None
    overlap: float = OVERLAP


class Match(NamedTuple):
    """One candidate, and the object's box, in a crop that was shrunk by so many steps."""

    crop: PreparedImage
    found: Candidates
    box: np.ndarray
    shrunk: float


def latent_examples(
    by_label: Sequence[MatchCriteria], job: tuple[Sample, dict[int, Copies]]
) -> dict[int, ByComponent]:
    """The examples of one image's copies, by the index of their label."""
    pixels, examples = job[0].read(), {}
    for label, copies in job[1].items():
        criteria, keys = by_label[label], positive_keys(copies.images[:1])
        examples[label] = [
            batch
            for match in best_matches(criteria, pixels, copies, any_shape=True)
            for batch in criteria.search.examples(match.crop, match.found, keys, 1, match.shrunk)
        ]
    return examples


def best_matches(
    criteria: MatchCriteria, pixels: np.ndarray, copies: Copies, any_shape: bool = False
) -> Iterator[Match]:
    """A match for each of one image's copies that any placement overlaps enough.

    With `any_shape`, one that is too small or too odd for that is stretched to the nearest window.
    """
    for copy in map(copies.where, range(len(copies.boxes))):
        allowed = np.ones(len(criteria.search.windows), bool)
        if criteria.groups is not None and copy.groups in criteria.groups:
            allowed = np.repeat(criteria.groups, criteria.search.sides) == copy.groups
        windows = criteria.search.windows[allowed, ::-1] * CELL_SIZE
        sides = copy.boxes[2:] - copy.boxes[:2]
        size = np.sqrt(sides.prod() / windows.prod(axis=1).max())
        ample = _AMPLE_SIZE * (2 if criteria.search.model.most_parts else 1)
        # Rotation blurs by about a pixel. A small object is enlarged first, or the model would
        # take that blur for a sign of an object.
        most = max(_AMPLE_SIZE / size, 1) if copy.angles else 1
        zoom = copy.stretches * min(ample / size, most)
        match = _best_match(criteria, pixels, copy, zoom, allowed)
        if match is None and any_shape:
            zooms = windows / sides
            nearest = zooms[np.abs(np.log(zooms[:, 0] / zooms[:, 1])).argmin()]
            match = _best_match(criteria, pixels, copy, nearest, allowed)
        if match is not None:
            yield match


def fitting_scales(
    criteria: MatchCriteria, box: np.ndarray, image_shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and (components, steps) whether a window there could overlap the box enough."""
    available = criteria.search.scanner.steps(image_shape)
    steps = np.arange(available.start, available.stop, _STRIDE)
    cells = CELL_SIZE * 2 ** (steps / STEPS_PER_OCTAVE)
    lengths = criteria.search.windows[:, None, ::-1] * cells[:, None]
    sides, visible = box[2:] - box[:2], lengths
    if _is_clipped(box, image_shape):
        gaps = np.minimum(box[:2], np.subtract(image_shape[::-1], box[2:]))
        visible = np.minimum(lengths, sides + gaps)
    common, area = np.minimum(visible, sides).prod(axis=2), visible.prod(axis=2)
    fits = common >= criteria.overlap * (area + sides.prod() - common)
    return steps, fits & (area >= (1 - MOST_OUTSIDE) * lengths.prod(axis=2))


def _is_clipped(box: np.ndarray, image_shape: tuple[int, int]) -> bool:
    """Whether windows are clipped to the image, as detections are, to measure their overlap."""
    return (box[2] - box[0]) * (box[3] - box[1]) < _LARGE_BOX * image_shape[0] * image_shape[1]


def _best_match(
    criteria: MatchCriteria, pixels: np.ndarray, copy: Copies, zoom: np.ndarray, allowed: np.ndarray
) -> Match | None:
    search, box = criteria.search, copy.boxes * np.tile(zoom, 2)
    shape = np.rot90(pixels, turns := int(copy.turns)).shape[:2]
    height, width = np.ceil(shape * zoom[::-1]).astype(int).tolist()
    steps, fits = fitting_scales(criteria, box, (height, width))
    fits[~allowed] = False
    used, is_clipped = fits.any(axis=0), _is_clipped(box, (height, width))
    if not used.any():
        return None
    steps, fits = steps[used], fits[:, used]
    cell = CELL_SIZE * 2 ** (steps[-1] / STEPS_PER_OCTAVE)
    margins = (1 - criteria.overlap) / 2 * (box[2:] - box[:2]) + _MARGIN_CELLS * cell
    pixels, box = cut_out(
        pixels,
        copy.boxes,
        margins,
        turns=turns,
        zoom=zoom,
        angle=float(copy.angles),
        mirror=bool(copy.mirrored),
        gains=copy.gains,
    )

    [crop] = search.engine.prepare(pixels, [steps.tolist()])
    regions = replace(crop.scan, bounds=_bounds_near(criteria, crop.scan, box, fits))
    found = crop.search(-np.inf, regions)
    windows = search.boxes.windows(*found[:4])
    if is_clipped:
        windows, _ = clip(windows, crop.shape)
    found = found.where(iou(windows, box) >= criteria.overlap)
    if not len(found.scores):
        return None
    best = np.flatnonzero(found.scores == found.scores.max())
    first = np.lexsort([values[best] for values in found[:4]])[:1]
    return Match(
        crop, found.where(best[first]), box, max(-STEPS_PER_OCTAVE * np.log2(zoom).mean(), 0)
    )


def _bounds_near(
    criteria: MatchCriteria, scan: Scan, box: np.ndarray, fits: np.ndarray
) -> np.ndarray:
    """The scan's bounds, less the windows that leave too much of the box's height or width out."""
    low, high = box[1::-1], box[:1:-1]
    slack, cells = (1 - criteria.overlap) * (high - low), scan.cell_pixels[:, None]
    first = np.ceil((high - slack) / cells) - 1 - criteria.search.windows[:, None]
    end = np.floor((low + slack) / cells)
    bounds = scan.bounds.copy()
    bounds[..., 0::2] = np.maximum(bounds[..., 0::2], first)
    bounds[..., 1::2] = np.minimum(bounds[..., 1::2], end)
    bounds[~fits | (bounds[..., 0::2] >= bounds[..., 1::2]).any(axis=2)] = 0
    return bounds
