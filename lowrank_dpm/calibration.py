"""Turning a model into one that detects many times faster at the same accuracy."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.datasets import Dataset
from lowrank_dpm.detector import Detector
from lowrank_dpm.evaluation import best_f1_threshold, evaluate
from lowrank_dpm.model import Model, ModelSet
from lowrank_dpm.model.loading import ModelSource, load_model, load_models
from lowrank_dpm.scores import DEFAULT_FLOOR, MAX_SCORE
from lowrank_dpm.support.checks import as_dict, check_number
from lowrank_dpm.training.cascade.calibrating import Calibration, calibrate_models
from lowrank_dpm.training.cascade.images import Images, data_labels, load_images
from lowrank_dpm.training.cascade.report import describe as describe
from lowrank_dpm.training.cascade.settings import CalibrationSettings
from lowrank_dpm.training.cascade.thresholds import METHODS
from lowrank_dpm.training.data.folds import ENOUGH_IMAGES
from lowrank_dpm.training.workers import Workers


def calibrate(model: ModelSource, data: Images, **options: Any) -> Model | ModelSet:
    """A copy of the model, or of the set of models, that has all the cascades.

    The options are those of `calibrate_each`.
    """
    models = tuple(each.model for each in calibrate_each(model, data, **options))
    return ModelSet(models) if len(models) > 1 or isinstance(model, ModelSet) else models[0]


def run_calibration(model: ModelSource, data: Images, **options: Any) -> Calibration:
    """`calibrate` for one model, which also gives the speed-ups that were measured."""
    return calibrate_each(load_model(model), data, **options)[0]


def calibrate_each(
    model: ModelSource,
    data: Images,
    *,
    backend: str | Backend = "numpy",
    label: str | None = None,
    floor: float = DEFAULT_FLOOR,
    operating_point: float | None = None,
    rank: float | None = None,
    mu: float | None = None,
    tau: int | None = None,
    k: int | None = None,
    method: str = METHODS[0],
    seed: int = 0,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> list[Calibration]:
    """Learn low-rank roots, order the parts and set the thresholds of every cascade.

    The cascade is fitted to at most 400 images, of which a fifth are held out. Images over 0.4
    megapixels are shrunk, unless their labelled objects would become too small. The same input and
    seed give the same file on any number of threads.

    On the held-out images, "neighborhood" may lose one detection plus 5% of those over the
    protected score, and "coarse_to_fine" one plus 10% of those over the operating point. If a
    search loses more, its budgets are cut. If that never helps, "neighborhood" prunes nothing and
    "coarse_to_fine" is left out. With under 100 images or 150 detections the budgets shrink in
    proportion, and a component with under 20 detections prunes nothing. A warning comes only if the
    result is no faster than the exact search. The figures are in `provenance["calibration"]`.

    The parts of a voc-release4 model move without limit. In a cascade they move as far as
    calibration saw them go, and at least 8 cells.

    Args:
        model: A `Model`, a `ModelSet`, a bundled name or a path.
        data: A `Dataset` or the path of one; a folder of images; or a list of images.
        backend: Where searches and the solver run.
        label: The data's name for a single model's objects, if that is not its label.
        floor: The lowest threshold that the cascades will serve.
        operating_point: The default threshold that the model leaves with, and that the cascades
            protect. None: the model's own, if `train` chose it or the data has no labels; or else
            that of the best F1 score.
        rank: The mean rank per plane of the learned roots.
        mu: The weight of their nuclear norm, in place of a rank. About 0.002 gives rank 3.
        tau: The last stage at which "flex3d" prunes across scales.
        k: How many scales it then keeps at each place.
        method: "budget" allows a few misses; "minima" is the paper's rule, which keeps every
            labelled detection over the floor, or every detection if under 20 are labelled.
        seed: Chooses the images and the windows.
        threads: CPU threads. None: the cores that this process may use.
        executor: Runs the work on each image, in place of local threads.
        progress: Called with a task's name, the steps done and their total.
    """
    settings = CalibrationSettings(floor, rank, mu, tau, k, method, seed)
    if operating_point is not None:
        check_number("operating_point", operating_point, -MAX_SCORE, MAX_SCORE)
    workers = Workers.checked(backend, threads, executor, progress)
    models, images = load_models(model).models, load_images(data)
    labels = data_labels(models, images, label)
    chosen = []
    for one, name in zip(models, labels, strict=True):
        if operating_point is not None:
            one = replace(one, operating_point=operating_point)
        elif "training" not in as_dict(one.provenance):
            # Training chose on held-out images. These may be the very ones that it learned from.
            one = _with_best_threshold(one, images, name, settings, workers)
        chosen.append(one)
    return calibrate_models(chosen, images, labels, settings, workers)


def _with_best_threshold(
    model: Model, data: Dataset, label: str, settings: CalibrationSettings, workers: Workers
) -> Model:
    """The model with the operating point that suits its annotated objects, if it finds any.

    The search is exact, because the cascades are yet to be made to protect that threshold.
    """
    sample = data[np.random.default_rng(settings.seed).permutation(len(data))[:ENOUGH_IMAGES]]
    if label not in sample.labels:
        return model
    detector = Detector(model, workers.backend, "exact", settings.floor, threads=workers.threads)
    curves = evaluate(
        detector, sample, label=label, executor=workers.executor, progress=workers.progress
    ).curves
    if label not in curves or not curves[label].hits.any():
        return model
    return replace(model, operating_point=best_f1_threshold(curves[label], settings.floor)[0])
