"""What a search gives: the hypotheses over the threshold, and how the others were pruned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.geometry import Hypotheses, Scan
from lowrank_dpm.model import Model, Rule


class Candidates(NamedTuple):
    """What a search returns, as host arrays in any order.

    Attributes:
        steps: (n,), the scale of each, as in `Scan.steps`.
        rows: (n,), of the root's corner.
        columns: (n,), likewise.
        components: (n,).
        scores: (n,) float32.
        placements: (n, most parts of a component, 2), the row and column of each part. They are
            most of the bytes, and a large image has millions of candidates, so they may be int32.
    """

    steps: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    components: np.ndarray
    scores: np.ndarray
    placements: np.ndarray

    @staticmethod
    def of(
        scan: Scan, component: int, at: Hypotheses, scores: np.ndarray, placements: np.ndarray
    ) -> "Candidates":
        components = np.full(len(scores), component)
        return Candidates(scan.steps[at.scales], *at[1:], components, scores, placements)

    @staticmethod
    def join(model: Model, batches: Sequence["Candidates"]) -> "Candidates":
        none, placements = np.empty(0, np.int64), np.empty((0, model.most_parts, 2), np.int32)
        empty = Candidates(none, none, none, none, np.empty(0, np.float32), placements)
        return Candidates(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def where(self, keep: np.ndarray) -> "Candidates":
        return Candidates(*(values[keep] for values in self))

    def over(self, threshold: float) -> "Candidates":
        is_over = self.scores > threshold
        return self if is_over.all() else self.where(is_over)

    def hypotheses(self, scan: Scan) -> Hypotheses:
        return Hypotheses(np.searchsorted(scan.steps, self.steps), self.rows, self.columns)

    def ranked(self) -> "Candidates":
        """The best component at each position, by falling score; ties go to the earlier one."""
        place = self.columns, self.rows, self.steps
        order = np.lexsort((self.components, -self.scores, *place))
        places, is_best = np.array(place)[:, order], np.ones(len(order), bool)
        is_best[1:] = (places[:, 1:] != places[:, :-1]).any(axis=0)
        order = order[is_best]
        return self.where(order[np.argsort(-self.scores[order], kind="stable")])


@dataclass(frozen=True, eq=False)
class Survivors:
    """How one model's cascade thinned its hypotheses, summed over the components.

    Attributes:
        entered: (stages,), the hypotheses that each stage scored.
        pruned: (stages, rules), those that each `Rule` removed after the stage.
    """

    entered: np.ndarray
    pruned: np.ndarray

    @property
    def left(self) -> np.ndarray:
        """The survivors of each stage."""
        return self.entered - self.pruned.sum(axis=1)

    @staticmethod
    def none(stages: int) -> "Survivors":
        return Survivors(np.zeros(stages, np.int64), np.zeros((stages, len(Rule)), np.int64))

    @staticmethod
    def total(counts: Sequence["Survivors"]) -> "Survivors":
        """The sum over several components or images."""
        total = Survivors.none(max(len(count.entered) for count in counts))
        for count in counts:
            total.entered[: len(count.entered)] += count.entered
            total.pruned[: len(count.pruned)] += count.pruned
        return total


class SearchResult(NamedTuple):
    """An image's rows and columns, and by model its candidates and the counts of its cascade."""

    image_shape: tuple[int, int]
    candidates: Sequence[Candidates]
    survivors: Sequence[Survivors | None]


class Trace(NamedTuple):
    """Every stage of some hypotheses, with nothing pruned.

    Attributes:
        terms: (hypotheses, 2, 1 + parts): projected and full, the root and then each part.
        costs: (hypotheses, parts), the deformation cost of each projected part's placement.
    """

    terms: np.ndarray
    costs: np.ndarray
