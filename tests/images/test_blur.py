"""What each style of blur covers, and how little it leaves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm import blur_detections, crop_detections, draw_detections
from lowrank_dpm.jobs.blur import STYLES
from tests.synthetic import detections_of, random_image

NOISE = np.random.default_rng(0).choice(np.uint8([1, 255]), (240, 240, 3))
BOX = [(70, 70, 170, 170)]


def blurred(pixels, boxes=BOX, **options):
    return np.asarray(blur_detections(pixels, boxes, **options)).astype(int)


def opaque(boxes=BOX, **options):
    """Where a copy does not follow a change of its pixel."""
    return (np.abs(blurred(NOISE, boxes, **options) - blurred(-NOISE, boxes, **options)) < 99).all(
        2
    )


@pytest.mark.parametrize(
    ("options", "side"),
    [({}, 48), *(({"style": style, "margin": 0}, 50) for style in STYLES[1:])],
    ids=STYLES,
)
@given(seed=st.integers(0, 99))
def test_a_copy_is_the_same_whatever_the_order_of_the_pixels_in_each_quarter(options, side, seed):
    first, second = NOISE, NOISE.copy()
    for top, left in np.ndindex(2, 2):
        quarter = second[120 - side * top :, 120 - side * left :][:side, :side]
        shuffled = np.random.default_rng(seed).permutation(quarter.reshape(-1, 3))
        quarter[:] = shuffled.reshape(quarter.shape)
    assert (first != second).mean() > 0.05
    np.testing.assert_array_equal(blurred(first, **options), blurred(second, **options))


def test_the_default_hides_the_head_and_changes_no_more_than_the_rectangle():
    rows, columns = np.indices((240, 240)) - 119.5
    assert opaque()[np.hypot(rows, columns) < 84].all()
    changed = [(blurred(NOISE, style=style) != NOISE).any(axis=2) for style in ("ellipse", "box")]
    assert changed[0].sum() <= changed[1].sum() == 170**2
    assert not changed[0][:45, :45].any()


@pytest.mark.parametrize("style", STYLES)
@given(st.tuples(*[st.floats(-30, 230)] * 2), st.tuples(*[st.floats(31, 900)] * 2), st.floats(0, 2))
def test_every_pixel_of_a_box_is_hidden_at_any_margin(style, corner, sides, margin):
    box = np.float32([*corner, *np.add(corner, sides)])
    (x1, y1), (x2, y2) = np.maximum(box[:2], 0).astype(int), np.ceil(box[2:]).astype(int)
    if min(x2, y2) > 8:
        assert opaque([box], style=style, margin=margin)[y1:y2, x1:x2].all()


def test_a_mosaic_has_flat_tiles_and_solid_is_black():
    photo = random_image(240, 240)
    inside = blurred(photo, style="mosaic", margin=0)[70:170, 70:170]
    assert [np.diff(inside, axis=axis).any(axis=(1 - axis, 2)).sum() for axis in (0, 1)] == [5, 5]
    expected = photo.copy()
    expected[60:180, 60:180] = 0
    np.testing.assert_array_equal(blurred(photo, style="solid", margin=0.1), expected)


def test_plain_boxes_serve_as_detections():
    photo, found, swapped = random_image(240, 240), detections_of(BOX), [[170, 70, 70, 170]]
    np.testing.assert_array_equal(blurred(photo, swapped), blurred(photo, found))
    np.testing.assert_array_equal(crop_detections(photo, swapped)[0], photo[70:170, 70:170])
    outline = (np.asarray(draw_detections(photo, swapped)) != photo).any(axis=2)
    assert outline[70, 70:170].all() and not outline[:70].any()
    for nothing in ([], [[300, 300, 400, 400]]):
        np.testing.assert_array_equal(blurred(photo, nothing), photo)
    assert blur_detections(photo, [[5, 5, 5, 5], [-1e9, -1e9, 1e9, 1e9]]).size == (240, 240)


@pytest.mark.parametrize(
    "options",
    [{"boxes": [1, 2, 3]}, {"boxes": [[0, 0, np.nan, 9]]}, {"style": "x"}, {"margin": -1}],
    ids=str,
)
def test_mistakes_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        blurred(NOISE, **options)
