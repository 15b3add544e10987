"""Files of several models."""

import pickle
from dataclasses import replace

import pytest

import lowrank_dpm as dpm
from tests.model_files import assert_same
from tests.synthetic import random_model, with_open_cascade, with_second_look

MODELS = dpm.ModelSet(
    [
        with_open_cascade(random_model(0, label="café", rivals=["tea"])),
        with_second_look(random_model(1, label="tea")),
    ]
)


def test_a_set_survives_saving_and_pickling(tmp_path):
    MODELS.save(tmp_path / "both.npz")
    for again in (dpm.load_models(tmp_path / "both.npz"), pickle.loads(pickle.dumps(MODELS))):
        for ours, theirs in zip(again, MODELS, strict=True):
            assert_same(ours, theirs)
    assert_same(dpm.load_model(tmp_path / "both.npz", "cafe\u0301"), MODELS[0])
    with pytest.raises(ValueError, match=r"several labels \(café, tea\)"):
        dpm.load_model(tmp_path / "both.npz")


def test_a_set_of_one_is_saved_as_that_model(tmp_path):
    dpm.ModelSet([MODELS["tea"]]).save(tmp_path / "set.npz")
    MODELS["tea"].save(tmp_path / "one.npz")
    assert (tmp_path / "set.npz").read_bytes() == (tmp_path / "one.npz").read_bytes()


def test_a_detector_takes_sets_among_models_and_chooses_by_label():
    assert dpm.Detector([MODELS, random_model()]).labels == ("café", "tea", "thing")
    assert dpm.Detector(MODELS, labels="tea").labels == ("tea",)
    with pytest.raises(ValueError, match="choose from: café, tea"):
        dpm.Detector(MODELS, labels=["milk"])


@pytest.mark.parametrize("models", [[], ["face"], [MODELS[1], replace(MODELS[0], label="tea ")]])
def test_a_set_needs_models_with_labels_of_their_own(models):
    with pytest.raises(ValueError, match=r"one Model or more|its own label"):
        dpm.ModelSet(models)
