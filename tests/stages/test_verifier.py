"""The verifier, against values worked out by hand, and learned from made-up images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.boxes import iou
from lowrank_dpm.stages.verifier import Verification, Verifier, examples, learning, stage, variation
from lowrank_dpm.support.convnet import ConvNet, Convolution
from lowrank_dpm.training.held_out.tuning import rescaled_scores
from tests.engines import ORACLE, assert_same_detections
from tests.synthetic import detections_of, random_image, random_model
from tests.training.scenes import average_precision, file_bytes, quickly, scene

IMAGE = random_image(90, 120)


def random_verifier():
    rng = np.random.default_rng(0)
    first = Convolution(rng.normal(0, 0.1, (8, 8, 3, 4)), np.zeros(4), 8)
    last = Convolution(rng.normal(0, 0.3, (5, 5, 4, 5)) * [1, *[0.03] * 4], np.zeros(5), 1)
    return Verifier(ConvNet([first, last]), [1, 8, 2])


def redness(moves=(0, 0, 0, 0)):
    """Its log-odds are -3 for grey, and about 7 for red."""
    red_less_green = np.broadcast_to(np.c_[[1, -1, 0]] / 1600, (40, 40, 3, 1))
    last = Convolution([[[[5, 0, 0, 0, 0]]]], [-3, *moves], 1)
    return Verifier(ConvNet([Convolution(red_less_green, [0], 1), last]), [1, 0, 0])


def test_a_red_box_is_raised_and_moved_and_drops_the_one_that_it_falls_on():
    record = redness(moves=(0, 0, 0.25, 0))
    image = np.full((100, 300, 3), 90, np.uint8)
    image[:, :150] = 200, 20, 20
    boxes = [(220, 20, 260, 60), (40, 20, 80, 60), (75, 20, 95, 60)]
    found = detections_of(boxes, ["thing"] * 3, [1, 0.9, -1.1])
    after = Verification([random_model(verifier=record)], ORACLE).apply(found, image)
    assert_allclose(after.boxes, [(40, 20, 90, 60), (220, 20, 270, 60)])
    assert after.scores[0] > -0.4 and after.scores[1] == pytest.approx(-0.85)


def test_it_sees_the_boxes_that_the_models_own_nms_would_have_dropped(monkeypatch):
    seen, apply = [], Verification.apply_many

    def noting(self, found, pixels):
        seen.append(found[0].boxes)
        return apply(self, found, pixels)

    monkeypatch.setattr(Verification, "apply_many", noting)
    plain = random_model(overlap=0.2)
    found = dpm.Detector(replace(plain, verifier=redness()), threshold=-1.1).detect(IMAGE)
    loose = dpm.Detector(plain, threshold=-1.1, overlap=examples.FIRST_OVERLAP).detect(IMAGE)
    assert_array_equal(seen[0], loose.boxes)
    assert 0 < len(ORACLE.nms(found.boxes.astype(float), 0.2)[0]) == len(found) < len(loose)


@given(st.floats(-1.1, 3), st.floats(-50, 50), st.floats(0.3, 3))
def test_the_search_reaches_every_box_that_can_end_over_a_threshold(score, opinion, gain):
    record = replace(random_verifier(), gain=gain)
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


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((32, 32, 3, 5), r"gives \(9, 9, 5\)"),
        ((40, 40, 3, 4), r"gives \(1, 1, 4\)"),
        ((41, 41, 3, 5), "does not fit"),
        ((40, 39, 3, 5), "does not fit"),
        ((40, 40, 1, 5), "does not fit"),
    ],
)
def test_a_network_for_other_crops_is_refused(shape, cause):
    with pytest.raises(ValueError, match=cause):
        Verifier(ConvNet([Convolution(np.ones(shape), np.ones(shape[3]), 1)]), [1, 1, 1])


def test_hard_examples_come_most_often_and_a_mirrored_one_has_mirrored_moves(monkeypatch):
    monkeypatch.setattr(learning, "vary_batch", lambda *_: None)
    crops = np.zeros((400, 2, 2, 3), np.uint8)
    crops[:, :, 0] = 1
    moves = np.full((400, 4), np.nan)
    moves[0] = 0.03, 0, 0, 0
    deck = learning.Examples(crops, moves, True, np.random.default_rng(0))
    counts, sides = np.zeros(400), set()
    for _, (batch, targets) in zip(range(20), deck.batches(400), strict=False):
        assert_array_equal(batch[:, 0, 1, 0], targets[:, 1])
        slopes = deck.errors(np.tile([-9.0, 0, 0, 0, 0], (len(batch), 1)), targets)
        [row] = np.flatnonzero(targets[:, 0] == 0)
        assert_allclose(slopes[row, 1:], [0, 0, 0.06, 0] if targets[row, 1] else [-0.06, 0, 0, 0])
        counts[targets[:, 0]] += 1
        sides.add(targets[row, 1])
    assert counts[0] == 20 and 3 < counts[1:].mean() < 6 and sides == {0, 1}


def test_examples_are_dealt_out_when_the_filters_made_no_false_alarm():
    crops, moves = np.full((9, 40, 40, 3), 7, np.uint8), np.zeros((9, 4))
    batch, _ = next(learning.Examples(crops, moves, True, np.random.default_rng(0)).batches(9))
    assert_array_equal(batch, crops)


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
    monkeypatch.setattr(stage, "FEWEST_OBJECTS", 10)
    monkeypatch.setattr(examples, "_POSITIVES", 100)
    monkeypatch.setattr(learning, "_EXAMPLES_SEEN", 40_000)
    monkeypatch.setattr(learning, "_LAYERS", [(8, 8, 8), (5, 1, 16), (1, 1, 5)])
    verified, threaded = (quickly(data, threads=n, **settings) for n in (1, 2))
    assert plain.verifier is None and verified.verifier is not None
    assert verified.box_refiner is verified.rescorer is None
    assert file_bytes(verified, tmp_path) == file_bytes(threaded, tmp_path)
    new = with_green_decoys(20, 100)
    assert average_precision(verified, new) > average_precision(plain, new) + 0.25
    calibrated = dpm.calibrate(verified, new[:4], threads=1)
    assert calibrated.operating_point == verified.operating_point
    assert iou(dpm.Detector(calibrated).detect(new[0].read()).boxes[0], new[0].boxes[0]) > 0.7


@given(st.integers(0, 2**32), st.integers(0, 255), st.integers(0, 255))
def test_a_varied_crop_has_only_its_own_and_its_false_alarms_colours(seed, own, other):
    crops, false_alarms = (np.full((40, 40, 40, 3), level, np.uint8) for level in (own, other))
    variation.vary_batch(crops, false_alarms, np.random.default_rng(seed))
    assert min(own, other) <= crops.min() and crops.max() <= max(own, other)
    assert (np.abs(crops.mean(axis=(1, 2, 3)) - own) <= 0.4 * abs(own - other) + 1).all()
    assert (crops != own).any() or abs(own - other) < 4
