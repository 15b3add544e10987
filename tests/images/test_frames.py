import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from lowrank_dpm.images import ImageError, count_frames, image_size, read_frames, read_image
from tests.images.encoding import STORED, encoded, needs_avif, saved, zeroed
from tests.synthetic import random_image

pytestmark = pytest.mark.filterwarnings("error:.*pages or frames")

# Few colours, which a GIF can hold.
PAGES = [random_image(32, 48, seed) // 64 * 64 for seed in range(3)]


def with_pages(kind, **options):
    later = [Image.fromarray(page) for page in PAGES[1:]]
    return encoded(PAGES[0], kind, save_all=True, append_images=later, **options)


@pytest.mark.parametrize(
    ("kind", "options", "times"),
    [
        ("TIFF", {}, [None] * 3),
        ("TIFF", {"compression": "tiff_lzw"}, [None] * 3),
        ("GIF", {}, [0, 0.1, 0.35]),
        ("PNG", {}, [0, 0.1, 0.35]),
        ("WEBP", {"lossless": True}, [0, 0.1, 0.35]),
    ],
)
def test_every_frame_is_read_or_its_loss_is_told(tmp_path, kind, options, times):
    path = saved(tmp_path, with_pages(kind, duration=[100, 250, 40], **options))
    frames = list(read_frames(path))
    np.testing.assert_array_equal([frame.pixels for frame in frames], PAGES)
    assert [frame[1:] for frame in frames] == list(enumerate(times))
    assert count_frames(path) == 3
    with pytest.warns(UserWarning, match="one of its 3 pages or frames.*read_frames"):
        np.testing.assert_array_equal(read_image(path), PAGES[0])


@needs_avif
def test_an_avif_sequence_has_times(tmp_path):
    frames = read_frames(saved(tmp_path, with_pages("AVIF", duration=[100, 250, 40], speed=10)))
    assert [frame.time for frame in frames] == [0, 0.1, 0.35]


def test_a_heic_gives_all_its_images_and_no_thumbnails(tmp_path):
    heif = pillow_heif.HeifFile()
    for page in PAGES:
        heif.add_from_pillow(Image.fromarray(page)).info["thumbnails"] = [16]
    path = tmp_path / "burst.heic"
    heif.save(path, primary_index=1, quality=-1, chroma=444, matrix_coefficients=0)
    stored = [np.array(image) for image in pillow_heif.open_heif(path)]
    np.testing.assert_array_equal([frame.pixels for frame in read_frames(path)], stored)
    with pytest.warns(UserWarning, match="one of its 3"):
        np.testing.assert_array_equal(read_image(path), stored[1])


def test_an_mpo_has_views_but_what_is_appended_to_a_jpg_is_no_page(tmp_path):
    # Pillow 11.0 writes a wrong offset for a third view.
    content = encoded(PAGES[0], "MPO", save_all=True, append_images=[Image.fromarray(PAGES[1])])
    views = list(read_frames(path := saved(tmp_path, content, "stereo.MPO")))
    assert len(views) == count_frames(path) == 2
    for view, page in zip(views, PAGES[:2], strict=True):
        alone = saved(tmp_path, encoded(page, "JPEG"))
        np.testing.assert_array_equal(view.pixels, Image.open(alone))
    assert count_frames(saved(tmp_path, content, "phone.jpg")) == 1


@given(st.lists(st.sampled_from([*STORED, "thumbnail", "mask"]), max_size=6), st.data())
def test_pages_keep_their_own_size_and_turn_among_thumbnails_and_masks(
    tmp_path_factory, kinds, data
):
    kinds.insert(data.draw(st.integers(0, len(kinds))), 1)
    if kinds[0] == "mask":
        kinds.reverse()
        kinds.insert(0, "thumbnail")
    path, pages = tmp_path_factory.getbasetemp() / "scan.tif", []
    with tifffile.TiffWriter(path) as writer:
        for kind in kinds:
            if kind == "thumbnail":
                writer.write(PAGES[0][::4, ::4], subfiletype=1)
            elif kind == "mask":
                writer.write(PAGES[0][..., 0] > 99, subfiletype=4, photometric="mask")
            else:
                pages.append(PAGES[len(pages) % 3][len(pages) :])
                tag = ExifTags.Base.Orientation, "H", 1, kind
                writer.write(STORED[kind](pages[-1]), extratags=[tag])
    assert (count_frames(path), image_size(path)) == (len(pages), (32, 48))
    for frame, page in zip(read_frames(path), pages, strict=True):
        np.testing.assert_array_equal(frame.pixels, page)
    if len(pages) == 1:
        np.testing.assert_array_equal(read_image(path), pages[0])


def test_a_thumbnail_of_an_unknown_compression_is_passed_over(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "scan.tif") as writer:
        writer.write(PAGES[0])
        writer.write(PAGES[0][::4, ::4], subfiletype=1)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[1].tags["Compression"].overwrite(tifffile.COMPRESSION.JETRAW)
    assert count_frames(path) == len(list(read_frames(path))) == 1


def test_a_tiff_that_is_only_a_thumbnail_is_read(tmp_path):
    tifffile.imwrite(path := tmp_path / "small.tif", PAGES[0], subfiletype=1)
    np.testing.assert_array_equal(read_image(path), PAGES[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "zeros"), [("TIFF", False), ("TIFF", True), ("GIF", False), ("PNG", False)]
)
def test_the_pages_before_damage_are_given(tmp_path, kind, zeros):
    content = with_pages(kind)
    kept = len(content) // 2
    path = saved(tmp_path, zeroed(content, kept) if zeros else content[:kept], "cut")
    frames = read_frames(path)
    np.testing.assert_array_equal(next(frames).pixels, PAGES[0])
    assert count_frames(path) > 1
    with pytest.raises(ImageError, match=r"cut: .*damaged"):
        list(frames)


def test_a_later_page_is_held_to_the_size_limit(tmp_path, monkeypatch):
    with tifffile.TiffWriter(path := tmp_path / "scan.tif") as writer:
        writer.write(PAGES[0][:8])
        writer.write(PAGES[0])
    monkeypatch.setattr("lowrank_dpm.images.reading.MAX_PIXELS", 1000)
    with pytest.raises(ImageError, match=r"scan\.tif: frame 1: 48x32 pixels is over"):
        list(read_frames(path))
