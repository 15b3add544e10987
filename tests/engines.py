"""Driving single stages of an engine, and comparing what they return."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import FlatPyramid, PortableEngine, SearchOptions
from lowrank_dpm.engine.geometry import Scanner, plan_passes
from lowrank_dpm.model import CASCADES, CHANNELS, PADDING_CELL
from lowrank_dpm.support.arrays import to_host


def engine_of(backend, threads=1):
    """An engine of no model, for building pyramids and searches one at a time."""
    return get_backend(backend).compile([], SearchOptions(threads=threads))


ORACLE = Backend(np)
PORTABLE = engine_of(ORACLE)


def lay_out(model, image_shape, **limits):
    """The pyramid plan and the scan of one model."""
    [(plan, [scan])] = plan_passes(image_shape, [Scanner(model, **limits)], divisible=False)
    return plan, scan


def only_at(scan, steps):
    """The scan with no component tried at any other step."""
    return replace(scan, bounds=scan.bounds * np.isin(scan.steps, steps)[:, None])


def search_of(engine, model, name):
    return engine.exact_search(model) if name == "exact" else engine.cascade_search(model, name)


def host_levels(pyramid):
    return [to_host(level) for level in pyramid.levels()]


def for_oracle(pyramid):
    """The same numbers as the portable engine holds them, so that only searches differ."""
    return FlatPyramid.of(host_levels(pyramid), PADDING_CELL)


def pyramid_of(engine, plan, features):
    """An engine's pyramid that holds {index: features}; the other levels are blank."""
    blank = [np.zeros((*shape, CHANNELS), np.float32) for shape in plan.shapes]
    levels = [np.float32(features.get(index, level)) for index, level in enumerate(blank)]
    if isinstance(engine, PortableEngine):
        xp = engine.backend.xp
        return FlatPyramid.of([xp.asarray(level) for level in levels], xp.zeros(1))
    pyramid = engine.build_pyramid(np.zeros((*plan.image_shape, 3), np.uint8), plan)
    for index, level in enumerate(levels):
        pyramid.on_host().crop(index, level.shape[:2])[...] = level - PADDING_CELL
    return pyramid


def with_tables(model, change):
    """The model with `change(table)` as each component's `threshold_table`, for every search."""
    components = [
        each.with_thresholds({name: change(each.threshold_table(name)) for name in CASCADES})
        for each in model.cascade.components
    ]
    return replace(model, cascade=replace(model.cascade, components=components))


def by_position(found):
    return found.where(np.lexsort((found.components, found.columns, found.rows, found.steps)))


def assert_same_detections(found, expected, atol=0):
    assert len(found) == len(expected)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.components, expected.components)
    for name in ("scores", "boxes", "parts"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=atol)
