"""Measure the bundled models, and other detectors beside them, as in docs/models.md.

python -m recipes.measure face FDDB --beside dpm_baseline.mat --peer --yunet yunet_s_dynamic.onnx
python -m recipes.measure face VOC2007 --faces voc2007-faces.json --beside dpm_baseline.mat
python -m recipes.measure pedestrian PennFudanPed --beside inriaperson_final.mat --peer
python -m recipes.measure voc VOC2007 --searches coarse_to_fine

`--peer` needs dlib for faces, and opencv-python-headless 4 for pedestrians. `--yunet` needs
onnxruntime.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import lowrank_dpm as dpm
from asv_bench.comparison.yunet import YuNet
from lowrank_dpm.boxes import clip
from lowrank_dpm.boxes.nms import suppressors
from lowrank_dpm.engine import FAST_SEARCHES
from lowrank_dpm.evaluation import score_detections
from recipes.faces.poses import PROFILE_YAW
from recipes.faces.sets import voc_faces

Detect = Callable[[np.ndarray], Any]
"""From RGB pixels to something with `boxes` and `scores`."""


def dlib_faces() -> Detect:
    """Doubling the image takes dlib's 80-pixel window down to faces of 40 pixels."""
    import dlib

    detector = dlib.get_frontal_face_detector()

    def detect(pixels: np.ndarray) -> Any:
        rectangles, scores, _ = detector.run(pixels, 1, -1.0)
        boxes = [(r.left(), r.top(), r.right() + 1, r.bottom() + 1) for r in rectangles]
        return SimpleNamespace(boxes=boxes, scores=scores)

    return detect


def opencv_people() -> Detect:
    """Every window over a low threshold, cut to the person in it and thinned by our NMS.

    The border lets it find people who fill the image. Of six settings, these suited it best.
    """
    import cv2

    cv2.setNumThreads(1)
    hog, border = cv2.HOGDescriptor(), 64
    hog.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())

    def detect(pixels: np.ndarray) -> Any:
        padded = np.pad(pixels[..., ::-1], ((border, border), (border, border), (0, 0)), "edge")
        windows, weights = hog.detectMultiScale(
            padded, hitThreshold=-0.5, winStride=(8, 8), scale=1.05, groupThreshold=0
        )
        order = np.argsort(-np.ravel(weights))
        corners, sides = np.hsplit(np.reshape(windows, (-1, 4))[order] - (border, border, 0, 0), 2)
        margins = sides * (14 / 64, 16 / 128)
        people = np.hstack([corners + margins, corners + sides - margins])
        boxes, inside = clip(people, pixels.shape[:2])
        kept = np.flatnonzero(inside)[np.unique(suppressors(boxes[inside], 0.4))]
        return SimpleNamespace(boxes=boxes[kept], scores=np.ravel(weights)[order][kept])

    return detect


class Benchmark(NamedTuple):
    split: str | None
    metric: str
    align_boxes: bool
    options: dict[str, float]
    peer: Callable[[], Detect] | None = None


VOC = Benchmark("test", "voc2007", False, {})
BENCHMARKS = {
    "face": Benchmark(
        "9-10", "all-point", True, {"threshold": -1, "min_size": 40, "overlap": 0.3}, dlib_faces
    ),
    "pedestrian": Benchmark(None, "caltech", True, {"threshold": -1.1}, opencv_people),
}


def measure(
    name: str, detect: Detect, views: dict[str, dpm.Dataset], labels: list[str], how: Benchmark
) -> None:
    """`views` are the same images, with different objects ignored."""
    data = next(iter(views.values()))
    detect(data[0].read())
    results, seconds = [], 0.0
    for sample in data:
        pixels, start = sample.read(), time.process_time()
        found = detect(pixels)
        seconds += time.process_time() - start
        names = found.labels if len(labels) > 1 else labels[0]
        results.append(SimpleNamespace(boxes=found.boxes, scores=found.scores, labels=names))
    line = f"{name:32}"
    for view, own in views.items():
        report = score_detections(results, own, labels, how.metric, align_boxes=how.align_boxes)
        line += f"  {view} {100 * report.mean_ap:.1f}"
        if report.miss_rate:
            line += f"  miss rate {100 * report.mean_miss_rate:.1f}"
    print(f"{line}  {1000 * seconds / len(data):.1f} ms of CPU an image", flush=True)
    for label, ap in report.ap.items() if len(labels) > 1 else ():
        print(f"  {label:16}{100 * ap:5.1f}")


def faces_by_pose(voc: Path, labels: Path) -> dict[str, dpm.Dataset]:
    """The held-out faces of VOC2007: all, the profiles alone, and the others alone."""
    pairs = list(zip(*voc_faces(voc, labels, held_out=True), strict=True))
    yaws = {"AP": (0, np.inf), "profiles": (PROFILE_YAW, np.inf), "others": (0, PROFILE_YAW)}
    return {
        view: dpm.Dataset.from_samples(
            (
                replace(each, ignore=each.ignore | (abs(yaw) < low) | (abs(yaw) >= high))
                for each, yaw in pairs
            ),
            view,
        )
        for view, (low, high) in yaws.items()
    }


def main() -> None:
    searches = ("exact", *FAST_SEARCHES)
    parser = argparse.ArgumentParser(description="Measure a model's accuracy and time.")
    parser.add_argument("model", help="a bundled name or a file")
    parser.add_argument("data", type=Path)
    parser.add_argument("--searches", nargs="*", choices=searches, default=searches)
    parser.add_argument("--faces", type=Path, help="measure on the held-out part of this file")
    parser.add_argument("--beside", type=Path, help="another model, to run exactly")
    parser.add_argument("--peer", action="store_true", help="also run dlib or OpenCV")
    parser.add_argument("--yunet", type=Path, help="also run this YuNet")
    arguments = parser.parse_args()

    models = dpm.load_models(arguments.model)
    how = BENCHMARKS.get(models[0].label, VOC)
    if arguments.faces:
        how = how._replace(options=how.options | {"min_size": 24})
        views = faces_by_pose(arguments.data, arguments.faces)
    else:
        views = {"AP": dpm.load_dataset(arguments.data, how.split)}
    labels = list(models.labels) if how is VOC else [views["AP"].resolve_label()]
    runs = [(search, models, search) for search in arguments.searches]
    if arguments.beside:
        runs.append((arguments.beside.name, dpm.load_models(arguments.beside), "exact"))
    for name, each, search in runs:
        detector = dpm.Detector(each, search=search, threads=1, **how.options).at_floor()
        measure(name, detector.detect, views, labels, how)
    if arguments.peer and how.peer:
        measure(how.peer.__name__, how.peer(), views, labels, how)
    if arguments.yunet:
        measure("YuNet", YuNet(arguments.yunet, threshold=0.05), views, labels, how)


if __name__ == "__main__":
    main()
