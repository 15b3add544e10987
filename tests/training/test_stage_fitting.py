"""A stage is kept where held-out images show that it helps, and nowhere else."""

import numpy as np
import pytest

import lowrank_dpm as dpm
from lowrank_dpm.stages import STAGES
from lowrank_dpm.training.held_out.results import ScoredBoxes
from lowrank_dpm.training.held_out.tuning import with_stages
from tests.training.scenes import held_out_of

JOINT = [stage for stage in STAGES if stage.joins_labels]
BOX = np.array([[5.0, 5, 20, 20]])
LABELS = ("horse", "rider")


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
        held_out_of(label, data, {k: ScoredBoxes(BOX, own[k, None]) for k in range(images)})
        for label, own in zip(LABELS, scores.T, strict=True)
    ]


def test_a_label_learns_from_one_that_comes_with_it():
    horses, riders = held_out(600, together=True)
    fitted, _ = with_stages([horses, riders], JOINT)
    assert fitted.model.context.labels == LABELS and fitted.model.context.weights[1] > 0.5
    assert fitted.ap > horses.ap + 0.05


@pytest.mark.parametrize(("images", "together"), [(600, False), (100, True)])
def test_unrelated_labels_and_small_sets_get_no_context(images, together):
    fitted = with_stages(held_out(images, together), JOINT)
    assert [each.model.context for each in fitted] == [None, None]


def rivals_of(boxes, labels, found):
    """`found` is each label's score on each of the boxes."""
    data = dpm.Dataset(np.zeros((20, 99, 99), np.uint8), [boxes] * 20, [labels] * 20)
    before = []
    for label, scores in found.items():
        own = ScoredBoxes(np.array(boxes, float), np.array(scores)).where(np.argsort(scores)[::-1])
        before.append(held_out_of(label, data, dict.fromkeys(range(20), own)))
    return {each.label: each.model.rivals for each in with_stages(before, JOINT)}


def test_labels_are_rivals_unless_they_share_boxes():
    found = {"card": [1, -1, -1], "king": [1, -1, -1], "cell": [-1, -1, 1]}
    rivals = rivals_of([*BOX, *BOX, *BOX + 50], list(found), found)
    assert rivals == {"card": ("cell",), "king": ("cell",), "cell": ("card", "king")}


def test_rivals_are_not_kept_if_one_label_would_take_the_objects_of_another():
    found = {"king": [1, 0.5], "queen": [-1, 0.2]}
    assert rivals_of([*BOX, *BOX + 50], list(found), found) == {"king": (), "queen": ()}
