"""Hard negatives: the placements on an image's background that violate the margin."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps, clip, turned_boxes
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import Candidates, PreparedImage
from lowrank_dpm.evaluation.matching import in_regions
from lowrank_dpm.training.data.crops import cut_out, rotated_boxes
from lowrank_dpm.training.svm.components import STEPS_PER_OCTAVE
from lowrank_dpm.training.svm.mixture_search import ByComponent, MixtureSearch
from lowrank_dpm.training.workers import crop_backend

PHASES = 3
"""A visit tries one scale in so many. Neighbouring scales give much the same negatives, so time is
better spent on other images."""
BACKGROUND_OVERLAP = 0.4
"""A window that overlaps every object less than this is background. With less, nothing would teach
a model that a box of twice an object's size is wrong."""
CLEAR_BACKGROUND_OVERLAP = 0.3
"""The same for a model that could not tell such near misses from objects."""

THRESHOLD = -1.02
"""A little under the margin, since the next solution will move some scores up."""
_TILE_PIXELS = 600_000
"""The scales at which an image has more pixels are searched on one random tile an octave."""
_WHOLE_EVERY = 4
_CONSIDERED = 3000
_SIMILAR = 0.7


class Quota(NamedTuple):
    """How many negatives a model takes from an image, and whether at random or the hardest.

    Scales finer than `usual_step` have few objects and take most of the time, so most visits skip
    them.
    """

    search: MixtureSearch
    most: int
    at_random: bool = False
    overlap: float = BACKGROUND_OVERLAP
    usual_step: float = -math.inf


class Visit(NamedTuple):
    """One search of an image, after `turns` quarter turns and `angle` degrees more.

    `seed` differs between visits.
    """

    sample: Sample
    image: int
    phase: int
    turns: int
    seed: tuple[int, int]
    angle: int = 0


class _Tile(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int
    steps: range


def hard_negatives(quotas: Sequence[Quota], visit: Visit) -> list[ByComponent]:
    """For each model of one engine. They share the decoding and the pyramids."""
    pixels, sample = _turned(visit.sample, visit.turns, visit.angle)
    shape, batches = (pixels.shape[0], pixels.shape[1]), [ByComponent() for _ in quotas]
    every = [quota.search.scanner.steps(shape) for quota in quotas]
    is_whole = visit.seed[1] % _WHOLE_EVERY == 0
    scales = [
        [s for s in own if s % PHASES == visit.phase and (is_whole or s >= quota.usual_step)]
        for quota, own in zip(quotas, every, strict=True)
    ]
    tiles = list(_tiles(shape, min(map(min, filter(None, scales)), default=0), visit.seed))
    counts = [sum(any(step in tile.steps for step in own) for tile in tiles) for own in scales]
    for tile in tiles:
        steps = [[step for step in own if step in tile.steps] for own in scales]
        if not any(steps):
            continue
        crop = pixels[tile.top : tile.top + tile.rows, tile.left : tile.left + tile.columns]
        for index, image in enumerate(quotas[0].search.engine.prepare(crop, steps)):
            if steps[index]:
                share = quotas[index]._replace(most=math.ceil(quotas[index].most / counts[index]))
                batches[index] += _in_tile(share, visit._replace(sample=sample), tile, image)
    return batches


def _in_tile(quota: Quota, visit: Visit, tile: _Tile, image: PreparedImage) -> ByComponent:
    search, own = quota.search, visit.sample.only(quota.search.model.label)
    found = image.search(-np.inf if quota.at_random else THRESHOLD)
    if quota.at_random:
        rng = np.random.default_rng(visit.seed)
        found = found._replace(scores=_by_position(found, rng.random(len(found.scores))))
    found = found.where(_best(found, _CONSIDERED * (2 + len(own.boxes))))
    windows = search.boxes.windows(*found[:4])
    clipped, inside = clip(windows, image.shape)
    if quota.at_random:
        # Objects are first learned from whole crops; padding would only tell the two apart.
        found = found._replace(scores=found.scores + (clipped == windows).all(axis=1))
    annotated, _ = clip(own.boxes - (tile.left, tile.top) * 2, image.shape)
    usable = np.flatnonzero(inside & _is_background(clipped, annotated, own, quota.overlap))
    found = found.where(usable[_varied(search, found.where(usable), quota.most)])
    degrees = 90 * visit.turns - visit.angle
    place = np.tile((visit.image, degrees, tile.top, tile.left), (len(found.scores), 1))
    keys = np.column_stack([place, *found[:3], found.components % search.sides])
    return search.examples(image, found, keys, -1)


def _turned(sample: Sample, turns: int, angle: int) -> tuple[np.ndarray, Sample]:
    pixels, boxes = sample.read(), sample.boxes
    for _ in range(turns):
        pixels, boxes = np.rot90(pixels), turned_boxes(boxes, pixels.shape[1])
    if angle:
        whole = np.array([0.0, 0, *pixels.shape[1::-1]])
        pixels, _ = cut_out(pixels, whole, np.zeros(2), angle=angle)
        boxes = rotated_boxes(boxes, angle, whole[2:] / 2)
    return pixels, replace(sample, boxes=boxes)


def _tiles(shape: tuple[int, int], finest: int, seed: tuple[int, int]) -> Iterator[_Tile]:
    """Parts of the image that have every step from the finest on, at a cost that hardly grows.

    A step's tile does not depend on the finest, so a model is not swayed by those beside it.
    """
    whole_from = math.ceil(STEPS_PER_OCTAVE * math.log2(shape[0] * shape[1] / _TILE_PIXELS) / 2)
    yield _Tile(0, 0, *shape, range(whole_from, sys.maxsize))
    for octave, end in enumerate(range(whole_from, finest, -STEPS_PER_OCTAVE)):
        steps, rng = range(end - STEPS_PER_OCTAVE, end), np.random.default_rng([*seed, octave])
        area = _TILE_PIXELS * 4 ** (steps.start / STEPS_PER_OCTAVE)
        short = min(math.ceil(math.sqrt(area)), *shape)
        rows, columns = (min(side, math.ceil(area / short)) for side in shape)
        top, left = rng.integers(0, (shape[0] - rows + 1, shape[1] - columns + 1)).tolist()
        yield _Tile(top, left, rows, columns, steps)


def _is_background(
    windows: np.ndarray, annotated: np.ndarray, sample: Sample, overlap: float
) -> np.ndarray:
    apart = best_overlaps(windows, annotated)[1] < overlap
    return apart & ~in_regions(windows, annotated[sample.ignore])


def _by_position(found: Candidates, values: np.ndarray) -> np.ndarray:
    """The values dealt out by position, since backends return candidates in any order."""
    dealt = np.empty_like(values)
    dealt[np.lexsort(found[:4])] = values
    return dealt


def _best(found: Candidates, most: int) -> np.ndarray:
    """Indices of the best candidates, best first."""
    best = np.arange(len(found.scores))
    if len(best) > most:
        best = np.argpartition(-found.scores, most)[:most]
    return best[np.lexsort((*(values[best] for values in found[:4]), -found.scores[best]))]


def _varied(search: MixtureSearch, found: Candidates, most: int) -> np.ndarray:
    """Indices of the best candidates. If there are too many, near copies come last."""
    best = _best(found, _CONSIDERED)
    if len(best) <= most:
        return best
    repeated = np.ones(len(best), bool)
    windows = search.boxes.windows(*found.where(best)[:4])
    repeated[crop_backend().nms(windows, _SIMILAR)[0]] = False
    return best[np.argsort(repeated, kind="stable")[:most]]
