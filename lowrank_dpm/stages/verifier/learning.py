"""Teaching the network to tell objects from false alarms, and to mend the objects' boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import mirrored_moves
from lowrank_dpm.scores import probabilities
from lowrank_dpm.stages.verifier.examples import collect_examples
from lowrank_dpm.stages.verifier.variation import vary_batch
from lowrank_dpm.support.convnet import ConvNet, fit_convnet

if TYPE_CHECKING:
    from lowrank_dpm.training.held_out.results import HeldOut

OUTPUTS = 5
_LAYERS = (4, 2, 24), (3, 2, 48), (3, 1, 48), (3, 2, 96), (3, 1, 128), (1, 1, OUTPUTS)
"""The side, stride and outputs of each."""
_EXAMPLES_SEEN = 6_000_000
_MOVE_WEIGHT, _MOVE_UNIT = 0.3, 0.15
_HARD = 0.05
"""An example whose probability was off by so much is sure to be in the next epoch."""
_EASY_OBJECTS, _EASY_FALSE_ALARMS = 0.5, 0.2
"""The shares of the other examples that an epoch takes."""


def learn_network(own: "HeldOut", objects: int) -> ConvNet:
    rng, workers = own.problem.random(7), own.workers
    examples = Examples(*collect_examples(own, objects, rng), own.problem.settings.mirror, rng)
    report = partial(workers.report, "Training the verifier")
    *layers, last = fit_convnet(
        examples.batches, _LAYERS, _EXAMPLES_SEEN, examples.errors, rng, workers.on_threads, report
    ).layers
    units = np.array([1, *[_MOVE_UNIT] * 4])
    return ConvNet(
        (*layers, replace(last, weights=units * last.weights, biases=units * last.biases))
    )


class Examples:
    """Deals out crops, the hard ones most often. A target is a crop's index, and 1 if mirrored."""

    def __init__(
        self, crops: Sequence[np.ndarray], moves: np.ndarray, mirror: bool, rng: np.random.Generator
    ) -> None:
        self._crops, self._mirror, self._rng = crops, mirror, rng
        self._moves = np.stack([moves, mirrored_moves(moves)], axis=1) / _MOVE_UNIT
        is_false = np.isnan(moves[:, 0])
        self._least_chances = np.where(is_false, _EASY_FALSE_ALARMS, _EASY_OBJECTS)
        self._last_errors = np.ones(len(moves))
        self._others = np.flatnonzero(is_false | ~is_false.any())

    def batches(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            chances = np.maximum(self._last_errors / _HARD, self._least_chances)
            epoch = self._rng.permutation(np.flatnonzero(self._rng.random(len(chances)) < chances))
            for start in range(0, len(epoch), size):
                rows = epoch[start : start + size]
                is_mirrored = self._mirror & (self._rng.random(len(rows)) < 0.5)
                others = self._rng.choice(self._others, len(rows))
                crops = np.array([self._crops[row] for row in rows])
                vary_batch(crops, np.array([self._crops[row] for row in others]), self._rng)
                crops[is_mirrored] = crops[is_mirrored, :, ::-1]
                yield crops, np.column_stack([rows, is_mirrored])

    def errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The slopes of the logistic loss, and of Huber's on the objects' moves."""
        moves = self._moves[*targets.T]
        outputs[:, 0] = probabilities(outputs[:, 0]) - np.isfinite(moves[:, 0])
        outputs[:, 1:] = _MOVE_WEIGHT * np.nan_to_num(outputs[:, 1:] - moves).clip(-1, 1)
        self._last_errors[targets[:, 0]] = np.abs(outputs[:, 0])
        return outputs
