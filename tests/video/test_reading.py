from fractions import Fraction

import av
import numpy as np
import pytest

from lowrank_dpm.video import Video, VideoError
from tests.clips import write_clip
from tests.synthetic import random_image

FRAMES = [random_image(33, 47, seed) for seed in range(4)]


def read(path, threads=1):
    with Video(path, threads) as video:
        return list(video)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_frames_of_an_odd_size_keep_their_pixels_and_uneven_times(tmp_path, suffix, threads):
    frames = read(write_clip(tmp_path / f"é a{suffix}", FRAMES, [0, 40, 500, 530]), threads)
    np.testing.assert_array_equal([frame.pixels for frame in frames], FRAMES)
    assert [frame.number for frame in frames] == [0, 1, 2, 3]
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.5, 0.53])


def test_a_bare_stream_gets_rising_times(tmp_path):
    times = [frame.time for frame in read(write_clip(tmp_path / "bare.h264", FRAMES))]
    assert times[0] == 0 and len(times) == 4 and (np.diff(times) > 0).all()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright(tmp_path, turns, mirrored):
    def setup(_, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    shown = np.rot90(FRAMES[1], turns)[:, :: -1 if mirrored else 1]
    frames = read(write_clip(tmp_path / "phone.mp4", FRAMES, setup=setup))
    np.testing.assert_array_equal(frames[1].pixels, shown)


def test_pixels_are_made_square(tmp_path):
    def setup(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert read(write_clip(tmp_path / "wide.mp4", FRAMES, setup=setup))[0].pixels.shape[1] == 94


def test_a_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    write_clip(tmp_path / "cam12:30.mp4", FRAMES)
    monkeypatch.chdir(tmp_path)
    assert len(read("cam12:30.mp4")) == 4


def add_sound(container, _):
    sound = container.add_stream("aac", 8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    container.mux([*sound.encode(silence), *sound.encode(None)])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_sound_that_outlasts_the_images_is_no_damage(tmp_path, suffix):
    assert len(read(write_clip(tmp_path / f"a{suffix}", FRAMES, setup=add_sound))) == 4


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("suffix", "options"), [(".mp4", {"movflags": "faststart"}), (".mkv", {}), (".avi", {})]
)
def test_a_truncated_video_gives_its_frames_and_then_says_so(tmp_path, suffix, options, threads):
    images = [random_image(32, 32, seed) for seed in range(40)]
    path = write_clip(tmp_path / f"cut{suffix}", images, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with Video(path, threads) as video, pytest.raises(VideoError, match=r"cut\..*truncated"):
        for frame in video:
            frames.append(frame.pixels)
    assert 5 < len(frames) < len(images)
    np.testing.assert_array_equal(frames[:5], images[:5])


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_foreign_file_is_named(tmp_path, content):
    (tmp_path / "page.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=r"page\.mp4: .*not a video"):
        read(tmp_path / "page.mp4")


def test_a_colour_space_that_cannot_be_converted_is_named(tmp_path):
    def setup(_, stream):
        stream.codec_context.colorspace = 10  # BT.2020 with constant luminance

    write_clip(tmp_path / "rare.mp4", FRAMES, codec="libx264", layout="yuv444p", setup=setup)
    with pytest.raises(VideoError, match=r"rare\.mp4: its colours"):
        read(tmp_path / "rare.mp4")


def test_sound_alone_is_named(tmp_path):
    with av.open(str(tmp_path / "song.mp4"), "w") as container:
        add_sound(container, None)
    with pytest.raises(VideoError, match=r"song\.mp4: there is no video"):
        read(tmp_path / "song.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_metadata_that_is_not_utf8_is_no_obstacle(tmp_path, suffix):
    def setup(container, stream):
        container.metadata["comment"] = stream.metadata["title"] = "cafe-creme"

    path = write_clip(tmp_path / f"a{suffix}", FRAMES, setup=setup)
    path.write_bytes(path.read_bytes().replace(b"cafe-creme", "café-crème".encode("latin-1")))
    with Video(path) as video:
        assert len(list(video)) == 4
