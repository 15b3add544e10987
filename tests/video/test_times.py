from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.video import Video, VideoError
from lowrank_dpm.video.times import VideoClock, with_rising_stamps
from tests.clips import join_clips, write_reordered
from tests.synthetic import random_image

FRAMES = [random_image(96, 96, seed) for seed in range(24)]
STACK = np.array(FRAMES, np.int16)


def assert_in_order_and_evenly_spaced(path, threads=1):
    with Video(path, threads) as video:
        frames = list(video)
    likest = [np.abs(STACK - frame.pixels).sum(axis=(1, 2, 3)).argmin() for frame in frames]
    assert likest == list(range(24))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(24) / 25)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("b_frames", [0, 2, 7])
@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_an_avi_with_b_frames(tmp_path, codec, b_frames, threads):
    path = write_reordered(tmp_path / "a.avi", FRAMES, codec, b_frames)
    assert_in_order_and_evenly_spaced(path, threads)


def test_a_copy_of_such_an_avi_in_another_container(tmp_path):
    avi = write_reordered(tmp_path / "a.avi", FRAMES)
    with av.open(str(avi)) as source, av.open(str(tmp_path / "a.mkv"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    assert_in_order_and_evenly_spaced(tmp_path / "a.mkv")


@pytest.mark.parametrize("first", [0, 100, 50_000])
@pytest.mark.parametrize(
    ("suffix", "codec"), [(".ts", "libx264"), (".ts", "mpeg2video"), (".mpg", "mpeg2video")]
)
def test_recordings_joined_end_to_end_go_on_and_are_not_damaged(tmp_path, suffix, codec, first):
    one = write_reordered(tmp_path / f"1{suffix}", FRAMES[:11], codec, first=first)
    two = write_reordered(tmp_path / f"2{suffix}", FRAMES[11:], codec)
    assert_in_order_and_evenly_spaced(join_clips(tmp_path / f"both{suffix}", one, two))


@pytest.mark.slow
@given(split=st.integers(4, 22), b_frames=st.integers(0, 3))
def test_no_frame_is_lost_wherever_the_join_is(tmp_path_factory, split, b_frames):
    folder = tmp_path_factory.getbasetemp()
    one = write_reordered(folder / "1.ts", FRAMES[:split], b_frames=b_frames)
    two = write_reordered(folder / "2.ts", FRAMES[split:])
    assert_in_order_and_evenly_spaced(join_clips(folder / "both.ts", one, two))


@pytest.mark.parametrize("table_id", ["4096", "500"])
@pytest.mark.parametrize("length", [10, 300])
def test_a_joined_recording_that_cannot_be_followed_is_named(tmp_path, length, table_id):
    one = write_reordered(tmp_path / "1.ts", [FRAMES[0][:32, :32]] * length)
    two = write_reordered(
        tmp_path / "2.ts", FRAMES[:5], mpegts_start_pid="600", mpegts_pmt_start_pid=table_id
    )
    with (
        Video(join_clips(tmp_path / "both.ts", one, two)) as video,
        pytest.raises(VideoError, match="another stream starts"),
    ):
        list(video)


@pytest.mark.parametrize("damage", ["lost packets", "zeros"])
def test_a_damaged_transport_stream_is_still_named(tmp_path, damage):
    path = write_reordered(tmp_path / "a.ts", FRAMES[:12])
    content = path.read_bytes()
    half = len(content) // 376 * 188
    rest = bytes(len(content) - half) if damage == "zeros" else content[half + 376 :]
    path.write_bytes(content[:half] + rest)
    with Video(path) as video, pytest.raises(VideoError, match="damaged"):
        list(video)


@given(st.lists(st.none() | st.floats(-1e5, 1e5)), st.none() | st.floats(-9, 9))
def test_times_never_decrease_whatever_the_stamps(stamps, start):
    clock = VideoClock(start)
    times = [0, *(clock.time(stamp, 0.04) for stamp in stamps)]
    assert times == sorted(times)


def test_a_pause_is_kept_and_jitter_shifts_nothing():
    clock = VideoClock(10)
    assert [clock.time(stamp, 1) for stamp in (10, 12, 11.7, 13, 600)] == [0, 2, 2, 3, 590]


def test_a_frame_that_the_decoder_drops_shifts_no_time():
    decoded = [(stamp, [SimpleNamespace(pts=stamp)] * (stamp != 5)) for stamp in range(60)]
    assert [frame.pts for frame in with_rising_stamps(decoded)] == [*range(5), *range(6, 60)]
