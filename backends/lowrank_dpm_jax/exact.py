"""The exhaustive search: dense maps of every filter, read at every hypothesis."""

from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model
from lowrank_dpm.search.hits import Hits, join_hits
from lowrank_dpm.search.scan import Scan
from lowrank_dpm_jax.correlation import arrange_filters, correlate
from lowrank_dpm_jax.deformation import (
    SHIFTS_AT_ONCE,
    PartMaps,
    Parts,
    arrange_parts,
    map_parts,
    place_on_maps,
)
from lowrank_dpm_jax.grids import padded, take
from lowrank_dpm_jax.hits import Candidates, as_float32, candidates, fetch_hits
from lowrank_dpm_jax.layout import Roots, ScanLayout, ScanLayouts, largest_window
from lowrank_dpm_jax.pyramid import AtlasPyramid
from lowrank_dpm_jax.runtime import Runtime


@jax.jit
def _score(roots: Array, maps: PartMaps, parts: Parts, layout: ScanLayout) -> Array:
    """The score of every hypothesis by its number; minus infinity where a number has none."""
    slots = jnp.arange(parts.present.shape[1])

    def compute(numbers: Array) -> Array:
        at, exist = layout.decode(numbers)
        each = Roots(*(values[:, None] for values in at))
        terms, _ = place_on_maps(maps, parts, layout, each, slots)
        terms = jnp.where(take(parts.present, at.components), terms, 0)
        scores = layout.root_response(roots, at) + layout.offset(at)
        return jnp.where(exist, sum(terms.T, scores), -jnp.inf)

    unscored = jnp.full(layout.hypotheses.capacity, -jnp.inf, jnp.float32)
    return layout.hypotheses.fill(compute, SHIFTS_AT_ONCE * len(slots), into=unscored)


@jax.jit(static_argnames="capacity")
def _collect(
    scores: Array, threshold: Array, maps: PartMaps, parts: Parts, layout: ScanLayout, capacity: int
) -> Candidates:
    def shifts(_: Array, at: Roots, slots: Array) -> Array:
        return place_on_maps(maps, parts, layout, at, slots)[1]

    return candidates(scores, threshold, shifts, parts, layout, capacity)


class ExactSearch:
    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self._runtime, self._layouts = model, runtime, ScanLayouts(model, runtime)

    @cached_property
    def _filters(self) -> tuple[Array, Parts]:
        model, window = self.model, largest_window(self.model)
        roots = arrange_filters(np.stack([padded(c.root, *window) for c in model.components]))
        orders = [np.arange(len(component.parts)) for component in model.components]
        return self._runtime.put((roots, arrange_parts(model, orders, model.max_displacement)))

    def __call__(self, pyramid: AtlasPyramid, scan: Scan, threshold: float) -> tuple[Hits, None]:
        if not scan.bounds.any():
            return join_hits(self.model, []), None
        with self._runtime.running():
            (roots, parts), layout = self._filters, self._layouts(pyramid.layout, scan)
            maps = map_parts(pyramid.atlas, parts, layout)
            scores = _score(correlate(pyramid.atlas, layout.roots, roots), maps, parts, layout)
            collect = partial(_collect, scores, as_float32(threshold), maps, parts, layout)
            return fetch_hits(collect, self.model, scan), None
