"""The three cascades as one program: a loop over stages, each a loop over the living hypotheses.

All components advance together. With s slots for parts there are 2s + 2 stages, and a component
with fewer parts passes through those of its empty slots untouched. The list of the living has room
for every hypothesis, so it cannot overflow.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.arrays import Array
from lowrank_dpm.detections import Survivors
from lowrank_dpm.model import CASCADES, Model, Rule
from lowrank_dpm.search.cascade import Trace
from lowrank_dpm.search.hits import Hits, Hypotheses, join_hits
from lowrank_dpm.search.scan import Scan
from lowrank_dpm_jax.deformation import Parts
from lowrank_dpm_jax.grids import padded, take
from lowrank_dpm_jax.hits import Candidates, append, as_float32, candidates, fetch_hits
from lowrank_dpm_jax.layout import Roots, ScanLayout, ScanLayouts
from lowrank_dpm_jax.pyramid import AtlasPyramid
from lowrank_dpm_jax.rules import DEAD, Neighborhoods
from lowrank_dpm_jax.runtime import Runtime
from lowrank_dpm_jax.stages import (
    PROJECTED_PLACEMENTS,
    DenseFilters,
    SparseFilters,
    Stages,
    arrange_stages,
)

PASSED = len(Rule)
"""The outcome of a stage that no rule pruned; every other outcome is the rule that did."""
_IDLE = PASSED + 1
TRACE_BATCH = 4096
_PRUNING_COST = 128


class _State(NamedTuple):
    """The cascade before a stage.

    Attributes:
        stage: Its index.
        living: The numbers of the hypotheses that enter it.
        count: How many do.
        scores: By number; the entries of those just pruned are not yet `DEAD`.
        terms: (1 + slots, numbers), the latest term of the root and of each part.
        shifts: (1 + slots, numbers, 2), where the full parts lie from their rests.
        outcomes: (stages, components, outcomes), how often each occurred.
    """

    stage: Array
    living: Array
    count: Array
    scores: Array
    terms: Array
    shifts: Array
    outcomes: Array


def _new_terms(stages: Stages, thresholds: Array, state: _State) -> tuple[Array, Array]:
    """The stage's term and shift for each place in the list of the living."""
    layout, stage = stages.layout, state.stage
    is_full, index = divmod(stage, stages.slots + 1)
    slot = index - 1

    def projected_part(at: Roots, numbers: Array) -> tuple[Array, Array]:
        limit = take(thresholds[stage - 1, :, Rule.DEFORMATION], at.components)
        return stages.projected_part(at, slot, take(state.scores, numbers) - limit)[0], 0

    def for_living(score: Callable[..., tuple[Array, Array]], cost: int) -> tuple[Array, Array]:
        def compute(places: Array) -> tuple[Array, Array]:
            numbers = take(state.living, places)
            at, _ = layout.decode(numbers)
            term, shift = score(at, numbers)
            used = (slot < 0) | take(stages.filters.parts.present[:, slot], at.components)
            return jnp.where(used, term, 0), jnp.broadcast_to(jnp.int8(shift), (len(term), 2))

        return layout.hypotheses.fill(compute, cost, (0, state.count))

    kinds = [
        (lambda at, _: (stages.low_rank_root(at), 0), 16),
        (projected_part, 2 * PROJECTED_PLACEMENTS),
        (lambda at, _: (stages.full_root(at), 0), stages.full_root_cost),
        (lambda at, _: stages.full_part(at, slot), stages.full_part_cost),
    ]
    return lax.switch(2 * is_full + (slot >= 0), [partial(for_living, *kind) for kind in kinds])


def _add_terms(stages: Stages, state: _State, terms: Array, shifts: Array) -> _State:
    """Put the new terms in place of those that the filter had, which are 0 before its first."""
    index, capacity = state.stage % (stages.slots + 1), len(state.scores)

    def visit(places: Array, new: _State) -> _State:
        numbers = jnp.where(places < state.count, take(state.living, places), capacity)
        term = take(terms, places)
        score = take(state.scores, numbers) + (term - take(new.terms, index, numbers))
        # Writing what depends on the read orders the two, so XLA need not copy the whole table.
        term = jnp.where(score > DEAD, term, DEAD)
        return new._replace(
            scores=new.scores.at[numbers].set(score, mode="drop"),
            terms=new.terms.at[index, numbers].set(term, mode="drop"),
            shifts=new.shifts.at[index, numbers].set(take(shifts, places), mode="drop"),
        )

    start = state._replace(scores=jnp.full_like(state.scores, DEAD))
    return stages.layout.hypotheses.loop(visit, start, 32, (0, state.count))


