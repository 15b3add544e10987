"""The classifier, through which the labels of a context compete for each box."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.stages import classifier, context
from lowrank_dpm.stages.context import ContextRescoring
from lowrank_dpm.training.held_out.results import ScoredBoxes
from tests.model_files import assert_same
from tests.synthetic import detections_of
from tests.training.scenes import held_out_of

LABELS = ("upright", "level")
BOX = np.array([[8.0, 8, 40, 40]])
IMAGES, HELD_OUT = 160, 100


def stripes(kind, rng):
    image = rng.integers(0, 60, (48, 48, 3), np.uint8)
    image[8:40, rng.integers(8, 12) : 40 : 6] = 250
    return image.swapaxes(0, 1).copy() if kind else image


@pytest.fixture(scope="module")
def confused():
    """Each label's filter fires as strongly on the other's objects as on its own."""
    rng, kinds = np.random.default_rng(0), np.arange(IMAGES) % 2
    data = dpm.Dataset(
        [stripes(kind, rng) for kind in kinds], [BOX] * IMAGES, [[LABELS[kind]] for kind in kinds]
    )
    labels = []
    for kind, label in enumerate(LABELS):
        # Weak false alarms show the regression that a score means something.
        boxes, scores = np.vstack([BOX, BOX / 4]), rng.normal((-0.4, -0.8), 0.03, (HELD_OUT, 2))
        own = held_out_of(label, data, {k: ScoredBoxes(boxes, scores[k]) for k in range(HELD_OUT)})
        vars(own.problem).update(
            object_count=IMAGES // 2,
            objects=SimpleNamespace(images=np.flatnonzero(kinds == kind)),
            settings=SimpleNamespace(seed=0, mirror=True),
            random=np.random.default_rng,
        )
        labels.append(own)
    return labels


def fit(labels, fewest_unseen):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "FEWEST_IMAGES", HELD_OUT)
        patch.setattr(context, "_FEWEST_UNSEEN", fewest_unseen)
        return ContextRescoring.fit(labels)


@pytest.fixture(scope="module")
def fitted(confused):
    return fit(confused, IMAGES - HELD_OUT)


@pytest.fixture(scope="module")
def models(fitted):
    return [replace(after.model, context=record) for record, after in fitted]


def test_it_parts_labels_that_the_filters_confuse(confused, fitted):
    assert all(own.ap < 0.7 for own in confused)
    assert all(after.ap > 0.98 for _, after in fitted)


def test_without_enough_other_images_there_is_none(confused):
    for record, after in fit(confused, IMAGES - HELD_OUT + 1):
        assert record.classifier is None and record.opinion_weight == 0 and after.ap < 0.7


@settings(max_examples=10, deadline=None)
@given(kind=st.integers(0, 1), seed=st.integers(0, 99), is_reversed=st.booleans())
def test_the_right_label_wins_in_any_order_of_the_models(models, kind, seed, is_reversed):
    own = models[::-1] if is_reversed else models
    found = detections_of(BOX.repeat(2, 0), [each.label for each in own], np.float32([-0.4, -0.4]))
    image = stripes(kind, np.random.default_rng(seed))
    after = ContextRescoring(own, get_backend("numpy")).apply(found, image)
    assert after.labels[0] == LABELS[kind] and after.scores[0] > after.scores[1] + 0.1


def test_it_is_saved_once_and_checked(models, tmp_path):
    assert [each.context.classifier is None for each in models] == [False, True]
    dpm.ModelSet(tuple(models)).save(tmp_path / "both.npz")
    for ours, theirs in zip(dpm.load_models(tmp_path / "both.npz"), models, strict=True):
        assert_same(ours, theirs)
    network = models[0].context.classifier
    with pytest.raises(ValueError, match=f"expected \\({classifier.INPUTS}, 2\\)"):
        replace(models[0].context, classifier=replace(network, outputs=network.outputs[:1]))
