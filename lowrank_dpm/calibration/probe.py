"""Looking inside the search of one picture: the score of any hypothesis at every stage."""

from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.calibration.pictures import read_shrunk
from lowrank_dpm.datasets import Sample
from lowrank_dpm.features.pyramid import Pyramid
from lowrank_dpm.model import CASCADES, Model, Rule
from lowrank_dpm.search.hits import Hypotheses
from lowrank_dpm.search.rules import Neighbors, squares
from lowrank_dpm.search.scan import Scan, Scanner, plan_passes


class View(NamedTuple):
    pyramid: Pyramid
    scan: Scan
    shape: tuple[int, int]
    objects: np.ndarray


class Probe:
    """A model with an open cascade, ready to run on one thread of any process."""

    def __init__(self, model: Model, backend: str | Backend) -> None:
        self.model, self._backend_source, self.backend = model, backend, get_backend(backend)
        self.cascade = self.backend.cascade_search(model, CASCADES[0])
        self._scanner = Scanner(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Probe, (self.model, self._backend_source)

    def view(self, sample: Sample) -> View:
        pixels, objects = read_shrunk(sample, self.model)
        shape = pixels.shape[0], pixels.shape[1]
        plan, (scan,) = plan_passes(shape, [self._scanner], divisible=False)[0]
        return View(self.backend.pyramid(pixels, plan), scan, shape, objects)

    def at_random(
        self, view: View, component: int, count: int, rng: np.random.Generator
    ) -> Hypotheses:
        neighbors = Neighbors(self.model, view.scan, component)
        numbers = rng.choice(len(neighbors), min(count, len(neighbors)), replace=False)
        return neighbors.hypotheses(np.sort(numbers))

    def terms(self, view: View, component: int, at: Hypotheses) -> np.ndarray:
        """`Trace.terms`, with the bias and the scale prior in the root's."""
        if not len(at.scales):
            return np.empty((0, 2, 1 + len(self.model.components[component].parts)), np.float32)
        terms = self.cascade.trace(view.pyramid, view.scan, component, at).terms
        terms[:, :, 0] += view.scan.offsets[component, at.scales, None]
        return terms

    def statistics(self, view: View, component: int, of: Hypotheses) -> np.ndarray:
        """(hypotheses, stages but the last, rules): what each threshold would be compared with.

        All neighbours count as alive. In a search some are pruned, which only raises a statistic.
        """
        assert self.model.cascade is not None
        order = self.model.cascade.components[component].order
        statistics = np.full((len(of.scales), 2 * len(order) + 1, len(Rule)), np.inf, np.float32)
        if not len(of.scales):
            return statistics
        neighbors = _RememberingNeighbors(self.model, view.scan, component)
        wanted = {square for rule in Rule for square in squares(rule, self.model)}
        numbers = np.unique(np.hstack([neighbors.square(of, *square) for square in wanted]))
        numbers = numbers[numbers >= 0]
        around = neighbors.hypotheses(numbers)
        terms, costs = self.cascade.trace(view.pyramid, view.scan, component, around)

        rough, exact = terms[:, :, np.r_[0, 1 + order]].transpose(1, 2, 0)
        offsets = view.scan.offsets[component, around.scales]
        scores = np.cumsum([offsets, *rough, *(exact - rough)[:-1]], axis=0)[1:]
        for rule in Rule:
            if rule is not Rule.DEFORMATION:
                statistics[..., rule] = neighbors.statistic(rule, of, numbers, scores).T
        paid = costs[np.searchsorted(numbers, neighbors.square(of, 0, 0)[:, 0])][:, order]
        statistics[:, : len(order), Rule.DEFORMATION] = (
            statistics[:, : len(order), Rule.HYPOTHESIS] - paid
        )
        return statistics


class _RememberingNeighbors(Neighbors):
    """For the squares around one fixed set of hypotheses, which several rules ask for."""

    def __init__(self, model: Model, scan: Scan, component: int) -> None:
        super().__init__(model, scan, component)
        self._squares: dict[tuple[int, int], np.ndarray] = {}

    def square(self, around: Hypotheses, offset: int, radius: int) -> np.ndarray:
        if (offset, radius) not in self._squares:
            self._squares[offset, radius] = super().square(around, offset, radius)
        return self._squares[offset, radius]
