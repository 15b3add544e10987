"""Running a detector over a data set, and scoring what it found."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.datasets import EVALUATION_SPLITS, Dataset, as_dataset
from lowrank_dpm.datasets.sample import plain_label
from lowrank_dpm.detector import Detector
from lowrank_dpm.evaluation.alignment import fit_alignment
from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.evaluation.fingerprints import trained_share
from lowrank_dpm.evaluation.metrics import METRICS, Verdict
from lowrank_dpm.evaluation.mistakes import (
    ImageMistakes,
    Mistake,
    OperatingPoint,
    find_mistakes,
    worst_first,
)
from lowrank_dpm.evaluation.report import Report
from lowrank_dpm.evaluation.small_objects import small_misses
from lowrank_dpm.support.errors import InputError

_TASK = "Evaluating"


class _Ranked(NamedTuple):
    """One label's detections in one image, best first."""

    boxes: np.ndarray
    scores: np.ndarray


def evaluate(
    detector: Detector,
    data: Dataset | str | PathLike[str],
    *,
    metric: str = "voc2007",
    label: str | None = None,
    align_boxes: bool = False,
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Measure a detector at its models' floors, or at its threshold if it was given one.

    The metrics match detections to objects as their benchmarks do:

    - "voc2007" and "all-point": by falling score, each detection goes to the object that it
      overlaps most. At an IoU of 0.5 it is right if that object is free, false if it is taken, and
      not counted if it is ignored. Nor is a false one that lies half inside a crowd box.
    - "coco": each of a label's 100 best detections in an image takes the best free object, or else
      a crowd or an ignored one. AP is taken at 101 recalls, and equals that of pycocotools.
    - "caltech": objects under 50 pixels tall, under 65% visible or within 5 pixels of the border
      are ignored, and detections under 40 pixels are dropped. Boxes get a width of 0.41 heights.
      Each takes the best free object, or else an ignored region that covers half of it. The miss
      rate is the geometric mean at nine rates from 0.01 to 1 false detection an image.

    A single model is also scored on data with a single label of another name, unless the
    annotations declare the model's label as a separate class.

    Args:
        detector: One model or several.
        data: The annotated images, or their path, of which the test or else the validation split
            is used.
        metric: "voc2007" (11-point AP), "all-point", "coco" or "caltech".
        label: The data's name for what a single model finds; needed only if the model's label
            is another and the data has several. With several models, the one to score.
        align_boxes: Whether to fit the detector's style of box to the data's first.
        executor: Passed to `Detector.detect_many`.
        progress: Called with the task's name, the images done and their total.
    """
    if not hasattr(detector, "detect_many"):
        raise InputError(
            f"evaluate takes a Detector first, not a {type(detector).__name__}: "
            "use evaluate(Detector(model), data)"
        )
    if not isinstance(label, str | None):
        raise InputError(f"label is one name, not {label!r}; leave it out to score every model")
    dataset = as_dataset(data, EVALUATION_SPLITS)
    labels = _pair_labels([model.label for model in detector.models], dataset, label)

    def search() -> Iterator[Detections]:
        if progress:
            progress(_TASK, 0, len(dataset))
        images = (sample.image for sample in dataset)
        for done, found in enumerate(detector.at_floor().detect_many(images, executor=executor), 1):
            if progress:
                progress(_TASK, done, len(dataset))
            yield found

    thresholds = {
        labels[model.label]: detector.options.threshold_for(model)
        for model in detector.models
        if model.label in labels
    }
    report = score_detections(
        search(), dataset, labels, metric, align_boxes=align_boxes, thresholds=thresholds
    )
    most_pixels = max(math.prod(sample.image_size) for sample in dataset)
    return replace(
        report,
        trained_share=trained_share(detector.models, dataset),
        small_misses=small_misses(detector, labels, report.mistakes, most_pixels),
    )


def score_detections(
    found: Iterable[Detections],
    data: Dataset | str | PathLike[str],
    labels: str | Sequence[str] | Mapping[str, str],
    metric: str = "voc2007",
    *,
    align_boxes: bool = False,
    thresholds: Mapping[str, float] | None = None,
) -> Report:
    """Score detections that were saved, or that another detector made.

    Args:
        found: One item per image of `data`, in order. Any object will do that has `boxes`,
            `scores` and `labels` as `Detections` does, in any order of score.
        data: As for `evaluate`.
        labels: The labels to score; or a mapping from the detections' labels to the data's.
        metric: As for `evaluate`.
        align_boxes: As for `evaluate`.
        thresholds: By the data's label, where to take precision, recall and the mistakes. For a
            label that has none, every detection counts.
    """
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose from: {', '.join(METRICS)}")
    data = as_dataset(data, EVALUATION_SPLITS)
    if hasattr(found, "scores"):  # One image's detections would iterate over their rows.
        found = [found]  # type: ignore[list-item]
    if isinstance(found, str | Mapping) or not isinstance(found, Iterable):
        raise InputError(
            f"found is a list of each image's detections, not a {type(found).__name__}"
        )
    if len(data) == 0:
        raise InputError(f"{data.source}: there are no images to evaluate on")
    if not isinstance(labels, Mapping):
        labels = {name: name for name in ([labels] if isinstance(labels, str) else labels)}
    labels = {ours: plain_label(theirs) for ours, theirs in labels.items()}
    _check_common_label(list(labels.values()), data)
    protocol = METRICS[metric]
    thresholds = {plain_label(name): value for name, value in (thresholds or {}).items()}

    points, mistakes = {}, [list[Mistake]() for _ in data]
    ap, miss_rate, curves, alignments, left_out = {}, {}, {}, {}, []
    for label, images in _by_label(found, labels, data).items():
        truths = [data[index].only(label) for index in images]
        boxes = [image.boxes for image in images.values()]
        if align_boxes:
            alignments[label] = fit_alignment(boxes, [one.boxes[~one.ignore] for one in truths])
            boxes = list(map(alignments[label].apply, boxes))
        verdicts = list(map(protocol.judge, boxes, (one.scores for one in images.values()), truths))
        at_overlaps, threshold = _curves(verdicts, len(data)), thresholds.get(label, -np.inf)
        if label in (*data.labels, *data.unused_labels) or not data.labels:
            for index, verdict in zip(images, verdicts, strict=True):
                mistakes[index] += find_mistakes(data[index], label, verdict, threshold)
        if at_overlaps[0].objects == 0:
            left_out.append(label)
            continue
        curves[label], points[label] = at_overlaps[0], OperatingPoint.of(at_overlaps[0], threshold)
        ap[label] = float(np.mean([protocol.ap(curve) for curve in at_overlaps]))
        if protocol.has_miss_rate:
            miss_rate[label] = curves[label].log_average_miss_rate()
    worst = worst_first(list(map(ImageMistakes, data, mistakes)))
    return Report(
        metric, data.source, ap, miss_rate, curves, tuple(left_out), alignments, points, worst
    )


def _pair_labels(models: Sequence[str], data: Dataset, label: str | None) -> dict[str, str]:
    """The data's label for each model's label that is to be scored."""
    names = list(dict.fromkeys(models))
    if label is not None:
        theirs = data.resolve_label(label)
        if len(names) == 1:
            return {names[0]: theirs}
        if plain_label(label) not in map(plain_label, names):
            raise InputError(
                f"none of the models ({', '.join(names)}) is labelled {label!r}; "
                "evaluate one at a time to score it under another label"
            )
        return {name: theirs for name in names if plain_label(name) == plain_label(label)}
    if len(names) == len(data.labels) == 1 and plain_label(names[0]) not in data.unused_labels:
        return {names[0]: data.labels[0]}
    return {name: name for name in names}


def _check_common_label(labels: Sequence[str], data: Dataset) -> None:
    if data.labels and not {*data.labels, *data.unused_labels}.intersection(labels):
        raise InputError(
            f"the detector finds {', '.join(labels)}, but {data.source} has "
            f"{', '.join(data.labels)}; give as the label the data's name for what a model finds"
        )


def _by_label(
    found: Iterable[Detections], labels: Mapping[str, str], data: Dataset
) -> dict[str, dict[int, _Ranked]]:
    """For each of the data's labels, by image, the boxes and scores; parts are let go.

    An image with neither a detection nor an object of a label is left out, unless it is the first.
    """
    ranked: dict[str, dict[int, _Ranked]] = {label: {} for label in labels.values()}
    count = 0
    for count, detections in enumerate(found, 1):
        boxes, scores, names = _checked_arrays(detections, f"image {count}")
        if (index := count - 1) < len(data):
            order = np.argsort(-scores, kind="stable")
            own = np.array([labels.get(name, "") for name in names[order].tolist()], str)
            present = {*own.tolist(), *data[index].labels.tolist()}
            for label in present.intersection(ranked) if index else ranked:
                rows = order[own == label]
                ranked[label][index] = _Ranked(boxes[rows], scores[rows])
    if count != len(data):
        raise InputError(f"detections for {count} images, but the data has {len(data)}")
    return ranked


def _checked_arrays(found: Detections, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not all(hasattr(found, key) for key in ("boxes", "scores", "labels")):
        raise InputError(f"{name}: a {type(found).__name__} has no boxes, scores and labels")
    try:
        boxes, scores = np.asarray(found.boxes, np.float64), np.asarray(found.scores, np.float64)
        labels = np.asarray(found.labels, str)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: boxes, scores and labels must be arrays ({error})") from error
    if boxes.size and boxes.shape[-1:] != (4,):
        raise InputError(
            f"{name}: boxes must be rows of x1, y1, x2, y2, not of shape {boxes.shape}"
        )
    boxes = boxes.reshape(-1, 4)
    labels = np.repeat(labels, len(boxes)) if labels.ndim == 0 else labels
    if not scores.shape == labels.shape == (len(boxes),):
        raise InputError(f"{name}: boxes, scores and labels differ in number")
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise InputError(f"{name}: a box or score is NaN or infinite")
    return boxes, scores, labels


def _curves(verdicts: Sequence[Verdict], images: int) -> list[Curve]:
    """One curve for each of the metric's overlaps."""
    scores = np.concatenate([verdict.scores for verdict in verdicts])
    outcomes = np.concatenate([verdict.outcomes for verdict in verdicts], axis=1)
    objects = sum(len(verdict.objects) for verdict in verdicts)
    return [Curve.of(scores, row, objects, images) for row in outcomes]
