"""Responses estimated in bytes stay within the margin that the full stages allow them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.channels import PADDING_CELL, Features
from lowrank_dpm_numpy.cascade.estimates import round_filters
from lowrank_dpm_numpy.cascade.rounding import STEPS, ZEROS
from tests.synthetic import random_image


def extremes():
    """Flat, saturated colours, and an edge of every direction at every contrast."""
    image = random_image(160, 160).copy()
    for index, colour in enumerate(np.ndindex(2, 2, 2)):
        image[:32, 20 * index : 20 * index + 20] = 255 * np.array(colour)
    image[100:] = np.random.default_rng(0).integers(256, size=(60, 160, 1))
    return image


@pytest.mark.parametrize("name", ["face", "pedestrian"])
@pytest.mark.parametrize("features", list(Features))
def test_estimates_differ_from_responses_by_less_than_their_margin(name, features):
    cells = get_backend("numpy").hog(extremes(), 4, features) - PADDING_CELL
    cells = np.pad(cells, [(7, 7), (7, 7), (0, 0)])
    in_bytes = np.floor(cells / STEPS + ZEROS + 0.5)
    assert in_bytes.min() >= 0 and in_bytes.max() <= 255
    component = dpm.load_model(name).components[0]
    for filters in component.parts, component.root[None]:
        rounded, shape = round_filters(filters), filters.shape[1:]
        weights = rounded.weights[..., : shape[1] * shape[2]].reshape(filters.shape)
        exact = np.tensordot(sliding_window_view(cells, shape), filters, ([3, 4, 5], [1, 2, 3]))
        sums = np.tensordot(sliding_window_view(in_bytes, shape), weights, ([3, 4, 5], [1, 2, 3]))
        errors = ((sums - rounded.zeros) * rounded.scales - exact).reshape(-1, len(filters))
        assert (np.abs(errors).max(axis=0) < rounded.margins).all()
        assert (errors.std(axis=0) < rounded.margins / 7).all()
