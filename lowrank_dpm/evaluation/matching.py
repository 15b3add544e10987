"""Deciding which of an image's detections found an object."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.boxes import MIN_OVERLAP, best_overlaps, coverage, iou
from lowrank_dpm.datasets import Sample


class Outcome(IntEnum):
    """What a detection counts as."""

    IGNORED = -1
    FALSE = 0
    HIT = 1


def match_detections(
    boxes: ArrayLike, scores: ArrayLike, truth: Sample, min_overlap: float = MIN_OVERLAP
) -> np.ndarray:
    """The `Outcome` of each detection under the VOC rule, as int8, in the order given.

    By falling score, each detection goes to the object that it overlaps most, even an ignored or
    a taken one. VOC has no crowds; here a crowd excuses a false detection that is half inside it.

    Args:
        boxes: (n, 4) detections of one label in one image.
        scores: (n,) their scores.
        truth: That image with that label's boxes: `sample.only(label)`.
        min_overlap: The intersection over union that a match needs.
    """
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    single = ~truth.crowd
    nearest, overlaps = best_overlaps(boxes, truth.boxes[single])
    order = np.argsort(-np.asarray(scores), kind="stable")
    matched = order[overlaps[order] >= min_overlap]
    _, first = np.unique(nearest[matched], return_index=True)

    outcomes = np.full(len(boxes), Outcome.FALSE, np.int8)
    outcomes[in_regions(boxes, truth.boxes[truth.crowd])] = Outcome.IGNORED
    outcomes[matched[first]] = Outcome.HIT
    outcomes[matched[truth.ignore[single][nearest[matched]]]] = Outcome.IGNORED
    return outcomes


def match_best_free(
    boxes: np.ndarray,
    objects: np.ndarray,
    ignore: np.ndarray,
    regions: np.ndarray,
    min_overlaps: np.ndarray,
) -> np.ndarray:
    """(overlaps, boxes) outcomes under the rule of COCO and Caltech, for boxes of falling score.

    Each box takes the free object that it overlaps most. Failing that, it is ignored if it lies in
    a region, or can take a free object that is marked in `ignore`.
    """
    least = min_overlaps[:, None]
    covered = best_overlaps(boxes, regions, coverage)[1]
    outcomes = np.where(covered >= least, Outcome.IGNORED, Outcome.FALSE).astype(np.int8)
    free = np.ones((len(least), len(objects)), bool)
    for row in np.flatnonzero(best_overlaps(boxes, objects)[1] >= least.min()):
        overlaps = iou(boxes[row], objects)
        fits = free & (overlaps >= least) & ~(ignore & (overlaps < covered[row]))
        # Any object that counts beats any ignored one, and among equals the last one wins.
        merits = np.where(fits, overlaps + 2 * ~ignore, 0)
        best = len(objects) - 1 - merits[:, ::-1].argmax(axis=1)
        levels = np.flatnonzero(fits.any(axis=1))
        free[levels, best[levels]] = False
        outcomes[levels, row] = np.where(ignore[best[levels]], Outcome.IGNORED, Outcome.HIT)
    return outcomes


def in_regions(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Which boxes lie at least half inside one of the regions."""
    return best_overlaps(boxes, regions, coverage)[1] >= MIN_OVERLAP
