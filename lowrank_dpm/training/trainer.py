"""From annotated images to calibrated models."""

import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from os import PathLike
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.datasets.cleaning import warn_of_left_out
from lowrank_dpm.datasets.summary import FEWEST_OBJECTS
from lowrank_dpm.model import Model, ModelSet
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted
from lowrank_dpm.training.cascade.calibrating import calibrate_models
from lowrank_dpm.training.cascade.images import MOST_IMAGES
from lowrank_dpm.training.cascade.settings import CalibrationSettings
from lowrank_dpm.training.data.labels import DataSource, Labels, choose_labels, joined
from lowrank_dpm.training.data.layout import MANY_IMAGES
from lowrank_dpm.training.data.objects import ReadableImages, TrainingSet, read_images
from lowrank_dpm.training.from_examples import Choices, learn_from_examples
from lowrank_dpm.training.held_out.trials import run_trials
from lowrank_dpm.training.held_out.tuning import tune_scores
from lowrank_dpm.training.label_groups import give_up, learn_labels
from lowrank_dpm.training.settings import DEFAULT_PARTS, TrainingSettings
from lowrank_dpm.training.svm.problem import pose_problem
from lowrank_dpm.training.workers import Workers

MOST_LABELS = 100
"""So many always fit in a model file, whatever the settings."""
_TO_CALIBRATE = 8, 16
"""Half of a small set is calibrated on, within these limits."""

logger = logging.getLogger("lowrank_dpm")


def train(
    data: DataSource | Sequence[DataSource], label: str | None = None, **options: Any
) -> Model:
    """Learn a detector of one label from annotated images.

    Args:
        data: As for `train_many`.
        label: What to detect; needed only if the data has several labels.
        **options: Those of `train_many`.
    """
    dataset = joined(data)
    known = dataset.resolve_label(label)
    return train_many(dataset, {label or known: known}, **options)[0]


