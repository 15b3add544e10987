"""The cascade of each component, stage after stage over all its scales."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine import Candidates, Survivors, Trace
from lowrank_dpm.engine.cascade import competing_span, quantize_parts, quantize_root, scale_ratios
from lowrank_dpm.engine.geometry import Hypotheses, Scan
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm_numpy.cascade.full_stage import (
    FullFilters,
    arrange_full,
    canvas_shape,
    place_full_part,
    score_full_roots,
)
from lowrank_dpm_numpy.cascade.projected_stage import (
    Canvas,
    ProjectedParts,
    add_projected_part,
    arrange_projected,
    canvas_sizes,
    note_costs,
)
from lowrank_dpm_numpy.cascade.pruning import (
    DEFORMATION,
    HYPOTHESIS,
    PYRAMID_1,
    SEMI_POSITIVE,
    Geometry,
    apply_rule,
    enlist,
    publish,
)
from lowrank_dpm_numpy.cascade.root_stage import (
    RootFilter,
    arrange_root,
    root_scratch_size,
    score_roots,
)
from lowrank_dpm_numpy.cascade.survivors import (
    COLUMN,
    ROW,
    SLOT,
    SURVIVOR,
    SurvivorLists,
    lay_out_maps,
    map_index,
    score_map_of,
    score_of,
    set_score,
    survivor_at,
)
from lowrank_dpm_numpy.compiler.jit import inline, kernel, routine
from lowrank_dpm_numpy.compiler.simd import address, reinterpret
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.features.layout import (
    LEVEL_WIDTH,
    feature_grid,
    projected_grid,
)
from lowrank_dpm_numpy.features.projection import arrange_basis
from lowrank_dpm_numpy.features.pyramid import PackedPyramid
from lowrank_dpm_numpy.memory import Lease, aligned, fill
from lowrank_dpm_numpy.search.records import begin_record, record_width, to_candidates

_RULES = len(Rule)
_ENTERED = _RULES
"""A stage's counts are those pruned by each rule, and then those that entered."""

_PROJECTED, _FULL, _COSTS, _PLACEMENTS = range(4)
_TERM_TABLES = 5
"""Tables (1 + parts, slots) of what each filter gave each survivor. Placements take two."""


class _StageFilters(NamedTuple):
    root: RootFilter
    projected: ProjectedParts
    full: FullFilters
    geometry: Geometry
    order: np.ndarray
    component: int
    most_parts: int


class _Buffers(NamedTuple):
    starts: np.ndarray
    survivors: np.ndarray
    maps: np.ndarray
    places: np.ndarray
    violations: np.ndarray
    sums: np.ndarray
    responses: np.ndarray
    flags: np.ndarray
    terms: np.ndarray
    records: np.ndarray


class _Terms(NamedTuple):
    values: Pointer
    filters: int
    slots: int


@inline
def _row(terms: _Terms, table: int, filter_index: int) -> Pointer:
    return terms.values + (table * terms.filters + filter_index) * terms.slots


@inline
def _placements(terms: _Terms, part: int) -> Pointer:
    return reinterpret(_row(terms, _PLACEMENTS, 2 * part), np.int32)


@inline
def _needs_maps(thresholds: Pointer) -> bool:
    needed = False
    for rule in range(SEMI_POSITIVE, DEFORMATION):
        needed |= thresholds[rule] > -np.inf
    return needed


@routine
def _prune(
    alive: SurvivorLists,
    geometry: Geometry,
    first_rule: int,
    thresholds: Pointer,
    counts: Pointer,
    violations: Pointer,
) -> None:
    for rule in range(first_rule, DEFORMATION):
        if thresholds[rule] > -np.inf:
            counts[rule] = apply_rule(alive, geometry, rule, thresholds[rule], violations)


