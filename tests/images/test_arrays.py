import io
import re

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lowrank_dpm.images import ImageError, as_image, image_size, normalize_array, read_image

RGB = np.random.default_rng(0).integers(0, 256, (13, 21, 3), dtype=np.uint8)
RGB[0, 0] = 255
GREY = RGB[..., :1].repeat(3, axis=2)
OPAQUE = np.full((13, 21, 1), 255, np.uint8)
RGBA = np.dstack([RGB, OPAQUE])

FORMS = {
    "alpha sliced off": (RGBA[..., :3], RGB),
    "reversed channels": (RGB[..., ::-1].copy()[..., ::-1], RGB),
    "fortran": (np.asfortranarray(RGB), RGB),
    "read-only": (np.frombuffer(RGB.tobytes(), np.uint8).reshape(RGB.shape), RGB),
    "masked": (np.ma.array(RGB), RGB),
    "two axes": (RGB[..., 0], GREY),
    "one channel": (RGB[..., :1], GREY),
    "grey and alpha": (np.dstack([RGB[..., 0], OPAQUE]), GREY),
    "opaque": (RGBA, RGB),
    "padding channel": (np.dstack([RGB, 0 * OPAQUE]), RGB),
    "0..1 with 0..255 alpha": (np.dstack([RGB / 255, OPAQUE]), RGB),
    "float16": ((RGB / 255).astype(np.float16), RGB),
    "float32 0..1": (RGB.astype(np.float32) / 255, RGB),
    "float64 0..1": (RGB / 255, RGB),
    "float32 0..255": (RGB.astype(np.float32), RGB),
    "int8": ((RGB // 2).astype(np.int8), RGB // 2),
    "int64": (RGB.astype(np.int64), RGB),
    "8 bits in uint16": (RGB.astype(np.uint16), RGB),
    "10 bits": (np.round(RGB * (1023 / 255)).astype(np.uint16), RGB),
    "12 bits": (np.round(RGB * (4095 / 255)).astype(np.uint16), RGB),
    "16 bits": (RGB * np.uint16(257), RGB),
    "16 bits, big-endian": ((RGB * np.uint16(257)).astype(">u2"), RGB),
    "16 bits in int32": (RGB * np.int32(257), RGB),
    "bool": (RGB > 99, (RGB > 99) * 255),
}
ONLY_NUMPY = {"masked", "float16", "16 bits, big-endian"}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_plain_image(form):
    array, expected = FORMS[form]
    before = array.copy()
    image = read_image(array)
    assert (type(image), image.dtype) == (np.ndarray, np.uint8)
    assert image.flags.c_contiguous and image.flags.writeable
    np.testing.assert_array_equal(image, expected)
    np.testing.assert_array_equal(array, before)
    assert image_size(array) == (13, 21)


@pytest.mark.parametrize("form", sorted(FORMS.keys() - ONLY_NUMPY))
def test_other_libraries_keep_their_device(form):
    array, expected = FORMS[form]
    device = array_api_strict.Device("device1")
    foreign = array_api_strict.asarray(array, device=device)
    image = as_image(foreign)
    assert (image.device, image.dtype) == (device, array_api_strict.uint8)
    host = image.to_device(array_api_strict.Device("CPU_DEVICE"))
    np.testing.assert_array_equal(read_image(host), expected)


def test_a_clean_array_is_not_copied():
    assert read_image(RGB) is RGB


@pytest.mark.parametrize("white", [1, 255])
def test_overshoot_is_clipped_and_does_not_darken_the_rest(white):
    array = RGB / 255 * white
    array[0, 0] = 1.2 * white
    np.testing.assert_array_equal(read_image(array), RGB)


@given(arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(2, 6), st.just(4))))
def test_transparency_shows_white(rgba):
    rgba[0, :2, 3] = 0, 255
    alpha = rgba[..., 3:] / 255
    expected = np.round(rgba[..., :3] * alpha + 255 * (1 - alpha))
    for array in (rgba, rgba / 255, array_api_strict.asarray(rgba)):
        np.testing.assert_array_equal(read_image(array), expected)


@given(arrays(np.uint16, st.tuples(st.integers(1, 6), st.integers(1, 6))))
def test_16_bits_round_to_the_nearest_byte(grey):
    grey[0, 0] = 65535
    np.testing.assert_array_equal(normalize_array(grey)[..., 1], np.round(grey / 257))


@pytest.mark.parametrize(
    ("array", "mend"),
    [
        (np.where(RGB == 255, np.nan, RGB), "NaN"),
        (np.where(RGB == 255, np.inf, RGB), "infinity"),
        (RGB / 127.5 - 1, "negative"),
        (RGB.astype(np.int16) - 128, "negative"),
        (RGB * 1e6, "scale them"),
        (np.moveaxis(RGB, 2, 0), "channels last"),
        (np.zeros((0, 0), np.uint8), "empty"),
        (RGB[5:5], "empty"),
        (RGB[None], "detect_many"),
        (np.zeros((9, 9, 9)), "1 to 4 channels"),
        (RGB.ravel() / 255, "rows, columns"),
        (RGB.ravel(), "encoded file as bytes"),
        (RGB.astype(complex), "uint8"),
        (RGB.astype(object), "uint8"),
    ],
)
def test_bad_arrays_are_described(array, mend):
    described = re.escape(f"shape {array.shape} and dtype {array.dtype}")
    with pytest.raises(ImageError, match=f"{described}.*{mend}"):
        read_image(array)


@pytest.mark.parametrize("source", [None, [[1, 2], [3, 4]], io.BytesIO()])
def test_other_objects_are_refused(source):
    with pytest.raises(ImageError, match=f"not {type(source).__name__}"):
        read_image(source)


def test_a_huge_array_is_refused_before_it_is_copied():
    with pytest.raises(ImageError, match=r"2000000x1000000 .* 100 megapixels"):
        read_image(np.broadcast_to(0.5, (10**6, 2 * 10**6, 3)))
