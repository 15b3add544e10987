"""Time lowrank-dpm beside the other detectors that are present, on the same images in one run.

    python -m asv_bench.compare VOC2007/JPEGImages --model car.npz person.npz --faces \\
        --ffld2 ffld2/build/test --ffld2-model car.txt person.txt --opencv-model car.xml person.xml

A row for one class is the mean over a program's models, so give each program the same classes as
far as it has them. Everything runs on one thread unless its row says otherwise. Reading files and
loading models are not timed.

The contenders take turns on each image. Our times include laying out each new image size. FFLD2's
are those that it prints, without its plans and filter transforms; it starts afresh for each image,
so its memory is cold. OpenCV's `dpm` runs its cascade at the model's own threshold. YuNet's time
includes converting the pixels, and decoding its boxes and NMS in NumPy.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

if __name__ == "__main__":
    # BLAS and OpenMP read these as they load. The peers' processes inherit them.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

from rich.console import Console
from rich.progress import track

import lowrank_dpm as dpm
from asv_bench.comparison import ours, peers, report, tasks
from asv_bench.comparison.timing import Contender, Photograph, Row, measure, on_fitted
from lowrank_dpm.engine import FAST_SEARCHES, Search
from lowrank_dpm.images import list_images, read_image
from lowrank_dpm.support.files import atomic_path

HAAR_CASCADE = Path("/usr/share/opencv4/haarcascades/haarcascade_frontalface_default.xml")


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    paths = choose_images(options.images, options.count)
    models = [dpm.load_model(name) for name in options.model]
    with ExitStack() as stack:
        # Entered first, so that a bad destination fails before the long run and not after it.
        destination = options.json and stack.enter_context(atomic_path(options.json))
        contenders = [
            *ours.object_contenders(models, options.search),
            *_object_peers(options, stack),
        ]
        if options.faces:
            faces = ours.face_contenders(dpm.load_model(options.faces), options.search)
            contenders.append(on_fitted([*faces, *_face_peers(options, stack)], tasks.FACE_IMAGE))
        progress = track(paths, "Timing", console=Console(stderr=True), auto_refresh=False)
        images = (Photograph(path, read_image(path)) for path in progress)
        rows = report.summarize(measure(contenders, images, options.repeats))
        run = {
            "processor": report.processor(),
            "version": dpm.__version__,
            "images": [path.name for path in paths],
            "repeats": options.repeats,
            "models": [model.label for model in models],
            "ffld2_models": [path.stem for path in options.ffld2_model],
            "opencv_models": [path.stem for path in options.opencv_model],
            "rows": rows,
        }
        print(f"{report.markdown(rows)}\n\n{report.conditions(run)}")
        if destination:
            destination.write_text(json.dumps(run, indent=1) + "\n")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m asv_bench.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, many = parser.add_argument, {"action": "extend", "nargs": "+", "default": []}
    add("images", nargs="+", type=Path, help="images or folders; FFLD2 reads only JPEG")
    add("--model", **many, help="our models, by name or path")
    add(
        "--search",
        **many,
        choices=("exact", *FAST_SEARCHES),
        help=f"(exact and {Search.COARSE_TO_FINE})",
    )
    add("--count", type=int, default=20, help="images to time, evenly spaced (20)")
    add("--repeats", type=int, default=1, help="runs on each image; the median counts (1)")
    add("--ffld2", type=Path, help="FFLD2's built test program")
    add("--ffld2-model", **many, type=Path, help="models for FFLD2")
    add("--opencv-model", **many, type=Path, help="models for OpenCV dpm, at their thresholds")
    add(
        "--faces",
        nargs="?",
        const="face",
        metavar="MODEL",
        help="also time faces at 640x480, beside dlib, Haar and YuNet (the bundled face)",
    )
    add("--haar", type=Path, default=HAAR_CASCADE, help="OpenCV's face cascade (Debian's)")
    add("--yunet", type=Path, help="a YuNet that takes any size, such as yunet_s_dynamic.onnx")
    add("--json", type=Path, help="also write the results, with every image's times, here")
    options = parser.parse_args(arguments)
    if not options.model and (options.ffld2 or options.opencv_model or not options.faces):
        parser.error("give at least one --model")
    if bool(options.ffld2) != bool(options.ffld2_model):
        parser.error("--ffld2 and --ffld2-model go together")
    if options.yunet and not options.faces:
        parser.error("--yunet needs --faces")
    if min(options.count, options.repeats) < 1:
        parser.error("--count and --repeats are at least 1")
    peer_files = options.ffld2, options.yunet, *options.ffld2_model, *options.opencv_model
    for path in filter(None, [*options.images, *peer_files]):
        if not path.exists():
            parser.error(f"{path} does not exist")
    options.search = list(dict.fromkeys(options.search or ["exact", Search.COARSE_TO_FINE]))
    return options


def choose_images(sources: Sequence[Path], count: int) -> list[Path]:
    """Up to `count` images, evenly spaced among these files and folders."""
    paths = [
        p for source in sources for p in (list_images(source) if source.is_dir() else [source])
    ]
    if not paths:
        raise ValueError(f"no images in {', '.join(map(str, sources))}")
    count = min(count, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def _object_peers(options: argparse.Namespace, stack: ExitStack) -> Iterator[Contender]:
    for model in options.ffld2_model:
        yield peers.ffld2(options.ffld2, model, classes=len(options.model))
    for model in options.opencv_model:
        yield stack.enter_context(peers.opencv(Row(tasks.ONE_CLASS, "OpenCV dpm"), "dpm", model))


def _face_peers(options: argparse.Namespace, stack: ExitStack) -> Iterator[Contender]:
    if options.yunet:
        yield peers.yunet_faces(options.yunet)
    try:
        yield peers.dlib_faces()
    except peers.Absent as reason:
        print(f"dlib is left out: {reason}", file=sys.stderr)
    try:
        if not options.haar.exists():
            raise peers.Absent(f"no {options.haar}; give --haar, or apt install opencv-data")
        row = Row(tasks.FACES, "OpenCV Haar")
        yield stack.enter_context(peers.opencv(row, "haar", options.haar, str(tasks.FACE_SIZE)))
    except peers.Absent as reason:
        print(f"OpenCV Haar is left out: {reason}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, peers.Absent) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
