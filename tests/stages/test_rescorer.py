"""The second scorer, against values worked out by hand, and fitted to made-up detections."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowrank_dpm as dpm
from lowrank_dpm.stages.rescorer import Rescorer, Rescoring
from lowrank_dpm.training.held_out.results import ScoredBoxes
from lowrank_dpm.training.held_out.tuning import with_stages
from tests.engines import ORACLE
from tests.synthetic import detections_of, random_image, random_model
from tests.training.scenes import held_out_of

USUAL = np.log([(30, 0.3), (50, 0.5)])
IMAGE = np.zeros((100, 100, 3), np.uint8)


def heights_after(weights, sides, heights):
    model = random_model(label="cell", rescorer=Rescorer(USUAL, np.array(weights)))
    boxes = [(0, 0, side, side) for side in sides]
    found = detections_of(boxes, ["cell"] * len(sides), np.subtract(heights, 1.1))
    return Rescoring([model], ORACLE).apply(found, IMAGE).scores + 1.1


def test_an_unusual_size_and_a_better_box_lower_a_score():
    odd = 50 * np.exp(0.25)
    np.testing.assert_allclose(
        heights_after((0.4, 0, 0), (odd, 40), (1, 0.9)), (0.9, np.exp(-0.2)), 1e-4
    )
    np.testing.assert_allclose(
        heights_after((0, 0, 0.4), (40, 40), (2, 1)), (2, np.exp(-0.2)), 1e-4
    )


@given(st.lists(st.floats(0, 9), min_size=3, max_size=3), st.floats(1, 100), st.floats(0.05, 5))
def test_a_score_never_rises_and_keeps_most_of_its_height(weights, side, height):
    [after] = heights_after(weights, [side], [height])
    assert 0.6 * height - 1e-5 <= after <= height + 1e-5


def test_a_saved_scorer_gives_the_same_scores_at_any_threshold(tmp_path):
    plain, image = random_model(operating_point=-1), random_image(90, 120)
    replace(plain, rescorer=Rescorer(USUAL, np.full(3, 0.2))).save(tmp_path / "model.npz")
    low = dpm.Detector(tmp_path / "model.npz").detect(image).scores
    high = dpm.Detector(tmp_path / "model.npz", threshold=np.median(low)).detect(image).scores
    assert len(low) > 3 and low.sum() < dpm.Detector(plain).detect(image).scores[: len(low)].sum()
    np.testing.assert_array_equal(high, low[low > np.median(low)])


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="none under 0"):
        Rescorer(USUAL, np.array([0, -1, 0]))


@pytest.mark.parametrize(("images", "is_kept"), [(60, True), (5, False)])
def test_it_is_learned_where_false_boxes_have_another_size(images, is_kept):
    rng = np.random.default_rng(0)
    boxes = np.array([(0, 0, 40, 40), (50, 50, 59, 59)], float)
    data = dpm.Dataset([IMAGE] * images, [boxes[:1]] * images, "cell")
    scores = -1.1 + np.exp(rng.normal((-0.4, -0.8), 0.3, (images, 2)))
    found = {k: ScoredBoxes(boxes, own).where(np.argsort(-own)) for k, own in enumerate(scores)}
    [after] = with_stages([before := held_out_of("cell", data, found)], [Rescoring])
    assert (after.model.rescorer is not None) == is_kept == (after.ap > before.ap + 0.05)
