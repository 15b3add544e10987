"""How long a backend takes, from decoded images on the host to boxes on the host."""

from argparse import Namespace
from collections.abc import Iterable
from statistics import fmean
from time import perf_counter
from time import time as now

import numpy as np

from asv_bench.device.floors import floor_seconds, measure_rates
from asv_bench.device.steps import Step
from asv_bench.device.workloads import Workload, photos_of, workloads_of
from asv_bench.tables import print_table
from lowrank_dpm.backend import Backend

_HEADING = ["Model", "Search", "Images", "First call, s", "`detect`, ms", "`detect_many`, ms"]
_HEADING += ["Images a second", "Floor, ms", "Result"]
_PASSES = 4
"""Each of the two calls warms up on the images, and is then timed on them."""


def time(step: Step, backend: Backend, options: Namespace) -> bool:
    photos, rates = photos_of(options), measure_rates(backend)
    print(f"\n{rates.operations / 1e9:,.0f} GFLOP/s and {rates.memory_bytes / 1e9:,.0f} GB/s")

    def measure(workload: Workload, deadline: float) -> list[object]:
        detector = workload.detector(backend)
        first = _seconds(map(detector.detect, photos[:1]))
        images: list[np.ndarray] = []
        until = now() + (deadline - now()) / _PASSES
        # Few photos are repeated, since a batch must be full to show its speed.
        while len(images) < options.count and (not images or now() < until):
            images.append(photos[len(images) % len(photos)])
            detector.detect(images[-1])
        single = _seconds(map(detector.detect, images)) / len(images)
        _seconds(detector.detect_many(images))
        many = _seconds(detector.detect_many(images)) / len(images)
        floor = fmean(floor_seconds(detector, each.shape[:2], rates) for each in images)
        times = f"{first:.2f}", f"{1e3 * single:.2f}", f"{1e3 * many:.2f}", f"{1 / many:.1f}"
        return [len(images), *times, f"{1e3 * floor:.3f}", "timed"]

    rows = print_table(_HEADING, step.rows(workloads_of(options), measure, len(_HEADING)))
    return all(row[-1] == "timed" for row in rows)


def _seconds(lazy: Iterable[object]) -> float:
    start = perf_counter()
    for _ in lazy:
        pass
    return perf_counter() - start
