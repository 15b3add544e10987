"""Train on a folder's train.json and measure on its test.json, as in docs/training.md.

python -m recipes.small_sets bccd cards raccoon
python -m recipes.small_sets bccd --images 10 --seed 1
python -m recipes.small_sets bccd cards raccoon --dlib

The figures of dlib are from its version 20, with one rigid shape for each label and mirror images.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.boxes import iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation import score_detections

_DLIB_WINDOW = 80
_DLIB_COST = 5
"""That of dlib's own example."""


def measure_ours(
    train: dpm.Dataset, test: dpm.Dataset, seed: int, search: str, save_to: Path | None
) -> None:
    start = time.process_time()
    models = dpm.train_many(train, seed=seed, threads=1)
    seconds = (time.process_time() - start) / len(models)
    if save_to is not None:
        models.save(save_to)
    report = dpm.evaluate(dpm.Detector(models, search=search, threads=1), test, metric="all-point")
    rows = {
        label: (report.ap[label], *point[1:4], point.best_f1)
        for label, point in report.operating_points.items()
    }
    rows["mean"] = tuple(map(fmean, zip(*rows.values(), strict=True)))
    print(f"{'':14}    AP prec.recall    F1  best; {seconds:.1f} CPU seconds a label")
    for label, row in rows.items():
        print(f"{label:14}" + "".join(f"{100 * share:6.1f}" for share in row), flush=True)


def dlib_ap(train: dpm.Dataset, test: dpm.Dataset, label: str, cost: float) -> float:
    """dlib learns one shape, and refuses other boxes. So each is given that shape, at its area."""
    import dlib

    own = [sample.only(label) for sample in train]
    sides = np.vstack([sample.boxes[:, 2:] - sample.boxes[:, :2] for sample in own])
    stretch = np.sqrt(np.median(sides[:, 0] / sides[:, 1])) ** np.array([1, -1])
    small = np.quantile(np.sqrt(sides.prod(axis=1)), 0.05)
    doublings = int(small < _DLIB_WINDOW * 0.8)
    window = min(_DLIB_WINDOW, small * 2**doublings)

    def rectangles(sample: Sample) -> list:
        """It also refuses boxes that leave the image, and two that fall on one window."""
        low, high = np.hsplit(sample.boxes, 2)
        size = np.sqrt((high - low).prod(axis=1))
        size = np.clip(size, small, (sample.image_size / stretch).min())
        halves = np.outer(size, stretch) / 2
        centres = np.clip((low + high) / 2, halves, sample.image_size - halves)
        corners = np.hstack([centres - halves, centres + halves]).round().astype(int)
        corners = corners[np.tril(iou(corners[:, None], corners), -1).max(axis=1, initial=0) < 0.5]
        return [dlib.rectangle(*each) for each in corners.tolist()]

    options = dlib.simple_object_detector_training_options()
    options.C, options.add_left_right_image_flips, options.num_threads = cost, True, 1
    options.detection_window_size, options.upsample_limit = int(window**2), doublings
    images, boxes = [each.read() for each in own], list(map(rectangles, own))
    detector, found = dlib.train_simple_object_detector(images, boxes, options), []
    for sample in test:
        hits, scores, _ = dlib.fhog_object_detector.run_multiple(
            [detector], sample.read(), doublings, -1.0
        )
        corners = [(hit.left(), hit.top(), hit.right(), hit.bottom()) for hit in hits]
        found.append(SimpleNamespace(boxes=corners, scores=scores, labels=label))
    return score_detections(found, test, label, "all-point").mean_ap


def measure_dlib(train: dpm.Dataset, test: dpm.Dataset) -> None:
    start, aps = time.process_time(), []
    for label in train.labels:
        aps.append(dlib_ap(train, test, label, _DLIB_COST))
        print(f"{label:14}{100 * aps[-1]:6.1f}", flush=True)
    minutes = (time.process_time() - start) / 60 / len(aps)
    print(f"{'mean':14}{100 * fmean(aps):6.1f}; {minutes:.1f} CPU minutes a label")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on small sets, and measure the result.")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--dlib", action="store_true", help="train dlib's HOG detector instead")
    parser.add_argument("--save", type=Path, help="a folder for our models")
    parser.add_argument("--images", type=int, help="train on so many images, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--search", default="auto", help="the search that is measured")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        print(folder.name)
        train, test = (dpm.load_dataset(folder / name) for name in ("train.json", "test.json"))
        order = np.random.default_rng(arguments.seed).permutation(len(train))
        train = train[np.sort(order[: arguments.images])]
        if arguments.dlib:
            measure_dlib(train, test)
        else:
            file = arguments.save and arguments.save / f"{folder.name}.npz"
            measure_ours(train, test, arguments.seed, arguments.search, file)


if __name__ == "__main__":
    main()
