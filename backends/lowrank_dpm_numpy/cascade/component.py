"""The cascade of one component, stage after stage over all its scales, once its root is scored."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import competing_span, quantize_parts, quantize_root, scale_ratios
from lowrank_dpm.model import Model, Rule
from lowrank_dpm_numpy.cascade.full_stage import (
    FullFilters,
    arrange_full,
    place_full_part,
    score_full_roots,
)
from lowrank_dpm_numpy.cascade.projected_stage import (
    Canvas,
    ProjectedParts,
    add_projected_part,
    arrange_projected,
    note_costs,
)
from lowrank_dpm_numpy.cascade.pruning import (
    DEFORMATION,
    HYPOTHESIS,
    PYRAMID_1,
    SCALE,
    SEMI_NEGATIVE,
    SEMI_POSITIVE,
    Geometry,
    apply_rule,
    enlist,
    publish,
)
from lowrank_dpm_numpy.cascade.root_stage import (
    RootFilter,
    arrange_root,
)
from lowrank_dpm_numpy.cascade.survivors import (
    COLUMN,
    ROW,
    SLOT,
    SurvivorLists,
    blank_maps,
    map_index,
    score_of,
    set_score,
    survivor_at,
)
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import address, fetch_and_add, reinterpret
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Single
from lowrank_dpm_numpy.features.layout import (
    Levels,
    projected_grid,
)
from lowrank_dpm_numpy.memory import aligned
from lowrank_dpm_numpy.search.records import begin_record, record_width

_RULES = len(Rule)
ENTERED = _RULES
"""A stage's counts are those pruned by each rule, and then those that entered."""

_PROJECTED, _FULL, COSTS, PLACEMENTS = range(4)
TERM_TABLES = 5
"""Tables (1 + parts, slots) of what each filter gave each survivor. Placements take two."""


class StageFilters(NamedTuple):
    root: RootFilter
    projected: ProjectedParts
    full: FullFilters
    geometry: Geometry
    order: np.ndarray
    thresholds: np.ndarray


def arrange_stages(model: Model, index: int) -> StageFilters:
    """With thresholds that prune nothing."""
    assert model.cascade is not None
    component, cascade = model.components[index], model.cascade.components[index]
    quantized = quantize_parts(component.parts, model.cascade.basis)
    return StageFilters(
        arrange_root(quantize_root(cascade)),
        arrange_projected(quantized, component.deformations, component.anchors),
        arrange_full(component, model.padding, model.cascade.max_displacement),
        Geometry(component.window, scale_ratios(model), competing_span(model)),
        aligned(cascade.order, np.int64),
        aligned(np.full((len(cascade.stages) - 1, _RULES), -np.inf), np.float32),
    )


class Scratch(NamedTuple):
    canvas: Canvas
    places: Pointer
    violations: Pointer
    terms: Pointer


class Report(NamedTuple):
    """Where the hypotheses over a threshold go, as records of a component that has this number."""

    threshold: float
    component: int
    most_parts: int
    records: Pointer


class _Terms(NamedTuple):
    values: Pointer
    filters: int
    slots: int


@inline
def _row(terms: _Terms, table: int, filter_index: int) -> Pointer:
    return terms.values + (table * terms.filters + filter_index) * terms.slots


@inline
def _placements(terms: _Terms, part: int) -> Pointer:
    return reinterpret(_row(terms, PLACEMENTS, 2 * part), np.int32)


@inline
def _applies(thresholds: Pointer, first_rule: int, end: int) -> bool:
    applies = False
    for rule in range(first_rule, end):
        applies |= thresholds[rule] > -np.inf
    return applies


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
            pruned = apply_rule(alive, geometry, rule, thresholds[rule], violations)
            fetch_and_add(counts + rule, pruned)


@routine
def _projected_stage(
    levels: Levels,
    alive: SurvivorLists,
    parts: ProjectedParts,
    part: int,
    limits: tuple[Single, Single],
    canvas: Canvas,
    terms: _Terms,
    tracing: bool,
) -> int:
    """Counts those who can afford a placement."""
    first = placed = 0
    for scale in range(alive.scales):
        layout, count, written = (
            alive.layouts[scale],
            alive.starts[scale + 1] - first,
            alive.starts[scale],
        )
        if count:
            level = projected_grid(levels.planes, levels.table[layout.part_level])
            survivors, kept = survivor_at(alive, first), survivor_at(alive, written)
            noted = _row(terms, _PROJECTED, 1 + part)
            counts = add_projected_part(
                level, layout, parts, part, limits, canvas, survivors, count, kept, noted
            )
            placed, written = placed + counts[0], written + counts[1]
            if tracing:
                note_costs(layout, parts, part, canvas, kept, count, _row(terms, COSTS, 1 + part))
        alive.starts[scale + 1], first = written, first + count
    return placed


