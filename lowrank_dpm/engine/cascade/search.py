"""The cascade of Yan et al. 2014 (Algorithm 2), and of Vu et al.

The searches differ only in which rules have a threshold at which stage.
"""

from weakref import WeakKeyDictionary

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.candidates import Candidates, Survivors, Trace
from lowrank_dpm.engine.cascade.rules import PRUNED, Neighbors, Square, squares, statistic
from lowrank_dpm.engine.cascade.stages import CascadeFilters, StageTerms
from lowrank_dpm.engine.geometry import Hypotheses, Scan, take
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.support.arrays import Array


class CascadeSearch:
    def __init__(self, runner: Runner, model: Model, name: str) -> None:
        self._runner, self._model, self._name = runner, model, name
        self._filters = CascadeFilters(model)
        self._traced: WeakKeyDictionary[FlatPyramid, dict[Scan, StageTerms]] = WeakKeyDictionary()

    def __call__(
        self, pyramid: FlatPyramid, scan: Scan, threshold: float
    ) -> tuple[Candidates, Survivors]:
        term_of = StageTerms(self._runner, self._filters, pyramid, scan)
        runs = [self._run(term_of, scan, index, threshold) for index in range(len(scan.bounds))]
        batches, counts = zip(*runs, strict=True)
        return Candidates.join(self._model, batches), Survivors.total(counts)

    def _run(
        self, term_of: StageTerms, scan: Scan, component: int, threshold: float
    ) -> tuple[Candidates, Survivors]:
        """Algorithm 2 for one component. Its line 19, NMS, follows the search."""
        stages = self._filters.cascade.components[component].stages
        neighbors, everywhere = (
            Neighbors.of(self._model, scan, component),
            scan.hypotheses(component),
        )
        offsets, counts = scan.offsets[component, everywhere.scales], Survivors.none(len(stages))
        alive, scores, zeta = np.arange(len(offsets)), offsets.copy(), -np.inf
        terms = {stage.part: np.zeros_like(offsets) for stage in stages}
        placements = np.zeros((len(offsets), self._model.most_parts, 2), np.int32)

        for number, stage in enumerate(stages):
            if not len(alive):
                break
            counts.entered[number] = len(alive)
            # Line 1 for the root; lines 9 to 15 and equation 12 for a part.
            term = term_of(component, stage, everywhere.where(alive), scores[alive] - zeta)
            scores[alive] += term.values - terms[stage.part][alive]
            terms[stage.part][alive] = term.values
            if term.placements is not None:
                placements[alive, stage.part] = term.placements
            counts.pruned[number, Rule.DEFORMATION] = np.sum(term.values == PRUNED)
            survivors = alive[term.values > PRUNED]

            # Lines 4 to 7, and Vu's steps 1 and 2. All read the scores from before any pruned.
            rules = stage.rules(self._name)
            zeta = rules.pop(Rule.DEFORMATION, -np.inf)
            for rule, lowest in rules.items():
                stays = self._judge(rule, neighbors, scores, everywhere, survivors) >= lowest
                counts.pruned[number, rule], survivors = np.sum(~stays), survivors[stays]
            scores[alive], scores[survivors], alive = PRUNED, scores[survivors], survivors

        # The exact terms are summed afresh, so that the score has none of the others' rounding.
        exact = sum((values[alive] for values in terms.values()), offsets[alive])
        counts.pruned[-1, Rule.HYPOTHESIS] = np.sum(exact <= threshold)
        found = Candidates.of(scan, component, everywhere.where(alive), exact, placements[alive])
        return found.where(exact > threshold), counts

    def _judge(
        self,
        rule: Rule,
        neighbors: Neighbors,
        scores: np.ndarray,
        everywhere: Hypotheses,
        numbers: np.ndarray,
    ) -> np.ndarray:
        """A rule's statistic for the hypotheses with these numbers."""
        if not (around := squares(rule, self._model)) or not len(numbers):
            return scores[numbers]
        tables, at = (neighbors, self._runner.put(scores)), everywhere.where(numbers)
        cost = 4 * sum((2 * radius + 1) ** 2 for _, radius in around)
        return self._runner.map(_statistic, tables, at, cost, rule=rule, around=around)[0]

    def trace(self, pyramid: FlatPyramid, scan: Scan, component: int, at: Hypotheses) -> Trace:
        # Calibration traces an image in several calls, which share its responses.
        by_scan = self._traced.setdefault(pyramid, {})
        term_of = by_scan.setdefault(scan, StageTerms(self._runner, self._filters, pyramid, scan))
        stages = self._filters.cascade.components[component].stages
        count, filters = len(at.rows), len(stages) // 2
        terms, costs = (
            np.empty((count, 2, filters), np.float32),
            np.empty((count, filters - 1), np.float32),
        )
        for number, stage in enumerate(stages):
            term = term_of(component, stage, at, None)
            terms[:, number // filters, 0 if stage.part is None else 1 + stage.part] = term.values
            if term.costs is not None:
                costs[:, stage.part] = term.costs
        return Trace(terms, costs)


def _statistic(
    neighbors: Neighbors, scores: Array, at: Hypotheses, rule: Rule, around: tuple[Square, ...]
) -> tuple[Array]:
    xp, numbers = array_namespace(scores), (neighbors.square(at, *square) for square in around)
    in_squares = [xp.where(each >= 0, take(scores, each), PRUNED) for each in numbers]
    return (statistic(rule, take(scores, neighbors.grids.numbers(*at)), in_squares),)
