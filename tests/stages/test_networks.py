"""The two kinds of network, against plain sums and on tasks that no linear filter can learn."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm.support import convnet
from lowrank_dpm.support.convnet import Convolution, fit_convnet
from lowrank_dpm.support.network import fit_network

SIDES_AND_STRIDES = st.integers(1, 4).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n)))


def squared_errors(outputs, targets):
    return outputs - targets


@given(SIDES_AND_STRIDES, st.integers(4, 9))
def test_a_convolution_is_a_sum_over_each_window(shape, size):
    (side, stride), rng = shape, np.random.default_rng(0)
    layer = Convolution(rng.normal(size=(side, side, 3, 2)), [1, -2], stride)
    inputs, starts = rng.random((2, size, size, 3), np.float32), range(0, size - side + 1, stride)
    sums = [
        [np.tensordot(inputs[:, y : y + side, x : x + side], layer.weights, 3) for x in starts]
        for y in starts
    ]
    assert_allclose(layer(inputs), np.moveaxis(sums, 2, 0) + layer.biases, atol=1e-5)


@given(SIDES_AND_STRIDES)
def test_backpropagation_gives_the_slopes_of_the_loss(shape):
    (side, stride), rng = shape, np.random.default_rng(0)
    shapes = [(2, 1, 3), (side, stride, 3), ((7 - side) // stride + 1, 1, 2)]
    layers = [convnet._Learner(3, each, rng) for each in shapes]
    for layer in layers:
        layer.weights, layer.biases = layer.weights.astype(float), rng.random(len(layer.biases))
    images, losses = rng.integers(0, 256, (3, 8, 8, 3), np.uint8), []

    def errors(outputs, _):
        losses.append(np.square(outputs).sum() / 2)
        return outputs

    gradients = convnet._gradients(layers, errors, (images, None))
    for layer, slopes in zip(layers, gradients, strict=True):
        for values, slope in zip((layer.weights, layer.biases), slopes, strict=True):
            values += (step := 1e-8 * rng.normal(size=values.shape))
            convnet._gradients(layers, errors, (images, None))
            values -= step
            assert_allclose(losses[-1] - losses[0], np.sum(step * slope), rtol=1e-3)


def test_a_convolutional_network_learns_whether_two_halves_are_alike():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (256, 2))
    reds = np.kron(signs[:, None], np.ones((8, 4)))[..., None] * (40, -40, 0)
    images = rng.normal(128 + reds, 10).astype(np.uint8)
    targets = signs.prod(axis=1, keepdims=True).astype(np.float32)
    network = fit_convnet(
        lambda _: itertools.repeat((images[:200], targets[:200])),
        [(4, 2, 8), (3, 1, 16), (1, 1, 1)],
        40_000,
        squared_errors,
        rng,
        lambda function, items: list(map(function, items)),
        lambda *_: None,
    )
    outputs = network(images)
    assert_array_equal(np.sign(outputs[200:]), targets[200:])
    assert_array_equal(network(images[70:71]), outputs[70:71])


def test_a_network_of_one_hidden_layer_learns_whether_two_signs_are_alike():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (4000, 2))
    inputs = (signs.repeat(10, axis=1) + rng.normal(5, 0.3, (4000, 20))).astype(np.float32)
    targets = signs.prod(axis=1, keepdims=True).astype(np.float32)
    network = fit_network(inputs, targets, (16, 1), 60, squared_errors, rng, lambda *_: None)
    outputs = network(inputs)
    assert_array_equal(np.sign(outputs), targets)
    assert_array_equal(network(inputs[70:71]), outputs[70:71])
