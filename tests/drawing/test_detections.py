from dataclasses import replace
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageColor, ImageDraw
from scipy.ndimage import binary_erosion

from lowrank_dpm import Detections, draw_detections
from lowrank_dpm.drawing.detections import LabelledBox, draw_boxes
from lowrank_dpm.drawing.style import colour


def one(box, label="thing", class_id=0):
    parts = np.array([[[50, 70, 70, 90], [np.nan] * 4]], np.float32)
    boxes, scores = np.array([box], np.float32), np.ones(1, np.float32)
    return Detections(boxes, scores, np.array([class_id]), np.array([label]), np.zeros(1), parts)


def test_the_outline_is_just_inside_the_box_and_the_image_is_untouched():
    black = np.zeros((150, 200, 3), np.uint8)
    drawn = np.asarray(draw_detections(black, one([40, 60, 120, 130], class_id=1)))
    assert not black.any()
    assert np.flatnonzero(drawn[80].any(axis=1)).tolist() == [40, 41, 118, 119]
    assert np.flatnonzero(drawn[60:, 80].any(axis=1)).tolist() == [0, 1, 68, 69]
    assert tuple(drawn[80, 40]) == (255, 159, 28)
    assert drawn[45:60, 40:100].any()


def test_parts_are_drawn_on_request():
    black = np.zeros((150, 200, 3), np.uint8)
    drawn = np.asarray(draw_detections(black, one([40, 60, 120, 130]), parts=True))
    assert np.flatnonzero(drawn[80].any(axis=1)).tolist() == [40, 41, 50, 69, 118, 119]


def test_a_turned_photograph_is_drawn_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    drawn = draw_detections(tmp_path / "a.jpg", one([0, 0, 5, 5])[:0])
    assert (drawn.size, drawn.mode, dict(drawn.getexif())) == ((100, 200), "RGB", {})
    assert not np.asarray(drawn).any()


@given(st.integers(1, 80), st.integers(1, 80), st.floats(0, 1), st.text(max_size=12))
def test_any_box_and_label_show_in_any_image(rows, columns, place, label):
    left, top = place * (columns - 1), place * (rows - 1)
    found = one([left, top, left + 1, top + 1], label)
    drawn = draw_detections(np.full((rows, columns, 3), 7, np.uint8), found, parts=True)
    assert drawn.size == (columns, rows)
    assert (np.asarray(drawn) != 7).any()


def test_captions_show_the_confidence_unless_they_would_hide_a_crowd():
    black, found = np.zeros((150, 200, 3), np.uint8), one([40, 60, 120, 130])

    def drawn(count, **changes):
        return np.asarray(draw_detections(black, replace(found, **changes)[[0] * count]))

    assert (drawn(1) != drawn(1, confidence=np.array([0.3]))).any()
    assert (drawn(1) == drawn(1, scores=np.array([5.0]))).all()
    assert drawn(40)[60:].any() and not drawn(40)[:60].any()


@given(st.lists(st.tuples(st.integers(0, 250), st.integers(0, 250)), min_size=1, max_size=6))
def test_captions_do_not_cover_each_other(corners):
    black = np.zeros((300, 300, 3), np.uint8)
    boxes = [(x, y, x + 50, y + 50) for x, y in corners]

    def caption_areas(boxes):
        """Without letters, a caption is a patch of its colour that is thicker than any line."""
        labelled = [LabelledBox(box, "....", colour(n)) for n, box in enumerate(boxes)]
        with mock.patch.object(ImageDraw.ImageDraw, "text"):
            drawn = np.asarray(draw_boxes(black, labelled))
        inks = ((drawn == ImageColor.getrgb(ink)).all(axis=2) for *_, ink in labelled)
        return [binary_erosion(ink, np.ones((18, 5))).any(axis=0).sum() for ink in inks]

    assert min(caption_areas(boxes)) >= caption_areas([(99, 99, 149, 149)])[0] > 0
