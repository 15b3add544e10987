"""The cascade of Yan et al. 2014 (Algorithm 2), and of Vu et al.

The searches differ only in which rules have a threshold at which stage.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.candidates import Survivors, Trace
from lowrank_dpm.engine.cascade.quantized import PROJECTED_DISPLACEMENT
from lowrank_dpm.engine.cascade.rules import (
    PRUNED,
    Neighbors,
    Square,
    scale_ratios,
    squares,
    statistic,
)
from lowrank_dpm.engine.cascade.stages import (
    KINDS,
    CascadeFilters,
    Layout,
    RootShape,
    StageTerms,
    all_planes,
    low_rank_roots,
)
from lowrank_dpm.engine.compiled import CompiledSearch, Kept, PlacedFilters, Tried, one_of
from lowrank_dpm.engine.filtering import overlapping_corners
from lowrank_dpm.engine.geometry import (
    Hypotheses,
    Maps,
    Scan,
    cover,
    largest_displacement,
    padded,
    take,
)
from lowrank_dpm.engine.parts import Parts, allowed_placements
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Listed, Runner
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.support.arrays import Array

_USUAL_RULES = Rule.HYPOTHESIS, Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE
"""Every search is compiled with these, so that all but flex3d share a program."""
_RATIOS = 41
"""Their table is filled up to this length, so that its shape is the same for most models."""
_TRACED_AT_ONCE = 4096

Rules = tuple[tuple[Rule, tuple[Square, ...]], ...]
"""The rules that a search may apply after a stage, and the neighbours that each looks at."""


class Schedule(NamedTuple):
    """By component and stage, as `Runner.place_control` keeps them.

    Attributes:
        kinds: An index into `KINDS`; -1 past a component's last stage.
        filters: 0 for the root, and 1 + its index for a part.
        thresholds: By `Rule`, minus infinity where one is not applied. That of deformation is the
            one which the stage before has set for this one.
    """

    kinds: Any
    filters: Any
    thresholds: Any


class Alive(NamedTuple):
    """The hypotheses that have not been pruned.

    Attributes:
        numbers: In the component's grids.
        scores: So far.
        terms: (n, 1 + parts), the latest term of each filter.
        places: (n, parts), of each full part in the square around its anchor.
    """

    numbers: Array
    at: Hypotheses
    scores: Array
    terms: Array
    places: Array


def _search(
    runner: Runner,
    cells: Array,
    planes: Array,
    filters: CascadeFilters,
    layout: Layout,
    schedule: Schedule,
    ratios: Array,
    threshold: Array,
    rules: Rules,
    room: int,
    capacity: int,
    limit: int,
) -> tuple[Listed[Kept], Array]:
    """Algorithm 2, for each component in turn. Its line 19, NMS, follows the search.

    The counts are, for each stage, how many entered it and how many each test of it left.
    """
    roots = low_rank_roots(runner, planes, filters, layout, capacity)
    components, parts = filters.components.scales.shape

    def search_component(component: Any, kept: Listed[Kept]) -> tuple[Listed[Kept], Array]:
        tried, own = one_of((layout.tried, filters.components), component)
        terms = StageTerms(runner, cells, planes, roots, layout, component, own, limit)
        neighbors = Neighbors(tried.grids, own.window, ratios)

        def run_stage(stage: Any, alive: Listed[Alive]) -> tuple[Listed[Alive], list]:
            kind, index, thresholds = (table[component][stage] for table in schedule)
            zeta, counts = thresholds[Rule.DEFORMATION], [alive.size]
            # Line 1 for the root; lines 9 to 15 and equation 12 for a part.
            for name, cost in terms.costs.items():
                add = partial(_with_term, terms, name, index, zeta)
                alive = runner.map(add, alive, cost, when=kind == KINDS.index(name))
            alive = runner.filter(lambda each: each.scores > PRUNED, alive, 1, when=zeta > PRUNED)
            counts.append(alive.size)

            # Lines 4 to 7, and Vu's steps 1 and 2. All read the scores from before any pruned.
            is_read = sum(thresholds[rule] > PRUNED for rule, around in rules if around) > 0
            scores = runner.spread(
                lambda each: (each.numbers, each.scores), alive, capacity, is_read
            )
            for rule, around in rules:
                passes = partial(_passes, rule, around, thresholds[rule], neighbors, scores)
                cost = 1 + 4 * sum((2 * radius + 1) ** 2 for _, radius in around)
                alive = runner.filter(passes, alive, cost, when=thresholds[rule] > PRUNED)
                counts.append(alive.size)
            return alive, counts

        alive = runner.listed(partial(_unscored, runner, tried, parts), tried.size, capacity, 256)
        alive, counts = runner.repeat(run_stage, 2 + 2 * parts, alive)
        alive = runner.filter(lambda each: _exact(runner, tried, each) > threshold, alive, 1)
        return runner.extend(kept, partial(_as_kept, terms, tried), alive, 1), counts

    return runner.repeat(search_component, components, Kept.none(cells, room, parts))


def _unscored(runner: Runner, tried: Tried, parts: int, numbers: Array) -> Alive:
    xp, count, (at, offsets) = runner.xp, numbers.shape[0], tried.hypotheses(numbers)
    terms = xp.zeros((count, 1 + parts), dtype=xp.float32)
    return Alive(numbers, at, offsets, terms, xp.zeros((count, parts), dtype=xp.int16))


def _with_term(terms: StageTerms, name: str, index: Any, zeta: Any, alive: Alive) -> Alive:
    """A filter's term takes the place of any earlier one."""
    xp = terms.runner.xp
    values, places = getattr(terms, name)(alive.at, index - 1, alive.scores - zeta)
    is_own = xp.arange(alive.terms.shape[1]) == index
    alive = alive._replace(
        scores=alive.scores + (values - alive.terms[:, index]),
        terms=xp.where(is_own, values[:, None], alive.terms),
    )
    if name != "full_part":
        return alive
    places = xp.astype(places, xp.int16)[:, None]
    return alive._replace(places=xp.where(is_own[1:], places, alive.places))


