"""The cascade. Its three searches differ only in which rules have a threshold at which stage."""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import Array, constant, to_host
from lowrank_dpm.detections import Survivors
from lowrank_dpm.features.projection import project
from lowrank_dpm.features.pyramid import Pyramid
from lowrank_dpm.model import CASCADES, Model, Rule
from lowrank_dpm.search.hits import Hits, Hypotheses, join_hits, most_parts
from lowrank_dpm.search.rules import Neighbors
from lowrank_dpm.search.scan import Scan
from lowrank_dpm.search.stages import Stages


class Trace(NamedTuple):
    """Every stage of some hypotheses, with nothing pruned.

    Attributes:
        terms: (hypotheses, 2, 1 + parts): projected and full, the root and then each part.
        costs: (hypotheses, parts), the deformation cost of each projected part's placement.
    """

    terms: np.ndarray
    costs: np.ndarray


class _Living:
    """The hypotheses that are not yet pruned, and named arrays of what is known about them."""

    def __init__(self, numbers: Array, hypotheses: Hypotheses) -> None:
        self.numbers, self.hypotheses = numbers, hypotheses
        self.values: dict[object, Array] = {}

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def keep(self, mask: Array) -> None:
        self.numbers, self.hypotheses = self.numbers[mask], self.hypotheses.where(mask)
        self.values = {name: values[mask] for name, values in self.values.items()}


class CascadeSearch:
    def __init__(self, model: Model, search: str) -> None:
        assert model.cascade is not None
        self.model, self._basis = model, model.cascade.basis
        self._thresholds = [c.thresholds[CASCADES.index(search)] for c in model.cascade.components]
        self._stages = [Stages(model, index) for index in range(len(model.components))]

    def __call__(self, pyramid: Pyramid, scan: Scan, threshold: float) -> tuple[Hits, Survivors]:
        planes = [project(level, self._basis) for level in pyramid]
        batches, counts = [], []
        for index, thresholds in enumerate(self._thresholds):
            stages = len(thresholds) + 1
            counts.append(
                Survivors(np.zeros(stages, np.int64), np.zeros((stages, len(Rule)), np.int64))
            )
            if scan.bounds[index].any() and (
                living := self._run(pyramid, planes, scan, index, counts[-1])
            ):
                batches.append(self._hits(living, scan, index, threshold))
                counts[-1].pruned[-1, Rule.HYPOTHESIS] = len(living) - len(batches[-1].scores)
        return join_hits(self.model, batches), Survivors.total(counts)

    def trace(self, pyramid: Pyramid, scan: Scan, component: int, hypotheses: Hypotheses) -> Trace:
        """The terms of at least one hypothesis, given as host arrays."""
        xp = array_namespace(pyramid[0])
        stages, planes = self._stages[component], [project(level, self._basis) for level in pyramid]
        at = Hypotheses(*(constant(values, pyramid[0]) for values in hypotheses))
        terms = np.empty((len(hypotheses.rows), 2, 1 + len(stages.order)), np.float32)
        costs = np.empty((len(terms), len(stages.order)), np.float32)
        terms[:, 0, 0] = to_host(stages.low_rank_root(planes, scan, at))
        terms[:, 1, 0] = to_host(stages.full_root(pyramid, scan, at))
        unlimited = xp.full_like(at.rows, xp.inf, dtype=xp.float32)
        for part in stages.order:
            term, cost = stages.projected_part(planes, scan, at, part, unlimited)
            terms[:, 0, 1 + part], costs[:, part] = to_host(term), to_host(cost)
            terms[:, 1, 1 + part] = to_host(stages.full_part(pyramid, scan, at, part)[0])
        return Trace(terms, costs)

    def _run(
        self, pyramid: Pyramid, planes: Pyramid, scan: Scan, index: int, counts: Survivors
    ) -> _Living:
        xp = array_namespace(planes[0])
        stages, thresholds = self._stages[index], self._thresholds[index].tolist()
        neighbors = Neighbors(self.model, scan, index)
        numbers = np.arange(len(neighbors))
        everywhere = Hypotheses(*(constant(v, planes[0]) for v in neighbors.hypotheses(numbers)))
        living = _Living(constant(numbers, planes[0]), everywhere)
        offsets = xp.take(constant(scan.offsets[index], planes[0]), everywhere.scales)
        living.values = {"score": offsets, "exact": offsets}

        filters = [None, *stages.order]
        for stage, part in enumerate(filters * 2):
            counts.entered[stage] = len(living)
            values, at = living.values, living.hypotheses
            if stage >= len(filters):
                if part is None:
                    term = stages.full_root(pyramid, scan, at)
                else:
                    term, values["placement", part] = stages.full_part(pyramid, scan, at, part)
                values["exact"] = values["exact"] + term
                values["score"] = values["score"] + (term - values.pop(part))
            else:
                if part is None:
                    values[part] = stages.low_rank_root(planes, scan, at)
                else:
                    slack = values["score"] - thresholds[stage - 1][Rule.DEFORMATION]
                    values[part], _ = stages.projected_part(planes, scan, at, part, slack)
                values["score"] = values["score"] + values[part]
                living.keep(values["score"] > -xp.inf)
                counts.pruned[stage, Rule.DEFORMATION] = counts.entered[stage] - len(living)
            if living and stage < len(thresholds):
                _prune(living, neighbors, thresholds[stage], counts.pruned[stage])
            if not living:
                break
        return living

    def _hits(self, living: _Living, scan: Scan, index: int, threshold: float) -> Hits:
        scales, rows, columns = (to_host(values) for values in living.hypotheses)
        scores = to_host(living.values["exact"])
        placements = np.zeros((len(living), most_parts(self.model), 2), np.int64)
        for part in self._stages[index].order:
            placements[:, part] = to_host(living.values["placement", part])
        hits = Hits(
            scan.steps[scales], rows, columns, np.full(len(living), index), scores, placements
        )
        return hits.where(scores > threshold)


def _prune(
    living: _Living, neighbors: Neighbors, thresholds: list[float], pruned: np.ndarray
) -> None:
    """Apply a stage's rules. All read the scores as they stood before any of them pruned."""
    numbers, scores = living.numbers, living.values["score"]
    for rule in Rule:
        if living and rule is not Rule.DEFORMATION and thresholds[rule] > -np.inf:
            before = len(living)
            living.keep(
                neighbors.statistic(rule, living.hypotheses, numbers, scores) >= thresholds[rule]
            )
            pruned[rule] = before - len(living)
