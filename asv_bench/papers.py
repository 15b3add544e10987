"""Repeat a table of the papers, and print it beside their figures.

    python -m asv_bench.papers yan-time VOC2007 --model voc-dpm/VOC2007
    python -m asv_bench.papers vu-faces AFW

docs/papers.md has every table, and tells where the models and the data come from.

Of a folder, `--model` takes the model of each of the data's labels. A model without cascades is
calibrated once, never on the images that score it, and kept in `--folder`. AFW has no training
split, so it needs `--calibrate-on` for such a model. "Whole" is a call of `detect`, timed by
itself, so it includes the boxes and NMS. AP is 11-point on VOC2007, and on AFW all-point after
one shift and scale of the boxes.
"""

import argparse
import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np

import lowrank_dpm as dpm
from asv_bench.ablation import model_files, with_threshold
from asv_bench.tables import print_table
from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import EVALUATION_SPLITS
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import Rule
from lowrank_dpm.model.loading import model_file
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.cascade.images import load_images

YAN_ROWS = {"exact": "DPM", "cascade": "Cascade", "neighborhood": "Proposed"}
YAN_MS = {  # Features, root, parts, detection, whole.
    "exact": (460, "", "", 11770, 12230),
    "cascade": (460, 150, 840, 990, 1450),
    "neighborhood": (70, 80, 140, 220, 290),
}
YAN_AP = {
    "aeroplane": (29.2, 27.6, 27.1),
    "bicycle": (56.1, 56.2, 57.9),
    "bird": (9.9, 9.9, 9.9),
    "boat": (16.5, 16.6, 16.1),
    "bottle": (24.6, 24.7, 24.2),
    "bus": (45.7, 45.5, 45.2),
    "car": (54.9, 55.0, 54.1),
    "cat": (17.2, 17.3, 17.1),
    "chair": (21.6, 21.6, 20.9),
    "cow": (23.1, 22.8, 22.7),
    "diningtable": (14.4, 14.4, 14.4),
    "dog": (10.3, 10.4, 10.3),
    "horse": (57.6, 57.7, 57.1),
    "motorbike": (47.6, 48.0, 47.8),
    "person": (41.9, 41.8, 41.5),
    "pottedplant": (12.3, 12.3, 12.2),
    "sheep": (18.0, 18.1, 18.1),
    "sofa": (28.2, 28.6, 27.8),
    "train": (44.2, 44.3, 44.2),
    "tvmonitor": (40.1, 40.1, 38.5),
}
VU_ROWS = {"exact": "DPM", "cascade": "Cascade", "neighborhood": "NAC", "flex3d": "Flex3DNB"}
VU_OBJECTS = (32.85, 1140), (32.69, 600), (31.39, 300), (29.30, 190)
VU_FACES = (80.02, 14980), (80.03, 4530), (80.11, 3200), (80.58, 2020)


class Run:
    """The calibrated models, the images that are scored, and those of them that are timed."""

    def __init__(self, options: argparse.Namespace) -> None:
        test = dpm.load_dataset(options.data, options.split, prefer=EVALUATION_SPLITS)
        self.models = [
            model
            for source in options.model
            for file in model_files(source, test.labels)
            for model in _calibrated(file, options, test)
        ]
        self.scored = _evenly(test, options.count or len(test))
        self.timed = _evenly(self.scored, options.timed)

    def ap(self, search: str, **protocol: Any) -> dict[str, float]:
        print(f"Scoring {search} on {len(self.scored)} images", file=sys.stderr)
        report = dpm.evaluate(dpm.Detector(self.models, search=search), self.scored, **protocol)
        return {label: 100 * value for label, value in report.ap.items()}

    def times(self, searches: Sequence[str], by_step: bool = False) -> dict[tuple, float]:
        """Milliseconds an image and model on one thread, by search and step. They take turns."""
        print(f"Timing {len(self.timed)} images", file=sys.stderr)
        spent: dict[tuple, float] = defaultdict(float)
        timers = [
            _timer(model, search, by_step, spent) for model in self.models for search in searches
        ]
        for number, sample in enumerate([self.timed[0], *self.timed]):
            pixels = sample.read()
            for timer in timers:
                timer(pixels)
            if number == 0:  # That only warmed up.
                spent.clear()
        runs = len(self.timed) * len(self.models)
        return {key: 1000 * seconds / runs for key, seconds in spent.items()}


def _timer(
    model: dpm.Model, search: str, by_step: bool, spent: dict[tuple, float]
) -> Callable[[np.ndarray], None]:
    detector = dpm.Detector(model, search=search, threads=1).at_floor()
    steps = {"detection": model} if by_step else {}
    if by_step and search != "exact":
        steps["root"] = with_threshold(model, 0, Rule.HYPOTHESIS, np.inf)
    options = SearchOptions(search, model.floor, threads=1)
    engines = {step: get_backend("numpy").compile([each], options) for step, each in steps.items()}

    @contextmanager
    def timing(step: str) -> Iterator[None]:
        start = perf_counter()
        yield
        spent[search, step] += perf_counter() - start

    def timer(pixels: np.ndarray) -> None:
        with timing("whole"):
            detector.detect(pixels)
        # Each step gets new features, because a search may leave what it derives with them.
        for step, engine in engines.items():
            with timing(f"features for {step}"):
                [image] = engine.prepare(pixels)
            with timing(step):
                image.search(model.floor)

    return timer


