"""A small convolutional network, which gives a row of outputs for each square image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.network import adam_step

_BATCH, _RATE, _DECAY, _MOMENTUM = 256, 4e-3, 0.05, 0.9
_WARM_UP, _COOL_DOWN = 0.03, 0.7
_AT_ONCE, _PIECE = 16, 32
"""Images that are run together, and that a thread learns from. Their values stay in the cache."""
_LARGEST_PRODUCT = 2**19 - 1
"""OpenBLAS starts threads of its own for a matrix product of more multiplications."""
_LEAST_SPREAD = 8
"""In grey levels. Images that vary less are not amplified to the contrast of the others."""
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""Five steps of this odd polynomial take every singular value to about 1 (Jordan et al. 2024)."""

Errors = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a batch of outputs and their targets to the slopes of the loss at those outputs."""


@dataclass(frozen=True, eq=False)
class Convolution(Frozen):
    """A layer without padding.

    Attributes:
        weights: (side, side, inputs, outputs), in half precision, which keeps a model's file small.
        biases: (outputs,).
        stride: The step between its windows.
    """

    weights: np.ndarray
    biases: np.ndarray
    stride: int

    def __post_init__(self) -> None:
        self._freeze("biases", np.float32, (None,))
        self._freeze("weights", np.float16, (None, None, None, len(self.biases)))
        self._bound("stride", int, 1, len(self.weights))
        self._set("_matrix", self.weights.reshape(-1, len(self.biases)).astype(np.float32))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Each image has products of its own, so that it does not depend on the others."""
        windows, matrix = _windows(inputs, len(self.weights), self.stride), vars(self)["_matrix"]
        rows, step = (
            windows.reshape(len(inputs), -1, len(matrix)),
            _LARGEST_PRODUCT // matrix.size or 1,
        )
        outputs = np.empty((*rows.shape[:2], len(self.biases)), np.float32)
        for start in range(0, rows.shape[1], step):
            np.matmul(rows[:, start : start + step], matrix, out=outputs[:, start : start + step])
        outputs += self.biases
        return outputs.reshape(*windows.shape[:3], -1)


