"""What training extracts must be what the detector scores."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import clip, coverage, iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import Candidates, PreparedImage
from lowrank_dpm.model import Features
from lowrank_dpm.training.data.copies import Copies
from lowrank_dpm.training.data.crops import cut_out
from lowrank_dpm.training.mirroring import mirror_image
from lowrank_dpm.training.svm import latent, mining
from lowrank_dpm.training.svm.box_predictor import _observations
from lowrank_dpm.training.svm.components import assemble, blank_component, with_parts
from lowrank_dpm.training.svm.examples import (
    BYTE_SCALE,
    KEY_WIDTH,
    join_examples,
    weights_of,
    with_weights,
)
from lowrank_dpm.training.svm.mixture_search import mixture_searches
from tests.model_files import assert_same
from tests.synthetic import random_image, random_model

COMPONENTS = [
    replace(each, scale_prior=np.array([-0.05, 0.05]))
    for each in random_model(windows=((5, 6), (7, 4))).components
]
IMAGE = random_image(150, 190)


def search_of(components, backend="numpy", features=Features.HOG):
    model = replace(assemble(components, True, 1.0, features), label="object")
    return mixture_searches([model], True, backend)[0]


SEARCH = search_of(COMPONENTS)


def scores_of(component, examples, features):
    weights = weights_of(component, features)
    on_cells = examples.cells @ weights.cells / BYTE_SCALE
    return on_cells + examples.geometry @ weights.geometry + weights.bias


def one_copy(box):
    values = 0, 0, 0, 0, np.array(box, float), 0, 0.0, False, np.ones(2), np.ones(3)
    return Copies(*(np.array([value]) for value in values))


@pytest.mark.parametrize("features", Features)
@pytest.mark.parametrize("component", range(4))
def test_an_example_scores_what_the_search_gave_it(component, features):
    search = search_of(COMPONENTS, features=features)
    [view] = search.engine.prepare(IMAGE, [[-3, 4, 13]])
    candidates = view.search(-np.inf)
    candidates = candidates.where(np.flatnonzero(candidates.components == component)[::7])
    ((index, examples),) = search.examples(
        view, candidates, np.zeros((len(candidates[0]), KEY_WIDTH)), 1
    )
    assert index == component // 2 and candidates.rows.min() < 0 and examples.geometry[:, :-1].any()
    np.testing.assert_allclose(
        scores_of(COMPONENTS[index], examples, features), candidates.scores, atol=0.006
    )


@pytest.mark.parametrize("box", [(60, 60, 72, 71), (20, 50, 170, 66), (90, 5, 104, 140)])
def test_a_box_that_no_window_fits_is_stretched_and_not_skipped(box):
    rule = latent.MatchCriteria(SEARCH)
    assert not list(latent.best_matches(rule, IMAGE, one_copy(box)))
    (match,) = latent.best_matches(rule, IMAGE, one_copy(box), any_shape=True)
    window = clip(SEARCH.boxes.windows(*match.found[:4]), match.crop.shape)[0]
    assert iou(window, match.box[None]) >= 0.7


def test_a_small_object_is_enlarged_before_it_is_rotated_and_not_after():
    """Or it would be resampled twice, and the model would learn to look for that blur."""
    model = replace(assemble(COMPONENTS, True, 2.0, Features.HOG), label="object")
    rule = latent.MatchCriteria(mixture_searches([model], True, "numpy")[0])
    upright = one_copy((40, 40, 64, 60))
    [plain] = latent.best_matches(rule, IMAGE, upright)
    [rotated] = latent.best_matches(rule, IMAGE, upright._replace(angles=np.array([20.0])))
    assert plain.found.steps[0] < 0 <= rotated.found.steps[0]
    assert plain.shrunk == rotated.shrunk == 0


def test_weights_are_scaled_to_voc_releases_regularisation():
    """There a deformation weight counts ten times, and each of the scale prior's two once."""
    blank = with_parts(blank_component((3, 3)), 1)
    component = replace(
        blank,
        root=np.full((3, 3, 32), 0.25),
        parts=0 * blank.parts,
        deformations=[[[1, 0], [2, -1]]],
        scale_prior=[-3, 3],
        bias=7,
    )
    weights = weights_of(component, Features.HOG)
    assert weights.norm**2 == pytest.approx(288 / 16 + 10 * 6 + 18)
    assert_same(with_weights(blank, weights, Features.HOG), component, atol=1e-6)


def test_the_mirror_image_of_a_component():
    component = replace(
        with_parts(blank_component((4, 5)), 1),
        anchors=[[2, 1]],
        deformations=[[[0.5, 0.25], [2, 1]]],
        box_predictor=np.arange(1, 21).reshape(4, 5),
    )
    other = mirror_image(component, Features.HOG)
    # A part of 6 columns that starts at 1 of 10 ends 3 from the right.
    assert other.anchors.tolist() == [[2, 3]]
    assert other.deformations.tolist() == [[[0.5, 0.25], [2, -1]]]
    assert other.box_predictor.tolist() == [
        [11, -12, 13, -14, -15],
        [-6, 7, -8, 9, 10],
        [1, -2, 3, -4, -5],
        [-16, 17, -18, 19, 20],
    ]


