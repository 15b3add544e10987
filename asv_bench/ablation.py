"""Take the techniques away one at a time, and print the time by stage and the mAP of each row.

    python -m asv_bench.ablation accuracy VOC2007 work/ --model voc-dpm/VOC2007
    python -m asv_bench.ablation table VOC2007 work/

`accuracy` calibrates on the data's training split and scores on its test split. It keeps models and
results in the folder, and skips what is already there. Run `table` on an idle machine.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import EVALUATION_SPLITS, TRAINING_SPLITS
from lowrank_dpm.engine import Engine, SearchOptions, Survivors
from lowrank_dpm.engine.geometry import plan_passes
from lowrank_dpm.model import CASCADES, Rule
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.model.loading import model_file
from lowrank_dpm.scores import DEFAULT_FLOOR
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.cascade.builder import CascadeBuilder
from lowrank_dpm.training.cascade.calibrating import settings_for, with_thresholds
from lowrank_dpm.training.cascade.images import split_images
from lowrank_dpm.training.cascade.low_rank.basis import shared_basis
from lowrank_dpm.training.cascade.low_rank.root import truncated
from lowrank_dpm.training.cascade.settings import DEFAULT_K, DEFAULT_RANK, DEFAULT_TAU
from lowrank_dpm.training.workers import Workers


class Row(NamedTuple):
    title: str
    search: str
    root: str = "learned"
    without: Rule | None = None


ROWS = {
    "coarse_to_fine": Row("`coarse_to_fine`", "coarse_to_fine"),
    "flex3d": Row("`flex3d`", "flex3d"),
    "neighborhood": Row("`neighborhood`", "neighborhood"),
    "positive": Row("without semi-positive pruning", "neighborhood", without=Rule.SEMI_POSITIVE),
    "cascade": Row("without both: `cascade`", "cascade"),
    "deformation": Row("without deformation pruning", "neighborhood", without=Rule.DEFORMATION),
    "truncated": Row("without learning: the root cut by SVD", "neighborhood", "truncated"),
    "dense": Row("without low rank: the root at full rank", "neighborhood", "dense"),
    "exact": Row("without a cascade: `exact`", "exact"),
}


def model_files(source: str, labels: Sequence[str]) -> list[str | Path]:
    """Of a folder, one for each of the data's labels. voc-release keeps other models there too."""
    if not model_file(source).is_dir():
        return [source]
    names = (name for label in labels for name in (f"{label}_final.mat", f"{label}.npz"))
    if not (files := [path for name in names if (path := Path(source, name)).exists()]):
        raise InputError(f"{source} has no {labels[0]}_final.mat, nor a model of another label")
    return [*files]


def calibrate(
    model: dpm.Model, data: dpm.Dataset, folder: Path, wanted: set[str], threads: int
) -> None:
    """Save the default calibration, and those that differ from it in their roots alone."""
    paths = {root: folder / root / f"{model.label}.npz" for root in sorted({"learned", *wanted})}
    missing = {root: path for root, path in paths.items() if not path.exists()}
    for path in missing.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    if "learned" in missing:
        dpm.calibrate(model, data, threads=threads).save(missing.pop("learned"))
    if not missing:
        return
    images = split_images(data, model.label, np.random.default_rng(0)).fitted
    model = replace(
        model,
        operating_point=dpm.load_model(folder / "learned" / f"{model.label}.npz").operating_point,
    )
    builder = CascadeBuilder(
        model, shared_basis(), images, DEFAULT_FLOOR, 0, Workers("numpy", threads)
    )
    for name, path in missing.items():
        roots = builder.original_roots
        if name == "truncated":
            roots = [truncated(root, round(DEFAULT_RANK * PLANES)) for root in roots]
        pairs = builder.trace([(root, {}) for root in roots])
        settings = settings_for(builder, pairs, "budget", DEFAULT_TAU, DEFAULT_K)
        with_thresholds(builder, pairs, settings).save(path)


def with_threshold(model: dpm.Model, stages: int | slice, rule: Rule, value: float) -> dpm.Model:
    components = []
    for cascade in model.cascade.components:
        tables = {search: cascade.threshold_table(search) for search in CASCADES}
        for table in tables.values():
            table[stages, rule] = value
        components.append(cascade.with_thresholds(tables))
    return replace(model, cascade=replace(model.cascade, components=components))