@dataclass(frozen=True, eq=False)
class ConvNet(Frozen):
    """Every layer but the first sees negative inputs as 0. The last leaves one position."""

    layers: tuple[Convolution, ...]

    def __post_init__(self) -> None:
        self._set("layers", tuple(self.layers))

    def check_sizes(self, name: str, side: int, outputs: int) -> None:
        channels = 3
        for layer in self.layers:
            size = len(layer.weights)
            if layer.weights.shape[1:3] != (size, channels) or size > side:
                raise InputError(f"{name} has a layer that does not fit {side, side, channels}")
            side, channels = (side - size) // layer.stride + 1, len(layer.biases)
        if (side, channels) != (1, outputs):
            raise InputError(f"{name} gives {side, side, channels}, expected {1, 1, outputs}")

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From (n, side, side, 3) bytes."""
        outputs = np.empty((len(images), len(self.layers[-1].biases)), np.float32)
        for start in range(0, len(images), _AT_ONCE):
            values = self.layers[0](_standardised(images[start : start + _AT_ONCE]))
            for layer in self.layers[1:]:
                values = layer(np.maximum(values, 0, out=values))
            outputs[start : start + _AT_ONCE] = values[:, 0, 0]
        return outputs


def _standardised(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + _LEAST_SPREAD**2)[:, None]
    return rows.reshape(images.shape)


def _window_view(values: np.ndarray, side: int, stride: int) -> np.ndarray:
    """(n, rows, columns, side, side * channels). Long runs of memory are quick to copy."""
    (count, rows, columns, channels), (image, row, column, value) = values.shape, values.strides
    places = (rows - side) // stride + 1, (columns - side) // stride + 1
    shape, steps = (side, side * channels), (image, stride * row, stride * column, row, value)
    # `sliding_window_view` takes longer than a layer does for one image.
    return np.ndarray((count, *places, *shape), values.dtype, values, strides=steps)


def _windows(values: np.ndarray, side: int, stride: int) -> np.ndarray:
    view = _window_view(values, side, stride)
    return view.reshape(*view.shape[:3], -1)


class _Learner:
    """One layer while it is learned."""

    def __init__(self, inputs: int, shape: tuple[int, int, int], rng: np.random.Generator) -> None:
        self.side, self.stride, outputs = shape
        count = self.side**2 * inputs
        self.weights = rng.standard_normal((count, outputs), np.float32) * math.sqrt(2 / count)
        self.biases = np.zeros(outputs, np.float32)
        self._momentum = np.zeros_like(self.weights)
        self._means, self._squares = np.zeros((2, outputs), np.float32)

    def input_slopes(self, inputs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        result, run = np.zeros_like(inputs), self.stride * inputs.shape[3]
        view = _window_view(result, self.side, self.stride)
        of_windows = (slopes @ self.weights.T).reshape(view.shape)
        # Windows overlap, but runs as long as the stride do not.
        for row in range(self.side):
            for start in range(0, view.shape[4], run):
                view[..., row, start : start + run] += of_windows[..., row, start : start + run]
        return result

    def descend(self, of_weights: np.ndarray, of_biases: np.ndarray, rate: float) -> None:
        self._momentum += (1 - _MOMENTUM) * (of_weights - self._momentum)
        step = _orthogonalised(_MOMENTUM * self._momentum + (1 - _MOMENTUM) * of_weights)
        self.weights *= 1 - rate * _DECAY
        self.weights -= rate * 0.2 * math.sqrt(max(step.shape)) * step  # As large as Adam's.
        adam_step(self.biases, of_biases, self._means, self._squares, rate)

    def learned(self) -> Convolution:
        weights = self.weights.reshape(self.side, self.side, -1, len(self.biases))
        return Convolution(weights, self.biases, self.stride)


def fit_convnet(
    batches: Callable[[int], Iterator[tuple[np.ndarray, np.ndarray]]],
    shapes: Sequence[tuple[int, int, int]],
    examples: int,
    errors: Errors,
    rng: np.random.Generator,
    map_all: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]],
    report: Callable[[int, int], None],
) -> ConvNet:
    """By Muon (Jordan et al. 2024), which needs fewer steps than Adam.

    Args:
        batches: Gives endless batches of up to a size: images, and an entry for each as its target.
        shapes: Each layer's side, stride and number of outputs.
        examples: How many to see.
        errors: The slopes of the loss.
        rng: Gives the first weights.
        map_all: Gives a function's results for some items, and may share those among threads.
        report: Is told of the steps done, and of their total.
    """
    # Every detector imports this module, and only training needs that one.
    from threadpoolctl import threadpool_limits

    inputs = [3, *(shape[2] for shape in shapes)]
    layers = [_Learner(count, shape, rng) for count, shape in zip(inputs, shapes, strict=False)]
    layers[-1].weights /= 10
    steps = math.ceil(examples / _BATCH)
    with threadpool_limits(1, "blas"):  # Its threads would change the order of the sums.
        for step, batch in zip(range(steps), batches(_BATCH), strict=False):
            starts = range(0, len(batch[0]), _PIECE)
            pieces = [tuple(each[start : start + _PIECE] for each in batch) for start in starts]
            gradients = map_all(partial(_gradients, layers, errors), pieces)
            done = (step + 0.5) / steps
            rate = _RATE * min(done / _WARM_UP, 1, (1 - done) / _COOL_DOWN)
            by_layer = list(zip(layers, *gradients, strict=True))
            map_all(partial(_descend, rate), by_layer)
            report(step + 1, steps)
    return ConvNet(tuple(layer.learned() for layer in layers))


def _gradients(
    layers: Sequence[_Learner], errors: Errors, piece: tuple[np.ndarray, ...]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Of each layer's weights and biases, by backpropagation."""
    values, seen, gradients = _standardised(piece[0]), list[tuple[np.ndarray, np.ndarray]](), []
    for layer in layers:
        if seen:
            np.maximum(values, 0, out=values)
        windows = _windows(values, layer.side, layer.stride)
        seen.append((values, rows := windows.reshape(-1, len(layer.weights))))
        values = (rows @ layer.weights + layer.biases).reshape(*windows.shape[:3], -1)
    slopes = errors(values[:, 0, 0], piece[1])
    for layer in reversed(layers):
        values, rows = seen.pop()
        gradients.append((rows.T @ slopes, np.ones(len(slopes), np.float32) @ slopes))
        if seen:
            slopes = layer.input_slopes(values, slopes)
            slopes *= values > 0
            slopes = slopes.reshape(-1, values.shape[3])
    return gradients[::-1]


def _descend(rate: float, job: tuple[Any, ...]) -> None:
    layer, *gradients = job
    layer.descend(*map(sum, zip(*gradients, strict=True)), rate)


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix, (a, b, c) = matrix / (np.linalg.norm(matrix) + 1e-7), _NEWTON_SCHULZ
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