@routine
def _projected_stage(
    planes: Pointer,
    levels: Pointer,
    alive: SurvivorLists,
    parts: ProjectedParts,
    part: int,
    lowest: float,
    canvas: Canvas,
    terms: _Terms,
    tracing: bool,
) -> None:
    first = 0
    for scale in range(alive.scales):
        layout, count, written = (
            score_map_of(alive, scale),
            alive.starts[scale + 1] - first,
            alive.starts[scale],
        )
        if count:
            level = projected_grid(planes, levels + layout.part_level * LEVEL_WIDTH)
            survivors, kept = survivor_at(alive, first), survivor_at(alive, written)
            noted = _row(terms, _PROJECTED, 1 + part)
            written += add_projected_part(
                level, layout, parts, part, lowest, canvas, survivors, count, kept, noted
            )
            if tracing:
                note_costs(layout, parts, part, canvas, kept, count, _row(terms, _COSTS, 1 + part))
        alive.starts[scale + 1], first = written, first + count


@routine
def _full_stage(
    features: Pointer,
    levels: Pointer,
    alive: SurvivorLists,
    filters: FullFilters,
    part: int,
    canvas: Canvas,
    terms: _Terms,
) -> None:
    """Put a full filter's term in place of the projected one. Part -1 is the root."""
    rough, exact = _row(terms, _PROJECTED, 1 + part), _row(terms, _FULL, 1 + part)
    for scale in range(alive.scales):
        layout, first = score_map_of(alive, scale), alive.starts[scale]
        survivors, count = survivor_at(alive, first), alive.starts[scale + 1] - first
        if part < 0:
            level = feature_grid(features, levels + layout.root_level * LEVEL_WIDTH)
            score_full_roots(level, filters, survivors, count, exact)
        elif count:
            level = feature_grid(features, levels + layout.part_level * LEVEL_WIDTH)
            place_full_part(
                level, filters, part, canvas, survivors, count, exact, _placements(terms, part)
            )
    for index in range(alive.starts[alive.scales]):
        survivor = survivor_at(alive, index)
        set_score(survivor, score_of(survivor) + (exact[survivor[SLOT]] - rough[survivor[SLOT]]))


@routine
def _assign_slots(alive: SurvivorLists, offsets: Pointer, root_terms: Pointer) -> None:
    for scale in range(alive.scales):
        layout = score_map_of(alive, scale)
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor = survivor_at(alive, index)
            score = alive.maps[map_index(layout, survivor[ROW], survivor[COLUMN])]
            set_score(survivor, score)
            survivor[SLOT], root_terms[index] = index, score - offsets[scale]