def _prune(layout: ScanLayout, near: Neighborhoods, thresholds: Array, state: _State) -> _State:
    """Apply a stage's rules. All read the scores as they stood before any of them pruned."""
    limits = thresholds[state.stage]

    def visit(places: Array, lists: tuple[Array, ...]) -> tuple[Array, ...]:
        living, count, outcomes = lists
        numbers = take(state.living, places)
        (at, exist), own = layout.decode(numbers), take(state.scores, numbers)
        own_limits = take(limits, at.components)

        def apply(rule: Rule, outcome: Array) -> Array:
            fails = near.statistic(rule, layout, at, own, state.scores) < own_limits[:, rule]
            return jnp.where(fails & (outcome == PASSED), rule.value, outcome)

        outcome = jnp.where(own == DEAD, Rule.DEFORMATION.value, jnp.int32(PASSED))
        outcome = apply(Rule.HYPOTHESIS, outcome)
        for rule in Rule:
            if near.squares[rule]:
                in_use = limits[:, rule].max() > -jnp.inf
                outcome = lax.cond(in_use, partial(apply, rule), lambda same: same, outcome)
        outcome = jnp.where(exist & (places < state.count), outcome, _IDLE)
        outcomes = outcomes.at[state.stage, at.components, outcome].add(1, mode="drop")
        return *append(living, count, numbers, outcome == PASSED), outcomes

    start = jnp.zeros_like(state.living), jnp.int32(0), state.outcomes
    living, count, outcomes = layout.hypotheses.loop(visit, start, _PRUNING_COST, (0, state.count))
    return state._replace(stage=state.stage + 1, living=living, count=count, outcomes=outcomes)


@jax.jit
def _run(stages: Stages, near: Neighborhoods, thresholds: Array) -> tuple[Array, Array, Array]:
    """By number, the exact scores of the survivors and the shifts of their parts; the outcomes."""
    layout, filters = stages.layout, stages.slots + 1
    numbers = jnp.arange(layout.hypotheses.capacity)
    at, exist = layout.decode(numbers)
    offsets = jnp.where(exist, layout.offset(at), DEAD)

    def run_stage(state: _State) -> _State:
        state = _add_terms(stages, state, *_new_terms(stages, thresholds, state))
        return _prune(layout, near, thresholds, state)

    end = lax.while_loop(
        lambda state: (state.stage < 2 * filters) & (state.count > 0),
        run_stage,
        _State(
            stage=jnp.int32(0),
            living=numbers,
            count=layout.hypotheses.end,
            scores=offsets,
            terms=jnp.zeros((filters, len(numbers)), jnp.float32),
            shifts=jnp.zeros((filters, len(numbers), 2), jnp.int8),
            outcomes=jnp.zeros((*thresholds.shape[:2], PASSED + 1), jnp.int32),
        ),
    )
    # The last stage prunes nothing, so its scores mark the survivors, if the loop got that far.
    survived = (end.scores > DEAD) & (end.count > 0)
    return jnp.where(survived, sum(end.terms, offsets), DEAD), end.shifts, end.outcomes


@jax.jit(static_argnames="capacity")
def _collect(
    scores: Array, threshold: Array, shifts: Array, parts: Parts, layout: ScanLayout, capacity: int
) -> Candidates:
    def look_up(numbers: Array, _: Roots, slots: Array) -> Array:
        return take(shifts, 1 + slots, numbers)

    return candidates(scores, threshold, look_up, parts, layout, capacity)


@jax.jit
def _trace(stages: Stages, listed: Array, count: Array) -> tuple[Array, Array]:
    """The terms and costs, by slot, of the first `count` of (n, 4) hypotheses."""

    def compute(places: Array) -> tuple[Array, Array]:
        at, unlimited = Roots(*take(listed, places).T), jnp.full(len(places), jnp.inf)

        def part(slot: Array) -> tuple[Array, Array]:
            projected, cost = stages.projected_part(at, slot, unlimited)
            return jnp.stack([projected, stages.full_part(at, slot)[0]]), cost

        parts, costs = lax.map(part, jnp.arange(stages.slots))
        roots = jnp.stack([stages.low_rank_root(at), stages.full_root(at)])
        return jnp.concat([roots[None], parts]).T, costs.T

    into = jnp.zeros((len(listed), 2, 1 + stages.slots)), jnp.zeros((len(listed), stages.slots))
    cost = max(stages.full_root_cost, stages.full_part_cost)
    return stages.layout.hypotheses.fill(compute, cost, (0, count), into)


