"""The launches of a search. Each serves many models and images, and none waits for another."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine import Search, Survivors
from lowrank_dpm.engine.cascade import competing_span, scale_ratios
from lowrank_dpm.engine.coarse_to_fine import refined_steps
from lowrank_dpm.engine.features import PLANE_SCALES
from lowrank_dpm.engine.geometry import Scan
from lowrank_dpm.model import PLANES, Model
from lowrank_dpm_cupy.constants import OUTCOMES, PASSED, RUN
from lowrank_dpm_cupy.device import Buffer, Queue
from lowrank_dpm_cupy.filters import upload_components
from lowrank_dpm_cupy.jobs import Jobs, lay_out_jobs
from lowrank_dpm_cupy.pyramid import DevicePyramid
from lowrank_dpm_cupy.sources import record_type

SCRATCH_BYTES = 512 << 20
"""Searches share launches up to this much scratch memory. Later ones reuse it."""
_MOST_RECORDS = 65535
"""CUDA's limit on a grid's second side."""


class DeviceModel:
    """A model made ready for one search: its filters, and the fields of `Search` that it fixes."""

    def __init__(self, queue: Queue, model: Model, search: str) -> None:
        self.model, self.most_parts = model, model.most_parts
        self.is_cascade = Search(search).prunes
        self.stages = 2 * self.most_parts + 2 if self.is_cascade else 0
        self.components = upload_components(queue, model, search)
        self._jobs: WeakKeyDictionary[Scan, Jobs] = WeakKeyDictionary()
        self.fields: dict[str, Any] = {
            "components": self.components,
            "most_parts": self.most_parts,
            "part_rows": model.part_shape[0],
            "part_columns": model.part_shape[1],
            "padding_rows": model.padding[0],
            "padding_columns": model.padding[1],
            "max_displacement": -1 if model.max_displacement is None else model.max_displacement,
        }
        if self.is_cascade:
            assert model.cascade is not None
            ratios, basis = scale_ratios(model), model.cascade.basis * PLANE_SCALES
            self.basis, self.basis_key = queue.upload(basis), basis.tobytes()
            self.fields |= {
                "max_displacement": model.cascade.max_displacement,
                "ratios": queue.upload(ratios),
                "ratio_span": len(ratios) // 2,
                "competing_span": competing_span(model),
                "refined_steps": refined_steps(model),
            }

    def jobs(self, scan: Scan, pyramid: DevicePyramid) -> Jobs:
        """A scan belongs to one plan, so these hold for as long as it lives."""
        if (jobs := self._jobs.get(scan)) is None:
            jobs = self._jobs[scan] = lay_out_jobs(self.model, scan, pyramid.layout.levels)
        return jobs


class Request(NamedTuple):
    """One model on one pyramid, and the list that its candidates go to.

    A coarse-to-fine search has a `seed_threshold`, and says which of the scales are `refined`.
    """

    model: DeviceModel
    pyramid: DevicePyramid
    scan: Scan
    threshold: float
    list_index: int
    seed_threshold: float = math.inf
    refined: np.ndarray | bool = False

    @property
    def jobs(self) -> Jobs:
        return self.model.jobs(self.scan, self.pyramid)


class CandidateStore:
    """Where searches leave candidates and counts. Those past the capacity are counted, not kept.

    Attributes:
        counts: The number of all candidates, that of each list, and then each list's `fate_counts`.
    """

    def __init__(
        self, queue: Queue, models: Sequence[DeviceModel], capacity: int, *, best_only: bool
    ) -> None:
        self.models, self.capacity, self.best_only = models, capacity, best_only
        self.parts_per_candidate = max(model.most_parts for model in models)
        self._fates_per_list = max(model.stages for model in models) * OUTCOMES
        self.candidates = queue.empty(capacity, record_type("Candidate").itemsize)
        self.placements = queue.empty(capacity * self.parts_per_candidate, 8)
        self.counts = queue.zeros(self._first_fate(len(models)), 8)

    def _first_fate(self, list_index: int) -> int:
        return 1 + len(self.models) + list_index * self._fates_per_list

    def fate_counts(self, list_index: int) -> Buffer:
        return self.counts.at(8 * self._first_fate(list_index))

    def download_counts(self, queue: Queue) -> np.ndarray:
        return queue.download(self.counts, (self._first_fate(len(self.models)),), np.int64)

    def survivors(self, counts: np.ndarray, list_index: int) -> Survivors | None:
        """A hypothesis entered every stage up to the one at which it met its fate."""
        if not (stages := self.models[list_index].stages):
            return None
        fates = counts[self._first_fate(list_index) :][: stages * OUTCOMES].reshape(stages, -1)
        return Survivors(fates.sum(axis=1)[::-1].cumsum()[::-1].copy(), fates[:, :PASSED].copy())


def run_searches(queue: Queue, requests: Sequence[Request], store: CandidateStore) -> None:
    requests = [request for request in requests if request.jobs.hypotheses]
    planes = project(queue, requests)
    for members in _groups(requests):
        _run_group(Group(queue, members, planes, store), store)


def _run_group(group: "Group", store: CandidateStore) -> None:
    if group.is_cascade:
        group.start_cascade()
        for stage in range(1, group.most_parts + 1):
            group.each_hypothesis("cascade.add_projected_part", stage)
        group.each_hypothesis("cascade.use_full_root", group.most_parts + 1)
        group.correlate_wanted_parts()
        for position in range(group.most_parts):
            group.each_hypothesis(
                "cascade.use_full_part", group.most_parts + 2 + position, position
            )
        group.each_hypothesis("cascade.count_fates")
    else:
        group.correlate_everything()
        group.each_hypothesis("candidates.add_parts")
    group.each_hypothesis(
        "candidates.collect_candidates",
        *(store.counts, store.candidates, store.placements),
        *(store.capacity, store.parts_per_candidate, store.best_only),
    )


Planes = dict[tuple[DevicePyramid, bytes], Buffer]


def project(queue: Queue, requests: Sequence[Request]) -> Planes:
    """Each pyramid on each distinct basis that a cascade needs."""
    rows: dict[tuple[DevicePyramid, bytes], dict[str, Any]] = {}
    for model, pyramid, *_ in requests:
        if model.is_cascade and (pyramid, model.basis_key) not in rows:
            rows[pyramid, model.basis_key] = {
                "features": pyramid.features,
                "basis": model.basis,
                "planes": queue.empty(pyramid.layout.cells, PLANES),
                "cell_count": pyramid.layout.cells,
            }
    cells = max((row["cell_count"] for row in rows.values()), default=0)
    queue.launch("pyramid.project", cells, len(rows), queue.table("Projection", [*rows.values()]))
    return {key: row["planes"] for key, row in rows.items()}


def _scratch_sizes(request: Request) -> dict[str, int]:
    """The four-byte items in each array of `Search` that needs no clearing."""
    jobs, count = request.jobs, request.jobs.hypotheses
    sizes = {"responses": jobs.part_runs * RUN, "totals": count}
    if request.model.is_cascade:
        sizes |= {
            "scores": 2 * count,
            "terms": (1 + request.model.most_parts) * count,
            "fates": count,
        }
    return sizes


def _groups(requests: Sequence[Request]) -> Iterator[list[Request]]:
    """Requests that need the same kernels, as many at a time as the scratch memory allows."""
    by_kernels = defaultdict(list)
    for request in requests:
        by_kernels[request.model.is_cascade, request.model.fields["part_rows"]].append(request)
    for alike in by_kernels.values():
        group: list[Request] = []
        used = 0
        for request in alike:
            size = 4 * sum(_scratch_sizes(request).values())
            if group and (used + size > SCRATCH_BYTES or len(group) == _MOST_RECORDS):
                yield group
                group, used = [], 0
            group.append(request)
            used += size
        yield group


class Group:
    """The table of `Search` for requests that share launches, with their scratch memory."""

    def __init__(
        self,
        queue: Queue,
        requests: Sequence[Request],
        planes: Planes,
        store: CandidateStore | None,
    ) -> None:
        self._queue, self._count = queue, len(requests)
        self._part_rows = requests[0].model.fields["part_rows"]
        self.is_cascade = requests[0].model.is_cascade
        self.most_parts = max(request.model.most_parts for request in requests)
        amounts = zip(*(request.jobs[1:] for request in requests), strict=True)
        self._most = Jobs(np.empty(0), *map(max, amounts))
        self.table = queue.table("Search", [self._record(each, planes, store) for each in requests])

    def _record(
        self, request: Request, planes: Planes, store: CandidateStore | None
    ) -> dict[str, Any]:
        queue, model, pyramid, jobs = self._queue, request.model, request.pyramid, request.jobs
        table = jobs.table.copy()
        table["is_refined"] = request.refined
        record: dict[str, Any] = model.fields | {
            "jobs": queue.upload(table),
            "features": pyramid.features,
            "cell_count": pyramid.layout.cells,
            "hypothesis_count": jobs.hypotheses,
            "part_run_count": jobs.part_runs,
            "job_count": jobs.table.size,
            "scales": jobs.table.shape[1],
            "list": request.list_index,
            "threshold": request.threshold,
            "seed_threshold": request.seed_threshold,
            **{name: queue.empty(size, 4) for name, size in _scratch_sizes(request).items()},
        }
        if model.is_cascade:
            record["planes"] = planes[pyramid, model.basis_key]
            record["wanted"] = queue.zeros(jobs.part_runs, 1)
            record["fate_counts"] = store.fate_counts(request.list_index) if store else 0
        elif record["max_displacement"] < 0:
            record["peaks"] = queue.zeros(jobs.table.size * model.most_parts, 4)
        return record

    def _correlate(self, kernel: str, threads: int) -> None:
        name = f"correlation.{kernel}"
        self._queue.launch(name, threads, self._count, self.table, part_rows=self._part_rows)

    def correlate_everything(self) -> None:
        self._correlate("correlate_roots", self._most.root_runs)
        self._correlate("correlate_parts", self._most.part_threads)

    def start_cascade(self) -> None:
        threads = self._most.strip_threads
        self._queue.launch("cascade.score_low_rank_roots", threads, self._count, self.table)
        self._correlate("correlate_projected_parts", self._most.part_threads)

    def correlate_wanted_parts(self) -> None:
        self._correlate("correlate_wanted_parts", self._most.part_runs)

    def each_hypothesis(self, kernel: str, *arguments: Buffer | int) -> None:
        self._queue.launch(kernel, self._most.hypotheses, self._count, self.table, *arguments)
