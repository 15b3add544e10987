"""Check and time the cupy backend on a GPU, or compare any backend's detections with NumPy's.

    python -m asv_bench.gpu check VOC2007/JPEGImages --model car.npz person.npz
    python -m asv_bench.gpu agree VOC2007/JPEGImages --model car.npz --backend jax

`check` runs the GPU tests, runs them again under compute-sanitizer, compares with NumPy, and times
the first model alone and all the models together. `--backend shim` is the cupy backend with its
kernels on the CPU. Models run at their floors, under every search that all of them support. The
exit status is 1 if anything failed or could not be run.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from time import perf_counter

import numpy as np
from rich.console import Console
from rich.progress import track

import lowrank_dpm as dpm
from asv_bench.compare import choose_images
from asv_bench.device.agreement import Agreement
from asv_bench.device.floors import floor_seconds, measure_rates
from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import FAST_SEARCHES
from lowrank_dpm.images import read_image
from lowrank_dpm.model import CASCADES, Model

_CHECKOUT = Path(__file__).resolve().parents[1]
_GPU_TESTS = [sys.executable, "-m", "pytest", "-q", "tests/backends", "-k"]
_GPU_TESTS += ["cupy and not test_shim and not test_sources"]
_SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
_MATRIX_SIDE = 8192


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    backend = _shim() if options.backend == "shim" else get_backend(options.backend)
    models = [dpm.load_model(name) for name in options.model]
    paths = choose_images(options.images, options.count)
    searches = options.search or _searches_of(models)
    print(f"{options.backend} on {'; '.join(backend.devices())}, {len(paths)} images")

    passed = True
    if options.mode == "check":
        outcomes = list(run_tests())
        _print_table(["Check", "Result"], outcomes)
        passed = all(outcome == "passed" for _, outcome in outcomes)
    agreements = {search: compare(backend, models, search, paths) for search in searches}
    _print_table(
        ["Search", "NumPy's detections", "Missing", "Extra", "Worst score error", "Result"],
        (
            [
                search,
                *(a.expected, a.missing, a.extra),
                f"{a.worst_score_error:.1e}",
                _word(a.holds),
            ]
            for search, a in agreements.items()
        ),
    )
    if options.mode == "check":
        images = [read_image(path) for path in paths]
        _print_table(
            ["Classes", "Search", "Call", "ms per image", "Floor, ms", "Images a second"],
            timings(backend, models, searches, images, _MATRIX_SIDE),
        )
    return 0 if passed and all(each.holds for each in agreements.values()) else 1


def run_tests() -> Iterator[tuple[str, str]]:
    def outcome(command: list[str]) -> str:
        return _word(subprocess.run(command, cwd=_CHECKOUT, stdout=sys.stderr).returncode == 0)

    yield "tests", outcome(_GPU_TESTS)
    if not (sanitizer := shutil.which("compute-sanitizer")):
        yield "compute-sanitizer", "not run: it is not on the PATH"
        return
    for tool in _SANITIZER_TOOLS:
        # The pool would hide the ends of buffers from it.
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *_GPU_TESTS]
        yield f"compute-sanitizer {tool}", outcome([*command, "-p", "asv_bench.device.unpooled"])


def compare(
    backend: Backend, models: Sequence[Model], search: str, paths: Sequence[Path]
) -> Agreement:
    ours, reference = (dpm.Detector(models, each, search).at_floor() for each in (backend, "numpy"))
    agreement, console = Agreement(), Console(stderr=True)
    pairs = zip(ours.detect_many(paths), map(reference.detect, paths), strict=True)
    for pair in track(pairs, search, len(paths), auto_refresh=False, console=console):
        agreement.add(*pair)
    return agreement


def timings(
    backend: Backend,
    models: Sequence[Model],
    searches: Sequence[str],
    images: Sequence[np.ndarray],
    matrix_side: int,
) -> Iterator[list[object]]:
    """Decoded images on the host in, boxes on the host out, after one round to warm up."""
    rates = measure_rates(backend, matrix_side)
    for count in sorted({1, len(models)}):
        for search in searches:
            detector = dpm.Detector(models[:count], backend, search).at_floor()
            floor = fmean(floor_seconds(detector, each.shape[:2], rates) for each in images)
            for call in ("detect", "detect_many"):
                _seconds_each(detector, call, images)
                seconds = _seconds_each(detector, call, images)
                times = f"{1e3 * seconds:.2f}", f"{1e3 * floor:.3f}", f"{1 / seconds:.0f}"
                yield [count, search, call, *times]


def _seconds_each(detector: dpm.Detector, call: str, images: Sequence[np.ndarray]) -> float:
    start = perf_counter()
    list(map(detector.detect, images) if call == "detect" else detector.detect_many(images))
    return (perf_counter() - start) / len(images)


def _searches_of(models: Sequence[Model]) -> list[str]:
    if not all(model.cascade for model in models):
        return ["exact"]
    refines = all(model.cascade.coarse_to_fine for model in models)
    return ["exact", *(FAST_SEARCHES if refines else CASCADES)]


def _shim() -> Backend:
    from lowrank_dpm_cupy import CupyBackend
    from tests.backends.lowrank_dpm_cupy.shim import Cupy

    return CupyBackend(Cupy(checked=False), np)


def _word(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = (heading, ["---"] * len(heading), *rows)
    print("", *(f"| {' | '.join(map(str, cells))} |" for cells in lines), sep="\n", flush=True)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m asv_bench.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("mode", choices=("check", "agree"))
    add("images", nargs="+", type=Path, help="images or folders")
    add("--model", nargs="+", required=True, help="by name or path")
    add("--backend", default="cupy", help="for agree: a backend's name, or shim (cupy)")
    add("--search", nargs="+", choices=("exact", *FAST_SEARCHES), help="(all)")
    add("--count", type=int, default=100, help="images, evenly spaced (100)")
    options = parser.parse_args(arguments)
    if options.mode == "check" and options.backend != "cupy":
        parser.error("check is for the cupy backend on a GPU")
    if options.count < 1:
        parser.error("--count is at least 1")
    return options


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
