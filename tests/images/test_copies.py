import os

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageSequence

from lowrank_dpm import blur_detections, crop_detections, draw_detections
from lowrank_dpm.images import read_as_shown, read_frames, read_image
from lowrank_dpm.images.writing import copy_suffix, read_comment, save_image, write_frames
from tests.drawing.test_detections import one
from tests.images.encoding import STORED, exif
from tests.images.profiles import GREY_INKS, LINEAR_BGR, LINEAR_GREY, encoded_in_srgb
from tests.synthetic import random_image

RGB = random_image(48, 64) // 64 * 64 + 40
ALPHA = np.repeat(np.uint8([0, 255, 255, 255]), 16)[None].repeat(48, axis=0)
RGBA = np.dstack([RGB, ALPHA])
WHOLE = one([0, 0, 64, 48])
NOTHING = WHOLE[:0]
COMMENT = 'Made by "us" <&> ' + "x" * 300
each_job = pytest.mark.parametrize(
    "job",
    [
        lambda image: blur_detections(image, NOTHING),
        lambda image: draw_detections(image, NOTHING),
        lambda image: crop_detections(image, WHOLE)[0],
    ],
    ids=["blur", "draw", "crop"],
)


def seen(image):
    """Colours multiplied by alpha, so that what is transparent counts for nothing."""
    return np.asarray(image.convert("RGBA").convert("RGBa"))


@each_job
@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", mode) for mode in ("RGB", "RGBA", "P", "L", "LA")]
    + [("a.tif", "RGB"), ("a.webp", "RGBA"), ("a.jpg", "L")],
)
def test_a_profile_is_converted_in_a_copy_but_not_for_the_search(tmp_path, job, name, mode):
    image = Image.fromarray(RGB).quantize() if mode == "P" else Image.fromarray(RGBA).convert(mode)
    profile = LINEAR_GREY if mode[0] == "L" else LINEAR_BGR
    image.save(path := tmp_path / name, icc_profile=profile, lossless=True)
    with Image.open(path) as opened:
        stored = np.asarray(opened.convert("RGB"))[:, 16:]
        for source in (path, opened):
            copy = job(source)
            assert (copy.mode, copy.info.get("icc_profile")) == ("RGB" + "A" * ("A" in mode), None)
            expected = encoded_in_srgb(stored[..., ::-1])
            np.testing.assert_allclose(np.asarray(copy)[:, 16:, :3], expected, atol=2)
            np.testing.assert_array_equal(read_image(source)[:, 16:], stored)


def test_profiles_of_inks_of_heic_and_of_16_bits(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=GREY_INKS)
    np.testing.assert_allclose(read_as_shown(tmp_path / "a.jpg"), 119, atol=2)
    heif = pillow_heif.from_pillow(Image.fromarray(RGB))
    heif.info["icc_profile"] = LINEAR_BGR
    heif.save(tmp_path / "a.heic", quality=-1, chroma=444, matrix_coefficients=0)
    tifffile.imwrite(tmp_path / "a.tif", RGB * np.uint16(257), iccprofile=LINEAR_BGR)
    for name in ("a.heic", "a.tif"):
        expected = encoded_in_srgb(read_image(tmp_path / name)[..., ::-1])
        np.testing.assert_allclose(read_as_shown(tmp_path / name), expected, atol=2)


def test_a_heic_may_name_a_wide_gamut_without_a_profile(tmp_path):
    exact = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "save_nclx_profile": True}
    heif = pillow_heif.from_pillow(Image.new("RGB", (64, 64), (234, 51, 35)))  # sRGB's red in P3.
    heif.save(tmp_path / "a.heic", color_primaries=12, transfer_characteristics=13, **exact)
    np.testing.assert_allclose(
        read_as_shown(tmp_path / "a.heic").getpixel((0, 0)), (255, 0, 0), atol=2
    )


