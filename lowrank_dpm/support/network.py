"""A neural network of one hidden layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen

_BATCH, _RATE, _DECAY = 384, 1.2e-3, 0.15
_MOMENTA = 0.9, 0.99
_WARM_UP = 0.04
_DROPPED = 0.2
"""The share of the inputs that each example is learned without."""
_SAMPLE = 10_000
_ROWS_AT_ONCE = 32
"""So many rows of inputs stay in the cache while the weights pass by."""


@dataclass(frozen=True, eq=False)
class Network(Frozen):
    """Gives a row of outputs for each row of inputs.

    Attributes:
        hidden: (units, inputs) whole numbers of a byte each, which keep a model's file small.
        scales: (units,), the factor on each row of those.
        biases: (units,). A unit gives its weighted sum plus its bias, or 0 if that is more.
        outputs: (outputs, units + 1), the weights of the units and then a constant.
    """

    hidden: np.ndarray
    scales: np.ndarray
    biases: np.ndarray
    outputs: np.ndarray

    def __post_init__(self) -> None:
        self._freeze("hidden", np.int8, (None, None))
        for name in ("scales", "biases"):
            self._freeze(name, np.float32, (len(self.hidden),))
        self._freeze("outputs", np.float32, (None, len(self.hidden) + 1))
        self._set("_weights", self.hidden * self.scales[:, None])

    def check_sizes(self, name: str, inputs: int, outputs: int) -> None:
        if (sizes := (self.hidden.shape[1], len(self.outputs))) != (inputs, outputs):
            raise InputError(f"{name} has {sizes} inputs and outputs, expected {inputs, outputs}")

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """A matrix product would start BLAS's threads, and make a row depend on the others."""
        weights, units = vars(self)["_weights"], np.empty((len(inputs), len(self.hidden)), "f4")
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            units[rows] = np.vecdot(weights[:, None], inputs[rows], order="C").T
        units = np.maximum(units + self.biases, 0)
        return np.vecdot(units[:, None], self.outputs[:, :-1]) + self.outputs[:, -1]


def fit_network(
    inputs: np.ndarray,
    targets: np.ndarray,
    shape: tuple[int, int],
    epochs: int,
    errors: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rng: np.random.Generator,
    report: Callable[[int, int], None],
) -> Network:
    """By Adam with decoupled weight decay (Loshchilov and Hutter 2019).

    Args:
        inputs: (examples, inputs) of any type of number.
        targets: An entry for each example.
        shape: The numbers of hidden units and of outputs.
        epochs: How often each example is seen.
        errors: Gives the slopes of the loss at a batch of outputs, from those and their targets.
        rng: Gives the first weights and the order of the examples.
        report: Is told of the steps done, and of their total.
    """
    # Every detector imports this module, and only training needs that one.
    from threadpoolctl import threadpool_limits

    sample = inputs[rng.integers(len(inputs), size=_SAMPLE)].astype(np.float32)
    centre, spreads = sample.mean(axis=0), sample.std(axis=0)
    gains = 1 / np.maximum(spreads, spreads.mean() / 2).clip(1e-6)
    kept = (rng.random((4 * _BATCH, len(gains)), np.float32) > _DROPPED) * gains / (1 - _DROPPED)
    shapes = (shape[0], len(gains)), shape[::-1]
    hidden, outputs = (rng.standard_normal(s, np.float32) / math.sqrt(2 * s[1]) for s in shapes)
    biases, constants = (np.zeros(count, np.float32) for count in shape)
    weights = [hidden, biases, outputs, constants]
    means, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    order = np.concat([rng.permutation(len(inputs)) for _ in range(epochs)])
    steps = math.ceil(len(order) / _BATCH)
    with threadpool_limits(1, "blas"):  # Further threads would change the order of the sums.
        for step in range(steps):
            rows = order[step * _BATCH :][:_BATCH]
            batch = inputs[rows] - centre
            batch *= kept[rng.integers(3 * _BATCH) :][: len(rows)]
            done = (step + 1) / steps
            rate = _RATE * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            slopes = _gradients(weights, batch, targets[rows], errors)
            for each in zip(weights, slopes, means, squares, strict=True):
                adam_step(*each, rate)
            report(step + 1, steps)
    hidden *= gains
    scales = np.maximum(np.abs(hidden).max(axis=1), 1e-20) / 127
    hidden = np.rint(hidden / scales[:, None])
    outputs = np.column_stack([outputs, constants])
    return Network(hidden, scales, biases - scales * np.vecdot(hidden, centre), outputs)


def _gradients(
    weights: list[np.ndarray],
    batch: np.ndarray,
    targets: np.ndarray,
    errors_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> list[np.ndarray]:
    hidden, biases, outputs, constants = weights
    units = np.maximum(batch @ hidden.T + biases, 0)
    errors = errors_of(units @ outputs.T + constants, targets)
    of_units = errors @ outputs * (units > 0)
    return [of_units.T @ batch, of_units.sum(axis=0), errors.T @ units, errors.sum(axis=0)]


def adam_step(
    weights: np.ndarray, slopes: np.ndarray, means: np.ndarray, squares: np.ndarray, rate: float
) -> None:
    means += (1 - _MOMENTA[0]) * (slopes - means)
    squares += (1 - _MOMENTA[1]) * (slopes * slopes + 1e-12 - squares)
    weights *= 1 - rate * _DECAY * (weights.ndim > 1)
    weights -= rate * means / np.sqrt(squares)
