"""Check and time a backend on a GPU, in steps that can be run apart, from a plain checkout.

    python -m asv_bench.gpu agree photos/    compare the detections with NumPy's
    python -m asv_bench.gpu time photos/     time them, beside the least that the device allows
    python -m asv_bench.gpu tests            run the tests that use the device
    python -m asv_bench.gpu sanitize         run those under compute-sanitizer
    python -m asv_bench.gpu check photos/    all four

Each step shares its minutes among its rows, and writes each row as soon as it is known. The exit
status is 1 if anything failed or could not be run.

`agree` wants scores within 1e-3, and under 1% of the detections and survivors to differ. Both it
and `time` run at the models' floors; where a photo has no object, the exact search goes lower.
`sanitize` runs without CuPy's memory pool. A step that hangs is ended a minute after its time. With
JPEGs, a run can do without imagecodecs and pycocotools.
"""

import argparse
import re
import sys
import tomllib
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from asv_bench.device.steps import CHECKOUT, Step

STEPS = ("agree", "time", "tests", "sanitize")
TOOLS = ("memcheck", "racecheck", "synccheck")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    # The library comes second, so that one run names all that a new machine lacks.
    if missing := _missing_packages():
        print(f"Not installed, and perhaps not needed: {' '.join(missing)}", flush=True)
    sys.path.insert(1, str(CHECKOUT / "backends"))
    from asv_bench.device import agreement, testing, timings, workloads

    runs = agreement.agree, timings.time, testing.run_tests, testing.sanitize
    backend, passed = workloads.backend_named(options.backend), True
    for name, run in zip(STEPS, runs, strict=True):
        if options.step in (name, "check"):
            with Step(60 * options.minutes, options.output) as step:
                print(f"\n## {name}: {options.backend} on {'; '.join(backend.devices())}")
                passed &= run(step, backend, options)
    return 0 if passed else 1


def _missing_packages() -> list[str]:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    installed = {each.name.lower().replace("_", "-") for each in distributions()}
    needed = [*project["dependencies"], "array-api-strict", "hypothesis", "pytest"]
    return [name for each in needed if (name := re.split(r"[^\w-]", each)[0]) not in installed]


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m asv_bench.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("step", choices=(*STEPS, "check"))
    add("images", nargs="*", type=Path, help="photos or folders (the bundled sample)")
    add("--backend", default="cupy", help="a name, or shim for the CUDA kernels on the CPU (cupy)")
    add("--model", nargs="+", default=["face", "car", "voc"], help="each a detector (face car voc)")
    add("--search", nargs="+", help="(all that a detector's models have)")
    add("--count", type=int, default=100, help="at most so many photos, evenly spaced (100)")
    add("--side", type=int, default=640, help="larger photos are shrunk to this (640)")
    add("--select", help="only the tests that match this, as for pytest -k")
    add("--tool", nargs="+", default=TOOLS, help=f"of compute-sanitizer ({' '.join(TOOLS)})")
    add("--minutes", type=float, default=6.5, help="for each step (6.5)")
    add("--output", type=Path, help="a file to which all that is printed is added")
    options = parser.parse_intermixed_args(arguments)
    if not min(options.count, options.side, options.minutes) > 0:
        parser.error("--count, --side and --minutes must be over 0")
    return options


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