@pytest.mark.parametrize("profile", [b"nonsense", LINEAR_BGR[:150], LINEAR_GREY, GREY_INKS])
def test_a_broken_or_unsuitable_profile_is_ignored(tmp_path, profile):
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_array_equal(read_as_shown(tmp_path / "a.png"), RGB)


def test_each_page_has_its_own_profile(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB, iccprofile=LINEAR_BGR)
        writer.write(RGB)
    first, second = (read_as_shown(each.original) for each in read_frames(tmp_path / "a.tif"))
    np.testing.assert_allclose(first, encoded_in_srgb(RGB[..., ::-1]), atol=2)
    np.testing.assert_array_equal(second, RGB)


@each_job
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L"])
def test_transparency_is_kept(tmp_path, job, mode):
    image = Image.fromarray(RGBA).convert(mode)
    keyed = {"transparency": image.getpixel((0, 0))} if mode in ("RGB", "L") else {}
    image.save(tmp_path / "a.png", **keyed)
    with Image.open(tmp_path / "a.png") as opened:
        assert not seen(opened)[..., 3].all()
        np.testing.assert_array_equal(seen(job(tmp_path / "a.png")), seen(opened))


@each_job
@pytest.mark.parametrize("alpha", [0, 255])
def test_an_alpha_that_hides_nothing_gives_rgb(job, alpha):
    np.testing.assert_array_equal(job(np.dstack([RGB, np.full_like(ALPHA, alpha)]) / 255), RGB)


@each_job
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_copy_has_no_metadata_in_any_format(tmp_path, job, suffix):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation], tags[ExifTags.Base.Artist] = 6, "secret"
    path = tmp_path / f"a{suffix}"
    Image.fromarray(STORED[6](RGB)).save(path, exif=tags, comment="secret", xmp=b"secret")
    copy = job(path)
    copy.save(path)
    assert copy.size == (64, 48) and b"secret" not in path.read_bytes()


@given(st.integers(0, 7), st.integers(0, 99))
def test_a_blurred_copy_tells_nothing_of_what_was_transparent(alpha, seed):
    images = [RGBA.copy(), RGBA.copy()]
    images[1][:, :16, :3] = random_image(48, 16, seed)
    for image in images:
        image[:, :16, 3] = alpha
    for found in (NOTHING, one([10, 10, 30, 30])):
        np.testing.assert_array_equal(*(blur_detections(image, found) for image in images))


def test_a_face_that_is_drawn_in_alpha_is_blurred():
    face = np.dstack([0 * RGB, RGB[..., 0]])
    other = face.copy()
    other[:24, :32] = face[:24, :32][::-1, ::-1]
    np.testing.assert_array_equal(blur_detections(face, WHOLE), blur_detections(other, WHOLE))


@pytest.mark.parametrize(
    ("name", "kind", "pixels", "frames", "suffix"),
    [
        ("a.JPEG", "JPEG", RGB, 1, ".JPEG"),
        ("a.png", "PNG", RGB, 1, ".png"),
        ("a.gif", "GIF", RGB, 1, ".gif"),
        ("a.bmp", "BMP", RGB, 1, ".jpg"),
        ("a.tif", "TIFF", RGB, 1, ".jpg"),
        ("a.tif", "TIFF", RGBA, 1, ".tif"),
        ("a.webp", "WEBP", RGBA, 1, ".webp"),
        ("a.jp2", "JPEG2000", RGBA, 1, ".png"),
        ("a.jpg", "PNG", RGBA, 1, ".png"),
        ("a.jpg", "GIF", RGB, 2, ".gif"),
        ("a.apng", "PNG", RGB, 2, ".apng"),
        ("a.webp", "WEBP", RGB, 2, ".webp"),
        ("a.tiff", "TIFF", RGB, 2, ".tiff"),
        ("a.mpo", "MPO", RGB, 2, ".tif"),
    ],
)
def test_the_copys_format_suits_the_original(tmp_path, name, kind, pixels, frames, suffix):
    more = {"save_all": True, "append_images": [Image.fromarray(~pixels)]} if frames > 1 else {}
    Image.fromarray(pixels).save(path := tmp_path / name, kind, **more)
    assert copy_suffix(path) == suffix


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_cannot_be_read_has_a_suffix_and_no_comment(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "text.gif").write_text("no image")
    for name in ("pipe", "text.gif", "absent"):
        assert (copy_suffix(tmp_path / name), read_comment(tmp_path / name)) == (".jpg", None)


