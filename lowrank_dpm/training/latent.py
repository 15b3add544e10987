"""Latent positives: the best-scoring placement that overlaps each object.

Only a crop around the object is searched, at the few scales and positions that can overlap it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.boxes import clip
from lowrank_dpm.evaluation.matching import iou
from lowrank_dpm.images import read_image
from lowrank_dpm.search.hits import Hits
from lowrank_dpm.training.copies import Copies, cut_out
from lowrank_dpm.training.examples import KEY_WIDTH
from lowrank_dpm.training.layout import CELL_SIZE
from lowrank_dpm.training.searcher import ByTemplate, Searcher, View
from lowrank_dpm.training.templates import MOST_OUTSIDE, STEPS_PER_OCTAVE

OVERLAP = 0.7

_STRIDE = 2
_MARGIN_CELLS = 3.5
"""Beyond a window: how far its parts may stray, and what normalises their outermost cells."""
_LARGE_BOX = 0.7
"""Any window that covers the picture would, once clipped, overlap a box with this share of it."""


class Rule(NamedTuple):
    """What a placement needs. `groups` is each template's group, or None to let all compete."""

    searcher: Searcher
    groups: np.ndarray | None = None
    overlap: float = OVERLAP


class Match(NamedTuple):
    """One hit, and the object's box, in a crop of the given shape."""

    view: View
    hit: Hits
    box: np.ndarray
    shape: tuple[int, int]


def latent_examples(rule: Rule, job: tuple[Any, Copies]) -> ByTemplate:
    keys = np.zeros((1, KEY_WIDTH), int)
    keys[0, 0] = job[1].pictures[0]
    return [
        batch
        for match in best_matches(rule, job)
        for batch in rule.searcher.examples(match.view, match.hit, keys, 1)
    ]


def best_matches(rule: Rule, job: tuple[Any, Copies]) -> Iterator[Match]:
    """A match for each of one picture's copies that any placement overlaps enough."""
    pixels, copies = read_image(job[0]), job[1]
    for index in range(len(copies.boxes)):
        if match := _best_match(rule, pixels, copies.where(index)):
            yield match


def fitting_scales(
    rule: Rule, box: np.ndarray, picture_shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and (components, steps) whether a window there could overlap the box enough."""
    available = rule.searcher.scanner.steps(picture_shape)
    steps = np.arange(available.start, available.stop, _STRIDE)
    cells = CELL_SIZE * 2 ** (steps / STEPS_PER_OCTAVE)
    lengths = rule.searcher.windows[:, None, ::-1] * cells[:, None]
    sides, visible = box[2:] - box[:2], lengths
    if _is_clipped(box, picture_shape):
        gaps = np.minimum(box[:2], np.subtract(picture_shape[::-1], box[2:]))
        visible = np.minimum(lengths, sides + gaps)
    common, area = np.minimum(visible, sides).prod(axis=2), visible.prod(axis=2)
    fits = common >= rule.overlap * (area + sides.prod() - common)
    return steps, fits & (area >= (1 - MOST_OUTSIDE) * lengths.prod(axis=2))


def _is_clipped(box: np.ndarray, picture_shape: tuple[int, int]) -> bool:
    """Whether windows are clipped to the picture, as detections are, to measure their overlap."""
    return (box[2] - box[0]) * (box[3] - box[1]) < _LARGE_BOX * picture_shape[0] * picture_shape[1]


def _best_match(rule: Rule, pixels: np.ndarray, copy: Copies) -> Match | None:
    searcher, picture_shape = rule.searcher, (pixels.shape[0], pixels.shape[1])
    steps, fits = fitting_scales(rule, copy.boxes, picture_shape)
    if rule.groups is not None and copy.groups in rule.groups:
        fits[np.repeat(rule.groups, searcher.sides) != copy.groups] = False
    used = fits.any(axis=0)
    if not used.any():
        return None
    steps, fits = steps[used], fits[:, used]
    cell = CELL_SIZE * 2 ** (steps[-1] / STEPS_PER_OCTAVE)
    margins = (1 - rule.overlap) * (copy.boxes[2:] - copy.boxes[:2]) + _MARGIN_CELLS * cell
    crop, box = cut_out(pixels, copy.boxes, margins, float(copy.angles), bool(copy.mirrored))
    shape = crop.shape[0], crop.shape[1]

    view = searcher.view(crop, steps.tolist())
    view = view._replace(scan=replace(view.scan, bounds=_bounds_near(rule, view, box, fits)))
    hits = searcher.hits(view, -np.inf)
    windows = searcher.window_boxes(hits)
    if _is_clipped(copy.boxes, picture_shape):
        windows, _ = clip(windows, shape)
    hits = hits.where(iou(windows, box[None])[:, 0] >= rule.overlap)
    if not len(hits.scores):
        return None
    best = np.flatnonzero(hits.scores == hits.scores.max())
    first = np.lexsort([values[best] for values in hits[:4]])[:1]
    return Match(view, hits.where(best[first]), box, shape)


def _bounds_near(rule: Rule, view: View, box: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """The scan's bounds, less the windows that leave too much of the box's height or width out."""
    low, high = box[1::-1], box[:1:-1]
    slack, cells = (1 - rule.overlap) * (high - low), view.scan.cell_pixels[:, None]
    first = np.ceil((high - slack) / cells) - 1 - rule.searcher.windows[:, None]
    end = np.floor((low + slack) / cells)
    bounds = view.scan.bounds.copy()
    bounds[..., 0::2] = np.maximum(bounds[..., 0::2], first)
    bounds[..., 1::2] = np.minimum(bounds[..., 1::2], end)
    bounds[~fits | (bounds[..., 0::2] >= bounds[..., 1::2]).any(axis=2)] = 0
    return bounds
