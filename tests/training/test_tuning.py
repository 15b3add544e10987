"""What is chosen from the annotations and from held-out images."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowrank_dpm as dpm
from lowrank_dpm.evaluation import Curve
from lowrank_dpm.evaluation.thresholds import choose_thresholds
from lowrank_dpm.training.data.folds import choose_folds
from lowrank_dpm.training.data.labels import choose_labels, joined
from lowrank_dpm.training.held_out import tuning
from lowrank_dpm.training.held_out.advice import advice_for
from lowrank_dpm.training.held_out.results import ScoredBoxes
from lowrank_dpm.training.held_out.tuning import (
    choose_nms,
    gain_between,
    rescaled_scores,
    tune_boxes,
)
from tests.synthetic import random_image, random_model
from tests.training.scenes import held_out_of

BLANK = np.zeros((200, 200), np.uint8)
BOX, BESIDE, AWAY = (0, 0, 50, 50), (20, 0, 70, 50), (100, 100, 150, 150)


def data_of(boxes, labels, count=10):
    return dpm.Dataset([BLANK.copy() for _ in range(count)], [boxes] * count, [labels] * count)


def held_out(data, boxes):
    found = ScoredBoxes(np.reshape(boxes, (-1, 4)).astype(float), 1 - np.arange(len(boxes)) / 10)
    return held_out_of("a", data, dict.fromkeys(range(len(data)), found))


def curve_of(true, false):
    return Curve.of([*true, *false], [1] * len(true) + [0] * len(false), len(true))


def test_the_threshold_lies_in_the_gap_and_follows_weak_objects():
    strong, background = np.linspace(0.2, 1, 17), np.linspace(-1, -0.75, 30)
    assert -0.6 < choose_thresholds([curve_of(strong, background)])[0] < 0
    weak = np.linspace(-0.5, -0.4, 10)
    assert -0.75 < choose_thresholds([curve_of([*strong, *weak], [-0.3, *background])])[0] < -0.5


def test_a_few_objects_raise_the_threshold_only_if_all_of_them_score_high():
    curves = [Curve.of([1.0, 0.9, 0.8, -0.9], [1, 1, 1, 0], objects) for objects in (3, 4)]
    [all_found], [one_missed] = (choose_thresholds([curve]) for curve in curves)
    assert one_missed == pytest.approx(-0.55, abs=0.03) and -0.4 < all_found < -0.3


def test_a_rare_label_leans_on_the_others_and_one_never_found_has_no_threshold():
    common = curve_of(np.linspace(-0.4, 0.5, 200), np.linspace(-1, -0.6, 300))
    rare, never = curve_of([0.9, 1], [-0.6]), curve_of([], [0.3])
    own, leaning, none = choose_thresholds([common, rare, never])
    assert none is None and abs(leaning - own) < abs(choose_thresholds([rare])[0] - own) / 3


@settings(max_examples=5)
@given(threshold=st.floats(-0.9, -0.5), common=st.floats(-0.9, 0.5))
def test_rescaled_scores_find_the_same_boxes_at_the_common_threshold(threshold, common):
    model, image = random_model(), random_image(70, 90)
    stretched = rescaled_scores(model, gain_between(threshold, common))
    found = dpm.Detector(stretched, threshold=common).detect(image)
    np.testing.assert_allclose(
        found.boxes, dpm.Detector(model, threshold=threshold).detect(image).boxes
    )


def test_nms_spares_neighbours_only_where_objects_crowd():
    crowded, apart = data_of([BOX, BESIDE], "a"), data_of([BOX, AWAY], "a")
    assert choose_nms(held_out(crowded, [BOX, BESIDE]))[0] >= 0.6
    assert choose_nms(held_out(apart, [BOX, BESIDE, AWAY])) == (0.4, True)


def test_a_variant_is_tuned_under_the_nms_of_its_model(monkeypatch):
    monkeypatch.setattr(tuning, "STAGES", [])
    crowded = held_out(data_of([BOX, BESIDE], "a"), [BOX, BESIDE])
    alone, variant = tune_boxes(crowded), tune_boxes(crowded, random_model(overlap=0.3))
    assert (alone.ap, variant.ap) == (1, 0.5)
    assert (variant.model.overlap, variant.model.box_voting) == (0.3, False)


@pytest.mark.parametrize(
    ("found", "objects", "min_size", "words"),
    [
        ([BOX], 100, 10, None),
        ([], 100, 80, "under 80 pixels"),
        ([AWAY], 100, 10, "mixed up with 'b'"),
        ([], 10, 10, "only 10 objects"),
        ([BESIDE], 100, 10, "fit badly"),
        ([(60, 60, 90, 90), (150, 0, 190, 40)], 100, 10, "background"),
        ([], 100, 10, "differ too much"),
    ],
)
def test_a_weak_label_is_told_its_likeliest_cause(found, objects, min_size, words):
    advice = advice_for(held_out(data_of([BOX, AWAY], ["a", "b"]), found), objects, 0, min_size)
    assert advice is None if words is None else words in advice


@given(common=st.integers(1, 40), rare=st.integers(1, 12))
def test_folds_hold_every_image_of_a_small_set_and_share_out_the_rare_label(common, rare):
    data = joined([data_of([BOX], "common", common), data_of([BOX], "rare", rare)])
    folds = choose_folds(data, np.random.default_rng(0))
    assert sorted(np.concatenate(folds)) == list(range(common + rare))
    assert np.ptp([(np.array(fold) >= common).sum() for fold in folds]) <= 1


def test_an_image_in_two_data_sets_gets_the_boxes_of_both():
    data = joined(
        [dpm.Dataset([BLANK], [[box]], label) for box, label in ((BOX, "a"), (AWAY, "b"))]
    )
    assert len(data) == 1 and data[0].labels.tolist() == ["a", "b"]


def test_merged_labels_are_renamed_and_the_others_stay():
    data = data_of([BOX, BESIDE, AWAY], ["king", "queen", "ten"], 1)
    merged, labels = choose_labels(data, {"court": ["king", "queen"]})
    assert labels == ["court"] and merged[0].labels.tolist() == ["court", "court", "ten"]
    assert choose_labels(data, ["ten", "king", "ten"]) == (data, ["ten", "king"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([], "is empty"),
        ({"x": []}, "no label is given"),
        ({"x": "a", "y": "a"}, "both"),
        ("c", "choose"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        choose_labels(data_of([BOX, AWAY], ["a", "b"], 1), labels)
