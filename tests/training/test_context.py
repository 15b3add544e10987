"""Context is kept where held-out images show that it helps, and nowhere else."""

import numpy as np
import pytest

import lowrank_dpm as dpm
from lowrank_dpm.training.context import fit_contexts
from lowrank_dpm.training.folds import ScoredBoxes
from lowrank_dpm.training.held_out import HeldOut

BOX = np.array([[5.0, 5, 20, 20]])
LABELS = ("horse", "rider")
THRESHOLDS = dict.fromkeys(LABELS, -0.5)


def held_out(images, together):
    """Each image has one detection of each label. Riders are easy to tell, and horses are not."""
    rng = np.random.default_rng(0)
    present = rng.random((images, 2)) < 0.4
    if together:
        present[:, 0] = present[:, 1]
    scores = -1.1 + 0.5 * np.exp(rng.normal((present - 0.5) * (0.5, 1.5), 0.3))
    data = dpm.Dataset(
        np.zeros((images, 30, 30), np.uint8),
        [BOX.repeat(row.sum(), axis=0) for row in present],
        [np.array(LABELS)[row] for row in present],
    )
    return [
        HeldOut(label, data, {k: ScoredBoxes(BOX, own[k, None]) for k in range(images)})
        for label, own in zip(LABELS, scores.T, strict=True)
    ]


def test_a_label_learns_from_one_that_comes_with_it():
    horses, riders = held_out(600, together=True)
    fitted = fit_contexts([horses, riders], THRESHOLDS)["horse"]
    assert fitted.context.labels == LABELS and fitted.context.weights[1] > 0.5
    assert fitted.ap > horses.ap + 0.05


@pytest.mark.parametrize(("images", "together"), [(600, False), (100, True)])
def test_unrelated_labels_and_small_sets_get_no_context(images, together):
    assert fit_contexts(held_out(images, together), THRESHOLDS) == {}
