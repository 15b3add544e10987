"""What only a process of its own can show: start-up, signals, pipes, terminals and a full disk."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.clips import write_clip
from tests.command import files_under, start, start_heeding, without_notices
from tests.synthetic import random_image

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource", reason="needs a Unix")

# Its results overfill a pipe, so the command cannot end until they are read.
LONG = "detect -m thing.npz clip.mkv --draw out --threshold -9 --overlap 1 --parts"


@pytest.fixture
def clip():
    write_clip("clip.mkv", [random_image(70, 90, seed) for seed in range(4)] * 15)


def test_help_loads_no_numerical_library():
    script = (
        "import sys, lowrank_dpm.cli.app as app\n"
        "for line in [], ['--version'], ['detect', '--help'], ['train', '-h']:\n"
        "    assert app.run(line) == 0\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0 and "--min-size" in ended.stdout and "calibrate" in ended.stdout
    loaded = {name.partition(".")[0] for name in ended.stderr.split()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "numba", "scipy", "PIL", "lowrank_dpm_numpy"})


def test_head_ends_it_quietly_with_no_half_written_file(clip):
    with start(LONG) as process:
        for _ in range(3):
            assert process.stdout.readline().startswith('{"file": "clip.mkv"')
        process.stdout.close()
        assert without_notices(process.stderr.read()) == ""
    assert process.returncode == 1
    assert files_under("out") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly_with_no_half_written_file(clip, number):
    with start_heeding(number, LONG) as process:
        for _ in range(3):
            process.stdout.readline()
        assert [name[:8] for name in files_under("out")] == [".partial"]
        process.send_signal(number)
        _, err = process.communicate(timeout=100)
    assert (process.returncode, without_notices(err)) == (-number, "")
    assert files_under("out") == []


def test_a_signal_waits_for_the_copies_that_threads_are_writing():
    Path("many").mkdir()
    Image.fromarray(random_image(300, 300)).resize((1500, 1500)).save("many/0.png")
    for number in range(1, 40):
        os.link("many/0.png", f"many/{number}.png")
    line = "detect -m thing.npz many --draw out --threads 2 --min-size 1000"
    with start_heeding(signal.SIGINT, line) as process:
        while process.poll() is None and not any(Path("out").glob(".partial*")):
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=100)
    assert (process.returncode, without_notices(err)) == (-signal.SIGINT, "")
    assert {name[0].isdigit() for name in files_under("out")} == {True}


def output_until_terminated(block):
    """What a block prints that sends itself SIGTERM with `send()`, and must then die of it."""
    script = (
        "import signal, time\n"
        "from lowrank_dpm.cli.signals import *\n"
        "def send(*_): signal.raise_signal(signal.SIGTERM)\n"
        f"with ending_on_signals():\n{textwrap.indent(block, ' ')}"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=100
    )
    assert (ended.returncode, ended.stderr) == (-signal.SIGTERM, "")
    return ended.stdout


@pytest.mark.parametrize(
    "losing",
    [
        "type('Unlucky', (), {'__del__': send})()",
        "with suppress(BaseException): send()",
        "with suppress(BaseException): send()\nwith suppress(BaseException): time.sleep(1000)",
    ],
    ids=["in a finaliser", "without a trace", "twice"],
)
def test_a_signal_whose_exception_is_dropped_comes_again(losing):
    block = f"from contextlib import suppress\n{losing}\ntime.sleep(1000)\nprint('went on')"
    assert output_until_terminated(block) == ""


@pytest.mark.parametrize(
    "block",
    [
        "try: send()\nfinally: time.sleep(0.3); print('done')",
        "try: send()\nexcept Stopped: accept_signal()\ntime.sleep(0.3); print('done')",
    ],
    ids=["cleaning up", "accepted"],
)
def test_one_signal_does_not_interrupt_the_work_that_it_leaves_to_do(block):
    assert output_until_terminated(block) == "done\n"


def test_a_signal_that_comes_to_another_thread_ends_the_main_one_s_wait():
    block = (
        "import threading\nthreading.Timer(0.1, send).start()\ntime.sleep(1000)\nprint('went on')"
    )
    assert output_until_terminated(block) == ""


def test_a_second_signal_does_not_wait():
    block = "try: send()\nexcept Stopped: accept_signal()\nprint('first'); send(); print('second')"
    assert output_until_terminated(block) == "first\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_standard_output_is_one_line():
    with Path("/dev/full").open("w") as full, start("info thing.npz", stdout=full) as process:
        assert process.stderr.read() == "Error: No space left on device\n"
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("detect -m thing.npz clip.mkv --draw out", "out/clip.mp4"),
        ("detect -m thing.npz photos --draw out", "out/a.png"),
        ("detect -m thing.npz clip.mkv -o out/a.csv", "out/a.csv"),
        ("convert thing.npz -o out/a.npz", "out/a.npz"),
    ],
)
def test_running_out_of_room_names_the_file_and_leaves_none(command, clip, line, name):
    Path("out").mkdir()
    command("detect -m thing.npz photos/a.png")  # Compiled kernels need room too.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        ended = command(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ended.status, ended.err) == (1, f"Error: {name}: File too large\n")
    assert files_under("out") == []


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif", "a.webp", "a.tif", "clip.mkv"])
def test_a_copy_that_lacks_room_for_its_last_byte_is_not_kept(command, clip, name):
    if not Path(name).exists():
        first, second = (Image.open(f"photos/{each}") for each in ("a.png", "b.jpg"))
        pages = {"save_all": True, "append_images": [second.resize(first.size)]}
        first.save(name, **{} if name == "a.jpg" else pages)
    command(f"detect -m thing.npz {name} --threads 1 --draw whole")
    [copy], limits = Path("whole").iterdir(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (copy.stat().st_size - 1, limits[1]))
    try:
        ended = command(f"detect -m thing.npz {name} --threads 1 --draw out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ended.status, ended.err) == (1, f"Error: out/{copy.name}: File too large\n")
    assert files_under("out") == []


def test_a_bar_on_the_terminal_leaves_the_results_in_their_pipe(command, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    with start("detect -m thing.npz photos", stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert process.stdout.read() == command("detect -m thing.npz photos").out
    assert re.search(rb"(?s)Detecting.*detections in 3 images", shown)
    assert b"score" not in shown