def _passes(
    rule: Rule,
    around: tuple[Square, ...],
    lowest: Any,
    neighbors: Neighbors,
    scores: Array,
    alive: Alive,
) -> Array:
    xp, numbers = array_namespace(scores), (neighbors.square(alive.at, *each) for each in around)
    in_squares = [xp.where(each >= 0, take(scores, each), PRUNED) for each in numbers]
    return statistic(rule, alive.scores, in_squares) >= lowest


def _exact(runner: Runner, tried: Tried, alive: Alive) -> Array:
    """The exact terms are summed afresh, so that the score has none of the others' rounding."""
    return sum(runner.xp.unstack(alive.terms, axis=1), take(tried.offsets, alive.at.scales))


def _as_kept(terms: StageTerms, tried: Tried, alive: Alive) -> Kept:
    limit, places = terms.limit, terms.runner.xp.astype(alive.places, alive.at.rows.dtype)
    moves = places // (2 * limit + 1) - limit, places % (2 * limit + 1) - limit
    placements = terms.filters.parts.placements(alive.at, *moves)
    return Kept.of(terms.component, alive.at, _exact(terms.runner, tried, alive), placements)


def _trace(
    runner: Runner,
    cells: Array,
    planes: Array,
    filters: CascadeFilters,
    layout: Layout,
    roots: Array,
    component: Array,
    index: Array,
    traced: Hypotheses,
    count: Array,
    name: str,
    limit: int,
) -> tuple[Array, Array]:
    """One stage's term, with any placement allowed."""
    own, maps = one_of(filters.components, component), Maps(roots, layout.corners)
    terms = StageTerms(runner, cells, planes, maps, layout, component, own, limit)

    def compute(numbers: Array) -> tuple[Array, Array]:
        at = Hypotheses(*(take(each, numbers) for each in traced))
        values, places = getattr(terms, name)(
            at, index, runner.xp.full(numbers.shape, np.inf, dtype=runner.xp.float32)
        )
        return values, numbers if places is None else places

    return runner.fill(compute, count, _TRACED_AT_ONCE, terms.costs[name])