class CascadeSearch:
    def __init__(self, model: Model, search: str, runtime: Runtime) -> None:
        assert model.cascade is not None
        self.model, self._runtime, self._layouts = model, runtime, ScanLayouts(model, runtime)
        self._traced: WeakKeyDictionary[AtlasPyramid, dict[Scan, Stages]] = WeakKeyDictionary()
        components = model.cascade.components
        slots = max(1, *(len(c.order) for c in components))
        self._slots_of_parts = np.array(
            [np.r_[np.argsort(c.order), len(c.order) : slots] for c in components]
        )
        self._own_stages = [
            np.r_[: 1 + len(c.order), slots + 1 : slots + 2 + len(c.order)] for c in components
        ]
        self._thresholds = np.full((2 * slots + 2, len(components), len(Rule)), -np.inf, np.float32)
        for index, (component, own) in enumerate(zip(components, self._own_stages, strict=True)):
            self._thresholds[own[:-1], index] = component.thresholds[CASCADES.index(search)]

    @cached_property
    def _tables(self) -> tuple[DenseFilters, SparseFilters, Neighborhoods, Array]:
        model = self.model
        return self._runtime.put(
            (*arrange_stages(model), Neighborhoods.of(model), self._thresholds)
        )

    def _stages_to_trace(self, pyramid: AtlasPyramid, scan: Scan) -> Stages:
        """Calibration traces thousands of hypotheses in several calls, which share dense maps."""
        by_scan = self._traced.setdefault(pyramid, {})
        if scan not in by_scan:
            dense, sparse, *_ = self._tables
            layout, sparse = self._layouts(pyramid.layout, scan), replace(sparse, patch_reach=None)
            by_scan[scan] = Stages.prepare(pyramid.atlas, layout, dense, sparse)
        return by_scan[scan]

    def __call__(
        self, pyramid: AtlasPyramid, scan: Scan, threshold: float
    ) -> tuple[Hits, Survivors]:
        if not scan.bounds.any():
            hits = join_hits(self.model, [])
            return hits, self._count(np.zeros((*self._thresholds.shape[:2], PASSED + 1)), hits)
        with self._runtime.running():
            dense, sparse, near, thresholds = self._tables
            layout = self._layouts(pyramid.layout, scan)
            stages = Stages.prepare(pyramid.atlas, layout, dense, sparse)
            scores, shifts, outcomes = _run(stages, near, thresholds)
            outcomes.copy_to_host_async()
            collect = partial(_collect, scores, as_float32(threshold), shifts, sparse.parts, layout)
            hits = fetch_hits(collect, self.model, scan)
            counts = self._count(np.asarray(outcomes), hits)
        slots = self._slots_of_parts[hits.components, : hits.placements.shape[1], None]
        return hits._replace(placements=np.take_along_axis(hits.placements, slots, axis=1)), counts

    def _count(self, outcomes: np.ndarray, hits: Hits) -> Survivors:
        counts = []
        for index, own in enumerate(self._own_stages):
            table = outcomes[own, index].astype(np.int64)
            counts.append(Survivors(table.sum(axis=1), table[:, :PASSED]))
            table[-1, Rule.HYPOTHESIS] = table[-1, PASSED] - np.sum(hits.components == index)
        return Survivors.total(counts)

    def trace(
        self, pyramid: AtlasPyramid, scan: Scan, component: int, hypotheses: Hypotheses
    ) -> Trace:
        """The terms of at least one hypothesis, given as host arrays."""
        listed = np.stack(np.broadcast_arrays(component, *hypotheses), axis=1).astype(np.int32)
        with self._runtime.running():
            stages, batches = self._stages_to_trace(pyramid, scan), []
            for batch in np.split(listed, range(TRACE_BATCH, len(listed), TRACE_BATCH)):
                batches.append(_trace(stages, padded(batch, TRACE_BATCH), np.int32(len(batch))))
            terms, costs = (
                np.concatenate(each)[: len(listed)]
                for each in zip(*jax.device_get(batches), strict=True)
            )
        slots = self._slots_of_parts[component, : len(self.model.components[component].parts)]
        return Trace(terms[:, :, np.r_[0, 1 + slots]], costs[:, slots])
