import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from lowrank_dpm.images import (
    ImageError,
    count_frames,
    image_size,
    read_as_shown,
    read_frames,
    read_image,
)
from tests.images.encoding import STORED, saved
from tests.synthetic import random_image

RGB = random_image(32, 48)


def deep(image, white=1023):
    return np.round(image * (white / 255)).astype(np.uint16, order="C")


def tiff(pixels, photometric="rgb", **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, photometric=photometric, **options)
    return buffer.getvalue()


WRITERS = {
    "png": imagecodecs.png_encode,
    "tiff": tiff,
    "big-endian lzw": lambda a: tiff(a, byteorder=">", compression="lzw", predictor=True),
    "tiles": lambda a: tiff(a, tile=(16, 16), bigtiff=True),
    "planes": lambda a: tiff(np.moveaxis(a, 2, 0), planarconfig="separate"),
    "a fourth band": lambda a: tiff(np.dstack([a, a[..., 0]]), extrasamples=["unspecified"]),
    "jp2": lambda a: imagecodecs.jpeg2k_encode(a, codecformat="jp2"),
    "j2k": lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k"),
    "ppm": lambda a: b"P6 48 32 65535\n" + a.astype(">u2").tobytes(),
    "plain ppm": lambda a: b"P3 48 32 65535\n" + " ".join(map(str, a.ravel())).encode(),
}


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("form", WRITERS)
def test_every_bit_is_read(tmp_path, form, white):
    path = saved(tmp_path, WRITERS[form](deep(RGB, white)))
    with Image.open(path) as opened:
        for source in (path, opened, opened):
            np.testing.assert_array_equal(read_image(source), RGB)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", WRITERS)
def test_a_truncated_file_is_named(tmp_path, form):
    content = WRITERS[form](deep(RGB))
    with pytest.raises(ImageError, match=r"cut: .*truncated"):
        read_image(saved(tmp_path, content[: len(content) // 2], "cut"))


@pytest.mark.parametrize("form", ["colour png", "grey png", "tiff", "premultiplied tiff"])
def test_10_bits_under_an_alpha_of_16(tmp_path, form):
    image = RGB[..., :1] if form == "grey png" else RGB
    pixels = np.dstack([deep(image), np.full((32, 48), 65535, np.uint16)])
    pixels[:8] = 0
    extra = "assocalpha" if "premultiplied" in form else "unassalpha"
    content = (
        imagecodecs.png_encode(pixels) if "png" in form else tiff(pixels, extrasamples=[extra])
    )
    result = read_image(saved(tmp_path, content))
    assert (result[:8] == 255).all() and (result[8:] == image[8:]).all()


@pytest.mark.parametrize("orientation", STORED)
def test_orientations(tmp_path, orientation):
    tag = ExifTags.Base.Orientation, "H", 1, orientation
    path = saved(tmp_path, tiff(deep(STORED[orientation](RGB)), extratags=[tag]))
    assert image_size(path) == (32, 48)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_each_page_is_read_whole(tmp_path):
    pages = [RGB, RGB[::-1], 255 - RGB]
    frames = read_frames(saved(tmp_path, tiff(deep(np.stack(pages)))))
    np.testing.assert_array_equal([frame.pixels for frame in frames], pages)


def test_a_tiff_of_five_bands_is_not_called_damaged(tmp_path):
    content = tiff(np.dstack([RGB, RGB[..., :2]]), "minisblack", planarconfig="contig")
    with pytest.raises(ImageError, match="kind of TIFF pixel"):
        read_image(saved(tmp_path, content))


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("fourth", [None, "unspecified", "unassalpha"])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("i2", 1023), ("f4", 1)])
def test_bands_are_red_green_and_blue(
    tmp_path, photometric, planes, compression, fourth, dtype, white
):
    bands = np.dstack([RGB, np.full((32, 48), 255)])[..., : 3 + bool(fourth)] * (white / 255)
    bands[:8, :, 3:] = 0
    bands = (bands if dtype == "f4" else bands.round()).astype(dtype)
    extra = ["unspecified"] * 2 * (photometric != "rgb") + [fourth] * bool(fourth)
    stored = np.moveaxis(bands, 2, 0) if planes == "separate" else bands
    options = {"planarconfig": planes, "compression": compression, "extrasamples": extra}
    expected = RGB.copy()
    if fourth == "unassalpha":
        expected[:8] = 255
    path = saved(tmp_path, content := tiff(stored, photometric, **options))
    assert (image_size(path), count_frames(path)) == ((32, 48), 1)
    np.testing.assert_array_equal(read_image(path), expected)
    assert read_as_shown(path).mode == ("RGBA" if fourth == "unassalpha" else "RGB")
    with pytest.raises(ImageError, match="truncated"):
        read_image(saved(tmp_path, content[:-40]))


def test_bands_as_gdal_writes_them(shared):
    bands = tifffile.imread(path := shared / "inputs/media/three-bands-16.tif")
    np.testing.assert_array_equal(read_image(path), read_image(bands))
