"""Print each CPU stage's time beside its floor: its least work, at rates measured in the same run.

    python -m asv_bench.floors VOC2007/JPEGImages --model car.npz person.npz

A floor is the larger of multiply-adds over the rate of a float32 matrix product, and bytes over the
rate of a copy. A 16-bit multiply-add counts as a half, and an 8-bit one as a quarter.

The pyramid is farthest from its floor, since a histogram vote is a scattered load and store for
four multiply-adds. The projected parts compute whole tiles for scattered survivors, where the floor
assumes perfect sharing. The full filters' floor assumes none, and counts floats where a processor
with VNNI mostly multiplies bytes.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # BLAS reads these as it loads.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import numpy as np

import lowrank_dpm as dpm
from asv_bench.ablation import ROWS, stopped_searches
from asv_bench.compare import choose_images
from asv_bench.device.floors import measure_rates
from lowrank_dpm.backend import get_backend
from lowrank_dpm.engine import SearchOptions, Survivors
from lowrank_dpm.engine.geometry import PyramidPlan, Scan, Scanner, plan_passes
from lowrank_dpm.images import read_image
from lowrank_dpm.model import CHANNELS
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm_numpy.search.fourier import SIDE

_PER_PIXEL, _PER_VOTE, _PER_CELL = 3 * (4 + 2) + 8, 4, 4 * 27 + 9
"""Resizing and gradient energy in three colours, and the bin; four cells; the normalisation."""
_CACHED_SIDE = 1536
"""A matrix of this side fits the cache that a pyramid stays in."""
_CELL_BYTES = 4 * CHANNELS
_PLACEMENTS_OF_ITS_OWN = 4
"""A survivor's share of a part's responses, if its neighbours share all that they can."""


def pyramid_work(plan: PyramidPlan) -> dict[str, tuple[float, float]]:
    """Multiply-adds and bytes."""
    images = [image for chain in plan.chains for image in chain]
    pixels = sum(p.rows * p.columns * (_PER_PIXEL + _PER_VOTE * len(p.levels)) for p in images)
    cells = plan.shapes.prod(axis=1).sum()
    return {
        "Pyramid": (pixels + _PER_CELL * cells, _CELL_BYTES * cells),
        "Projection": (CHANNELS * PLANES * cells, _CELL_BYTES * cells),
    }


def search_work(
    model: dpm.Model, plan: PyramidPlan, scan: Scan, counts: Survivors
) -> dict[str, tuple[float, float]]:
    cells = plan.shapes.prod(axis=1)
    coarse, fine = cells[scan.root_levels].sum(), cells[scan.part_levels].sum()
    components, (height, width) = model.components, model.part_shape
    parts = max(len(component.parts) for component in components)
    # A complex product is four multiply-adds, and serves two tiles.
    per_cell = 2 * CHANNELS * SIDE**2 / ((SIDE + 1 - height) * (SIDE + 1 - width))
    exact = sum(c.root.size * coarse + len(c.parts) * per_cell * fine for c in components)
    taps = sum(c.root_vertical.size + c.root_horizontal.size for c in model.cascade.components)
    per_survivor = _PLACEMENTS_OF_ITS_OWN * height * width
    full_roots = counts.entered[parts + 1] * np.mean([c.root.size for c in components])
    # So few reach the full parts that they share almost no placements.
    full_parts = counts.entered[parts + 2 :].sum() * (2 * model.cascade.max_displacement + 1) ** 2
    return {
        "Exact search": (exact, _CELL_BYTES * (coarse + fine)),
        "Low-rank root": (taps * coarse / 2, PLANES * coarse),
        "Projected parts": (
            counts.entered[1 : parts + 1].sum() * per_survivor * PLANES / 4,
            PLANES * fine,
        ),
        "Full filters": (full_roots + full_parts * height * width * CHANNELS, 0),
    }


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--model", nargs="+", required=True, help="calibrated models")
    parser.add_argument("--count", type=int, default=10, help="images to time (10)")
    options = parser.parse_args(arguments)
    backend, models = get_backend("numpy"), [dpm.load_model(name) for name in options.model]
    engine = backend.compile(models, SearchOptions(threads=1))
    searches = [
        [*stopped_searches(ROWS["neighborhood"], model, engine), engine.exact_search(model)]
        for model in models
    ]
    rates, paths = (
        measure_rates(backend, _CACHED_SIDE),
        choose_images(options.images, options.count),
    )
    for images in (paths[:1], paths):  # The first round warms up.
        seconds, work = defaultdict(list), defaultdict(list)
        for pixels in map(read_image, images):
            plan, scans = plan_passes(pixels.shape[:2], list(map(Scanner, models)))[0]
            taken, pyramid = _timed(engine.build_pyramid, pixels, plan)
            seconds["Pyramid"].append(taken)
            first, again = (_timed(searches[0][0], pyramid, scans[0], 0)[0] for _ in range(2))
            seconds["Projection"].append(first - again)
            done = [pyramid_work(plan)]
            for model, scan, stops in zip(models, scans, searches, strict=True):
                ends, results = zip(
                    *(_timed(s, pyramid, scan, model.floor) for s in stops), strict=True
                )
                done.append(search_work(model, plan, scan, results[2][1]))
                for stage, taken in zip(done[-1], [ends[3], *np.diff([0, *ends[:3]])], strict=True):
                    seconds[stage].append(taken)
            for stage, amounts in (item for each in done for item in each.items()):
                work[stage].append(amounts)

    print("| Stage | ms | Floor, ms | Bound by |\n| --- | --: | --: | --- |")
    for stage, amounts in work.items():
        floors = np.mean(amounts, axis=0) / (rates.operations / 2, rates.memory_bytes)
        bound = ("arithmetic", "memory")[floors.argmax()]
        taken, floor = 1000 * np.mean(seconds[stage]), 1000 * floors.max()
        print(f"| {stage} | {taken:.1f} | {floor:.1f} | {bound} |")
    print(f"\n{rates.operations / 1e9:.0f} GFLOP/s, {rates.memory_bytes / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()
