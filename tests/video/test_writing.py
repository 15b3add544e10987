import errno
import subprocess
import sys
from contextlib import suppress

import av
import numpy as np
import pytest
from PIL import Image

from lowrank_dpm.video import Video, VideoError, write_video
from tests.clips import write_with_sound


def flat(colour, rows=32, columns=48):
    return np.full((rows, columns, 3), colour, np.uint8)


def test_colours_and_uneven_times_come_back_and_odd_sides_grow(tmp_path):
    colours, times = [(220, 30, 30), (30, 200, 40), (0, 0, 0), (255, 255, 255)], [0, 0.04, 2.5, 2.6]
    with write_video(tmp_path / "a.mp4", 25, comment="ours") as add:
        for colour, time in zip(colours, times, strict=True):
            add(flat(colour, 33, 47), time)
    with Video(tmp_path / "a.mp4") as video:
        frames = list(video)
        assert video.comment == "ours"
    assert [frame.time for frame in frames] == pytest.approx(times)
    for frame, colour in zip(frames, colours, strict=True):
        np.testing.assert_allclose(frame.pixels, flat(colour, 34, 48), atol=4)
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert container.streams.video[0].codec_context.pix_fmt == "yuv420p"
        assert container.duration / av.time_base == pytest.approx(2.64)


def test_no_frame_is_lost_to_a_repeated_time_or_a_new_size(tmp_path):
    with write_video(tmp_path / "a.mp4", 10) as add:
        for time, rows in [(-0.1, 32), (0.1, 32), (0.1, 64), (0.05, 32)]:
            add(flat(100, rows), time)
    with Video(tmp_path / "a.mp4") as video:
        assert [frame.pixels.shape for frame in video] == [(32, 48, 3)] * 4


def test_an_interrupted_or_empty_video_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "a.mp4", 10) as add:
        add(flat(0), 0)
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="at least one frame"), write_video(tmp_path / "a.mp4", 10):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_frame_of_another_shape_is_not_stretched(tmp_path):
    with write_video(tmp_path / "a.mp4", 10) as add:
        add(flat(200, 48, 96), 0)
        add(flat(200, 96, 48), 0.1)
    with Video(tmp_path / "a.mp4") as video:
        bright = list(video)[1].pixels[..., 1] > 100
    assert bright[:, 36:60].all() and bright.sum() == 48 * 24


def playable_times(path):
    times = []
    with Video(path) as video, suppress(VideoError):
        times.extend(frame.time for frame in video)
    return times


@pytest.mark.parametrize("has_sound", [False, True])
def test_a_recording_can_be_played_while_it_grows(tmp_path, has_sound):
    """What is in the file at any moment is what a kill would leave."""
    path, times = tmp_path / "a.mp4", np.cumsum([0, *[0.1, 0.3, 0.04, 0.2] * 9])
    write_with_sound(tmp_path / "sound.mkv", [flat(0)] * 15, "aac", 0)
    with Video(tmp_path / "sound.mkv") as source:
        sound = source.keep_sound() if has_sound else None
        list(source)
        with write_video(path, 25, comment="ours", sound=sound, recording=True) as add:
            for time in times:
                add(flat(100), time)
            so_far = playable_times(path)
    assert so_far == pytest.approx(times[: len(so_far)], abs=1e-3) and so_far[-1] > times[-1] - 2
    assert playable_times(path) == pytest.approx(times, abs=1e-3)
    with Video(path) as video:
        assert video.comment == "ours" and len(list(video)) == len(times)


def test_a_recording_outlasts_an_error_and_replaces_nothing(tmp_path):
    path = tmp_path / "a.mp4"
    with pytest.raises(ValueError, match="at least one"), write_video(path, 10, recording=True):
        pass
    with pytest.raises(KeyboardInterrupt), write_video(path, 10, recording=True) as add:
        for time in (0, 0.1, 0.2):
            add(flat(0), time)
        raise KeyboardInterrupt
    with pytest.raises(FileExistsError), write_video(path, 10, recording=True):
        pass
    assert playable_times(path) == pytest.approx([0, 0.1, 0.2])


FILLING_THE_DISK = """
import resource, sys
import numpy as np
from lowrank_dpm.video import write_video

resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    with write_video(sys.argv[1], 10, recording=True) as add:
        for number in range(1000):
            add(np.random.default_rng(number).integers(0, 256, (64, 64, 3), np.uint8), number / 10)
except OSError as error:
    print(error.errno, number)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_recording_outlasts_a_full_disk(tmp_path):
    line = [sys.executable, "-c", FILLING_THE_DISK, tmp_path / "a.mp4"]
    cause, added = map(int, subprocess.check_output(line).split())
    assert cause == errno.EFBIG and len(playable_times(tmp_path / "a.mp4")) >= added - 10 > 0


def test_a_pil_image_is_written_as_its_array_would_be(tmp_path):
    frames, copies = [flat((200, 40 * number, 90)) for number in range(3)], []
    for convert in (np.asarray, Image.fromarray):
        with write_video(tmp_path / "a.mp4", 10) as add:
            for number, pixels in enumerate(frames):
                add(convert(pixels), number / 10)
        with Video(tmp_path / "a.mp4") as video:
            copies.append([frame.pixels for frame in video])
    np.testing.assert_allclose(*copies, atol=2)
