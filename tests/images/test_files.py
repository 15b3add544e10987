import os
import struct
import sys
import warnings
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from lowrank_dpm.images import ImageError, image_size, list_images, read_image, stored_form
from tests.images.encoding import STORED, encoded, exif
from tests.synthetic import random_image

pytestmark = pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")

RGB = random_image(48, 64)
GREY = RGB[..., :1].repeat(3, axis=2)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(rows, columns, depth=8, scanlines=b""):
    header = struct.pack(">IIBBBBB", columns, rows, depth, 2, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(scanlines)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("PNG", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("WEBP", {"lossless": True}),
    ],
)
@pytest.mark.parametrize("grey", [False, True])
def test_orientations(tmp_path, kind, options, orientation, grey):
    path, expected = tmp_path / "photo", GREY if grey else RGB
    stored = STORED[orientation](RGB[..., 0] if grey else RGB)
    path.write_bytes(encoded(stored, kind, exif=exif(orientation), **options))
    assert stored_form(path) == (stored.shape[:2], orientation)
    with Image.open(path) as opened:
        # The second turn of the PIL image meets it loaded.
        for source in (path, opened, opened):
            assert image_size(source) == (48, 64)
            np.testing.assert_array_equal(read_image(source), expected)


@pytest.mark.parametrize("orientation", STORED)
def test_jpeg_orientations_leave_the_callers_image_alone(tmp_path, orientation):
    path = tmp_path / "mon été 1.JPG"
    path.write_bytes(encoded(STORED[orientation](RGB), "JPEG", exif=exif(orientation)))
    with Image.open(path) as opened:
        for source in (path, str(path), opened):
            assert image_size(source) == (48, 64)
            np.testing.assert_array_equal(STORED[orientation](read_image(source)), opened)
        assert opened.getexif()[ExifTags.Base.Orientation] == orientation


def test_an_opened_tiff_gives_its_current_page_and_stays_usable(tmp_path):
    pages = [Image.fromarray(GREY), Image.fromarray(RGB)]
    pages[0].save(path := tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with Image.open(path) as opened:
        opened.seek(1)
        np.testing.assert_array_equal(read_image(opened), RGB)
        np.testing.assert_array_equal(opened, RGB)


def test_a_closed_image_is_called_closed(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded(RGB, "JPEG"))
    with Image.open(path) as opened:
        pass
    with pytest.raises(ImageError, match=r"a\.jpg: .*closed"):
        read_image(opened)


def test_png_exif_after_the_pixels(tmp_path):
    plain, path = encoded(STORED[6](RGB), "PNG"), tmp_path / "late.png"
    path.write_bytes(plain[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + plain[-12:])
    with Image.open(path) as opened:
        for source in (path, opened, opened):
            assert image_size(source) == (48, 64)
            np.testing.assert_array_equal(read_image(source), RGB)


@pytest.mark.parametrize("tags", [exif(0), exif(9), b"Exif\0\0nonsense"])
def test_meaningless_exif_is_ignored(tmp_path, tags):
    (path := tmp_path / "a.png").write_bytes(encoded(RGB, "PNG", exif=tags))
    np.testing.assert_array_equal(read_image(path), RGB)


def write_heic(path, orientation):
    heif = pillow_heif.from_pillow(Image.fromarray(STORED[orientation](RGB)))
    heif.save(path, exif=exif(orientation), quality=-1, chroma=444, matrix_coefficients=0)


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_heic(tmp_path, orientation):
    write_heic(path := tmp_path / "IMG_1.HEIC", orientation)
    assert image_size(path) == (48, 64)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_heic_names_its_extra(tmp_path, monkeypatch):
    write_heic(path := tmp_path / "IMG_1.jpg", 1)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match=r"IMG_1\.jpg.*\[heic\]"):
        read_image(path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", ".bmp"),
        ("RGB", ".ppm"),
        ("RGB", ".jp2"),
        ("RGBA", ".png"),
        ("CMYK", ".tif"),
        ("L", ".png"),
        ("LA", ".png"),
    ],
)
def test_modes(tmp_path, mode, suffix):
    expected = GREY if mode.startswith("L") else RGB
    image = Image.fromarray(expected).convert(mode)
    image.save(path := tmp_path / f"a{suffix}")
    for source in (path, image):
        np.testing.assert_array_equal(read_image(source), expected)


@pytest.mark.parametrize("shape", [(701, 499), (2, 260_000)])
def test_a_large_image_keeps_every_row(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    np.testing.assert_array_equal(read_image(Image.fromarray(pixels)), pixels)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    flat = Image.new("RGB", (16, 16), (200, 40, 90))
    flat.convert("CMYK").save(path := tmp_path / "print.jpg", quality=100)
    np.testing.assert_array_equal(read_image(path), flat)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".tif", ".bmp"])