@pytest.mark.parametrize("suffix", [".jpg", ".PNG", ".gif", ".webp", ".tif"])
@pytest.mark.parametrize("pixels", [RGB, RGBA], ids=["opaque", "transparent"])
def test_a_still_is_saved_with_its_comment(tmp_path, suffix, pixels):
    save_image(Image.fromarray(pixels), path := tmp_path / f"a{suffix}", COMMENT)
    assert read_comment(path) == COMMENT
    if suffix == ".jpg":
        assert np.abs(read_image(path).astype(int) - read_image(pixels)).mean() < 8
    else:
        np.testing.assert_array_equal(seen(Image.open(path)), seen(Image.fromarray(pixels)))


def played(path):
    with Image.open(path) as image:
        loop = image.info.get("loop"), image.info.get("default_image")
        frames = [(seen(each), each.info.get("duration")) for each in ImageSequence.Iterator(image)]
        return image.format, loop, frames


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".gif", {"disposal": 2}),
        (".gif", {"disposal": 2, "loop": 0}),
        (".gif", {"disposal": 2, "loop": 3}),
        (".png", {"loop": 2}),
        (".png", {"default_image": True}),
        (".webp", {"loop": 5, "lossless": True}),
        (".tif", {"exif": exif(1)}),
    ],
)
@pytest.mark.parametrize("pixels", [RGB, RGBA], ids=["opaque", "transparent"])
def test_a_copy_of_frames_plays_as_the_original(tmp_path, suffix, options, pixels):
    first, *later = (Image.fromarray(np.roll(pixels, 16 * step, axis=1)) for step in range(3))
    path, copy = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    first.save(path, save_all=True, append_images=later, duration=[100, 250, 40], **options)
    with write_frames(copy, COMMENT) as add:
        for frame in read_frames(path):
            add(blur_detections(frame.original, NOTHING))
    np.testing.assert_equal(played(copy), played(path))
    assert read_comment(copy) == COMMENT


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_opaque_transparent_and_empty_frames_may_follow_each_other(tmp_path, suffix):
    frames = [Image.fromarray(pixels) for pixels in (RGB, RGBA, 0 * RGBA, RGB)]
    with write_frames(path := tmp_path / f"a{suffix}", COMMENT) as add:
        for frame in frames:
            frame.info["duration"] = 50
            add(draw_detections(frame, NOTHING))
    np.testing.assert_equal(played(path)[2], [(seen(frame), 50) for frame in frames])


def test_a_wide_gamut_photo_keeps_the_colour_of_its_flag(shared):
    wide = blur_detections(shared / "inputs/media/p3.jpg", NOTHING)
    assert np.abs(np.asarray(wide, int) - (126, 14, 25)).max(axis=2).min() <= 2


@each_job
def test_colours_that_are_stated_to_be_srgb_stay_as_they_are(tmp_path, job):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels := random_image(48, 64)).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_array_equal(copy := job(tmp_path / "a.png"), pixels)
    assert "icc_profile" not in copy.info


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_frames_original_outlasts_the_later_frames_and_its_file(tmp_path, name, mode):
    first, second = (Image.fromarray(pixels).convert(mode) for pixels in (RGBA, RGBA[::-1]))
    first.save(tmp_path / name, save_all=True, append_images=[second])
    for frame, page in zip(list(read_frames(tmp_path / name)), (first, second), strict=True):
        np.testing.assert_array_equal(seen(frame.original), seen(page))
