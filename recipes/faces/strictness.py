"""The last change to the trained filters of `face`."""

from dataclasses import replace

import numpy as np

import lowrank_dpm as dpm

_DROP, _LEANING_DROP = 0.12, 0.55
"""Of the biases. The leaning pair, which is the last, would make two thirds of the false alarms."""


def with_stricter_filters(model: dpm.Model) -> dpm.Model:
    """They give the verifier fewer boxes, which saves time. An upright box keeps its odds."""
    drops = [_DROP] * (len(model.components) - 2) + [_LEANING_DROP] * 2
    components = [
        replace(each, bias=each.bias - drop)
        for each, drop in zip(model.components, drops, strict=True)
    ]
    weights = model.verifier.weights
    weights = weights + np.array([0, 0, weights[1] * _DROP / model.verifier.gain])
    return replace(model, components=components, verifier=replace(model.verifier, weights=weights))