@settings(max_examples=12)
@given(
    x=st.integers(0, 120), y=st.integers(0, 80), width=st.integers(45, 70), tall=st.floats(0.8, 1.6)
)
def test_the_narrowed_search_finds_the_best_overlapping_placement(x, y, width, tall):
    box = np.minimum([x, y, x + width, y + width * tall], (190, 150, 190, 150))
    crops, prepare = [], SEARCH.engine.prepare
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SEARCH.engine, "prepare", lambda *given: crops.append(given) or prepare(*given)
        )
        (match,) = latent.best_matches(latent.MatchCriteria(SEARCH), IMAGE, one_copy(box))

    # Every position in the crop, at every second scale.
    pixels = crops[0][0]
    found = prepare(pixels, [range(0, 25, 2)])[0].search(-np.inf)
    whole = SEARCH.boxes.windows(*found[:4])
    clipped = np.clip(whole, 0, 2 * pixels.shape[1::-1])
    overlapping = iou(clipped, match.box) >= 0.7
    is_mostly_seen = coverage(whole, match.box) >= 0.4
    (score,) = match.found.scores
    assert score >= found.scores[overlapping & is_mostly_seen].max() - 1e-4
    assert np.abs(found.scores[overlapping] - score).min() < 1e-4
    window = np.clip(SEARCH.boxes.windows(*match.found[:4]), 0, 2 * pixels.shape[1::-1])
    assert iou(window, match.box[None]) >= 0.7


@pytest.mark.parametrize("favoured", [0, 1])
def test_box_regression_sees_what_the_predictor_is_given(favoured, monkeypatch):
    """Applied to the observation, a component's predictor moves the window as the detector does."""
    search, box = search_of(COMPONENTS[:1]), (40, 30, 90, 80)
    both = PreparedImage.search
    monkeypatch.setattr(
        PreparedImage,
        "search",
        lambda *given: (found := both(*given)).where(found.components == favoured),
    )
    rule, job = latent.MatchCriteria(search), (Sample.of(IMAGE, "", []), one_copy(box))
    (match,), ((_, row),) = latent.best_matches(rule, IMAGE, job[1]), _observations(rule, job)
    clipped = clip(search.boxes.windows(*match.found[:4]), match.crop.shape)[0]
    predicted = search.boxes(match.found, match.crop.shape)[0][0]
    errors = (match.box - predicted) / np.tile(clipped[0, 2:] - clipped[0, :2] - 1, 2)
    errors = errors[[2, 1, 0, 3]] * (-1, 1, -1, 1) if favoured else errors
    np.testing.assert_allclose(row[-4:] - COMPONENTS[0].box_predictor @ row[:-4], errors, atol=1e-9)


def negatives(sample, search=SEARCH, turns=0, most=3000, **rule):
    visit = mining.Visit(sample, 0, 0, turns, (0, 0))
    return mining.hard_negatives([mining.Quota(search, most, at_random=True, **rule)], visit)[0]


def windows_of(batches):
    def boxes(index, keys):
        candidates = Candidates(*keys[:, 4:7].T, 2 * index + keys[:, 7], None, None)
        return SEARCH.boxes.windows(*candidates[:4]) + keys[:, [3, 2, 3, 2]]

    return np.vstack([boxes(index, examples.keys) for index, examples in batches])


@pytest.mark.parametrize("turns", [0, 1])
def test_negatives_avoid_objects_and_ignored_regions(turns):
    boxes = np.array([(10, 20, 60, 65), (100, 0, 190, 150)], float)
    windows = windows_of(negatives(Sample.of(IMAGE, "", boxes, ignore=[False, True]), turns=turns))
    if turns:
        boxes = np.array([(20, 130, 65, 180), (0, 0, 150, 90)], float)
    windows = clip(windows, np.rot90(IMAGE, turns).shape[:2])[0]
    assert 0.35 < iou(windows, boxes[:1]).max() < mining.BACKGROUND_OVERLAP == 0.4
    assert 0.4 < coverage(windows, boxes[1:]).max() < 0.5


def test_near_misses_can_be_left_out_of_the_negatives():
    boxes = np.array([(10, 20, 60, 65)], float)
    found = negatives(Sample.of(IMAGE, "", boxes), overlap=mining.CLEAR_BACKGROUND_OVERLAP)
    assert 0.25 < iou(clip(windows_of(found), IMAGE.shape[:2])[0], boxes).max() < 0.3


