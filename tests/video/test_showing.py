"""Interlacing, high dynamic range, wide gamuts and changing shapes."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.video import Video
from tests.clips import join_clips, write_clip

PHOTO = np.asarray(Image.open(SAMPLE).resize((256, 256)))
BT709_TO = {
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0.0], [0.0332, 0.9668, 0.0], [0.0171, 0.0724, 0.9105]],
}


def read(path):
    with Video(path) as video:
        return list(video)


def view(fields):
    """The photo after a pan of so many fields."""
    return np.ascontiguousarray(PHOTO[:128, 6 * fields : 6 * fields + 128])


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("order", ["tff", "bff", None])
def test_interlaced_frames_show_one_moment_each(tmp_path, order, count):
    def setup(_, stream):
        stream.codec_context.options |= {"x264-params": f"{order}=1"} if order else {}

    count += 0 if order else 2  # Combing that is not stated is seen only in motion.
    woven, later = [view(2 * n).copy() for n in range(count)], slice(order != "bff", None, 2)
    for n, frame in enumerate(woven):
        frame[later] = view(2 * n + 1)[later]
    path = write_clip(tmp_path / "a.ts", woven, codec="libx264", layout="yuv444p", setup=setup)
    frames = read(path)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(count) / 10)
    for n, frame in enumerate(frames):
        errors = [np.abs(frame.pixels - view(at).astype(int)).mean() for at in (2 * n, 2 * n + 1)]
        assert min(errors) < np.abs(woven[n] - view(2 * n).astype(int)).mean() / 3


def test_progressive_frames_are_left_as_they_are(tmp_path):
    frames = [view(n) for n in range(10)]
    path = write_clip(tmp_path / "a.mp4", frames, codec="libx264", layout="yuv420p")
    with av.open(str(path)) as container:
        decoded = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    np.testing.assert_array_equal([frame.pixels for frame in read(path)], decoded)


def hlg(light):
    """ITU-R BT.2100, on a screen of 1,000 nits where `light` 1 is paper white, 203 nits."""
    shown = light * 0.203
    scene = shown * np.maximum(shown @ (0.2627, 0.678, 0.0593), 1e-9)[..., None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), upper)


def pq(light):
    power = (light * 0.0203) ** (2610 / 16384)
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def write_tagged(path, signal, transfer, primaries):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"})
        context, layout = stream.codec_context, "yuv444p10le"
        context.height, context.width, context.pix_fmt = *signal.shape[:2], layout
        context.color_trc, context.color_primaries, context.colorspace = transfer, primaries, 1
        frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), format="rgb48le")
        frame = frame.reformat(format=layout, dst_colorspace="ITU709", dst_color_range="MPEG")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def sdr(light):
    return light ** (1 / 2.4)


@pytest.mark.parametrize(
    ("curve", "transfer", "primaries"), [(hlg, 18, 9), (pq, 16, 9), (sdr, 1, 9), (sdr, 1, 12)]
)
def test_other_colours_are_shown_as_on_an_ordinary_screen(tmp_path, curve, transfer, primaries):
    colours = [(200, 40, 50), (60, 160, 70), (50, 80, 190), (210, 160, 130), (128, 128, 128)]
    light = (np.array(colours) / 255) ** 2.4 @ np.transpose(BT709_TO[primaries])
    highlights = [[0.9] * 3, [1.3] * 3] if curve is not sdr else [[0.8] * 3, [0.9] * 3]
    signal = curve(np.vstack([light, highlights]))[None].repeat(16, 0).repeat(16, 1)
    [frame] = read(write_tagged(tmp_path / "a.mp4", signal, transfer, primaries))
    *shown, bright, brighter = frame.pixels[8, 8::16].astype(int)
    np.testing.assert_allclose(shown, colours, atol=12)
    assert 225 < bright[1] < brighter[1] - 5 < 250


@pytest.mark.parametrize("tag", [0, 3])
def test_reserved_colour_tags_are_no_obstacle(tmp_path, tag):
    [frame] = read(write_tagged(tmp_path / "a.mp4", np.full((16, 16, 3), 0.5), tag, tag))
    np.testing.assert_allclose(frame.pixels, 128, atol=2)


def test_each_frame_has_its_own_size_and_shape_of_pixels(tmp_path):
    def clip(name, rows, stretch):
        def setup(_, stream):
            stream.codec_context.sample_aspect_ratio = Fraction(stretch)

        frames = [view(n)[:rows] for n in range(6)]
        return write_clip(tmp_path / name, frames, codec="libx264", layout="yuv420p", setup=setup)

    clips = clip("1.ts", 128, 1), clip("2.ts", 128, 1.5), clip("3.ts", 64, 1)
    shapes = [frame.pixels.shape[:2] for frame in read(join_clips(tmp_path / "a.ts", *clips))]
    assert shapes == [(128, 128)] * 6 + [(128, 192)] * 6 + [(64, 128)] * 6


def test_a_phones_hdr_looks_as_in_a_player(shared):
    frames = read(shared / "inputs/media/hlg.mov")
    right = np.asarray(Image.open(shared / "inputs/media/hlg-looks-like.jpg"), int)
    assert len(frames) == 6 and np.abs(frames[0].pixels - right).mean() < 5
