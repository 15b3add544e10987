"""One line on why a label is found badly, from the mistakes on held-out images."""

from collections import Counter

import numpy as np

from lowrank_dpm.boxes import best_overlaps
from lowrank_dpm.evaluation import METRICS
from lowrank_dpm.evaluation.mistakes import find_mistakes
from lowrank_dpm.support.words import counted
from lowrank_dpm.training.held_out.results import HeldOut

WEAK_AP = 0.7

_FEW_OBJECTS = 30
_NEAR_OVERLAP = 0.15
_MAIN_CAUSE = 0.35
"""The share of the mistakes from which a cause is named."""


def advice_for(held_out: HeldOut, objects: int, threshold: float, min_size: float) -> str | None:
    """None for a label that is found well."""
    if held_out.ap >= WEAK_AP:
        return None
    confused, false, loose, missed, small = Counter[str](), 0, 0, 0, 0
    for image, (own, found) in zip(held_out.found, held_out, strict=True):
        verdict = METRICS["all-point"].judge(*found, own)
        for mistake in find_mistakes(held_out.data[image], held_out.label, verdict, threshold):
            if mistake.score is None:
                missed, small = missed + 1, small + (mistake.box[3] - mistake.box[1] < min_size)
            else:
                is_near = (
                    best_overlaps(np.array([mistake.box]), own.boxes)[1].item() > _NEAR_OVERLAP
                )
                false, loose = false + 1, loose + is_near
                confused.update(filter(None, [mistake.lies_on]))
    rival, mix_ups = next(iter(confused.most_common(1)), ("", 0))

    if small > _MAIN_CAUSE * (missed + false):
        return (
            f"most misses are under {min_size:.0f} pixels high. Detect with a lower --min-size, "
            "or use larger images."
        )
    if mix_ups > max(_MAIN_CAUSE * false, 1):
        return f"it is mixed up with {rival!r}. Label more of both, or merge them with --label."
    if objects < _FEW_OBJECTS:
        return f"it has only {counted(objects, 'object')}. Label {_FEW_OBJECTS} or more."
    if loose > _MAIN_CAUSE * false:
        return (
            "objects are found, but their boxes fit badly. Draw the boxes in one style, or try "
            "more --components."
        )
    if false > missed:
        return (
            "it fires on the background. See with evaluate --draw whether those are objects that "
            "lack a box; if not, add images of them."
        )
    return "its objects differ too much in looks. Label more, or give each kind its own label."