def yan_time(run: Run) -> None:
    ms, rows = run.times(list(YAN_ROWS), by_step=True), []
    for search, theirs in YAN_ROWS.items():
        root, detection = ms.get((search, "root")), ms[search, "detection"]
        split = ("", "") if root is None else (f"{root:.1f}", f"{detection - root:.1f}")
        features, whole = ms[search, "features for detection"], ms[search, "whole"]
        rows.append([f"`{search}`", f"{features:.1f}", *split, f"{detection:.1f}", f"{whole:.1f}"])
        rows.append([f"Yan et al.: {theirs}", *YAN_MS[search]])
    print_table(["Milliseconds", "Features", "Root", "Parts", "Detection", "Whole"], rows)


def yan_ap(run: Run) -> None:
    ours = [run.ap(search) for search in YAN_ROWS]
    rows = {
        label: [*(each[label] for each in ours), *YAN_AP.get(label, [np.nan] * len(YAN_ROWS))]
        for label in ours[0]
    }
    rows[f"Mean of these {len(rows)}"] = np.mean(list(rows.values()), axis=0)
    print_table(
        ["AP", *(f"`{s}`" for s in YAN_ROWS), *(f"Yan et al.: {n}" for n in YAN_ROWS.values())],
        ([label, *(f"{value:.1f}" for value in values)] for label, values in rows.items()),
    )


def _vu(run: Run, published: Sequence[tuple[float, int]], **protocol: Any) -> None:
    ms = run.times(list(VU_ROWS))
    ap = {search: fmean(run.ap(search, **protocol).values()) for search in VU_ROWS}
    print_table(
        ["Search", "mAP", "ms", "Vu et al.", "Their mAP", "Their ms"],
        (
            [f"`{search}`", f"{ap[search]:.2f}", f"{ms[search, 'whole']:.1f}", name, *figures]
            for (search, name), figures in zip(VU_ROWS.items(), published, strict=True)
        ),
    )


TABLES: dict[str, Callable[[Run], None]] = {
    "yan-time": yan_time,
    "yan-ap": yan_ap,
    "vu-objects": lambda run: _vu(run, VU_OBJECTS),
    "vu-faces": lambda run: _vu(run, VU_FACES, metric="all-point", align_boxes=True),
}


def _evenly(data: dpm.Dataset, count: int) -> dpm.Dataset:
    count = min(count, len(data))
    return data[np.arange(count) * len(data) // count]


def _calibrated(source: str | Path, options: argparse.Namespace, test: dpm.Dataset) -> dpm.ModelSet:
    models = dpm.load_models(source)
    if all(model.cascade for model in models):
        return models
    try:
        training = load_images(options.calibrate_on or options.data)
    except InputError as error:
        raise InputError(f"{source} must be calibrated, as with --calibrate-on: {error}") from error
    images = [sample.image for sample in training]
    if not {sample.image for sample in test}.isdisjoint(images):
        raise InputError(f"{source} must be calibrated on other images: give --calibrate-on")
    inputs = model_file(source).read_bytes() + repr([dpm.__version__, *images]).encode()
    kept = options.folder / f"{Path(source).stem}-{hashlib.sha256(inputs).hexdigest()[:8]}.npz"
    if not kept.exists():
        print(f"Calibrating {source}, to be kept as {kept}", file=sys.stderr)
        kept.parent.mkdir(parents=True, exist_ok=True)
        dpm.calibrate(models, training).save(kept)
    return dpm.load_models(kept)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m asv_bench.papers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("table", choices=TABLES)
    add("data", type=Path, help="the annotated images")
    add("--model", nargs="+", help="names, files or folders (voc; for vu-faces, face)")
    add("--split", help="the one to score (test)")
    add("--count", type=int, help="images to score, evenly spaced (all)")
    add("--timed", type=int, default=20, help="how many of those to time (20)")
    add("--calibrate-on", type=Path, help="for models without cascades (the data's training split)")
    add("--folder", type=Path, default=Path("build/papers"), help="keeps those (build/papers)")
    options = parser.parse_args(arguments)
    if options.timed < 1 or (options.count is not None and options.count < 1):
        parser.error("--count and --timed are at least 1")
    options.model = options.model or ["face" if options.table == "vu-faces" else "voc"]
    run = Run(options)
    TABLES[options.table](run)
    print(f"\n{', '.join(model.label for model in run.models)} on {run.scored.source}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
