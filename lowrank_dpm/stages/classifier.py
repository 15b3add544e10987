"""The classifier: a network that says which of several labels a box looks most like.

Each filter learns one label against the background, so a cow's filter also fires on horses. Here
the labels compete. Context rescoring weighs the answer.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import clip
from lowrank_dpm.channels import CHANNELS, Features
from lowrank_dpm.stages.crops import CropShape, jittered
from lowrank_dpm.support.network import Network, fit_network

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.training.held_out.results import HeldOut
    from lowrank_dpm.training.settings import TrainingSettings

_CROP = CropShape(cells=6, cell_size=8, margin=0.23)
INPUTS = _CROP.inputs + 3 * CHANNELS
_UNITS, _EPOCHS = 128, 6
_EXAMPLES, _MOST_PER_OBJECT = 50_000, 8
_SPREADS = (0.07,)
_GREY = 0.15
"""The share of the crops that lose their colour."""
_DOUBT = 0.05
"""The share of each target that is spread over all labels, so that no answer is ever certain."""


def opinions(
    network: Network, backend: "Backend", pixels: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    """(boxes, labels) logarithms of each label's probability, over that of an even guess."""
    crops = [_CROP.around(pixels, box) for box in boxes.astype(float)]
    outputs = network(_inputs(backend, crops))
    return _log_probabilities(outputs) + np.log(outputs.shape[1])


def learn_classifiers(
    held_out: Sequence["HeldOut"], unseen: Collection[int]
) -> tuple[Network, Network]:
    """One that has learned from every image, and one that has not seen those."""
    first, labels = held_out[0], [own.label for own in held_out]
    counts = np.array([own.problem.object_count for own in held_out])
    copies = np.minimum(_EXAMPLES / len(labels) / counts, _MOST_PER_OBJECT)
    # An object of a common label is still seen once or more, since it tells more than a copy does.
    plan = _Plan(first.backend, labels, np.maximum(copies, 1.5), first.problem.settings)
    images = sorted({image for own in held_out for image in own.problem.objects.images.tolist()})
    jobs = [(image, first.data[image]) for image in images]
    examples = first.workers.gather("Collecting crops", _examples, plan, jobs)
    inputs, targets = map(np.concatenate, zip(*examples, strict=True))
    is_seen = np.repeat([image not in unseen for image in images], [len(e[1]) for e in examples])
    learn = partial(
        fit_network,
        shape=(_UNITS, len(labels)),
        epochs=_EPOCHS,
        errors=_errors,
        rng=first.problem.random(6),
        report=partial(first.workers.report, "Training the classifier"),
    )
    return learn(inputs, targets), learn(inputs[is_seen], targets[is_seen])


def _inputs(backend: "Backend", crops: Sequence[np.ndarray]) -> np.ndarray:
    """The cells; and for the texture, which may lie anywhere, their means and spread."""
    rows = _CROP.rows(backend, crops, Features.COLOUR)
    cells = rows.reshape(-1, _CROP.cells, _CROP.cells, CHANNELS)
    pooled = cells.mean(axis=(1, 2)), cells[:, 1:-1, 1:-1].mean(axis=(1, 2)), cells.std(axis=(1, 2))
    return np.hstack([rows, *pooled])


def _log_probabilities(outputs: np.ndarray) -> np.ndarray:
    return outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)


def _errors(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The slopes of the cross-entropy."""
    errors = np.exp(_log_probabilities(outputs)) - _DOUBT / outputs.shape[1]
    errors[np.arange(len(errors)), targets] -= 1 - _DOUBT
    return errors


class _Plan(NamedTuple):
    backend: "Backend"
    labels: list[str]
    copies: np.ndarray
    settings: "TrainingSettings"


def _examples(plan: _Plan, job: tuple[int, "Sample"]) -> tuple[np.ndarray, np.ndarray]:
    """The inputs of an image's objects, and the index of each one's label."""
    image, sample = job
    pixels, rng = sample.read(), np.random.default_rng([plan.settings.seed, image])
    crops, targets = [], list[int]()
    for index, label in enumerate(plan.labels):
        objects, _ = clip(sample.boxes[(sample.labels == label) & ~sample.ignore], pixels.shape)
        boxes, whole = clip(jittered(objects, plan.copies[index], _SPREADS, rng), pixels.shape)
        for box in boxes[whole]:
            crop = _CROP.around(pixels, box)
            if rng.random() < _GREY:
                crop = np.asarray(Image.fromarray(crop).convert("L").convert("RGB"))
            crops.append(crop[:, ::-1] if plan.settings.mirror and rng.random() < 0.5 else crop)
            targets.append(index)
    return _inputs(plan.backend, crops).astype(np.float16), np.array(targets, int)
