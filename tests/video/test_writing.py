import av
import numpy as np
import pytest

from lowrank_dpm.video import Video, write_video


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