@routine
def _report(
    alive: SurvivorLists,
    filters: _StageFilters,
    offsets: Pointer,
    terms: _Terms,
    threshold: float,
    records: Pointer,
) -> int:
    found, parts, order = 0, len(filters.order), address(filters.order)
    for scale in range(alive.scales):
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor = survivor_at(alive, index)
            slot = survivor[SLOT]
            score = offsets[scale] + _row(terms, _FULL, 0)[slot]
            for stage in range(parts):
                score += _row(terms, _FULL, 1 + order[stage])[slot]
            if score > threshold:
                place = (
                    scale,
                    survivor[ROW],
                    survivor[COLUMN],
                    filters.component,
                )
                placed = begin_record(
                    records + found * record_width(filters.most_parts),
                    filters.most_parts,
                    place,
                    score,
                )
                for entry in range(2 * parts):
                    placed[entry] = _placements(terms, entry // 2)[2 * slot + entry % 2]
                found += 1
    return found


@kernel
def _run(
    pyramid: tuple[np.ndarray, np.ndarray, np.ndarray],
    layouts: np.ndarray,
    offsets: np.ndarray,
    filters: _StageFilters,
    thresholds: np.ndarray,
    threshold: float,
    tracing: bool,
    buffers: _Buffers,
    counts: np.ndarray,
) -> int:
    """Returns the number of records. When tracing, the buffers come with the survivors listed."""
    features, planes, levels = address(pyramid[0]), address(pyramid[1]), address(pyramid[2])
    alive = SurvivorLists(
        address(layouts),
        len(layouts),
        address(buffers.starts),
        address(buffers.survivors),
        address(buffers.maps),
    )
    canvas = Canvas(address(buffers.responses), address(buffers.flags))
    limits, counted, parts = address(thresholds), address(counts), len(filters.order)
    violations = address(buffers.violations)
    fill(canvas.flags, len(buffers.flags), 0)

    for scale in range(alive.scales):
        layout = score_map_of(alive, scale)
        if layout.top < layout.bottom and (
            not tracing or alive.starts[scale] < alive.starts[scale + 1]
        ):
            level = projected_grid(planes, levels + layout.root_level * LEVEL_WIDTH)
            score_roots(
                level,
                layout,
                filters.root,
                address(offsets)[scale],
                alive.maps,
                address(buffers.sums),
            )
    if not tracing:
        counted[_ENTERED] = enlist(alive, limits, counted)
        _prune(alive, filters.geometry, PYRAMID_1, limits, counted, violations)
    terms = _Terms(address(buffers.terms), 1 + parts, alive.starts[alive.scales])
    _assign_slots(alive, address(offsets), _row(terms, _PROJECTED, 0))

    maps_are_blank = False
    for stage in range(1, 2 * parts + 2):
        lowest, limits, counted = limits[DEFORMATION], limits + _RULES, counted + (_RULES + 1)
        counted[_ENTERED] = alive.starts[alive.scales]
        part = address(filters.order)[(stage - 1) % (parts + 1)] if stage != parts + 1 else -1
        if stage <= parts:
            _projected_stage(
                planes, levels, alive, filters.projected, part, lowest, canvas, terms, tracing
            )
        else:
            _full_stage(features, levels, alive, filters.full, part, canvas, terms)
        scored = alive.starts[alive.scales]
        counted[DEFORMATION] = counted[_ENTERED] - scored
        if stage == 2 * parts + 1 or not scored:
            break
        published = scored if _needs_maps(limits) else 0
        if published:
            if not maps_are_blank:
                fill(alive.maps, len(buffers.maps), np.nan)
                maps_are_blank = True
            publish(alive, address(buffers.places))
        _prune(alive, filters.geometry, HYPOTHESIS, limits, counted, violations)
        for index in range(published):
            alive.maps[address(buffers.places)[index]] = np.nan

    found = _report(alive, filters, address(offsets), terms, threshold, address(buffers.records))
    counted[HYPOTHESIS] = alive.starts[alive.scales] - found
    return found


def _arrange(model: Model, index: int) -> _StageFilters:
    assert model.cascade is not None
    component, cascade = model.components[index], model.cascade.components[index]
    quantized = quantize_parts(component.parts, model.cascade.basis)
    return _StageFilters(
        arrange_root(quantize_root(cascade)),
        arrange_projected(quantized, component.deformations, component.anchors),
        arrange_full(component, model.padding, model.cascade.max_displacement),
        Geometry(component.window, scale_ratios(model), competing_span(model)),
        aligned(cascade.order, np.int64),
        index,
        model.most_parts,
    )


class _ScanLayout(NamedTuple):
    """The tables of `ScoreMap`, the size of each of the `_Buffers`, and the components to try."""

    maps: np.ndarray
    sizes: tuple[int, ...]
    tried: list[int]


class TunedCascadeSearch:
    def __init__(self, model: Model, search: str) -> None:
        assert model.cascade is not None
        self._model, self._most_parts = model, model.most_parts
        self.basis = arrange_basis(model.cascade.basis)
        self._filters = [_arrange(model, index) for index in range(len(model.components))]
        self._thresholds = [
            aligned(c.threshold_table(search), np.float32) for c in model.cascade.components
        ]
        self._heights, self._widths = np.array([c.window for c in model.components]).T
        rules = [Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE]
        looks_around = (np.isfinite(table[:, rules]).any(axis=1) for table in self._thresholds)
        self.neighborhood_stages = max(int(stages.sum()) for stages in looks_around)
        self._nothing = Candidates.join(model, []), Survivors.none(2 * model.most_parts + 2)
        self._known: WeakKeyDictionary[Scan, _ScanLayout] = WeakKeyDictionary()

    def __call__(
        self, pyramid: PackedPyramid, scan: Scan, threshold: float
    ) -> tuple[Candidates, Survivors]:
        if not len(scan.steps):
            return self._nothing
        arrays = pyramid.features, pyramid.projected(self.basis), pyramid.table
        if (known := self._known.get(scan)) is None:
            known = self._known[scan] = self._lay_out(pyramid, scan)
        layouts, sizes, tried = known
        counts = np.zeros((len(layouts), 2 * self._most_parts + 2, _RULES + 1), np.int64)

        def search(index: int) -> np.ndarray:
            own = Lease(pyramid.scratch)
            buffers = _buffers(own, sizes)
            found = _run(
                arrays,
                layouts[index],
                scan.offsets[index],
                self._filters[index],
                self._thresholds[index],
                np.float32(threshold),
                False,
                buffers,
                counts[index],
            )
            return buffers.records[: found * record_width(self._most_parts)].copy()

        candidates = to_candidates(map_all(search, tried, pyramid.threads), self._most_parts, scan)
        total = counts.sum(axis=0)
        return candidates, Survivors(total[:, _ENTERED], total[:, :_RULES])

    def trace(
        self, pyramid: PackedPyramid, scan: Scan, component: int, hypotheses: Hypotheses
    ) -> Trace:
        (layouts, sizes, _), own = self._lay_out(pyramid, scan), Lease(pyramid.scratch)
        buffers, slots = _buffers(own, sizes), len(hypotheses.scales)
        buffers.starts[:] = np.searchsorted(hypotheses.scales, np.arange(len(buffers.starts)))
        survivors = buffers.survivors.reshape(-1, SURVIVOR)[:slots]
        survivors[:, ROW], survivors[:, COLUMN] = hypotheses.rows, hypotheses.columns
        thresholds, filters = self._thresholds[component], self._filters[component]
        _run(
            (pyramid.features, pyramid.projected(self.basis), pyramid.table),
            layouts[component],
            np.zeros_like(scan.offsets[component]),
            filters,
            np.full_like(thresholds, -np.inf),
            np.float32(np.inf),
            True,
            buffers,
            np.zeros((len(thresholds) + 1, _RULES + 1), np.int64),
        )
        tables = buffers.terms[: _PLACEMENTS * (1 + len(filters.order)) * slots]
        by_slot = tables.reshape(_PLACEMENTS, -1, slots).transpose(2, 0, 1)
        return Trace(by_slot[:, :_COSTS].copy(), by_slot[:, _COSTS, 1:].copy())

    def _lay_out(self, pyramid: PackedPyramid, scan: Scan) -> _ScanLayout:
        """Buffers hold every hypothesis, but pages that no survivor gets to stay untouched."""
        layouts, map_size = lay_out_maps(scan, pyramid.table, self._widths)
        sides = scan.bounds[..., 1::2] - scan.bounds[..., 0::2]
        by_component = sides.prod(axis=2).sum(axis=1)
        hypotheses = int(by_component.max())
        rows, columns = sides.max(axis=(0, 1), initial=0).tolist()
        tallest, widest = pyramid.table[:, :2].max(axis=0, initial=0).tolist()
        placements = math.prod(canvas_shape(tallest, widest, self._model.padding))
        responses, flags = canvas_sizes(rows, columns)
        sizes = (
            len(scan.steps) + 1,
            hypotheses * SURVIVOR,
            map_size,
            hypotheses,
            rows * columns,
            root_scratch_size(
                rows + int(self._heights.max()), int(layouts[..., -1].max(initial=0))
            ),
            max(responses, placements),
            max(flags, placements),
            hypotheses * _TERM_TABLES * (1 + self._most_parts),
            hypotheses * record_width(self._most_parts),
        )
        return _ScanLayout(layouts, sizes, np.flatnonzero(by_component).tolist())


_BUFFER_TYPES = (
    np.int64,
    np.int32,
    np.float32,
    np.int32,
    np.int32,
    np.int16,
    np.float32,
    np.int8,
    np.float32,
    np.int32,
)


def _buffers(lease: Lease, sizes: tuple[int, ...]) -> _Buffers:
    return _Buffers(*map(lease.get, _Buffers._fields, sizes, _BUFFER_TYPES))
