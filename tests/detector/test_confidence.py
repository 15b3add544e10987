import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.channels import COLOUR_CHANNELS
from lowrank_dpm.evaluation import Curve
from lowrank_dpm.evaluation.confidence import fit_confidence
from lowrank_dpm.model import GreyWeights
from lowrank_dpm.scores import ConfidenceCurve
from tests.synthetic import random_image, random_model

FITTED = random_model(label="fitted", operating_point=-0.9, confidence=ConfidenceCurve(-0.6, 3))
IMPORTED = random_model(1, label="imported", operating_point=-0.7)
IMAGE = random_image(120, 150)


def test_each_detection_has_the_confidence_of_its_own_model():
    found = dpm.Detector([FITTED, IMPORTED], threshold=-1.1).detect(IMAGE)
    assert set(found.class_ids) == {0, 1}
    odds = np.where(
        found.class_ids, 99 ** ((found.scores + 0.7) / 0.4), np.exp(3 * (found.scores + 0.6))
    )
    np.testing.assert_allclose(found.confidence, odds / (1 + odds), atol=1e-5)
    np.testing.assert_array_equal(found[::2].confidence, found.confidence[::2])
    assert dpm.Detector(FITTED).detect(IMAGE[:2, :2]).confidence.shape == (0,)


@pytest.mark.parametrize("share", [0.2, 0.8])
def test_a_confidence_takes_the_place_of_the_threshold(share):
    everything = dpm.Detector([FITTED, IMPORTED]).at_floor().detect(IMAGE)
    least = float(np.quantile(everything.confidence, share)) + 1e-4
    detector = dpm.Detector([FITTED, IMPORTED], confidence=least)
    wanted = everything[everything.confidence > least]
    assert 0 < len(wanted) < len(everything)
    np.testing.assert_array_equal(detector.detect(IMAGE).boxes, wanted.boxes)
    np.testing.assert_array_equal(detector.at_floor().detect(IMAGE).boxes, wanted.boxes)
    assert detector.for_hiding().detect(IMAGE).confidence.min() >= least


def test_the_ends_of_the_range_give_everything_over_the_floor_and_nothing():
    everything = dpm.Detector(FITTED).at_floor().detect(IMAGE)
    assert len(dpm.Detector(FITTED, confidence=0).detect(IMAGE)) == len(everything)
    assert len(dpm.Detector(FITTED, confidence=1).detect(IMAGE)) == 0


@pytest.mark.parametrize(
    "options", [{"confidence": 80}, {"confidence": np.nan}, {"confidence": 0.5, "threshold": 0}]
)
def test_a_wrong_confidence_is_refused(options):
    with pytest.raises(ValueError, match="confidence"):
        dpm.Detector(FITTED, **options)


def test_a_file_keeps_the_curves_of_a_model_and_of_its_grey_variant(tmp_path):
    grey = GreyWeights.of(replace(FITTED, confidence=ConfidenceCurve(-0.2, 2)))
    replace(FITTED, channels=COLOUR_CHANNELS, grey=grey).save(tmp_path / "model.npz")
    model = dpm.load_model(tmp_path / "model.npz")
    assert model.confidence == FITTED.confidence
    found = dpm.Detector(model).detect(IMAGE[..., 0])
    assert len(found)
    np.testing.assert_allclose(found.confidence, grey.confidence(found.scores), atol=1e-6)


def test_json_results_have_the_confidence_and_csv_keeps_its_columns(tmp_path):
    Image.fromarray(IMAGE).save(image := tmp_path / "a.png")
    detector = dpm.Detector(FITTED)
    for name in ("a.jsonl", "a.json", "a.csv") * 2:
        dpm.detect_files(detector, image, tmp_path / name)
    found = detector.detect(IMAGE)
    lines, coco = (json.loads((tmp_path / name).read_text()) for name in ("a.jsonl", "a.json"))
    for records in (lines["detections"], coco):
        given = [(each["score"], each["confidence"]) for each in records]
        np.testing.assert_allclose(given, np.c_[found.scores, found.confidence], atol=1e-5)
    assert {line.count(",") for line in (tmp_path / "a.csv").read_text().splitlines()} == {9}


@given(st.floats(-5, 5), st.floats(0.001, 0.999))
def test_score_at_undoes_the_curve(operating_point, confidence):
    curve = ConfidenceCurve.around(operating_point)
    assert curve(curve.score_at(confidence)) == pytest.approx(confidence)


@pytest.mark.parametrize("true", [ConfidenceCurve(0.3, 2.5), ConfidenceCurve(-0.7, 9)])
def test_the_fit_finds_the_curve_that_made_the_hits(true):
    rng = np.random.default_rng(0)
    scores = rng.exponential(0.5, 20_000) - 1.1
    fitted = fit_confidence(Curve.of(scores, rng.random(len(scores)) < true(scores), 1), -0.3)
    np.testing.assert_allclose(fitted(scores), true(scores), atol=0.02)


@pytest.mark.parametrize("hits", [[], [1, 1, 0, 0], [1, 1], [0, 0, 1]])
def test_a_few_detections_give_a_rising_curve_that_is_not_certain(hits):
    fitted = fit_confidence(Curve.of([0.4, 0.2, -0.8, -0.9][: len(hits)], hits, 2), -0.2)
    low, high = fitted(np.array([-0.6, 0.2]))
    assert 0.001 < low < high < 0.999