def test_palette(tmp_path, suffix):
    image = Image.fromarray(RGB).quantize(64)
    image.save(path := tmp_path / f"a{suffix}")
    colours = np.reshape(image.getpalette(), (-1, 3))
    np.testing.assert_array_equal(read_image(path), colours[np.asarray(image)])


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_ink_on_a_transparent_ground_stays_visible(tmp_path, mode):
    ink = RGB[..., 0] > 128
    image = Image.fromarray(np.dstack([0 * RGB, ink * np.uint8(255)]))
    image.convert(mode).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(path)[..., 0], ~ink * 255)


@pytest.mark.parametrize(
    ("kind", "dtype", "scale"),
    [
        ("PNG", "<u2", 257),
        ("TIFF", ">u2", 257),
        ("PPM", "<u2", 257),
        ("TIFF", "<i4", 257),
        ("TIFF", "<f4", 1 / 255),
    ],
)
def test_deep_grey_is_scaled(tmp_path, kind, dtype, scale):
    (path := tmp_path / "a").write_bytes(encoded((RGB[..., 0] * float(scale)).astype(dtype), kind))
    np.testing.assert_array_equal(read_image(path), GREY)


def test_16_bit_colour_is_scaled(tmp_path):
    scanlines = b"".join(b"\0" + row.tobytes() for row in (RGB * np.uint16(257)).astype(">u2"))
    (path := tmp_path / "a.png").write_bytes(png_file(48, 64, 16, scanlines))
    np.testing.assert_array_equal(read_image(path), RGB)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM"])
@given(share=st.floats(0, 0.95))
def test_a_truncated_file_is_named(tmp_path_factory, kind, share):
    content, path = encoded(RGB, kind), tmp_path_factory.getbasetemp() / "cut.jpg"
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ImageError, match=r"cut\.jpg: "):
        read_image(path)


def test_foreign_and_missing_files(tmp_path):
    (path := tmp_path / "a.jpg").write_text("<html>404</html>")
    for read in (read_image, image_size):
        with pytest.raises(ImageError, match=r"a\.jpg: not an image.*html"):
            read(path)
        with pytest.raises(FileNotFoundError, match=r"b\.jpg"):
            read(tmp_path / "b.jpg")


def test_the_size_is_checked_before_decoding(tmp_path):
    (path := tmp_path / "huge.png").write_bytes(png_file(20_000, 30_000))
    assert image_size(path) == (20_000, 30_000)
    with pytest.raises(ImageError, match=r"huge\.png: 30000x20000 .* 100 megapixels"):
        read_image(path)


def test_the_callers_check_gets_the_upright_size_and_its_error_passes(tmp_path):
    def refuse(rows, columns):
        raise LookupError(f"{rows} by {columns}")

    (path := tmp_path / "a.jpg").write_bytes(encoded(STORED[6](RGB), "JPEG", exif=exif(6))[:-500])
    for source in (path, RGB, Image.fromarray(RGB)):
        with pytest.raises(LookupError, match="48 by 64"):
            read_image(source, refuse)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
def test_pillows_lower_limit_does_not_apply(tmp_path, monkeypatch, kind):
    (path := tmp_path / "a").write_bytes(encoded(RGB, kind))
    # Pillow's limit is 89.5% of ours.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit := int(0.89 * 48 * 64))
    with warnings.catch_warnings():
        if kind in ("JPEG", "TIFF") and int(Image.__version__.partition(".")[0]) >= 13:
            # These readers warn by themselves, and only the whole process can be spared that.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        assert read_image(path).shape == RGB.shape
    assert limit == Image.MAX_IMAGE_PIXELS


def test_list_images(tmp_path):
    images = ["B.JPG", "a é.png", "dir.jpg/c.HEIC", "sub/deep/d.jpeg"]
    for name in [*images, "._B.JPG", ".cache/e.jpg", "__MACOSX/._f.jpg", "notes.txt"]:
        (tmp_path / ".top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / ".top" / name).touch()
    top = tmp_path / ".top"
    (top / "sub/loop").symlink_to(top)
    (top / "z").symlink_to(top / "sub/deep")
    assert list_images(top) == [top / name for name in [*images, "z/d.jpeg"]]
    with pytest.raises(FileNotFoundError, match="absent"):
        list_images(tmp_path / "absent")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_devices_are_not_listed_but_broken_links_are(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "real.jpg").touch()
    links = {"a.jpg": "pipe.jpg", "b.jpg": os.devnull, "gone.jpg": "none", "loop.jpg": "loop.jpg"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    assert [path.name for path in list_images(tmp_path)] == ["gone.jpg", "loop.jpg", "real.jpg"]
