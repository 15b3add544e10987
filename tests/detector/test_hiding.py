"""The detector for hiding finds a face however the picture around it was made."""

import pickle

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.boxes import coverage, side_lengths, turned_boxes
from lowrank_dpm.images import Frame, read_image
from lowrank_dpm.jobs.blur import MARGIN
from lowrank_dpm.model.loading import BUNDLED
from tests.engines import assert_same_detections
from tests.synthetic import detections_of, random_image, random_model

PHOTO = read_image(BUNDLED / "astronaut.jpg")[:260, 100:360]
FACE = np.array([78.0, 82, 168, 172])


@pytest.fixture(scope="module")
def careful():
    return dpm.Detector("face").for_hiding()


def is_hidden(box, found):
    blurred = found.boxes + MARGIN * side_lengths(found.boxes) * (-1, -1, 1, 1)
    return coverage(box, blurred).max(initial=0) > 0.9


def scaled(zoom):
    return np.asarray(Image.fromarray(PHOTO).resize((round(260 * zoom),) * 2)), FACE * zoom


def turned(pixels, box, turns):
    for _ in range(turns):
        pixels, box = np.rot90(pixels), turned_boxes(box, pixels.shape[1])
    return pixels, box


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("zoom", [0.4, 1])
def test_at_any_turn(careful, turns, zoom):
    pixels, box = turned(*scaled(zoom), turns)
    found = careful.detect(pixels[:, 5:])
    assert is_hidden(box - (5, 0, 5, 0), found[:1])
    assert coverage(found.parts[0], found.boxes[0]).mean() > 0.6


@pytest.mark.parametrize("zoom", [0.6, 1, 4])
@pytest.mark.parametrize("side", range(4), ids=["left", "top", "right", "bottom"])
def test_cut_in_half_by_any_edge(careful, side, zoom):
    pixels, box = scaled(zoom)
    frame = np.array([0, 0, *pixels.shape[:2]])
    frame[side] = (box[side % 2] + box[side % 2 + 2]) / 2
    pixels = pixels[frame[1] : frame[3], frame[0] : frame[2]]
    box = np.clip(box - np.tile(frame[:2], 2), 0, pixels.shape[1::-1] * 2)
    assert is_hidden(box, careful.detect(pixels))


@pytest.mark.slow
def test_small_in_a_photo_that_passes_the_limit_when_enlarged(careful):
    (pixels, box), canvas = scaled(0.4), np.full((4500, 6000, 3), 128, np.uint8)
    canvas[2000:2104, 3000:3104], canvas[500:760, 500:760] = pixels, PHOTO
    assert is_hidden(box + (3000, 2000) * 2, careful.detect(canvas))


@pytest.mark.parametrize("at_once", [False, True])
def test_frames_of_a_camera_that_is_turned_on_its_side(careful, at_once):
    views = [turned(*scaled(0.6), turns) for turns in [0] * 4 + [1] * 8]
    frames = [Frame(pixels, k, k / 10 + 0.01) for k, (pixels, _) in enumerate(views)]
    results = list(careful.detect_frames(frames, at_once=at_once))
    assert [frame.number for frame, _ in results] == list(range(12))
    assert all(is_hidden(box, found) for (_, box), (_, found) in zip(views, results, strict=True))


@pytest.mark.parametrize(("side", "kept"), [(600, [0, 1, 2, 3]), (4000, [0, 1, 3])])
def test_a_faint_box_counts_unless_it_is_a_speck_in_a_large_photo(careful, side, kept):
    boxes = [(100, 100, 124, 124), (100, 100, 300, 300)] * 2
    search = careful._search
    found = search.with_leads(detections_of(boxes, ["face"] * 4, [0] * 4), np.repeat([0, -0.3], 2))
    assert_same_detections(search.wanted(found, (side, side)), found[np.array(kept)])


def test_a_very_faint_box_counts_only_if_it_spoils_little(careful):
    search, boxes = careful._search, [(100, 100, 124, 124), (100, 100, 300, 300)]
    found = search.with_leads(detections_of(boxes, ["face"] * 2, [0] * 2), np.full(2, -0.55))
    assert_same_detections(search.wanted(found, (600, 600)), found[:1])


def test_a_threshold_over_the_default_only_filters():
    model, image = random_model(operating_point=-0.5), random_image(70, 90)
    found = pickle.loads(pickle.dumps(dpm.Detector(model).for_hiding())).detect(image)
    assert found.scores.min() < -0.7 and len(found) > len(dpm.Detector(model).detect(image))
    [told] = dpm.Detector(model, threshold=-0.7).for_hiding().detect_many([image])
    assert_same_detections(told, found[found.scores > -0.7])
