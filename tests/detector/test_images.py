"""What `Detector.detect` makes of the images that users bring."""

import io
import pickle
import re
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from lowrank_dpm import Detector, draw_detections
from lowrank_dpm.boxes import iou
from tests import golden
from tests.engines import assert_same_detections
from tests.synthetic import random_image, random_model

MODEL = random_model()
RGB = random_image(70, 96)
GREY = np.repeat(RGB[..., :1], 3, axis=2)
FACE = np.array([[266.5, 110.3, 349.2, 193]])
"""In the golden image faces1, by voc-release."""


@pytest.fixture(scope="module")
def detector():
    return Detector(MODEL, threshold=-1.1)


def assert_as_plain(detector, source, plain):
    expected = detector.detect(plain)
    assert len(expected)
    assert_same_detections(detector.detect(source), expected)


STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_boxes_are_those_of_the_upright_image(detector, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation]).save(path := tmp_path / "phone.png", exif=exif)
    assert_as_plain(detector, path, RGB)
    with Image.open(path) as image:
        assert_as_plain(detector, image, RGB)


def test_heic(detector, tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    lossless = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(path := tmp_path / "IMG.HEIC", **lossless)
    assert_as_plain(detector, path, RGB)


@pytest.mark.parametrize(
    ("name", "image", "plain"),
    [
        ("grey.png", Image.fromarray(GREY).convert("L"), GREY),
        ("palette.gif", Image.fromarray(GREY[..., 0]).convert("P"), GREY),
        ("deep.png", Image.fromarray(GREY[..., 0] * np.uint16(257)), GREY),
        ("alpha.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("print.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("Été à Zürich 1.PNG", Image.fromarray(RGB), RGB),
    ],
    ids=["grey", "palette", "16-bit", "rgba", "cmyk", "name"],
)
def test_files(detector, tmp_path, name, image, plain):
    image.save(tmp_path / name)
    assert_as_plain(detector, str(tmp_path / name), plain)


ARRAYS = {
    "channels of rgba": (np.dstack([RGB, GREY[..., 0]])[..., :3], RGB),
    "reversed bgr": (RGB[..., ::-1].copy()[..., ::-1], RGB),
    "fortran": (np.asfortranarray(RGB), RGB),
    "read-only": (np.frombuffer(RGB.tobytes(), np.uint8).reshape(RGB.shape), RGB),
    "two axes": (RGB[..., 0], GREY),
    "one channel": (RGB[..., :1], GREY),
    "floats to 1": (RGB / 255, RGB),
    "floats to 255": (np.float32(RGB), RGB),
    "int64": (np.int64(RGB), RGB),
    "uint16": (RGB * np.uint16(257), RGB),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_arrays(detector, form):
    array, plain = ARRAYS[form]
    before = array.copy()
    assert_as_plain(detector, array, plain)
    assert (array == before).all()


@pytest.mark.parametrize(
    ("array", "mend"),
    [
        (np.full((50, 50, 3), np.nan), "nan_to_num"),
        (RGB / 127.5 - 1, "normalising"),
        (np.moveaxis(RGB, 2, 0), "moveaxis"),
        (np.zeros((0, 0, 3), np.uint8), "crop"),
        (RGB[None], "detect_many"),
    ],
    ids=["nan", "negative", "channels first", "empty", "stack"],
)
def test_bad_arrays(detector, array, mend):
    with pytest.raises(ValueError, match=f"{re.escape(str(array.shape))}.*{array.dtype}.*{mend}"):
        detector.detect(array)


@pytest.mark.parametrize("shape", [(1, 1), (16, 193), (193, 16), (31, 39), (32, 40), (33, 41)])
def test_small_images_give_normal_results(cpu_backend, shape):
    """The first window of the model is 32 x 40 pixels."""
    found = Detector(MODEL, cpu_backend, threshold=-9).detect(random_image(*shape))
    assert (len(found) > 0) == (min(shape) > 16)
    assert found.boxes.shape == (len(found), 4) and found.parts.shape == (len(found), 3, 4)
    assert found.boxes.dtype == found.scores.dtype == np.float32
    assert found.labels.tolist() == ["thing"] * len(found)


def test_no_crop_by_a_box_is_empty():
    found = Detector(MODEL, threshold=-np.inf, overlap=1, min_size=12).detect(RGB[:30, :41])
    assert len(found) > 1000
    assert (found.boxes >= 0).all() and (found.boxes[:, 2:] <= (41, 30)).all()
    for x1, y1, x2, y2 in found.boxes.astype(int):
        assert x1 < x2 and y1 < y2


@pytest.mark.parametrize(
    ("label", "image", "box"),
    [
        ("face", "faces1", (266, 110, 349, 193)),
        ("car", "000034", (5, 290, 154, 380)),
        ("inriaperson", "000061", (446, 156, 494, 322)),
        ("person", "000061", (233, 162, 274, 275)),
    ],
)
def test_an_object_that_fills_the_image(shared, label, image, box):
    x1, y1, x2, y2 = box
    crop = golden.read(shared, image)[y1:y2, x1:x2]
    found = Detector(golden.model(shared, label), threshold=-1.1).detect(crop)
    assert iou(found.boxes[:1], np.array([[0, 0, x2 - x1, y2 - y1]])).max(initial=0) > 0.7


def test_an_object_half_outside(shared):
    found = Detector(golden.model(shared, "face")).detect(golden.read(shared, "faces1")[:, 200:308])
    assert iou(found.boxes[:1], np.array([[66.5, 110.3, 108, 193]])) > 0.5
    assert found.boxes[0, 2] == 108


def test_a_24_pixel_face(shared):
    model, scale = golden.model(shared, "face"), 24 / 82.7
    image = Image.fromarray(golden.read(shared, "faces1"))
    image = image.resize((round(500 * scale), round(333 * scale)), Image.Resampling.BOX)
    assert model.min_size == 72
    assert not (iou(Detector(model).detect(image).boxes, FACE * scale) > 0.5).any()
    assert (iou(Detector(model, min_size=24).detect(image).boxes[:2], FACE * scale) > 0.7).any()


def png_header(path, rows, columns):
    """A PNG that states this size, and has no pixels to decode."""
    chunks = b"IHDR" + struct.pack(">IIBBBBB", columns, rows, 8, 2, 0, 0, 0), b"IDAT"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("settings", [{}, {"levels_per_octave": 10, "extra_octave": True}])
@pytest.mark.parametrize("shape", [(3000, 4000), (6000, 8000), (10_000, 10_000)])
def test_too_much_enlargement_names_the_smallest_min_size_that_fits(tmp_path, shape, settings):
    path, model = png_header(tmp_path / "large.png", *shape), random_model(**settings)

    def refusal(min_size):
        with pytest.raises(ValueError, match=r"large\.png") as raised:
            Detector(model, min_size=min_size).detect(path)
        return str(raised.value)

    smallest = int(re.search(r"100 megapixels.*min_size that fits is (\d+)", refusal(2))[1])
    assert "100 megapixels" in refusal(smallest - 1)
    assert "truncated" in refusal(smallest)


def test_too_many_pixels_are_refused_before_decoding_or_allocating(detector, tmp_path):
    sources = png_header(tmp_path / "a.png", 10_001, 10_000), np.broadcast_to(0.5, (10_001, 10_000))
    tracemalloc.start()
    try:
        for source in sources:
            with pytest.raises(ValueError, match=r"10000x10001 pixels.*100 megapixels"):
                detector.detect(source)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("threads", [1, 2])
def test_one_truncated_file_among_many(tmp_path, threads):
    paths = [tmp_path / f"{index}.JPG" for index in range(6)]
    for seed, path in enumerate(paths):
        Image.fromarray(random_image(64, 64, seed)).save(path)
    paths[2].write_bytes(paths[2].read_bytes()[:900])
    detector, errors = Detector(MODEL, threshold=-1.1, threads=threads), []
    results = list(detector.detect_many(paths, on_error=errors.append))
    assert len(errors) == 1 and re.search(r"2\.JPG.*truncated", str(errors[0]))
    assert [len(found) > 0 for found in results] == [True, True, False, True, True, True]
    assert_same_detections(results[5], detector.detect(paths[5]))


def encoded(image, kind="PNG", **options):
    Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("holder", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_bytes_are_read_as_their_file_is(detector, tmp_path, kind, holder):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (path := tmp_path / "upload").write_bytes(content := encoded(STORED[6], kind, exif=exif))
    assert_as_plain(detector, holder(content), path)
    found = detector.detect(path)
    assert draw_detections(holder(content), found) == draw_detections(path, found)


@pytest.mark.parametrize("shared_out", [False, True])
def test_many_uploads_of_which_some_are_bad(shared_out):
    detector, errors = Detector(MODEL, threshold=-1.1, threads=2), []
    buffer = bytearray()

    def uploads():
        yield from (encoded(RGB), encoded(RGB, "JPEG")[:900], b"", b"<html>")
        for image in (GREY, RGB):
            buffer[:] = encoded(image)
            yield buffer

    with ThreadPoolExecutor(2) as pool:
        executor = pool if shared_out else None
        results = list(detector.detect_many(uploads(), executor=executor, on_error=errors.append))
    for index, plain in {0: RGB, 4: GREY, 5: RGB}.items():
        assert_same_detections(results[index], detector.detect(plain))
    for error, cause in zip(errors, ["truncated", "empty", "<html>"], strict=True):
        assert re.match(f"the bytes: .*{cause}", str(error))


@pytest.mark.parametrize("holder", [bytes, bytearray, memoryview, io.BytesIO])
def test_one_upload_is_not_several(detector, holder):
    with pytest.raises(ValueError, match=f"was given one {holder.__name__}"):
        detector.detect_many(holder(encoded(RGB)))


def test_bytes_of_too_many_pixels_are_refused_by_their_header(detector, tmp_path):
    with pytest.raises(ValueError, match=r"10000x10001 pixels.*100 megapixels"):
        detector.detect(png_header(tmp_path / "a.png", 10_001, 10_000).read_bytes())


@pytest.mark.parametrize("min_size", [None, 20, 64])
def test_a_pyramids_scales_place_its_cells_in_the_image(min_size):
    image = np.zeros((240, 320, 3), np.uint8)
    image[:, 200:] = 255
    models = [MODEL, random_model(levels_per_octave=4)]
    levels = pickle.loads(pickle.dumps(Detector(models, min_size=min_size).pyramid(image)))
    assert isinstance(levels, list) and len(levels) > 8
    assert list(levels.scales) == sorted(levels.scales, reverse=True)
    for level, scale, cell_size in zip(levels, levels.scales, levels.cell_sizes, strict=True):
        side = cell_size / scale
        assert level.shape[:2] == pytest.approx((240 / side - 2, 320 / side - 2), abs=0.75)
        edge = np.flatnonzero(level[0, :, 0] > level[0, :, 0].max() / 2)
        assert (edge.min() + 1) * side <= 200 <= (edge.max() + 2) * side
