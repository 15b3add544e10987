"""The verifier, against values worked out by hand, and learned from made-up images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.boxes import iou
from lowrank_dpm.stages import verifier
from lowrank_dpm.stages.verifier import CROP, Verification, Verifier
from lowrank_dpm.support.network import Network, fit_network
from lowrank_dpm.training.held_out.tuning import rescaled_scores
from tests.engines import ORACLE, assert_same_detections
from tests.synthetic import detections_of, random_image, random_model
from tests.training.scenes import average_precision, file_bytes, quickly, scene

IMAGE = random_image(90, 120)


def random_verifier(units=8):
    rng = np.random.default_rng(0)
    hidden = rng.integers(-127, 128, (units, CROP.inputs))
    outputs = rng.normal(0, 1, (5, units + 1)) * np.c_[[1, 0.03, 0.03, 0.03, 0.03]]
    return Verifier(Network(hidden, np.full(units, 2e-3), np.zeros(units), outputs), [1, 8, 2])


def test_a_red_box_is_raised_and_moved_and_drops_the_one_that_it_falls_on():
    hidden = np.tile(np.arange(32) == 27, (1, 64))  # Red against green, in every cell.
    outputs = [[1, -3], [0, 0], [0, 0], [0, 0.25], [0, 0]]
    record = Verifier(Network(hidden, [1 / 4], [0], outputs), [1, 0, 0])
    image = np.full((100, 300, 3), 90, np.uint8)
    image[:, :150] = 200, 20, 20
    boxes = [(220, 20, 260, 60), (40, 20, 80, 60), (75, 20, 95, 60)]
    found = detections_of(boxes, ["thing"] * 3, [1, 0.9, -1.1])
    after = Verification([random_model(verifier=record)], ORACLE).apply(found, image)
    assert_allclose(after.boxes, [(40, 20, 90, 60), (220, 20, 270, 60)])
    assert after.scores[0] > -0.4 and after.scores[1] == pytest.approx(-0.9)


@given(st.floats(-1.1, 3), st.floats(-50, 50), st.floats(0.3, 3))
def test_the_search_reaches_every_box_that_can_end_over_a_threshold(score, opinion, gain):
    record = replace(random_verifier(1), gain=gain)
    [after] = record.rescored(np.array([score]), np.array([opinion]))
    assert record.lowest_score(after - 1e-6) <= score


def test_it_is_saved_whole_and_gives_the_same_on_every_backend(cpu_backend, tmp_path):
    model = random_model(operating_point=-0.9, verifier=random_verifier())
    model.save(tmp_path / "model.npz")
    expected = dpm.Detector(model, ORACLE).detect(IMAGE)
    found = dpm.Detector(tmp_path / "model.npz", cpu_backend).detect(IMAGE)
    assert len(expected) > 3 and (np.diff(found.scores) <= 0).all()
    assert_same_detections(found, expected, atol=1e-2)


def test_a_model_with_rescaled_scores_finds_the_same():
    model = random_model(verifier=random_verifier())
    before, after = (
        dpm.Detector(each, threshold=-1.1).detect(IMAGE)
        for each in (model, rescaled_scores(model, 1.7))
    )
    assert_allclose(after.scores + 1.1, 1.7 * (before.scores + 1.1), atol=1e-3)


def test_a_network_for_other_crops_is_refused():
    with pytest.raises(ValueError, match=r"has \(7, 5\) inputs"):
        Verifier(Network(np.ones((1, 7)), [1], [0], np.ones((5, 2))), [1, 1, 1])


def test_a_network_learns_what_no_linear_filter_can():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (4000, 2))
    inputs = (signs.repeat(10, axis=1) + rng.normal(5, 0.3, (4000, 20))).astype(np.float32)
    is_object = signs[:, 0] == signs[:, 1]
    moves = np.where(is_object[:, None], 0.1 * signs[:, [0, 0, 0, 0]], np.nan).astype(np.float32)
    network = fit_network(inputs, moves, (16, 5), 60, verifier._errors, rng, lambda *_: None)
    outputs = network(inputs)
    assert_array_equal(outputs[:, 0] > 0, is_object)
    assert np.abs(verifier._MOVE_UNIT * outputs[:, 1:] - moves)[is_object].mean() < 0.02
    assert_array_equal(network(inputs[70:71]), outputs[70:71])


def with_green_decoys(count, first_seed):
    """The two emblems of an image have the same gradients, but only the red one is an object."""
    images, boxes = [], []
    for seed in range(first_seed, first_seed + count):
        image, both = scene(seed, [(56, 56)] * 2, (72, 72))
        box, decoy = both[:: (-1) ** seed]
        for (x1, y1, x2, y2), colour in ((box, (1, 0, 0)), (decoy, (0, 1, 0))):
            image[y1:y2, x1:x2] = image[y1:y2, x1:x2, :1] * colour
        images.append(image)
        boxes.append([box])
    return dpm.Dataset(images, boxes, "emblem")


@pytest.mark.slow
def test_training_adds_it_only_with_very_many_objects(monkeypatch, tmp_path):
    data, settings = with_green_decoys(40, 0), {"colour": False, "grey": False, "turns": False}
    settings |= {"parts": 0, "components": 1}
    monkeypatch.setattr("lowrank_dpm.training.data.folds.ENOUGH_IMAGES", 8)
    plain = quickly(data, **settings)
    for name, value in {"FEWEST_OBJECTS": 10, "_POSITIVES": 100, "_EPOCHS": 50}.items():
        monkeypatch.setattr(verifier, name, value)
    monkeypatch.setattr(verifier, "_UNITS", 16)
    verified, threaded = (quickly(data, threads=n, **settings) for n in (1, 2))
    assert plain.verifier is None and verified.verifier is not None
    assert verified.box_refiner is verified.rescorer is None
    assert file_bytes(verified, tmp_path) == file_bytes(threaded, tmp_path)
    new = with_green_decoys(20, 100)
    assert average_precision(verified, new) > average_precision(plain, new) + 0.25
    calibrated = dpm.calibrate(verified, new[:4], threads=1)
    assert calibrated.operating_point == verified.operating_point
    assert iou(dpm.Detector(calibrated).detect(new[0].read()).boxes[0], new[0].boxes[0]) > 0.7
