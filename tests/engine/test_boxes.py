import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import Detector
from lowrank_dpm.boxes import clip, coverage
from lowrank_dpm.engine import Candidates, SearchResult
from lowrank_dpm.selection import BoxMaker
from tests import golden, naive
from tests.synthetic import random_image, random_model

GOLDEN = [(label, 5) for label in ("car", "person", "bicycle", "horse", "inriaperson")]
GOLDEN += [("car", 4)]
IMAGES = ["000034", "000061", "000084"]


@pytest.mark.parametrize(("label", "release"), GOLDEN)
def test_golden_window_and_part_boxes(shared, label, release):
    model = golden.model(shared, label, release)
    for image in IMAGES:
        expected = golden.detections(shared, label, image, release)
        found, boxes = golden.candidates(model, expected), BoxMaker(model)
        windows, parts = boxes.windows(*found[:4]), boxes.parts(found)
        assert_allclose(windows, golden.half_open(expected["raw"]), rtol=0, atol=1e-6)
        assert_allclose(parts, golden.half_open(expected["boxes"][:, 1:]), rtol=0, atol=1e-6)


def replay(shared, backend, model, image, detections):
    """The backend's own boxes and NMS, after a search that returns the golden candidates."""

    result = SearchResult(
        golden.read(shared, image).shape[:2], [golden.candidates(model, detections)], [None]
    )
    return backend.box_selector(backend, [model])(result)


def assert_golden(found, rows):
    assert_allclose(found.boxes, golden.half_open(rows), rtol=0, atol=1e-4)
    assert_array_equal(found.components + 1, rows[:, 4])
    assert_allclose(found.scores, rows[:, 5], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("label", "release"), GOLDEN)
def test_golden_prediction_and_nms(shared, cpu_backend, label, release):
    model = golden.model(shared, label, release)
    for image in IMAGES:
        detections = golden.detections(shared, label, image, release)
        found = replay(shared, cpu_backend, model, image, detections)
        assert_golden(found, detections["bboxpred_nms"])


@pytest.mark.parametrize(("label", "release"), GOLDEN)
def test_golden_nms_of_windows(shared, cpu_backend, label, release):
    """Windows lie on grids, so one may cover exactly half of another. Rounding then decides, here
    as in voc-release; nothing else may part the two lists."""
    model = golden.model(shared, label, release)
    model = replace(model, components=[replace(c, box_predictor=None) for c in model.components])
    for image in IMAGES:
        detections = golden.detections(shared, label, image, release)
        found, expected = replay(shared, cpu_backend, model, image, detections), detections["nms"]
        scores = np.float32(detections["raw"][:, 5])
        disputed = np.isin(scores, found.scores) != np.isin(scores, np.float32(expected[:, 5]))
        first = scores[disputed].max(initial=-np.inf)
        agreed = expected[np.float32(expected[:, 5]) > first]
        assert_golden(found[found.scores > first], agreed)
        if disputed.any():
            window = golden.half_open(detections["raw"][scores == first])
            window, _ = clip(window, golden.read(shared, image).shape[:2])
            assert coverage(window, golden.half_open(agreed)).max() == pytest.approx(0.5, abs=1e-9)


@given(
    st.integers(0, 60),
    st.sampled_from([1, 16, 128, 100.3]),
    st.sampled_from([0, 0.25, 0.5, 0.9, 1]),
)
def test_nms_against_plain_loops(cpu_engine, count, unit, overlap):
    """Corners on a coarse grid make equal boxes, touching ones, and overlaps right at the limit."""
    corners, sides = np.random.default_rng(count).integers([[[0]], [[1]]], 9, (2, count, 2))
    boxes = np.hstack([corners, corners + sides]) * float(unit)
    assert cpu_engine.backend.nms(boxes, overlap)[0].tolist() == naive.nms(boxes.tolist(), overlap)


def test_overlap_is_a_share_of_the_worse_box(cpu_engine):
    large, small = [0.0, 0, 100, 100], [10.0, 10, 20, 20]
    assert cpu_engine.backend.nms(np.array([large, small]), 0.5)[0].tolist() == [0]
    assert cpu_engine.backend.nms(np.array([small, large]), 0.5)[0].tolist() == [0, 1]


def test_clipping_drops_boxes_with_less_than_a_pixel():
    boxes, inside = clip(np.array([[-5, -5, 30, 9], [19.5, 0, 40, 5], [-9, 0, -1, 5]]), (10, 20))
    assert boxes[0].tolist() == [0, 0, 20, 9]
    assert inside.tolist() == [True, False, False]


def test_absent_parts_are_nan_and_do_not_reach_the_boxes():
    found = Detector(random_model(parts=(3, 1)), threshold=-9).detect(random_image(80, 80))
    assert set(found.components) == {0, 1}
    present = np.isfinite(found.parts).all(axis=2)
    assert_array_equal(present, np.arange(3) < np.array([[3], [1]])[found.components])
    assert np.isfinite(found.boxes).all()


def test_many_candidates_need_little_more_memory_than_their_boxes():
    rng, count = np.random.default_rng(0), 50_001
    candidates = Candidates(
        *rng.integers([[6], [30], [30], [2]], size=(4, count)),
        np.zeros(count, np.float32),
        rng.integers(60, size=(count, 8, 2)),
    )
    make = BoxMaker(random_model(parts=8))
    tracemalloc.start()
    try:
        results = make(candidates, (300, 400))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * sum(result.nbytes for result in results)
    some = np.arange(0, count, 100)
    for result, expected in zip(results, make(candidates.where(some), (300, 400)), strict=True):
        assert_array_equal(result[some], expected)


def test_boxes_that_leave_the_image_go_through_nms_like_any(cpu_engine):
    boxes = np.array([[-900.0, -10, 300, 40], [-800, 0, 0, 40], [400, -700, 500, -600]])
    assert cpu_engine.backend.nms(boxes, 0.5)[0].tolist() == [0, 2]
