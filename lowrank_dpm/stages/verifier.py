"""The verifier: a small neural network that takes a second look at each box.

A filter is linear, so it cannot weigh one cell by what the others hold. The network can, but only
very many objects are enough to teach it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import (
    best_overlaps,
    clip,
    coverage,
    mirrored_moves,
    side_lengths,
    turned_boxes,
)
from lowrank_dpm.channels import CHANNELS, Features
from lowrank_dpm.scores import BACKGROUND_SCORE, MAX_SCORE, rescaled_score
from lowrank_dpm.stages.crops import CropShape, CropStage, jittered, moved
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.network import Network, fit_network
from lowrank_dpm.support.regression import logistic_regression

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.detector import Detector
    from lowrank_dpm.model import Model
    from lowrank_dpm.training.held_out.results import HeldOut

CROP = CropShape(cells=8, cell_size=6, margin=0.45)
_EVEN_SCORE, _LOG_ODDS_PER_SCORE = -0.6, 10
"""A box with the first score is as likely right as wrong."""
_LOWEST_CEILING, _CEILING_RISE = 0.6, 0.5
"""No box ends with more height than the first, plus the second times the square of the height that
it had. So a search for sure objects need not go down to the floor."""

FEWEST_OBJECTS = 10_000
_UNITS, _OUTPUTS, _EPOCHS = 256, 5, 8
_MOVE_WEIGHT, _MOVE_UNIT = 0.3, 0.15
_POSITIVES, _MOST_NEGATIVES, _MOST_SEARCHED = 100_000, 260_000, 6000
_SPREADS = (0.03, 0.06, 0.11)
_OBJECT_OVERLAP, _BACKGROUND_OVERLAP = 0.4, 0.25
_SEARCH_OVERLAP = 0.7
"""Looser than a model's own NMS, which gives more false alarms to learn from."""
_TURNED, _BORDERED, _BORDER = 0.15, 0.3, 40
"""The search for hiding also sees turned images, and mirrored borders. These shares of the images
are searched so, for the false alarms that they have."""
_GREY, _LEANING, _CUT = 0.2, 0.3, 0.08
"""The shares of crops that lose their colour, are rotated, and are mirrored near their middle."""
_MOST_LEAN, _TINT, _BRIGHTNESS = 20, 0.07, 0.2
_BYTE = 250
"""Features times this fit into a signed byte."""


@dataclass(frozen=True, eq=False)
class Verifier(Frozen):
    """The network, and how its opinion is joined to the filters'.

    Attributes:
        network: Sees the HOG and colour of 8x8 cells around a box. It gives the logarithm of the
            odds of an object, and moves of x1, y1, x2 and y2.
        weights: (3,), of its first output, of a score's height and of a constant. Their sum is the
            logarithm of the odds that the box is right.
        gain: The factor on the heights of the model's scores since those were fitted.
    """

    network: Network
    weights: np.ndarray
    gain: float = 1.0

    def __post_init__(self) -> None:
        self._freeze("weights", np.float32, (3,))
        self._bound("gain", float, 1 / MAX_SCORE, MAX_SCORE)
        self.network.check_sizes("a verifier", CROP.inputs, _OUTPUTS)

    def rescored(self, scores: np.ndarray, opinions: np.ndarray) -> np.ndarray:
        heights = (scores - BACKGROUND_SCORE) / self.gain
        log_odds = np.vecdot(_columns(opinions, heights), self.weights)
        ceilings = BACKGROUND_SCORE + _LOWEST_CEILING + _CEILING_RISE * np.maximum(heights, 0) ** 2
        joined = np.minimum(_EVEN_SCORE + log_odds / _LOG_ODDS_PER_SCORE, ceilings)
        return rescaled_score(joined, self.gain)

    def lowest_score(self, threshold: float) -> float:
        """The lowest that can end over the threshold, of those that are over the background's."""
        rise = max((threshold - BACKGROUND_SCORE) / self.gain - _LOWEST_CEILING, 0)
        return BACKGROUND_SCORE + self.gain * math.sqrt(rise / _CEILING_RISE)