class CascadeSearch(CompiledSearch):
    def __init__(
        self, runner: Runner, model: Model, name: str, shape: RootShape, placed: PlacedFilters
    ) -> None:
        super().__init__(runner, model, placed)
        assert model.cascade is not None
        self._cascade, self._shape = model.cascade, shape
        grid = len(model.components), 2 + 2 * model.most_parts
        kinds, filters = np.full(grid, -1), np.zeros(grid, np.int64)
        thresholds = np.full((*grid, len(Rule)), PRUNED, np.float32)
        for index, own in enumerate(model.cascade.components):
            count = len(own.stages)
            kinds[index, :count] = [KINDS.index(stage.name) for stage in own.stages]
            filters[index, :count] = [0 if s.part is None else 1 + s.part for s in own.stages]
            thresholds[index, : count - 1] = own.threshold_table(name)
        earlier = np.roll(thresholds[..., Rule.DEFORMATION], 1, axis=1)
        is_projected = kinds == KINDS.index("projected_part")
        thresholds[..., Rule.DEFORMATION] = np.where(is_projected, earlier, PRUNED)
        self._schedule = Schedule(kinds, filters, thresholds)
        applied = (thresholds > PRUNED).any(axis=(0, 1))
        self._rules = tuple(
            (rule, squares(rule, model))
            for rule in Rule
            if rule in _USUAL_RULES or (applied[rule] and rule is not Rule.DEFORMATION)
        )

    def _make_filters(self) -> CascadeFilters:
        return CascadeFilters.of(self._model, self._shape)

    @cached_property
    def _control(self) -> tuple[Schedule, Array]:
        schedule = Schedule(*map(self._runner.place_control, self._schedule))
        ratios = scale_ratios(self._model)
        return schedule, self._runner.place(np.pad(ratios, max(_RATIOS - len(ratios), 0) // 2))

    def _lay_out(self, pyramid: FlatPyramid, scan: Scan) -> tuple[Layout, dict[str, Any]]:
        model, tried = self._model, Tried.of(scan)
        coarse, fine = (
            pyramid.cells.select(at).grids for at in (scan.root_levels, scan.part_levels)
        )
        corners = overlapping_corners(coarse, cover(scan.bounds), self._shape[:2])
        farthest = min(self._cascade.max_displacement, largest_displacement(model))
        allowed, limit = allowed_placements(model, pyramid, scan, farthest)
        capacity = self._capacity(pyramid, corners.end, *tried.size.tolist())
        return Layout(coarse, fine, corners, allowed, tried), {"capacity": capacity, "limit": limit}

    def _features(self, pyramid: FlatPyramid) -> tuple[Array, Array]:
        cells, grids = pyramid.cells

        def project() -> Array:
            count = self._runner.place(np.int64(grids.end))
            return self._runner.run(all_planes, cells, self._filters.basis, count)

        return cells, pyramid.planes(self._cascade.basis, project)

    def _start(self, pyramid: FlatPyramid, scan: Scan, threshold: Array) -> Callable[..., Any]:
        layout, sizes = self._layout(pyramid, scan)
        arguments = *self._features(pyramid), self._filters, layout, *self._control, threshold
        return partial(self._runner.run, _search, *arguments, rules=self._rules, **sizes)

    def _survivors(self, counts: np.ndarray | None, found: np.ndarray) -> Survivors:
        total = Survivors.none(self._schedule.kinds.shape[1])
        tests = [Rule.DEFORMATION, *(rule for rule, _ in self._rules)]
        for index, own in enumerate(() if counts is None else counts):
            stages = len(self._cascade.components[index].stages)
            total.entered[:stages] += own[:stages, 0]
            total.pruned[:, tests] -= np.diff(own)
            total.pruned[stages - 1, Rule.HYPOTHESIS] += own[-1, -1] - np.sum(found == index)
        return total

    def trace(self, pyramid: FlatPyramid, scan: Scan, component: int, at: Hypotheses) -> Trace:
        runner, (layout, sizes) = self._runner, self._layout(pyramid, scan)
        cells, planes = self._features(pyramid)
        roots = runner.run(
            low_rank_roots, planes, self._filters, layout, capacity=sizes["capacity"]
        )
        tables = cells, planes, self._filters, layout, roots.values, component
        stages, count = self._cascade.components[component].stages, len(at.rows)
        shifts = Parts.of(self._model, component, PROJECTED_DISPLACEMENT).costs
        terms = np.empty((count, 2, len(stages) // 2), np.float32)
        costs = np.empty((count, len(shifts)), np.float32)
        for start in range(0, count, _TRACED_AT_ONCE):
            rows = slice(start, start + _TRACED_AT_ONCE)
            size, chunk = len(costs[rows]), (padded(each[rows], _TRACED_AT_ONCE) for each in at)
            run = partial(runner.run, _trace, *tables, limit=sizes["limit"])
            traced = runner.place(Hypotheses(*chunk)), size
            started = tuple(run(stage.part or 0, *traced, name=stage.name) for stage in stages)
            for stage, (values, places) in zip(stages, runner.fetch(started), strict=True):
                index = 0 if stage.part is None else 1 + stage.part
                terms[rows, int(stage.name.startswith("full")), index] = values[:size]
                if stage.name == "projected_part":
                    costs[rows, index - 1] = np.add.outer(*shifts[index - 1]).take(places[:size])
        return Trace(terms, costs)
