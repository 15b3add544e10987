"""How closely one backend's detections follow another's."""

from argparse import Namespace
from dataclasses import dataclass
from time import time

import numpy as np

from asv_bench.device.steps import Step
from asv_bench.device.workloads import Workload, photos_of, workloads_of
from asv_bench.tables import print_table
from lowrank_dpm import Detections
from lowrank_dpm.backend import Backend

SCORE_TOLERANCE = 1e-3
BOX_TOLERANCE = 0.01
"""In pixels."""
MOST_UNMATCHED = 0.01
"""The share of detections, and of a cascade's survivors, that may differ after a near-tie."""
_LOWER_BY = 0.5, 1, 2, 4
"""How far under the floor an exact search goes, to find something in a photo without objects."""
_HEADING = ["Model", "Search", "Images", "NumPy's detections", "Missing", "Extra"]
_HEADING += ["Worst score error", "Survivors", "Differ by", "Result"]
_NOTHING = "nothing to compare"


@dataclass
class Agreement:
    """Totals over images. A match has the same class, component and box.

    The survivors of each cascade stage are counted too, so that a photo needs no object.
    """

    expected: int = 0
    missing: int = 0
    extra: int = 0
    worst_score_error: float = 0.0
    survivors: int = 0
    survivors_off: int = 0

    def add(self, found: Detections, expected: Detections) -> None:
        free = np.ones(len(found), bool)
        for index in range(len(expected)):
            errors = np.abs(found.scores - expected.scores[index])
            alike = (
                free
                & (found.class_ids == expected.class_ids[index])
                & (found.components == expected.components[index])
                & (np.abs(found.boxes - expected.boxes[index]) <= BOX_TOLERANCE).all(axis=1)
            )
            if not alike.any():
                self.missing += 1
                continue
            match = np.where(alike, errors, np.inf).argmin()
            free[match] = False
            self.worst_score_error = float(np.maximum(self.worst_score_error, errors[match]))
        self.expected += len(expected)
        self.extra += int(free.sum())
        for ours, theirs in zip(found.survivors, expected.survivors, strict=True):
            if theirs is not None:
                self.survivors += int(theirs.left.sum())
                self.survivors_off += int(abs(ours.left - theirs.left).sum())

    @property
    def result(self) -> str:
        pairs = (self.missing + self.extra, self.expected), (self.survivors_off, self.survivors)
        too_many = any(off and off >= MOST_UNMATCHED * total for off, total in pairs)
        if too_many or not self.worst_score_error <= SCORE_TOLERANCE:
            return "FAILED"
        return "passed" if self.expected or self.survivors else _NOTHING


def agree(step: Step, backend: Backend, options: Namespace) -> bool:
    photos = photos_of(options)

    def measure(workload: Workload, deadline: float) -> list[object]:
        threshold = _threshold_that_finds(workload, photos[0])
        ours, reference = (workload.detector(each, threshold) for each in (backend, "numpy"))
        for detector in (ours, reference):
            detector.detect(photos[0])  # It compiles.
        # The first photo goes through `detect`. Batches are read ahead, so its time must tell
        # how many of the others can go through `detect_many`.
        total, count, started = Agreement(), 1, time()
        total.add(ours.detect(photos[0]), reference.detect(photos[0]))
        others = photos[1:][: max(int((deadline - time()) / (time() - started)), 1)]
        for photo, found in zip(others, ours.detect_many(others), strict=True):
            total.add(found, reference.detect(photo))
            count += 1
            if time() > deadline:
                break
        counts = count, total.expected, total.missing, total.extra
        error = f"{total.worst_score_error:.1e}"
        return [*counts, error, total.survivors, total.survivors_off, total.result]

    rows = print_table(_HEADING, step.rows(workloads_of(options), measure, len(_HEADING)))
    return {row[-1] for row in rows} - {_NOTHING} == {"passed"}


def _threshold_that_finds(workload: Workload, photo: np.ndarray) -> float | None:
    """None stands for the floors, under which no cascade can go."""
    lower = [min(model.floor for model in workload.models) - by for by in _LOWER_BY]
    thresholds = [None, *lower] if workload.search == "exact" else []
    finding = (each for each in thresholds if len(workload.detector("numpy", each).detect(photo)))
    return next(finding, None)
