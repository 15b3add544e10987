import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import Detector
from lowrank_dpm.boxes import iou
from lowrank_dpm.engine import PortableEngine
from lowrank_dpm.selection import BoxMaker
from tests import golden, naive
from tests.engines import (
    PORTABLE,
    by_position,
    engine_of,
    lay_out,
    only_at,
    pyramid_of,
)
from tests.synthetic import random_image, random_model


def test_golden_scores_from_golden_features(shared, cpu_engine):
    model = golden.model(shared, "car")
    plan, scan = lay_out(model, (375, 500))
    with np.load(shared / "golden/pyramid_car_000084.npz") as arrays:
        features = {
            scan.root_levels[23]: arrays["level33"][7:-7, 12:-12],
            scan.part_levels[23]: arrays["level23"][7:-7, 12:-12],
        }
        expected, expected_best = (
            arrays["car_component_scores_level33"],
            arrays["car_score_level33"],
        )
    pyramid = pyramid_of(cpu_engine, plan, features)
    candidates, _ = cpu_engine.exact_search(model)(pyramid, only_at(scan, [23]), -np.inf)

    scores, best = np.full(expected.shape, -np.inf), np.full(expected_best.shape, -np.inf)
    scores[candidates.rows + 7, candidates.columns + 12, candidates.components] = candidates.scores
    candidates = candidates.ranked()
    best[candidates.rows + 7, candidates.columns + 12] = candidates.scores
    for found, wanted in ((scores, expected), (best, expected_best)):
        assert_allclose(found, np.where(wanted > -100, wanted, -np.inf), rtol=0, atol=1e-4)


def search_float_pyramid(shared, engine, model, image, threshold, portable_steps):
    """The steps searched, which are few for the slow portable code, and the candidates."""
    plan, scan = lay_out(model, golden.read(shared, image).shape[:2])
    steps = portable_steps if isinstance(engine, PortableEngine) else scan.steps
    used = np.stack([scan.root_levels, scan.part_levels])[:, np.isin(scan.steps, steps)]
    features = {i: golden.features(shared, image, *plan.levels[i][:2]) for i in np.unique(used)}
    pyramid = pyramid_of(engine, plan, features)
    return steps, engine.exact_search(model)(pyramid, only_at(scan, steps), threshold)[0]


@pytest.mark.parametrize(
    ("label", "release", "portable_steps"),
    [
        ("car", 5, [9, 28]),
        ("person", 5, [16, 25]),
        ("bicycle", 5, [19]),
        ("horse", 5, [20]),
        ("inriaperson", 5, [-1, 0, 20]),
        ("car", 4, [29]),
    ],
)
def test_the_200_best_detections(shared, cpu_engine, label, release, portable_steps):
    model, image = golden.model(shared, label, release), "000084"
    detections = golden.detections(shared, label, image, release)
    threshold = detections["thresh"].item()
    steps, candidates = search_float_pyramid(
        shared, cpu_engine, model, image, threshold, portable_steps
    )
    expected = golden.candidates(model, detections)
    found, expected = (
        by_position(each)
        for each in (candidates.ranked(), expected.where(np.isin(expected.steps, steps)))
    )
    assert set(portable_steps) <= set(expected.steps)
    for name in ("steps", "rows", "columns", "components", "placements"):
        assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)
    assert_allclose(found.scores, expected.scores, rtol=0, atol=1e-4)


def test_the_face_model(shared, cpu_engine):
    text = (shared / "golden/detections_release5_face.json").read_text()
    expected = np.array(json.loads(text)["dpm_baseline"]["faces1"])
    model = golden.model(shared, "face")
    steps, candidates = search_float_pyramid(shared, cpu_engine, model, "faces1", -0.5, [11])
    candidates = candidates.ranked()
    boxes, _, _ = BoxMaker(model)(candidates, (333, 500))
    kept = cpu_engine.backend.nms(boxes, 0.3)[0]
    if len(steps) == 1:
        expected = expected[2:4]
        kept = kept[iou(boxes[kept, None], golden.half_open(expected)).max(axis=1) > 0.99]
    assert_allclose(boxes[kept], golden.half_open(expected), rtol=0, atol=1e-4)
    assert_array_equal(candidates.components[kept] + 1, expected[:, 4])
    assert_allclose(candidates.scores[kept], expected[:, 5], rtol=0, atol=1e-4)


def opencv_detections(shared, label, image):
    rows = np.array(
        json.loads((shared / "golden/detections_opencv.json").read_text())[label][image]
    )
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]), rows[:, 4]


def test_opencv_scores_where_it_does_not_resize(shared, cpu_backend):
    """A crop on the cell grid keeps the scores of the windows that lie well inside it."""
    boxes, scores = opencv_detections(shared, "person", "000061")
    options = {"threshold": -0.75, "overlap": 1, "min_size": 88, "max_size": 88}
    detector = Detector(
        shared / "models/opencv/person.xml", cpu_backend, components=[2, 3], **options
    )
    for row in (2, 4):
        left, top, right, bottom = (boxes[row] + (-32, -32, 32, 32)).astype(int)
        found = detector.detect(golden.read(shared, "000061")[top:bottom, left:right])
        [match] = np.flatnonzero((found.boxes == (32, 32, 80, 120)).all(axis=1))
        assert found.scores[match] == pytest.approx(scores[row], abs=1e-4)


