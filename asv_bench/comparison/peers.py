"""The other detectors, each on one thread."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from asv_bench.comparison import tasks
from asv_bench.comparison.timing import Contender, Photograph, Row, timed
from asv_bench.comparison.yunet import YuNet, as_planes
from lowrank_dpm.support.files import atomic_path

DRIVER_SOURCE = Path(__file__).resolve().parents[1] / "opencv_dpm.cpp"
BUILD = Path(__file__).resolve().parents[2] / "build" / "compare"
"""Keeps the compiled driver, and FFLD2's FFT plans, which take seconds for each image size."""

_FFLD2_TIMES = re.compile(
    r"HOG features in (\d+) ms.*convolutions and distance transforms in (\d+) ms", re.DOTALL
)


class Absent(Exception):
    """A peer is not installed; the message says how to get it."""


def ffld2(program: Path, model: Path, classes: int) -> Contender:
    """FFLD2's own times for features and search, without its plans and filter transforms.

    It runs one model at a time, so its time for several classes is worked out as if it computed
    the features once.
    """
    BUILD.mkdir(parents=True, exist_ok=True)

    def run(image: Photograph) -> dict[Row, float]:
        command = [program.resolve(), "-m", model.resolve(), "-e", "10", image.path.resolve()]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        result = subprocess.run(command, cwd=BUILD, env=one_thread, capture_output=True, text=True)
        match = _FFLD2_TIMES.search(result.stdout)
        if result.returncode or not match:
            cause = result.stderr.strip().rpartition("\n")[2] or "it printed no times"
            raise OSError(f"FFLD2 failed on {image.path} with {model}: {cause}")
        features, search = map(float, match.groups())
        times = {
            Row(tasks.ONE_CLASS, "FFLD2"): features + search,
            Row(tasks.FEATURES, "FFLD2"): features,
        }
        if classes > 1:
            row = Row(tasks.all_classes(classes), "FFLD2", f"features + {classes} x mean search")
            times[row] = features + classes * search
        return times

    return run


def dlib_faces() -> Contender:
    """dlib's HOG face detector, without upsampling."""
    try:
        import dlib
    except ImportError as error:
        raise Absent(f"{error}; pip install dlib") from error
    return timed(Row(tasks.FACES, "dlib HOG"), dlib.get_frontal_face_detector())


def yunet_faces(model: Path) -> Contender:
    try:
        detector = YuNet(model)
    except ImportError as error:
        raise Absent(f"{error}; pip install onnxruntime") from error
    whole = timed(Row(tasks.ALL_FACES, "YuNet"), detector)
    network = timed(Row(tasks.ALL_FACES, "YuNet's network"), detector.network)

    def run(image: Photograph) -> dict[Row, float]:
        return whole(image) | network(image._replace(pixels=as_planes(image.pixels)))

    return run


@contextmanager
def opencv(row: Row, *arguments: str | Path) -> Iterator[Contender]:
    """A running driver, which keeps its model loaded and times only the detection."""
    process = subprocess.Popen(
        [_driver(), *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def run(image: Photograph) -> dict[Row, float]:
        rows, columns, _ = image.pixels.shape
        with suppress(BrokenPipeError):
            process.stdin.write(b"%d %d\n" % (rows, columns) + image.pixels[..., ::-1].tobytes())
            process.stdin.flush()
        for line in process.stdout:
            if line.startswith(b"took "):
                return {row: float(line.split()[1])}
        raise OSError(f"{row.program} failed on {image.path} with {arguments[1]}")

    try:
        yield run
    finally:
        process.kill()
        process.communicate()


def _driver() -> Path:
    program = BUILD / DRIVER_SOURCE.stem
    if program.exists() and program.stat().st_mtime > DRIVER_SOURCE.stat().st_mtime:
        return program
    missing = Absent(
        "the OpenCV driver needs a C++ compiler, pkg-config and opencv4 with its dpm module; "
        "on Debian, apt install g++ pkg-config libopencv-dev"
    )
    if not (shutil.which("pkg-config") and shutil.which("c++")):
        raise missing
    flags = subprocess.run(
        ["pkg-config", "--cflags", "--libs", "opencv4"], capture_output=True, text=True
    )
    if flags.returncode or "-lopencv_dpm" not in flags.stdout:
        raise missing
    BUILD.mkdir(parents=True, exist_ok=True)
    with atomic_path(program) as temporary:
        command = ["c++", "-O2", "-std=c++17", DRIVER_SOURCE, "-o", temporary, "-Wl,--as-needed"]
        if subprocess.run([*command, *shlex.split(flags.stdout)]).returncode:
            raise OSError(f"{DRIVER_SOURCE} did not compile")
    return program
