"""From a few boxes to models."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from lowrank_dpm import __version__
from lowrank_dpm.channels import Features
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.datasets.cleaning import too_small, warn_of_left_out
from lowrank_dpm.model import Model, ModelSet
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.from_examples.background import whitening_for
from lowrank_dpm.training.from_examples.self_training import SelfTraining
from lowrank_dpm.training.from_examples.template import Template
from lowrank_dpm.training.from_examples.tiles import choose_tiles
from lowrank_dpm.training.workers import Workers

SMALLEST_SIDE = 4
"""A box needs the area of a square of so many pixels."""

_TRIAL_ROUNDS, _FURTHER_ROUNDS = 2, 4
_TURNING_GAIN, _MORE_FINDS = 1.5, 2
"""Objects are sought at every angle if a typical one then scores so many times as high, or if so
many times as many are found."""
_WORSE_FIT, _CLEAR_GAIN = 0.03, 1.8
_MOST_EXAMPLES = 100
_ONE_AT_A_TIME = threading.Lock()
"""The limit on BLAS's threads is the whole process's, and is undone by whoever set it."""


class Choices(NamedTuple):
    """As for `train_from_examples`."""

    colour: bool | None = None
    turns: bool | None = None
    mirror: bool = True


def learn_from_examples(
    data: Dataset, labels: Sequence[str], choices: Choices, workers: Workers
) -> ModelSet:
    """A model of each label, for which the boxes of all the others are counter-examples."""
    examples = _chosen_examples(data)
    if lost := [label for label in labels if label not in examples.labels]:
        raise InputError(f"{data.source}: {lost[0]!r} has no box that can be learned from")
    # The matrices are small. Further threads would only spin, and change the order of the sums.
    with _ONE_AT_A_TIME, threadpool_limits(1, "blas"):
        models = (_learn(examples, label, choices, workers.threads) for label in labels)
        return ModelSet(tuple(workers.follow("Training", models, len(labels))))


def _chosen_examples(data: Dataset) -> Dataset:
    """Without ignored and tiny boxes. Of a label that has very many, some from all over."""
    tiny, left_out = zip(*(too_small(sample, SMALLEST_SIDE) for sample in data), strict=True)
    warn_of_left_out([box for boxes in left_out for box in boxes])
    labels = np.concatenate([sample.labels for sample in data])
    keep = ~np.concatenate(tiny) & ~np.concatenate([sample.ignore for sample in data])
    for label in data.labels:
        rows = np.flatnonzero(keep & (labels == label))
        keep[np.random.default_rng(0).permutation(rows)[_MOST_EXAMPLES:]] = False
    masks = np.split(keep, np.cumsum([len(sample.boxes) for sample in data])[:-1])
    return Dataset.from_samples(map(Sample.where, data, masks), data.source)


def _learn(data: Dataset, label: str, choices: Choices, threads: int) -> Model:
    boxes = np.concatenate([sample.only(label).boxes for sample in data])
    features = Features.HOG if choices.colour is False else Features.COLOUR
    turns = (False, True) if choices.turns is None else (choices.turns,)
    templates = [Template.of(boxes, features, each) for each in turns]
    tiles = choose_tiles(data, label, min(each.finest_cell for each in templates))
    by_window = {each.window: each for each in reversed(templates)}
    whitenings = {window: whitening_for(each, tiles) for window, each in by_window.items()}
    runs = [
        SelfTraining(data, label, each, tiles, whitenings[each.window], choices.mirror, threads)
        for each in templates
    ]
    for run in runs * _TRIAL_ROUNDS:
        run.improve()
    chosen = _better(runs[0], runs[-1])
    for _ in range(_FURTHER_ROUNDS):
        chosen.improve()
    return _described(chosen.finish(), data)


def _better(upright: SelfTraining, turning: SelfTraining) -> SelfTraining:
    """Among turned objects, an upright filter either blurs or keeps to those at one angle."""
    gain = _TURNING_GAIN
    if turning.example_overlap() < upright.example_overlap() - _WORSE_FIT:
        gain = _CLEAR_GAIN  # The objects may be round, and the most elongated box a chance.
    elif turning.sure_finds().size > _MORE_FINDS * (upright.sure_finds().size + 1):
        gain = 1
    return turning if turning.typical > gain * upright.typical else upright


def _described(model: Model, data: Dataset) -> Model:
    record = {
        "data": data.source,
        "pictures": len(data),
        "objects": sum(len(sample.only(model.label).boxes) for sample in data),
        "settings": {
            "partly_labelled": True,
            "colour": model.colour,
            "turns": len(model.components) > 1,
        },
    }
    provenance = {"source": f"trained by lowrank-dpm {__version__}", "training": record}
    return replace(model, provenance=provenance)
