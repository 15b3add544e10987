"""Soft NMS, against values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lowrank_dpm as dpm
from lowrank_dpm.stages.soft_nms import SoftNms
from lowrank_dpm.training.held_out import tuning
from lowrank_dpm.training.held_out.results import ScoredBoxes
from tests.engines import ORACLE, assert_same_detections
from tests.synthetic import detections_of, random_image, random_model
from tests.training.scenes import held_out_of

IMAGE = random_image(90, 120)
FRONT, BEHIND = (20, 0, 60, 80), (42, 0, 82, 80)


def test_a_box_loses_by_the_best_one_of_its_label_that_overlaps_it(cpu_backend):
    models = [random_model(label="a", soft_nms=0.8), random_model(label="b")]
    boxes = [(0, 0, 40, 40), (40, 0, 80, 40), (20, 0, 60, 40), (0, 0, 40, 40), (71, 0, 111, 40)]
    found = detections_of(boxes, ["a", "a", "a", "b", "a"], [0.9, 0.4, 0.3, 0.2, -1])
    after = SoftNms(models, cpu_backend).apply(found, None)
    # The third is half under each of the first two. The last is hardly under the second.
    lowered = 0.3 - 0.8 * (0.5**3 + 0.5**3) * (0.9 + 1.1)
    assert_allclose(after.scores, [0.9, 0.4, 0.2, lowered, -1], atol=1e-6)


@settings(max_examples=10)
@given(st.floats(-1.1, -0.5))
def test_a_search_to_a_threshold_finds_what_a_deeper_one_has_over_it(threshold):
    model = random_model(overlap=0.7, soft_nms=0.6, operating_point=threshold)
    deep = dpm.Detector(model, threshold=-1.3).detect(IMAGE)
    assert_same_detections(dpm.Detector(model).detect(IMAGE), deep[deep.scores > threshold])


def test_it_is_saved_and_gives_the_same_on_every_backend(cpu_backend, tmp_path):
    model = random_model(overlap=0.7, soft_nms=0.6, operating_point=-0.9)
    model.save(tmp_path / "model.npz")
    expected = dpm.Detector(model, ORACLE).detect(IMAGE)
    assert (
        3
        < len(expected)
        < len(dpm.Detector(random_model(overlap=0.7), threshold=-0.9).detect(IMAGE))
    )
    found = dpm.Detector(tmp_path / "model.npz", cpu_backend).detect(IMAGE)
    assert_same_detections(found, expected, atol=1e-4)


@pytest.mark.parametrize("strength", [-1, np.nan, "much"])
def test_a_strength_that_makes_no_sense_is_refused(strength):
    with pytest.raises(ValueError, match="soft_nms"):
        random_model(soft_nms=strength)


def crowd(images):
    """A faint object is hidden a little, and a clear one has a false box that is hidden as much."""
    objects = [[FRONT, BEHIND], [FRONT]] * (images // 2)
    found = [([FRONT, BEHIND], [0, -0.1]), ([FRONT, BEHIND], [5, 0.1])] * (images // 2)
    scored = {i: ScoredBoxes(*map(np.array, each)) for i, each in enumerate(found)}
    return held_out_of("a", dpm.Dataset([IMAGE] * images, objects, "a"), scored)


def test_training_adds_it_where_no_overlap_suits_and_a_variant_follows(monkeypatch):
    monkeypatch.setattr(tuning, "STAGES", [SoftNms])
    tuned = tuning.tune_boxes(crowd(40))
    assert (tuned.model.soft_nms, tuned.model.overlap, tuned.ap) == (0.6, 0.7, 1)
    alone = crowd(2).with_found({1: crowd(2).found[1]})
    assert tuning.tune_boxes(alone).model.soft_nms is None
    assert tuning.tune_boxes(alone, variant_of=tuned.model).model.soft_nms == 0.6