def test_a_large_image_is_mined_at_every_scale_in_small_tiles(monkeypatch):
    monkeypatch.setattr(mining, "_TILE_PIXELS", 6000)
    searched, view = [], SEARCH.engine.prepare

    def watched(pixels, steps):
        searched.extend((step, pixels[..., 0].size / 4 ** (step / 12)) for step in steps[0])
        return view(pixels, steps)

    monkeypatch.setattr(SEARCH.engine, "prepare", watched)
    image, box = np.tile(IMAGE, (2, 2, 1)), np.array([[0.0, 0, 380, 150]])
    windows = windows_of(negatives(Sample.of(image, "", box, ignore=True), most=300))
    steps, pixels = zip(*searched, strict=True)
    assert sorted(steps) == list(SEARCH.scanner.steps((300, 380)))[::3] and max(pixels) < 6200
    assert coverage(clip(windows, (300, 380))[0], box).max() < 0.7


def test_thinning_takes_windows_that_leave_the_image_on_both_sides():
    candidates = SEARCH.engine.prepare(IMAGE, [[22, 28]])[0].search(-np.inf)
    windows = SEARCH.boxes.windows(*candidates[:4])
    assert ((windows[:, 0] < 0) & (windows[:, 2] > 190)).any()
    chosen = mining._varied(SEARCH, candidates, 5)
    assert chosen[0] == candidates.scores.argmax()
    assert np.tril(coverage(windows[chosen, None], windows[chosen]), -1).max() <= 0.7


def test_the_portable_backend_mines_the_same_negatives():
    sample = Sample.of(IMAGE[:60, :70], "", [])
    ours, portable = (
        join_examples([examples for _, examples in negatives(sample, search, most=40)])
        for search in (search_of(COMPONENTS[:1], each) for each in ("numpy", Backend(np)))
    )
    np.testing.assert_array_equal(ours.keys, portable.keys)
    np.testing.assert_allclose(ours.cells.astype(int), portable.cells, atol=1)


def test_a_copy_turns_clockwise_about_its_box_and_is_then_mirrored():
    image, box = np.zeros((60, 90, 3), np.uint8), np.array([20.0, 10, 60, 50])
    image[12:16, 38:42] = 255
    for mirror, expected in ((False, (16, 0)), (True, (-16, 0))):
        crop, moved = cut_out(image, box, np.array([25, 5]), angle=90, mirror=mirror)
        spot = np.argwhere(crop[..., 0] > 127).mean(axis=0)[::-1] + 0.5
        np.testing.assert_allclose(spot - (moved[:2] + moved[2:]) / 2, expected, atol=0.01)


def test_parts_go_where_the_root_has_positive_weight():
    root = np.zeros((6, 9, 32))
    root[:3, :3, 0], root[3:, 6:, 5], root[3:, :3, 2] = 1, 0.8, -3
    component = with_parts(replace(blank_component((6, 9)), root=root), 2)
    assert sorted(component.anchors.tolist()) == [[0, 0], [6, 12]]
    assert with_parts(blank_component((1, 64)), 1).anchors[0, 0] == -2


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("zoom", [(1, 1), (1.7, 0.6), (0.2, 0.3), (0.05, 0.4)])
def test_a_crop_of_a_turned_image_shows_the_right_places(turns, zoom):
    rows, columns = np.mgrid[:200, :250]
    image = np.dstack([columns, rows, 255 - rows]).astype(np.uint8)
    box = np.array([40.0, 50, 160, 170])
    crop, inner = cut_out(image, box, np.zeros(2), turns=turns, zoom=zoom, gains=(1, 1, 0.5))
    y, x = np.indices(crop.shape[:2]) + 0.5
    at = (y - inner[1]) / zoom[1] + box[1] - 0.5, (x - inner[0]) / zoom[0] + box[0] - 0.5
    planes = np.rot90(image, turns).transpose(2, 0, 1) * np.reshape((1, 1, 0.5), (3, 1, 1))
    expected = np.dstack([ndimage.map_coordinates(each, at, order=1) for each in planes])
    np.testing.assert_allclose(crop[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1.6)


@given(angle=st.integers(-30, 30).filter(bool), turns=st.integers(0, 3))
@settings(max_examples=20)
def test_a_rotated_visit_keeps_each_box_on_its_object(angle, turns):
    rows, columns = np.indices((160, 200)) + 0.5
    ellipse = np.hypot((columns - 120) / 30, (rows - 65) / 12) < 1
    pixels = np.repeat(255 * ellipse[..., None], 3, axis=2).astype(np.uint8)
    rotated, sample = mining._turned(Sample.of(pixels, "one", [(90, 53, 150, 77)]), turns, angle)
    y, x = np.nonzero(rotated[..., 0] > 127)
    edges = x.min(), y.min(), x.max() + 1, y.max() + 1
    np.testing.assert_allclose(sample.boxes[0], edges, atol=1)


@pytest.mark.parametrize("window", [(5, 5), (6, 6), (4, 9), (3, 12)])
@pytest.mark.parametrize("seed", range(4))
def test_no_two_parts_start_at_one_place(window, seed):
    blank = blank_component(window)
    root = np.random.default_rng(seed).normal(size=blank.root.shape)
    assert len(np.unique(with_parts(replace(blank, root=root), 8).anchors, axis=0)) == 8