class Verification(CropStage[Verifier]):
    """Scores and moves each box, and drops those that then fall on a better one."""

    name, record_type, crop = "verifier", Verifier | None, CROP
    order, joins_labels, least_gain, is_last = 8, False, 1.5, True

    @staticmethod
    def rescaled(record: Verifier, gain: float) -> Verifier:
        return replace(record, gain=record.gain * gain)

    @staticmethod
    def features_for(model: "Model") -> Features:
        return Features.COLOUR

    def lowest_score(self, model: int, threshold: float) -> float:
        return self.records[model].lowest_score(threshold)

    @staticmethod
    def judge(record: Verifier, inputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = record.network(inputs)
        return outputs[:, 1:], record.rescored(scores, outputs[:, 0])

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Verifier, "HeldOut"]]:
        """The network never sees the held-out images. Only its three weights are fitted to them."""
        [own] = held_out
        objects = int(np.isin(own.problem.objects.images, list(own.found), invert=True).sum())
        if (objects := objects // len(own.problem.turns)) < FEWEST_OBJECTS:
            return []
        network = _learn_network(own, objects)
        jobs = [(sample, found.boxes) for sample, found in own]
        by_image = own.workers.gather("Verifying boxes", _outputs, (own.backend, network), jobs)
        found, opinions = {}, {}
        for (image, each), outputs in zip(own.found.items(), by_image, strict=True):
            boxes = moved(each.boxes, outputs[:, 1:], own.data[image].image_size[::-1])
            found[image], opinions[image] = each._replace(boxes=boxes), outputs[:, 0]

        def fitted(scores: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> Verifier:
            weights = logistic_regression(_columns(seen, scores - BACKGROUND_SCORE), hits)
            return Verifier(network, weights)

        record, after = own.with_found(found).rescored_by_folds(opinions, fitted)
        return [(record, after.after_nms(own.model.overlap))]


def _columns(opinions: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.column_stack([opinions, heights, np.ones(len(heights))])


def _outputs(shared: tuple["Backend", Network], job: tuple["Sample", np.ndarray]) -> np.ndarray:
    (backend, network), pixels = shared, job[0].read()
    crops = [CROP.around(pixels, box) for box in job[1].astype(float)]
    return network(CROP.rows(backend, crops, Features.COLOUR))


class _Plan(NamedTuple):
    backend: "Backend"
    detector: "Detector"
    per_object: float
    per_image: int
    turns: Sequence[int]
    seed: int


def _learn_network(own: "HeldOut", objects: int) -> Network:
    problem, rng = own.problem, own.problem.random(5)
    images = [image for image in rng.permutation(len(own.data)).tolist() if image not in own.found]
    searched = min(len(images), _MOST_SEARCHED)
    detector = own.detector(searched, _SEARCH_OVERLAP)
    shares = _POSITIVES / objects, _MOST_NEGATIVES // searched
    plan = _Plan(own.backend, detector, *shares, problem.turns, problem.settings.seed)
    jobs = [(i, own.data[i].only(own.label), n < searched) for n, i in enumerate(images)]
    jobs = [job for job in jobs if job[2] or not job[1].ignore.all()]
    examples = own.workers.gather("Collecting crops", _examples, plan, jobs)
    inputs, moves = map(np.concatenate, zip(*examples, strict=True))
    del examples
    vary = _mirror_half if problem.settings.mirror else lambda *_: None
    report = partial(own.workers.report, "Training the verifier")
    network = fit_network(inputs, moves, (_UNITS, _OUTPUTS), _EPOCHS, _errors, rng, report, vary)
    outputs = network.outputs * np.c_[[1, *[_MOVE_UNIT] * 4]]
    return replace(network, scales=_BYTE * network.scales, outputs=outputs)


def _errors(outputs: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The slopes of the logistic loss, and of Huber's on the moves. Those of no object are NaN."""
    outputs[:, 0] = (1 + np.tanh(outputs[:, 0] / 2)) / 2 - np.isfinite(moves[:, 0])
    outputs[:, 1:] = _MOVE_WEIGHT * np.nan_to_num(outputs[:, 1:] - moves / _MOVE_UNIT).clip(-1, 1)
    return outputs


def _mirror_half(inputs: np.ndarray, moves: np.ndarray) -> None:
    places = np.arange(CROP.inputs).reshape(CROP.cells, CROP.cells, CHANNELS)
    inputs[::2] = inputs[::2].take(Features.COLOUR.mirrored(places).ravel(), axis=1)
    moves[::2] = mirrored_moves(moves[::2])


def _examples(plan: _Plan, job: tuple[int, "Sample", bool]) -> tuple[np.ndarray, np.ndarray]:
    """The inputs of an image's objects and false alarms, and the moves that mend the objects'."""
    image, sample, is_searched = job
    pixels, rng = sample.read(), np.random.default_rng([plan.seed, image])
    objects, _ = clip(sample.boxes[~sample.ignore], pixels.shape)
    view, found, is_false = pixels, np.empty((0, 4)), np.empty(0, bool)
    if is_searched:
        view, found, is_false = _search(plan.detector, pixels, sample, rng)
    boxes = jittered(objects, plan.per_object, _SPREADS, rng)
    boxes, whole = clip(np.vstack([boxes, found]) if view is pixels else boxes, pixels.shape)
    nearest, overlaps = best_overlaps(boxes, objects)
    near = whole & (overlaps > _OBJECT_OVERLAP)
    moves, crops = (objects[nearest[near]] - boxes[near]) / side_lengths(boxes[near]), []
    for box, move in zip(boxes[near], moves, strict=True):
        crop = CROP.around(pixels, box)
        for _ in range(plan.turns[int(rng.integers(len(plan.turns)))]):
            crop, move[:] = np.rot90(crop), turned_boxes(move, 0)
        crops.append(crop)
    # Were only objects jittered, the network would take any odd shape for one.
    false = np.vstack([found[is_false], jittered(found[is_false], 1, _SPREADS, rng)])
    false, whole = clip(false[: plan.per_image], view.shape)
    crops += [CROP.around(view, box) for box in false[whole]]
    inputs = CROP.rows(plan.backend, [_varied(crop, rng) for crop in crops], Features.COLOUR)
    moves = np.vstack([moves, np.full((len(crops) - len(moves), 4), np.nan)])
    return np.rint(_BYTE * inputs).astype(np.int8), moves.astype(np.float32)


def _search(
    detector: "Detector", pixels: np.ndarray, sample: "Sample", rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A view of the image, the boxes found there, and which miss objects and their reflections."""
    known, crowd = sample.boxes, sample.crowd
    if rng.random() < _BORDERED:
        for axis, side in enumerate(pixels.shape[1::-1]):
            across = np.arange(4) % 2 == axis
            reflected = np.where(across, -known[:, [2, 3, 0, 1]], known)
            known = np.vstack([known, reflected, reflected + 2 * side * across])
        known, crowd = known + _BORDER, np.tile(crowd, 9)
        pixels = np.pad(pixels, [(_BORDER, _BORDER)] * 2 + [(0, 0)], "symmetric")
    for _ in range(rng.integers(1, 4) * (rng.random() < _TURNED)):
        pixels, known = np.rot90(pixels).copy(), turned_boxes(known, pixels.shape[1])
    found = detector.detect(pixels).boxes.astype(float)
    is_apart = best_overlaps(found, known)[1] < _BACKGROUND_OVERLAP
    is_apart &= best_overlaps(found, known[crowd], coverage)[1] < _BACKGROUND_OVERLAP
    return pixels, found, is_apart


def _varied(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Objects and false alarms are varied alike, or the network would tell them apart by that."""
    grey, leaning, cut, lean, *logs = rng.random(4).tolist() + rng.normal(size=4).tolist()
    gains = np.exp(_BRIGHTNESS * logs[0] + _TINT * np.array(logs[1:]) * (grey > _GREY / 2))
    mixing = np.tile((0.299, 0.587, 0.114, 0), (3, 1)) if grey < _GREY else np.eye(3, 4)
    image = Image.fromarray(crop).convert("RGB", tuple((gains[:, None] * mixing).ravel().tolist()))
    if leaning < _LEANING:
        image = image.rotate(_MOST_LEAN * (2 * lean - 1), Image.Resampling.BILINEAR)
    crop = np.asarray(image)
    if cut < _CUT:
        turns, kept = rng.integers(4), round(len(crop) * rng.uniform(0.48, 0.65))
        rest = np.rot90(crop, turns)[:kept]
        crop = np.rot90(np.pad(rest, [(0, len(crop) - kept), (0, 0), (0, 0)], "symmetric"), -turns)
    return crop
