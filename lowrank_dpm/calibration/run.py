"""Calibration from a user's arguments, for one model or for all those of a file."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.calibration.basis import bases_for
from lowrank_dpm.calibration.images import Images, data_labels, load_images, split_images
from lowrank_dpm.calibration.one_model import Calibration, calibrate_model
from lowrank_dpm.calibration.settings import CalibrationSettings
from lowrank_dpm.calibration.thresholds import METHODS
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation import best_f1_threshold
from lowrank_dpm.learning.held_out import curve_of, judge
from lowrank_dpm.learning.workers import Workers, compile_serial
from lowrank_dpm.model import Model, ModelSet
from lowrank_dpm.model.loading import ModelSource, load_model, load_models
from lowrank_dpm.model.scores import DEFAULT_FLOOR, MAX_SCORE
from lowrank_dpm.support.checks import check_number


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

    Args:
        model: A `Model`, a `ModelSet`, a bundled name or a path.
        data: A `Dataset` or the path of one; a folder of images; or a list of images.
        backend: Where searches and the solver run.
        label: The data's name for a single model's objects, if that is not its label.
        floor: The lowest threshold that the cascades will serve.
        operating_point: The default threshold that the model leaves with, and that the cascades
            protect. None: that of the best F1 score if the data has labels, or else the model's.
        rank: The mean rank per plane of the learned roots.
        mu: The weight of their nuclear norm, in place of a rank.
        tau: The last stage at which "flex3d" prunes across scales.
        k: How many scales it then keeps at each place.
        method: "budget" allows a few misses; "minima" is the paper's rule.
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
    splits = [split_images(images, name, np.random.default_rng(seed)) for name in labels]

    done = []
    for one, split, basis in zip(models, splits, bases_for(models, splits[0].fitted), strict=True):
        own = workers.naming(one.label) if len(models) > 1 else workers
        best = None
        if operating_point is not None:
            one = replace(one, operating_point=operating_point)
        elif best := _best_operating_point(one, split.labelled, floor, own):
            one = replace(one, operating_point=best[0])
        done.append(calibrate_model(one, basis, split, settings, own))
        if best:
            done[-1].model.provenance["calibration"]["f1"] = best[1]
    return done


def _best_operating_point(
    model: Model, images: Sequence[Sample], floor: float, workers: Workers
) -> tuple[float, float] | None:
    """The threshold of the best F1 score, and that score; None if no object is found.

    The search is exact, because the cascades are yet to be made to protect that threshold.
    """
    if not images:
        return None
    engine = compile_serial(workers.backend, model, "exact", floor)
    curve = curve_of(images, workers.gather("Choosing the operating point", judge, engine, images))
    return best_f1_threshold(curve, floor) if curve.hits.any() else None
