"""A colour model's weights for grey images."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.detector.monochrome import is_monochrome
from lowrank_dpm.images import read_image
from lowrank_dpm.model import GreyWeights
from lowrank_dpm.model.loading import BUNDLED
from tests.engines import assert_same_detections
from tests.model_files import assert_same
from tests.synthetic import in_grey, random_image, random_model, with_open_cascade, with_second_look

IMAGE = random_image(83, 101)
PHOTO = read_image(BUNDLED / "astronaut.jpg")
COLOURED = with_second_look(with_open_cascade(random_model(operating_point=-1)))
PLAIN = with_open_cascade(random_model(1, [(5, 4), (3, 7)], operating_point=-1, box_voting=True))
BOTH = replace(COLOURED, grey=GreyWeights.of(PLAIN))


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 99))
def test_a_grey_image_is_monochrome_at_any_size_and_with_a_codecs_noise(rows, columns, seed):
    rng = np.random.default_rng(seed)
    grey = rng.integers(4, 252, (rows, columns, 1))
    assert is_monochrome((grey + rng.integers(-4, 5, (rows, columns, 3))).astype(np.uint8))


def as_jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=75)
    return read_image(Image.open(file))


@given(st.tuples(*[st.floats(0, 1.3)] * 3), st.booleans())
def test_any_one_hue_is_monochrome(tint, is_saved):
    tinted = np.minimum(in_grey(PHOTO) * np.array(tint), 255).astype(np.uint8)
    assert is_monochrome(as_jpeg(tinted) if is_saved else tinted)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_coloured_banner_leaves_an_image_monochrome(rows):
    image = in_grey(PHOTO)
    image[:rows] = (255, 0, 0)
    assert is_monochrome(image)


def test_colour_is_seen_in_a_photo_in_one_object_and_in_two_hues():
    with_object, two_hues = in_grey(PHOTO), in_grey(PHOTO)
    with_object[150:290, 150:290] = with_object[150:290, 150:290] * (1, 0.4, 0.4)
    two_hues[:] = two_hues * np.where(two_hues > 128, (0.6, 0.7, 1), (0.5, 1, 0.3))
    assert not any(map(is_monochrome, [PHOTO, with_object, two_hues]))


@pytest.mark.parametrize("tint", [(1.15, 1, 0.75), (0.1, 1, 0.1)], ids=["sepia", "night vision"])
def test_a_tinted_photo_gets_the_people_of_its_grey_copy(tint):
    detector, grey = dpm.Detector("person", threshold=-0.9), in_grey(PHOTO)
    found, expected = detector.detect(np.minimum(grey * tint, 255)), detector.detect(grey)
    assert found.scores[0] == pytest.approx(expected.scores[0], abs=0.1)


def test_a_grey_jpeg_with_a_coloured_time_stamp_is_grey():
    image, file = in_grey(random_image(240, 320)), io.BytesIO()
    image[:10, :60] = (255, 200, 0)
    Image.fromarray(image).save(file, "JPEG", quality=60)
    assert is_monochrome(read_image(Image.open(file))) and not is_monochrome(IMAGE)


def test_each_image_gets_the_weights_that_suit_it():
    images, detector = [IMAGE, in_grey(IMAGE)] * 2, pickle.loads(pickle.dumps(dpm.Detector(BOTH)))
    alone = [dpm.Detector(COLOURED), dpm.Detector(PLAIN)] * 2
    for image, own, found in zip(images, alone, detector.detect_many(images), strict=True):
        expected = own.detect(image)
        assert len(expected)
        assert_same_detections(found, expected, 0)
        assert_same_detections(detector.detect(image), expected, 0)
        assert_array_equal(detector.pyramid(image)[0], own.pyramid(image)[0])


def test_a_changed_copy_is_changed_for_grey_images_too():
    changes = {"label": "other", "operating_point": -0.8, "overlap": 0.1, "cascade": None}
    assert_same(replace(BOTH, **changes).for_grey(), replace(PLAIN, **changes))


def test_they_are_saved_and_checked(tmp_path):
    BOTH.save(tmp_path / "both.npz")
    loaded = dpm.load_model(tmp_path / "both.npz")
    assert_same(loaded.for_grey(), PLAIN)
    assert_same(replace(loaded, grey=None), COLOURED)
    with pytest.raises(ValueError, match="sees colour"):
        GreyWeights.of(COLOURED)
    with pytest.raises(ValueError, match="the cascade is for windows"):
        replace(BOTH, grey=replace(BOTH.grey, cascade=COLOURED.cascade))


def test_a_search_that_they_cannot_serve_is_refused_before_any_image():
    with pytest.raises(ValueError, match="not calibrated"):
        dpm.Detector(replace(BOTH, grey=replace(BOTH.grey, cascade=None)), search="cascade")