def models_of(row: Row, folder: Path) -> list[dpm.Model]:
    models = [dpm.load_model(path) for path in sorted((folder / row.root).glob("*.npz"))]
    if row.without is None:
        return models
    return [with_threshold(model, slice(None), row.without, -np.inf) for model in models]


def measure_accuracy(options: argparse.Namespace, test: dpm.Dataset) -> None:
    training = dpm.load_dataset(options.data, prefer=TRAINING_SPLITS)
    wanted = {ROWS[name].root for name in options.rows}
    for source in (file for each in options.model for file in model_files(each, test.labels)):
        calibrate(dpm.load_model(source), training, options.folder, wanted, options.threads)
    for name in options.rows:
        if not (path := options.folder / f"{name}.json").exists():
            models = models_of(ROWS[name], options.folder)
            detector = dpm.Detector(models, search=ROWS[name].search, threads=options.threads)
            path.write_text(json.dumps(dict(dpm.evaluate(detector, test).ap)))
        print(name, f"{100 * fmean(json.loads(path.read_text()).values()):.2f}", flush=True)


def stopped_searches(row: Row, model: dpm.Model, engine: Engine) -> list[Callable]:
    """Searches that stop after the root, after the projected parts, and at the end."""
    if row.search == "exact":
        return [engine.exact_search(model)]
    parts = min(len(component.parts) for component in model.components)
    stopped = [with_threshold(model, stage, Rule.HYPOTHESIS, np.inf) for stage in (0, parts)]
    return [engine.cascade_search(each, row.search) for each in (*stopped, model)]


def print_table(options: argparse.Namespace, test: dpm.Dataset) -> None:
    # Its second round makes features of its own, so its time does not divide by stage.
    options.rows = [name for name in options.rows if name != "coarse_to_fine"]
    engine, images = (
        get_backend("numpy").compile(
            models_of(ROWS["exact"], options.folder), SearchOptions(threads=1)
        ),
        test[:: max(len(test) // options.count, 1)][: options.count],
    )
    scanners = engine.scanners
    searches = {
        name: [
            stopped_searches(ROWS[name], model, engine)
            for model in models_of(ROWS[name], options.folder)
        ]
        for name in options.rows
    }
    seconds, counts = defaultdict(float), defaultdict(list)
    # The first image comes twice, once to warm up.
    for number, sample in enumerate([images[0], *images]):
        pixels = sample.read()
        plan, scans = plan_passes(pixels.shape[:2], scanners, divisible=False)[0]
        pyramid = engine.build_pyramid(pixels, plan)
        searches[options.rows[0]][0][0](pyramid, scans[0], DEFAULT_FLOOR)
        for name, by_model in searches.items():
            for scan, stops in zip(scans, by_model, strict=True):
                for stop, search in reversed(list(enumerate(stops))):
                    started = time.perf_counter()
                    _, survivors = search(pyramid, scan, DEFAULT_FLOOR)
                    seconds[name, stop] += (time.perf_counter() - started) * (number > 0)
                    counts[name, stop] += [survivors] * (number > 0)

    runs = len(images) * len(scanners)
    print("| Search | Left after root | Root | Projected parts | Full filters | Search, ms | mAP |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name in options.rows:
        ends = [1000 * seconds[name, stop] / runs for stop in range(len(searches[name][0]))]
        cells = ["", "", "", ""]
        if len(ends) > 1:
            total = Survivors.total(counts[name, 2])
            cells = [
                f"{total.left[0] / total.entered[0]:.0%}",
                *(f"{ms:.1f}" for ms in np.diff([0, *ends])),
            ]
        ap = 100 * fmean(json.loads((options.folder / f"{name}.json").read_text()).values())
        print("|", " | ".join([ROWS[name].title, *cells, f"{ends[-1]:.1f}", f"{ap:.1f}"]), "|")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["accuracy", "table"])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", nargs="+", default=[], help="files or folders to calibrate")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--count", type=int, default=20, help="images to time (20)")
    parser.add_argument("--threads", type=int, default=1, help="for calibrating and scoring (1)")
    options = parser.parse_args(arguments)
    step = measure_accuracy if options.step == "accuracy" else print_table
    step(options, dpm.load_dataset(options.data, prefer=EVALUATION_SPLITS))


if __name__ == "__main__":
    main()