def train_many(
    data: DataSource | Sequence[DataSource],
    labels: Labels = None,
    *,
    partly_labelled: bool = False,
    backend: str | Backend = "numpy",
    components: int | None = None,
    parts: int | None = None,
    c: float | None = None,
    levels_per_octave: int | None = None,
    window_cells: int | None = None,
    mirror: bool = True,
    tilt: float = 0.0,
    colour: bool | None = None,
    grey: bool | Collection[str] | None = None,
    turns: bool | None = None,
    seed: int = 0,
    cache_mb: float = 512,
    cascade: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> ModelSet:
    """Learn a detector of each label from annotated images. Their scores are comparable.

    Unusable boxes, damaged images and labels with too few objects are logged as warnings and left
    out. Each model's `provenance["training"]` counts those under `"skipped"`, and has its figures
    on held-out images under `"held_out"`.

    Args:
        data: A `Dataset`, or a path for `load_dataset`, whose training split is taken; or a list
            of them. An image that is in several gets the boxes of each.
        labels: The labels to learn. None: all. A dictionary such as `{"card": ["king", "queen"]}`
            learns each key from the labels that it lists.
        partly_labelled: Whether objects may lack a box. The labels are then learned in seconds,
            as by `train_from_examples`, and of the settings only `colour`, `turns` and `mirror`
            apply. Images with no box are searched for more objects to learn from.
        backend: Searches whole images, and calibrates. Crops and the SVM stay on the CPU.
        components: How many shapes or poses to learn; with `mirror`, each is a mirror pair,
            components 2k and 2k + 1 of the model. Detection time grows with it. None: the annotated
            poses if every object has one, or else 1 to 3 by the number of objects, and more if
            their shapes need it.
        parts: Parts per component, 0 for a rigid detector. None: 8.
        c: The SVM's cost of a margin violation. A higher one fits the training images more closely.
            None: about 0.001 (1500 / objects) ** 0.75, and at least 0.001.
        levels_per_octave: The scales per halving at which the model detects. None: 10. With 5 it
            is faster and a little less accurate.
        window_cells: About how many cells of 8x8 pixels a window has, from 16 to 400. More see
            finer detail, and need larger objects or more time. None: 47 to 78, by the objects.
        mirror: Whether an object's mirror image is an object too. Turn it off for signs and text.
        tilt: If not 0, also learn objects that lean by about this many degrees to either side,
            from rotated copies. Boxes are not rotated, so it suits roundish objects such as faces.
        colour: Whether the features have colour. None: unless the images are grey, or a trial on
            held-out images shows that colour misleads.
        grey: How grey and tinted images are served. None: a colour model's weights are adapted to
            them, and any other model learns from some grey copies. True, or a list of labels: a
            colour model is learned a second time for them, in twice the time; the labels that a
            list leaves out are adapted. False: not at all.
        turns: Whether an object on its side or upside down is an object too. None: if held-out
            objects look as good when they are turned.
        seed: The same data, settings and seed give the same model on one kind of processor,
            whatever the threads or executor.
        cache_mb: The limit in megabytes on each label's training examples in memory, of about
            11 kB each. One component's exist twice while they are rearranged. At most 7 labels are
            learned at a time. The decoded images are kept if they fit into as much.
        cascade: Whether to calibrate the fast searches at the end.
        checkpoint: A folder, made if needed, where the state is saved after each round in a file
            for each label, named by a digest of the data and settings. The same call resumes from
            those. They are left for the caller to delete once the models are safely stored.
        threads: CPU threads. None: the cores that this process may use.
        executor: Runs the work on each image, in place of local threads.
        progress: Called with a task's name, the work done and its total. The units of the
            longest task, "Training", take roughly equal times.

    Raises:
        ValueError: A setting is invalid, a label is unknown, or the data has nothing to learn.
    """
    of_the_svm = (components, parts, c, levels_per_octave, window_cells)
    if partly_labelled and (tilt or grey or any(each is not None for each in of_the_svm)):
        raise InputError(
            "components, parts, c, levels_per_octave, window_cells, tilt and grey do not apply to "
            "partly labelled images"
        )
    parts = DEFAULT_PARTS if parts is None else parts
    levels = 10 if levels_per_octave is None else levels_per_octave
    of_weights = components, parts, c, mirror, tilt, seed, cache_mb, colour, turns
    settings = TrainingSettings(*of_weights, levels, window_cells, serves_grey=grey is not False)
    workers = Workers.checked(backend, threads, executor, progress)
    dataset, names = choose_labels(joined(data), labels)
    if len(names) > MOST_LABELS:
        raise InputError(
            f"{dataset.source}: {len(names)} labels are over the limit of {MOST_LABELS} for one "
            "file; choose or merge some"
        )
    anew = _learned_anew_in_grey(grey, names)
    images = read_images(dataset, workers, settings.cache_mb * 2**20)
    if partly_labelled:
        return learn_from_examples(images.data, names, Choices(colour, turns, mirror), workers)
    training_sets = _usable_sets(images, names)
    features, by_label = run_trials(training_sets, settings, workers)
    problems = [
        pose_problem(each, settings, features, own)
        for each, own in zip(training_sets, by_label, strict=True)
    ]
    models = tune_scores(*learn_labels(problems, anew, checkpoint, workers))
    for model in models:
        if model.colour and settings.serves_grey and model.grey is None:
            logger.warning("%r was not learned for grey images: it needs its colour", model.label)
    if cascade:
        labels = [model.label for model in models]
        chosen, most = CalibrationSettings(seed=seed), _calibration_images(len(images.data))
        done = calibrate_models(models, images.data, labels, chosen, workers, most)
        models = [each.model for each in done]
    return ModelSet(tuple(models))


def _usable_sets(images: ReadableImages, labels: Sequence[str]) -> list[TrainingSet]:
    sets = [images.training_set(label) for label in labels]
    warn_of_left_out([box for each in sets for box in each.too_small])
    counts = [len(each.objects.boxes) for each in sets]
    if not any(counts):
        causes = ", ".join(dict.fromkeys(cause for each in sets for cause in each.skipped))
        raise InputError(
            f"{images.data.source}: no object is left to learn from, after {causes}"
            if causes
            else f"{images.data.source}: there is no object that is not marked difficult or ignored"
        )
    fewest = FEWEST_OBJECTS if max(counts) >= FEWEST_OBJECTS else 1
    for label, count in zip(labels, counts, strict=True):
        if count < fewest:
            give_up(label, f"it has {counted(count, 'usable object')}, and needs {fewest}")
    return [each for each, count in zip(sets, counts, strict=True) if count >= fewest]


def _calibration_images(images: int) -> int:
    """More would make the cascades prune a little more, and take longer than the training did."""
    if images >= MANY_IMAGES:
        return MOST_IMAGES
    return max(images // 6, int(np.clip(images // 2, *_TO_CALIBRATE)))


def _learned_anew_in_grey(
    grey: bool | Collection[str] | None, labels: Sequence[str]
) -> Collection[str]:
    if not isinstance(grey, Collection):
        return labels if grey else ()
    chosen = [grey] if isinstance(grey, str) else grey
    if unknown := [label for label in chosen if label not in labels]:
        raise InputError(f"grey names {unknown[0]!r}, which is not among the labels to learn")
    return chosen