def test_opencvs_own_model_finds_the_same_person(shared):
    boxes, _ = opencv_detections(shared, "inriaperson", "000061")
    detector = Detector(shared / "models/opencv/inriaperson.xml", threshold=-0.5)
    assert iou(detector.detect(golden.read(shared, "000061")).boxes[:1], boxes) > 0.8


@pytest.mark.parametrize(
    ("label", "release", "image"),
    [
        ("car", 5, "000034"),
        ("car", 4, "000034"),
        ("person", 5, "000084"),
        ("inriaperson", 5, "000061"),
    ],
)
def test_end_to_end_on_our_own_pyramid(shared, label, release, image):
    """Rounding the levels to 8 bits moves a score by about 0.02, and rarely by 0.5."""
    model = golden.model(shared, label, release)
    detections = golden.detections(shared, label, image, release)
    expected, pixels = golden.candidates(model, detections), golden.read(shared, image)
    plan, scan = lay_out(model, pixels.shape[:2])
    engine = engine_of("numpy")
    lowest = detections["thresh"].item() - 0.5
    candidates, _ = engine.exact_search(model)(engine.build_pyramid(pixels, plan), scan, lowest)
    ours = dict(zip(zip(*candidates[:4], strict=True), candidates.scores, strict=True))
    scores = [ours[place] for place in zip(*expected[:4], strict=True)]
    assert np.median(np.abs(scores - expected.scores)) < 0.05

    best = Detector(model, threshold=detections["thresh"].item()).detect(pixels).boxes[:1]
    assert iou(best, golden.half_open(detections["bboxpred_nms"][:1])) > 0.8


SMALL_MODELS = {
    "limited": random_model(1, [(2, 3), (4, 2)], (2, 1), (3, 3), max_displacement=2),
    "unlimited": random_model(2, [(2, 2)], 1, (2, 3), max_displacement=None, padding=(0, 1)),
    "rigid parts": random_model(3, [(1, 2), (3, 3)], (0, 2), (4, 2), max_displacement=0),
    "anchors past the placements": random_model(4, [(1, 1), (4, 4)], 1, (6, 5), max_displacement=2),
    "no parts": random_model(5, [(3, 5)], 0, padding=(0, 0)),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_plain_loops(cpu_engine, name):
    model = replace(SMALL_MODELS[name], levels_per_octave=1, cell_size=4)
    image = random_image(40, 44)
    plan, scan = lay_out(model, (40, 44))
    levels = [
        naive.padded(level, model.padding) for level in PORTABLE.build_pyramid(image, plan).levels()
    ]
    expected = {}
    for step in (0, 1):
        coarse, fine = levels[scan.root_levels[step]], levels[scan.part_levels[step]]
        for index, component in enumerate(model.components):
            for cell, (score, places) in naive.search(model, component, coarse, fine).items():
                expected[step, *cell, index] = score + component.scale_prior[step], places

    pyramid = cpu_engine.build_pyramid(image, plan)
    candidates, _ = cpu_engine.exact_search(model)(pyramid, only_at(scan, [0, 1]), -np.inf)
    margin = np.add(model.padding, 1)
    keys = np.stack(
        [
            candidates.steps,
            candidates.rows + margin[0],
            candidates.columns + margin[1],
            candidates.components,
        ]
    )
    keys = list(map(tuple, keys.T.tolist()))
    assert sorted(keys) == sorted(expected)
    assert_allclose(candidates.scores, [expected[key][0] for key in keys], rtol=0, atol=1e-5)
    for key, placements in zip(keys, (candidates.placements + margin).tolist(), strict=True):
        places = expected[key][1]
        assert list(map(tuple, placements[: len(places)])) == places


def test_the_threshold_is_strict(cpu_backend):
    model, image = random_model(windows=[(5, 5)], parts=1), random_image(44, 48)
    scores = Detector(model, cpu_backend, threshold=-9, overlap=1).detect(image).scores
    found = Detector(model, cpu_backend, threshold=scores[3], overlap=1).detect(image)
    assert_array_equal(found.scores, scores[:3])


def test_ties_go_to_the_first_component_and_position(cpu_backend):
    [component] = random_model(windows=[(5, 5)], parts=0).components
    blind = replace(component, root=0 * component.root, bias=1, box_predictor=None)
    model = replace(random_model(), components=[blind, blind], padding=(0, 0))
    found = Detector(model, cpu_backend, overlap=0).detect(random_image(48, 88))
    assert found.boxes.tolist() == [[0, 0, 40, 40], [40, 0, 80, 40]]
    assert found.components.tolist() == [0, 0]
