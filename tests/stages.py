"""Driving single stages of a backend, and comparing what they return."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm.backend import Backend
from lowrank_dpm.features.hog import PADDING_CELL
from lowrank_dpm.search.scan import Scanner, plan_passes

ORACLE = Backend(np)


def lay_out(model, picture_shape, **limits):
    """The pyramid plan and the scan of one model."""
    [(plan, [scan])] = plan_passes(picture_shape, [Scanner(model, **limits)], divisible=False)
    return plan, scan


def only_at(scan, steps):
    """The scan with no component tried at any other step."""
    return replace(scan, bounds=scan.bounds * np.isin(scan.steps, steps)[:, None])


def pyramid_of(backend, plan, features):
    """A backend's pyramid that holds {index: features}; the other levels are blank."""
    blank = [np.zeros((*shape, 32), np.float32) for shape in plan.shapes]
    levels = [np.float32(features.get(index, level)) for index, level in enumerate(blank)]
    if type(backend) is Backend:
        return [backend.asarray(level) for level in levels]
    pyramid = backend.pyramid(np.zeros((*plan.picture_shape, 3), np.uint8), plan)
    for index, level in enumerate(levels):
        pyramid.stored(index)[...] = level - PADDING_CELL
    return pyramid


def by_position(hits):
    return hits.where(np.lexsort((hits.components, hits.columns, hits.rows, hits.steps)))


def assert_same_detections(found, expected, atol=0):
    assert len(found) == len(expected)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.components, expected.components)
    for name in ("scores", "boxes", "parts"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=atol)
