import io
import re

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from lowrank_dpm.images import ImageError, read_image
from tests.images.encoding import encoded, exif, needs_avif, saved, zeroed
from tests.synthetic import random_image

RGB = random_image(96, 128)
END = b"\xff\xd9"
THUMBNAIL = encoded(RGB[:16, :16], "JPEG")
JPEGS = {
    "plain": encoded(RGB, "JPEG"),
    "fine": encoded(RGB, "JPEG", quality=100, subsampling=0),
    "grey": encoded(RGB[..., 0], "JPEG", quality=98, optimize=True),
    "progressive": encoded(RGB, "JPEG", quality=95, progressive=True),
    "restarts": encoded(RGB, "JPEG", quality=95, restart_marker_blocks=3),
    "progressive restarts": encoded(RGB, "JPEG", progressive=True, restart_marker_rows=1),
    "thumbnail": encoded(RGB, "JPEG", quality=98, exif=exif(1) + THUMBNAIL + bytes(1100)),
}
# What cameras and phones write, at which libjpeg warns.
JPEGS["stray bytes"] = JPEGS["fine"].replace(b"\xff\xdb", b"abc\xff\xdb", 1)
JPEGS["unknown version"] = JPEGS["fine"].replace(b"JFIF\0\1", b"JFIF\0\3")
JPEGS["no coefficients"] = JPEGS["fine"].replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0")
Image.fromarray(RGB).convert("CMYK").save(inks := io.BytesIO(), "JPEG", quality=95)
JPEGS["cmyk"] = inks.getvalue()
each_jpeg = pytest.mark.parametrize("content", JPEGS.values(), ids=JPEGS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


def assert_read_as(folder, content, whole):
    expected = Image.open(io.BytesIO(whole)).convert("RGB")
    for source in (saved(folder, content), Image.open(io.BytesIO(content))):
        np.testing.assert_array_equal(read_image(source), expected)


def assert_refused(folder, content):
    with pytest.raises(ImageError, match=r"bad: the image is truncated or damaged"):
        read_image(saved(folder, content, "bad"))


@each_jpeg
@pytest.mark.parametrize(
    "ending",
    [
        b"",
        b"\xff",
        bytes(5000),
        b"\xff" * 99,
        THUMBNAIL[:-99],
        b"left over in the buffer" + END,
        bytes(5000) + END,
        END + bytes(5000),
        END + THUMBNAIL[:-99] + bytes(5000),
        END + b"\0\0\0\x18ftypmp42" + RGB.tobytes(),
    ],
    ids=len,
)
def test_a_complete_jpeg_is_read_however_it_ends(folder, content, ending):
    assert_read_as(folder, content[:-2] + ending, content)


@each_jpeg
@given(share=st.floats(0.01, 0.995))
def test_a_jpeg_that_is_cut_or_ends_in_zeros_is_refused(folder, content, share):
    kept = int(share * len(content))
    assert_refused(folder, content[:kept])
    assert_refused(folder, zeroed(content, kept))


@pytest.mark.parametrize("form", ["progressive", "restarts", "progressive restarts"])
def test_a_jpeg_that_is_cut_at_a_marker_is_refused(folder, form):
    for marker in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", JPEGS[form]):
        for cut in marker.span():
            assert_refused(folder, JPEGS[form][:cut])


@pytest.mark.parametrize("form", [form for form in JPEGS if "progressive" not in form])
def test_an_end_marker_does_not_mend_a_cut_jpeg(folder, form):
    assert_refused(folder, JPEGS[form][: len(JPEGS[form]) * 2 // 3] + END)


@each_jpeg
def test_zeros_before_the_end_marker_are_refused(folder, content):
    assert_refused(folder, zeroed(content[:-2], len(content) // 3) + END)


@pytest.mark.parametrize("form", ["fine", "grey", "restarts", "stray bytes", "cmyk"])
@given(share=st.floats(0.2, 0.7))
def test_a_hole_of_zeros_is_refused(folder, form, share):
    content, start = JPEGS[form], int(share * len(JPEGS[form]))
    assert_refused(folder, content[:start] + bytes(2048) + content[start + 2048 :])


def test_a_hole_is_refused_even_if_it_decodes_to_as_many_blocks_as_it_replaces(folder):
    content = JPEGS["plain"]
    for start in range(1500, 1600):
        assert_refused(folder, content[:start] + bytes(1024) + content[start + start % 97 + 1000 :])


@pytest.mark.parametrize("ground", [0, 128, 255])
@pytest.mark.parametrize("options", [{"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("rows", [1024, 1032, 1040, 1048])
def test_flat_ground_that_is_coded_as_zeros_is_no_damage(folder, rows, options, ground):
    image = np.full((rows, 520), ground, np.uint8)
    image[:8, :16] = RGB[:8, :16, 0]
    content = encoded(image, "JPEG", **options)
    assert bytes(1024) in content
    assert_read_as(folder, content, content)
    assert_read_as(folder, content[:-2], content)


@pytest.mark.parametrize("lenient", [False, True])
def test_pillows_setting_is_neither_heeded_nor_changed(folder, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    content = JPEGS["fine"]
    assert_read_as(folder, content[:-2], content)
    for bad in (content[:9000], zeroed(content, 9000)):
        with pytest.raises(ImageError, match=r"the PIL image: .*damaged"):
            read_image(Image.open(io.BytesIO(bad)))
    assert ImageFile.LOAD_TRUNCATED_IMAGES is lenient


def test_a_draft_without_its_end_marker_keeps_its_size():
    content = encoded(RGB[:91, :125], "JPEG")
    whole, unmarked = (Image.open(io.BytesIO(each)) for each in (content, content[:-2]))
    for image in (whole, unmarked):
        image.draft("RGB", (30, 20))
    assert whole.size == (32, 23)
    np.testing.assert_array_equal(read_image(unmarked), whole)


def heic(image, **options):
    pillow_heif.from_pillow(Image.fromarray(image)).save(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def jpeg_in_tiff(image):
    tifffile.imwrite(buffer := io.BytesIO(), image, compression="jpeg")
    return buffer.getvalue()


OTHERS = {
    "png": lambda image: encoded(image, "PNG"),
    "gif": lambda image: encoded(image, "GIF"),
    "webp": lambda image: encoded(image, "WEBP", quality=95),
    "lossless webp": lambda image: encoded(image, "WEBP", lossless=True),
    "jp2": lambda image: encoded(image, "JPEG2000"),
    "avif": lambda image: encoded(image, "AVIF", quality=95, speed=10),
    "heic": lambda image: heic(image, quality=70),
    "jpeg in tiff": jpeg_in_tiff,
}


@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=[needs_avif] * (form == "avif")) for form in OTHERS]
)
def test_in_other_formats_zeros_are_damage_unless_they_are_padding(folder, form):
    content = OTHERS[form](RGB)
    for share in (0.33, 0.6, 0.9):
        assert_refused(folder, zeroed(content, int(share * len(content))))
    whole = read_image(saved(folder, content))
    np.testing.assert_array_equal(read_image(saved(folder, content + bytes(999))), whole)


def test_zeros_that_belong_to_a_file_are_no_damage(folder):
    flat = np.pad(RGB, ((0, 200), (0, 0), (0, 0)))
    padded_exif = exif(1) + bytes(2000)
    for content in (
        encoded(flat, "WEBP", lossless=True, method=0, quality=0),
        encoded(flat, "WEBP", lossless=True, exif=padded_exif),
        heic(flat, exif=padded_exif, quality=-1, chroma=444, matrix_coefficients=0),
    ):
        assert content.endswith(bytes(500))
        np.testing.assert_array_equal(read_image(saved(folder, content)), flat)
