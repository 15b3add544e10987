"""Hard negatives: the placements on a picture's background that violate the margin."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import clip
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation.matching import best_overlaps, in_regions
from lowrank_dpm.search.hits import Hits
from lowrank_dpm.training.searcher import ByTemplate, Searcher
from lowrank_dpm.training.templates import STEPS_PER_OCTAVE

PHASES = 3
"""A visit tries one scale in so many. Neighbouring scales give much the same negatives, so time is
better spent on other pictures."""
BACKGROUND_OVERLAP = 0.3
"""A window that overlaps every object less than this is background."""

_THRESHOLD = -1.02
"""A little under the margin, since the next solution will move some scores up."""
_VIEW_PIXELS = 600_000
"""The scales at which a picture has more pixels are searched on one random tile an octave."""
_CONSIDERED = 3000
_SIMILAR = 0.7


class Quota(NamedTuple):
    """How many negatives to take from a picture, and whether at random or the hardest."""

    searcher: Searcher
    most: int
    at_random: bool = False


class Visit(NamedTuple):
    """One search of a picture, after `turns` quarter turns. `seed` differs between visits."""

    sample: Sample
    picture: int
    phase: int
    turns: int
    seed: tuple[int, int]


class _Tile(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int
    steps: range


def hard_negatives(quota: Quota, visit: Visit) -> ByTemplate:
    searcher = quota.searcher
    pixels, boxes = _turned(visit.sample.read(), visit.sample.boxes, visit.turns)
    rng = np.random.default_rng(visit.seed)
    tiles = list(_tiles(searcher, (pixels.shape[0], pixels.shape[1]), rng))
    batches = []
    for top, left, rows, columns, all_steps in tiles:
        if not (steps := [step for step in all_steps if step % PHASES == visit.phase]):
            continue
        view = searcher.view(pixels[top : top + rows, left : left + columns], steps)
        hits = searcher.hits(view, -np.inf if quota.at_random else _THRESHOLD)
        windows = searcher.window_boxes(hits)
        clipped, inside = clip(windows, (rows, columns))
        if quota.at_random:
            # Objects are first learned from whole crops; padding would only tell the two apart.
            whole = (clipped == windows).all(axis=1)
            hits = hits._replace(scores=_by_position(hits, rng.random(len(whole))) + whole)
        annotated = boxes - (left, top, left, top)
        background = _is_background(clipped, clip(annotated, (rows, columns))[0], visit.sample)
        candidates = np.flatnonzero(inside & background)
        most = math.ceil(quota.most / len(tiles))
        hits = hits.where(candidates[_varied(searcher, hits.where(candidates), most)])
        place = np.tile((visit.picture, visit.turns, top, left), (len(hits.scores), 1))
        keys = np.column_stack([place, *hits[:3], hits.components % searcher.sides])
        batches += searcher.examples(view, hits, keys, -1)
    return batches


def _turned(pixels: np.ndarray, boxes: np.ndarray, turns: int) -> tuple[np.ndarray, np.ndarray]:
    for _ in range(turns):
        width = pixels.shape[1]
        pixels, boxes = np.rot90(pixels), boxes[:, [1, 2, 3, 0]] * (1, -1, 1, -1) + (0, width) * 2
    return pixels, boxes


def _tiles(searcher: Searcher, shape: tuple[int, int], rng: np.random.Generator) -> Iterator[_Tile]:
    """Parts of the picture that together have every scale, at a cost that hardly grows with it."""
    steps = searcher.scanner.steps(shape)
    whole_from = math.ceil(STEPS_PER_OCTAVE * math.log2(shape[0] * shape[1] / _VIEW_PIXELS) / 2)
    whole_from = min(max(whole_from, steps.start), steps.stop)
    for first in range(steps.start, whole_from, STEPS_PER_OCTAVE):
        area = _VIEW_PIXELS * 4 ** (first / STEPS_PER_OCTAVE)
        short = min(math.ceil(math.sqrt(area)), *shape)
        rows, columns = (min(side, math.ceil(area / short)) for side in shape)
        top, left = rng.integers(0, (shape[0] - rows + 1, shape[1] - columns + 1)).tolist()
        octave = range(first, min(first + STEPS_PER_OCTAVE, whole_from))
        yield _Tile(top, left, rows, columns, octave)
    yield _Tile(0, 0, *shape, range(whole_from, steps.stop))


def _is_background(windows: np.ndarray, annotated: np.ndarray, sample: Sample) -> np.ndarray:
    apart = best_overlaps(windows, annotated)[1] < BACKGROUND_OVERLAP
    return apart & ~in_regions(windows, annotated[sample.ignore])


def _by_position(hits: Hits, values: np.ndarray) -> np.ndarray:
    """The values dealt out by position, since backends return hits in any order."""
    dealt = np.empty_like(values)
    dealt[np.lexsort(hits[:4])] = values
    return dealt


def _varied(searcher: Searcher, hits: Hits, most: int) -> np.ndarray:
    """Indices of the best hits. If there are too many, near copies of better ones come last."""
    best = np.arange(len(hits.scores))
    if len(best) > _CONSIDERED:
        best = np.argpartition(-hits.scores, _CONSIDERED)[:_CONSIDERED]
    best = best[np.lexsort((*(values[best] for values in hits[:4]), -hits.scores[best]))]
    if len(best) <= most:
        return best
    repeated = np.ones(len(best), bool)
    windows = searcher.window_boxes(hits.where(best))
    repeated[searcher.backend.suppress(windows, _SIMILAR)] = False
    return best[np.argsort(repeated, kind="stable")[:most]]
