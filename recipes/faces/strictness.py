"""The last change to the trained filters of `face`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.datasets import Sample

_FALSE_SCORES = -0.7, -0.85, -0.85, -0.95
"""Each pair, from the frontal to the leaning, has one false alarm an image over this score."""


def with_set_strictness(model: dpm.Model, scenery: Sequence[Sample]) -> dpm.Model:
    """The number of boxes that the verifier must check decides the time.

    An upright box keeps about the odds that it had.
    """
    drops = [_false_score(model, pair, scenery) - score for pair, score in enumerate(_FALSE_SCORES)]
    components = [
        replace(each, bias=each.bias - drop)
        for each, drop in zip(model.components, np.repeat(drops, 2).tolist(), strict=True)
    ]
    weights = model.verifier.weights
    weights = weights + np.array([0, 0, weights[1] * np.mean(drops[:-1]) / model.verifier.gain])
    return replace(model, components=components, verifier=replace(model.verifier, weights=weights))


def _false_score(model: dpm.Model, pair: int, scenery: Sequence[Sample]) -> float:
    filters, own = replace(model, verifier=None), [2 * pair, 2 * pair + 1]
    detector = dpm.Detector(filters, search="exact", threshold=-1.5, components=own)
    scores = np.concat([found.scores for found in detector.detect_many(s.image for s in scenery)])
    return float(np.sort(scores)[-len(scenery)])
