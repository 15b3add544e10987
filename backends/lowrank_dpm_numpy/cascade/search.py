"""The cascades of one model, and those of many models as one list of jobs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine import Candidates, Survivors, Trace
from lowrank_dpm.engine.cascade import NEIGHBORHOOD_RADIUS
from lowrank_dpm.engine.geometry import Hypotheses, Scan
from lowrank_dpm.model import Model, Rule
from lowrank_dpm_numpy.cascade.component import (
    COSTS,
    ENTERED,
    PLACEMENTS,
    StageFilters,
    arrange_stages,
)
from lowrank_dpm_numpy.cascade.jobs import EVERYWHERE, Job, Jobs
from lowrank_dpm_numpy.cascade.root_stage import share_vertical_pass
from lowrank_dpm_numpy.cascade.survivors import ScoreMap
from lowrank_dpm_numpy.compiler.tables import Packed
from lowrank_dpm_numpy.features.projection import arrange_basis
from lowrank_dpm_numpy.features.pyramid import PackedPyramid
from lowrank_dpm_numpy.memory import aligned
from lowrank_dpm_numpy.search.records import to_candidates

_STEP, _OFFSET, _LISTED = map(ScoreMap._fields.index, ("step", "offset", "listed"))
_JOBS_PER_THREAD = 3
"""With fewer, the threads would end far apart."""
_arranged: WeakKeyDictionary[Model, list[StageFilters]] = WeakKeyDictionary()
"""Both rounds of a search read the same filters, which the second then finds in the cache."""


def score_maps(scan: Scan) -> np.ndarray:
    """The table (components, scales) of `ScoreMap`, not yet `placed`."""
    maps = np.zeros((*scan.offsets.shape, len(ScoreMap._fields)), np.int64)
    maps[..., :_STEP], maps.view(float)[..., _OFFSET] = scan.bounds, scan.offsets
    maps[..., _STEP:_OFFSET] = np.array([scan.steps, scan.root_levels, scan.part_levels]).T
    return maps


class TunedCascadeSearch:
    """One model's filters and thresholds.

    Attributes:
        halo: How many cells away a neighbour can decide whether a hypothesis is pruned.
        pairs: The components whose root shares its vertical pass with the next one's.
    """

    def __init__(self, model: Model, search: str) -> None:
        assert model.cascade is not None
        self.model, self.basis = model, arrange_basis(model.cascade.basis)
        if (filters := _arranged.get(model)) is None:
            filters = [arrange_stages(model, index) for index in range(len(model.components))]
        self._unpruned = _arranged.setdefault(model, filters)
        tables = [cascade.threshold_table(search) for cascade in model.cascade.components]
        self.filters = [
            own._replace(thresholds=aligned(table, np.float32))
            for own, table in zip(self._unpruned, tables, strict=True)
        ]
        applied = list(map(np.isfinite, tables))
        looks_around = (own[:, Rule.SEMI_POSITIVE : Rule.PYRAMID_1].any(axis=1) for own in applied)
        self.halo = NEIGHBORHOOD_RADIUS * int(max(map(np.count_nonzero, looks_around)))
        self.compares_scales = any(
            own[:, Rule.PYRAMID_1 : Rule.DEFORMATION].any() for own in applied
        )
        roots = pairwise(own.root for own in self.filters)
        self.pairs = {index for index, both in enumerate(roots) if share_vertical_pass(*both)}

    def __call__(
        self, pyramid: PackedPyramid, scan: Scan, threshold: float
    ) -> tuple[Candidates, Survivors]:
        alone = Cascades([(self, threshold)], self._packed)
        return alone.search(pyramid, alone.jobs([scan], pyramid.table, pyramid.threads))[0]

    def trace(self, pyramid: PackedPyramid, scan: Scan, component: int, at: Hypotheses) -> Trace:
        filters, slots = self._unpruned[component], len(at.scales)
        packed, maps = Packed([filters]), score_maps(scan)[component]
        maps[:, _OFFSET], maps[:, _LISTED] = 0, np.bincount(at.scales, minlength=len(maps))
        maps = maps[maps[:, _LISTED] > 0]
        job = np.array([Job(0, 1, 0, len(maps), 0, 0)])
        listed = np.array(at[1:], np.int32).T.ravel()
        jobs = Jobs(packed, (1, len(filters.order)), pyramid.table, job, maps, listed)
        tables = jobs.trace(pyramid, self.basis, PLACEMENTS * (1 + len(filters.order)) * slots)
        by_slot = tables.reshape(PLACEMENTS, -1, slots).transpose(2, 0, 1)
        return Trace(by_slot[:, :COSTS].copy(), by_slot[:, COSTS, 1:].copy())

    @cached_property
    def _packed(self) -> Packed:
        return Packed(self.filters)


class Cascades:
    """The searches of several models, whose components are numbered in one row.

    Attributes:
        firsts: The number of each model's first component, and then the end.
    """

    def __init__(self, runs: Sequence[tuple[Any, float]], packed: Packed | None = None) -> None:
        """Each run is a `TunedCascadeSearch` and its threshold."""
        searches, thresholds = zip(*runs, strict=True)
        self._searches, sizes = searches, [len(search.filters) for search in searches]
        self._packed = packed or Packed([own for search in searches for own in search.filters])
        self._parts = [search.model.most_parts for search in searches]
        self.firsts = np.cumsum([0, *sizes])
        by_basis = {search.basis.tobytes(): search.basis for search in searches}
        self._by_basis = []
        for basis in by_basis.values():
            is_own = [np.array_equal(search.basis, basis) for search in searches]
            own = np.where(is_own, thresholds, np.nan).astype(np.float32)
            self._by_basis.append((basis, own.repeat(sizes)))

    def jobs(self, scans: Sequence[Scan], levels: np.ndarray, threads: int) -> Jobs:
        """Those that try every hypothesis of each model's scan."""
        jobs, tables, used = list[Job](), [], 0
        pairs = sum(len(search.filters) - len(search.pairs) for search in self._searches)
        shares = -(-_JOBS_PER_THREAD * threads // max(pairs, 1)) if threads > 1 else 1
        for model, (search, scan) in enumerate(zip(self._searches, scans, strict=True)):
            first, maps = int(self.firsts[model]), score_maps(scan)
            for scales in _divided(scan, 1 if search.compares_scales else shares):
                index = 0
                while index < len(maps):
                    own = maps[index : index + 2, scales]
                    is_pair = index in search.pairs and np.array_equal(*own[..., :_STEP])
                    jobs.append(Job(first + index, 1 + is_pair, used, own.shape[1], 0, model))
                    tables.append(own[: 1 + is_pair].reshape(-1, maps.shape[2]))
                    index, used = index + 1 + is_pair, used + len(tables[-1])
        return self.laid_out(levels, np.array(jobs), np.concatenate(tables), EVERYWHERE)

    def laid_out(
        self, levels: np.ndarray, jobs: np.ndarray, maps: np.ndarray, listed: np.ndarray
    ) -> Jobs:
        return Jobs(self._packed, (len(self._parts), max(self._parts)), levels, jobs, maps, listed)

    def search(self, pyramid: PackedPyramid, jobs: Jobs) -> list[tuple[Candidates, Survivors]]:
        records, totals = jobs.run(pyramid, self._by_basis)
        survivors = [
            Survivors(own[: 2 * parts + 2, ENTERED], own[: 2 * parts + 2, :ENTERED])
            for own, parts in zip(totals, self._parts, strict=True)
        ]
        return list(zip(self.by_model(records), survivors, strict=True))

    def records(self, pyramid: PackedPyramid, jobs: Jobs) -> list[np.ndarray]:
        return jobs.run(pyramid, self._by_basis)[0]

    def by_model(self, records: Sequence[np.ndarray]) -> list[Candidates]:
        found = to_candidates(records, max(self._parts))
        if len(self._parts) == 1:
            return [found]
        found = found.where(found.components.argsort(kind="stable"))
        ends = found.components.searchsorted(self.firsts).tolist()
        found.components[:] -= self.firsts[:-1].repeat(np.diff(ends))
        return [
            Candidates(*(each[start:end] for each in (*found[:-1], found.placements[:, :parts])))
            for (start, end), parts in zip(pairwise(ends), self._parts, strict=True)
        ]


def _divided(scan: Scan, shares: int) -> list[slice]:
    """Runs of scales with about equally many hypotheses."""
    if shares == 1:
        return [slice(None)]
    sides = scan.bounds[..., 1::2] - scan.bounds[..., 0::2]
    before = np.r_[0, sides.prod(axis=2).sum(axis=0).cumsum()]
    cuts = np.abs(before - np.linspace(0, before[-1], shares + 1)[1:-1, None]).argmin(axis=1)
    edges = sorted({0, *cuts.tolist(), len(scan.steps)})
    return [slice(*own) for own in pairwise(edges)] or [slice(None)]
