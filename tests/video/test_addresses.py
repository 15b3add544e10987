import re
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowrank_dpm.jobs.sources import find_sources
from lowrank_dpm.video import Video, addresses
from lowrank_dpm.video.addresses import is_stream, public_name
from tests.servers import private_key  # noqa: F401

PLACES = [
    "rtsp://me:{}@cam.invalid:554/door",
    "rtsp://me:{}@192.0.2.7",
    "http://cam.invalid/video.cgi?user=me@example.com&password={}",
    "http://cam.invalid?{}",
    "rtsp://cam.invalid/user=admin&password={}&channel=1.sdp",
    "rtsp://cam.invalid/user=admin_password={}_channel=1",
    "rtsp://cam.invalid/door;token={}",
    "rtsp://cam.invalid;token={}",
    "http://cam.invalid/live/me/{}/7.ts",
    "rtmp://cam.invalid/live/{}",
    "RTMPS://cam.invalid/{}",
    "srt://cam.invalid:9000?passphrase={}",
    "rstp://me:{}@cam.invalid/door",
    " rtsp://me:{}@cam.invalid/door",
    "rtsp//me:{}@cam.invalid/door",
    "me:{}@cam.invalid",
]


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["qq", "QQ", "9191", *"/@?#:;&=.%é \n"]), min_size=1, max_size=6))
def test_no_piece_of_a_secret_is_in_a_name(pieces):
    for place in PLACES:
        shown, _, code = public_name(place.format("".join(pieces))).rpartition("#")
        assert re.fullmatch("[0-9a-f]{8}", code) and not re.search("(?i)qq|9191", shown)


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://me:p@ss@cam.invalid:554/door?token=1", "rtsp://cam.invalid:554/door#"),
        ("http://192.0.2.7/a?user=me@example.com&password=x", "http://192.0.2.7#"),
        ("rtsp://[::1]:7447/Zk3q9PbT0aXw", "rtsp://[::1]:7447#"),
        ("rtsp://cam.invalid/stream1", "rtsp://cam.invalid/stream1"),
        ("udp://:1234", "udp://:1234"),
        ("camera:0", "camera:0"),
        ("/dev/video1", "/dev/video1"),
    ],
)
def test_what_is_no_secret_is_shown(source, shown):
    assert is_stream(source) and re.sub("(?<=#).*", "", public_name(source)) == shown


@pytest.mark.parametrize("name", ["12:30.mp4", "me@home.mp4", "date=1/a.mp4", r"C:\me@x\a.mp4"])
def test_a_missing_file_keeps_its_name(name):
    assert not is_stream(name) and public_name(name) == name


def test_cameras_are_told_apart_however_long_their_addresses():
    cameras = [f"rtsp://{'long.' * 30}invalid/cam?channel={n}&password=secret" for n in (1, 2)]
    one, two = find_sources(cameras, ExitStack())
    assert str(one) != str(two) and one.name != two.name
    assert "secret" not in f"{one} {one!r} {one.name} {one.path}"


def test_a_code_lasts_and_cannot_be_made_without_the_key(private_key):  # noqa: F811
    def name_in_a_new_run():
        addresses._private_key.cache_clear()
        return public_name("rtsp://me:1234@cam.invalid/door")

    first = name_in_a_new_run()
    assert name_in_a_new_run() == first
    assert sys.platform == "win32" or private_key.stat().st_mode & 0o077 == 0
    private_key.unlink()
    assert name_in_a_new_run() != first


@pytest.mark.parametrize("kind", [str, Path])
def test_an_address_that_is_taken_for_a_file_is_not_shown(kind):
    address = kind("rtsp://me:secret@cam.invalid/door")
    with pytest.raises(FileNotFoundError) as caught:
        Video(address)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
