"""Context rescoring, against values worked out by hand and against a search that misses nothing."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowrank_dpm as dpm
from lowrank_dpm.model import Context
from lowrank_dpm.stages.context import ContextRescoring, context_inputs
from tests.engines import ORACLE
from tests.model_files import assert_same
from tests.synthetic import detections_of, random_image, random_model, with_contexts

LABELS = ("horse", "person")
PLAIN = [random_model(seed, label=label) for seed, label in enumerate(LABELS)]
MODELS = with_contexts(PLAIN)
IMAGE = random_image(90, 120)


@pytest.mark.parametrize(
    ("person", "weight", "gain"),
    [(0.9, 0.5, np.exp(0.3)), (-0.2, 0.5, 1), (0.9, 9, 2), (0.9, -9, 0.5)],
)
def test_a_person_over_the_baseline_changes_a_horse_within_limits(person, weight, gain):
    """The person's height over the floor is twice the baseline's, and tanh(log 2) is 0.6."""
    weights = np.zeros((2, 11))
    weights[0, 1] = weight
    models = [
        replace(model, context=Context(LABELS, own, -0.1, 0.5, 2))
        for model, own in zip(PLAIN, weights, strict=True)
    ]
    found = detections_of([(0, 0, 9, 9)] * 2, LABELS, np.array([0.4, person], np.float32))
    found = ContextRescoring(models, ORACLE).apply(found, np.zeros((50, 50, 3)))
    expected = {"horse": -1.1 + 1.5 * gain, "person": person}
    assert dict(zip(found.labels, found.scores, strict=True)) == pytest.approx(expected, abs=1e-5)
    assert found.scores[0] >= found.scores[1]


def test_a_box_has_the_same_features_in_a_mirrored_or_resized_image():
    features = context_inputs([0.3], np.array([[10, 20, 40, 90]]), (100, 200))
    np.testing.assert_allclose(
        features, context_inputs([0.3], np.array([[320, 40, 380, 180]]), (200, 400))
    )


@settings(max_examples=8, deadline=None)
@given(threshold=st.floats(-1.2, -0.4))
def test_a_threshold_only_selects_from_the_rescored_detections(threshold):
    everything = dpm.Detector(MODELS, threshold=-2).detect(IMAGE)
    found = dpm.Detector(MODELS, threshold=threshold).detect(IMAGE)
    expected = everything[everything.scores > threshold]
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)
    np.testing.assert_array_equal(found.boxes, expected.boxes)


def test_context_applies_only_where_all_its_labels_run():
    def scores(models, **options):
        return dpm.Detector(models, threshold=-1, **options).detect(IMAGE).scores.tolist()

    assert scores(MODELS) != scores(PLAIN)
    assert scores(MODELS, labels="horse") == scores(PLAIN[0]) != []
    assert scores([MODELS[0], PLAIN[1]]) == scores(PLAIN)


def test_contexts_are_saved_and_checked(tmp_path):
    dpm.ModelSet(MODELS).save(tmp_path / "both.npz")
    for ours, theirs in zip(dpm.load_models(tmp_path / "both.npz"), MODELS, strict=True):
        assert_same(ours, theirs)
    for wrong in ({"labels": ["horse"] * 2}, {"weights": [1]}, {"baseline": -2}, {"most_gain": 0}):
        with pytest.raises(ValueError, match="expected"):
            replace(MODELS[0].context, **wrong)