@routine
def _full_stage(
    levels: Levels,
    alive: SurvivorLists,
    filters: FullFilters,
    part: int,
    least: Single,
    canvas: Canvas,
    terms: _Terms,
) -> None:
    """Put a full filter's term in place of the projected one. Part -1 is the root."""
    rough, exact = _row(terms, _PROJECTED, 1 + part), _row(terms, _FULL, 1 + part)
    for index in range(alive.starts[alive.scales]):
        survivor = survivor_at(alive, index)
        exact[survivor[SLOT]] = least - score_of(survivor) + rough[survivor[SLOT]]
    for scale in range(alive.scales):
        layout, first = alive.layouts[scale], alive.starts[scale]
        survivors, count = survivor_at(alive, first), alive.starts[scale + 1] - first
        if part < 0:
            score_full_roots(
                levels, levels.table[layout.root_level], filters, survivors, count, exact
            )
        elif count:
            place_full_part(
                levels,
                levels.table[layout.part_level],
                filters,
                part,
                canvas,
                survivors,
                count,
                exact,
                _placements(terms, part),
            )
    for index in range(alive.starts[alive.scales]):
        survivor = survivor_at(alive, index)
        set_score(survivor, score_of(survivor) + (exact[survivor[SLOT]] - rough[survivor[SLOT]]))


@inline
def _take_listed(alive: SurvivorLists, listed: Pointer) -> int:
    alive.starts[0] = 0
    for scale in range(alive.scales):
        layout = alive.layouts[scale]
        alive.starts[scale + 1] = alive.starts[scale] + layout.listed
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor, row, column = (
                survivor_at(alive, index),
                listed[2 * index],
                listed[2 * index + 1],
            )
            survivor[ROW], survivor[COLUMN] = row, column
            set_score(survivor, alive.maps[map_index(layout, row, column)])
    return alive.starts[alive.scales]


@inline
def _assign_slots(alive: SurvivorLists, root_terms: Pointer) -> None:
    for scale in range(alive.scales):
        offset = np.float32(alive.layouts[scale].offset)
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor = survivor_at(alive, index)
            survivor[SLOT], root_terms[index] = index, score_of(survivor) - offset


@routine
def _report(alive: SurvivorLists, order: Pointer, terms: _Terms, to: Report) -> int:
    found, parts = 0, terms.filters - 1
    for scale in range(alive.scales):
        layout = alive.layouts[scale]
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor = survivor_at(alive, index)
            slot = survivor[SLOT]
            score = np.float32(layout.offset) + _row(terms, _FULL, 0)[slot]
            for stage in range(parts):
                score += _row(terms, _FULL, 1 + order[stage])[slot]
            if score > to.threshold:
                place = layout.step, survivor[ROW], survivor[COLUMN], to.component
                record = to.records + found * record_width(to.most_parts)
                placed = begin_record(record, to.most_parts, place, score)
                for entry in range(2 * parts):
                    placed[entry] = _placements(terms, entry // 2)[2 * slot + entry % 2]
                found += 1
    return found


@routine
def run_stages(
    levels: Levels,
    alive: SurvivorLists,
    listed: tuple[Pointer, bool],
    filters: StageFilters,
    scratch: Scratch,
    tracing: bool,
    counted: Pointer,
    report: Report,
) -> int:
    """Try all hypotheses, or if it says so those in `listed`. Returns the number of records.

    Other threads may add to the same counts.
    """
    limits, parts, order = address(filters.thresholds), len(filters.order), address(filters.order)
    if listed[1]:
        entered, first_rule = _take_listed(alive, listed[0]), HYPOTHESIS
    else:
        entered, first_rule = enlist(alive, limits, counted), PYRAMID_1
    fetch_and_add(counted + ENTERED, entered)
    _prune(alive, filters.geometry, first_rule, limits, counted, scratch.violations)
    terms = _Terms(scratch.terms, 1 + parts, alive.starts[alive.scales])
    _assign_slots(alive, _row(terms, _PROJECTED, 0))

    maps_are_blank = False
    for stage in range(1, 2 * parts + 2):
        lowest, limits, counted = limits[DEFORMATION], limits + _RULES, counted + (_RULES + 1)
        entered = alive.starts[alive.scales]
        fetch_and_add(counted + ENTERED, entered)
        part = order[(stage - 1) % (parts + 1)] if stage != parts + 1 else -1
        is_last = stage == 2 * parts + 1
        looks_around = not is_last and _applies(limits, SEMI_POSITIVE, DEFORMATION)
        least = np.float32(-np.inf) if is_last else limits[HYPOTHESIS]
        # Only the rules that look for the worst neighbour read the scores of those that go.
        if looks_around and _applies(limits, SEMI_NEGATIVE, SCALE):
            least = np.float32(-np.inf)
        scored = entered
        if stage <= parts:
            scored = _projected_stage(
                levels,
                alive,
                filters.projected,
                part,
                (lowest, least),
                scratch.canvas,
                terms,
                tracing,
            )
        else:
            _full_stage(levels, alive, filters.full, part, least, scratch.canvas, terms)
        left = alive.starts[alive.scales]
        fetch_and_add(counted + DEFORMATION, entered - scored)
        fetch_and_add(counted + HYPOTHESIS, scored - left)
        if is_last or not left:
            break
        published = left if looks_around else 0
        if published:
            if not maps_are_blank:
                blank_maps(alive)
                maps_are_blank = True
            publish(alive, scratch.places)
        first_rule = SEMI_POSITIVE if stage <= parts and least > -np.inf else HYPOTHESIS
        _prune(alive, filters.geometry, first_rule, limits, counted, scratch.violations)
        for index in range(published):
            alive.maps[scratch.places[index]] = np.nan

    found = _report(alive, order, terms, report)
    fetch_and_add(counted + HYPOTHESIS, alive.starts[alive.scales] - found)
    return found
