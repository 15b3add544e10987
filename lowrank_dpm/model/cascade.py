"""What calibration adds to a model: low-rank roots, part orders and pruning thresholds."""

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np

from lowrank_dpm.channels import CHANNELS
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen, check_known

CASCADES = ("cascade", "neighborhood", "flex3d")
"""The papers' searches, each of which has one threshold for a rule at a stage."""
PLANES = 8
"""Channels of the projected features: seven principal components and the truncation channel."""


class Rule(IntEnum):
    """Ways to prune a hypothesis, in the order they are tried.

    Each rule has a statistic, and prunes where that is strictly under the rule's threshold. Files
    hold a rule's name in lower case, never its number.
    """

    HYPOTHESIS = 0
    """The score so far."""
    SEMI_POSITIVE = 1
    """The score less the best score in the 5x5 neighbourhood."""
    SEMI_NEGATIVE = 2
    """The worst score in the 5x5 neighbourhood."""
    PYRAMID_1 = 3
    """The worst score within 1 step, where a cell and a level each count as a step."""
    PYRAMID_2 = 4
    """The same within 2 steps."""
    PYRAMID_3 = 5
    """The same within 3 steps."""
    SCALE = 6
    """Minus the rank of this scale among those at the same place; the best has rank 1."""
    DEFORMATION = 7
    """The score less the cost of a placement of the next part; it rules out that placement."""


_RULES = {rule.name.lower(): rule for rule in Rule}
_OWN_SCORE_RULES = {"hypothesis", "deformation"}
_STAGES = ("low_rank_root", "projected_part", "full_root", "full_part")


@dataclass(frozen=True)
class CascadeStage(Frozen):
    """One filter's term is added to the score, and then the rules prune.

    Attributes:
        name: "low_rank_root" or "projected_part"; or "full_root" or "full_part", whose exact term
            takes the place of that approximation.
        part: The index of the part; None for the root.
        thresholds: By the names of a search and of a rule. A rule with none is not applied.
        by_score: For coarse-to-fine search, a rule's threshold at each of `CoarseToFine.scores`.
        for_seeds: The same for its first round, which need only keep one seed near each object.
            Here the score is the detector's threshold. Without them, that round uses `by_score`.
    """

    name: str
    part: int | None = None
    thresholds: dict[str, dict[str, float]] = field(default_factory=dict)
    by_score: dict[str, tuple[float, ...]] = field(default_factory=dict)
    for_seeds: dict[str, tuple[float, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_known("the stage", [self.name], _STAGES)
        check_known("the search", self.thresholds, CASCADES)
        checked: dict[str, dict[str, float]] = {}
        for search, rules in dict(self.thresholds).items():
            check_known("the rule", rules, _RULES)
            names = [name for name in _RULES if name in rules]
            values = array("f", [rules[name] for name in names])
            if any(map(math.isnan, values)):
                raise InputError(f"a threshold of {search} is not a number")
            if used := {name: v for name, v in zip(names, values, strict=True) if v > -math.inf}:
                checked[search] = used
        self._set("thresholds", checked)
        for table in ("by_score", "for_seeds"):
            check_known("the rule", given := getattr(self, table), _RULES)
            rows = {name: tuple(array("f", row)) for name, row in given.items()}
            if not all(all(map(math.isfinite, row)) for row in rows.values()):
                raise InputError(f"{table} is {given}, expected lists of finite numbers")
            self._set(table, rows)

    @property
    def interpolated(self) -> list[tuple[float, ...]]:
        """All its lists of thresholds by score."""
        return [*self.by_score.values(), *self.for_seeds.values()]

    def rules(self, search: str) -> dict[Rule, float]:
        """A search's thresholds, in the order in which the rules are tried."""
        return {_RULES[name]: value for name, value in self.thresholds.get(search, {}).items()}


def open_stages(order: Iterable[int]) -> tuple[CascadeStage, ...]:
    """The stages that take the parts in this order, and prune nothing."""
    parts = [int(part) for part in order]
    return (
        CascadeStage("low_rank_root"),
        *(CascadeStage("projected_part", part) for part in parts),
        CascadeStage("full_root"),
        *(CascadeStage("full_part", part) for part in parts),
    )


@dataclass(frozen=True, eq=False, repr=False)
class ComponentCascade(Frozen):
    """The cascade of one component.

    Attributes:
        root_planes: (terms,), the projected plane that each rank-one term of the root reads.
        root_vertical: (terms, root rows), each term's vertical filter.
        root_horizontal: (terms, root columns), each term's horizontal filter.
        root_bias: What the low-rank root scores on padding alone.
        stages: Those of `open_stages`, of which all but the last may have thresholds.
    """

    root_planes: np.ndarray
    root_vertical: np.ndarray
    root_horizontal: np.ndarray
    root_bias: float
    stages: tuple[CascadeStage, ...]

    def __post_init__(self) -> None:
        self._freeze("root_planes", np.int64, (None,))
        self._freeze("root_vertical", np.float32, (len(self.root_planes), None))
        self._freeze("root_horizontal", np.float32, (len(self.root_planes), None))
        self._bound("root_bias", float, -1e6, 1e6)
        self._set("stages", tuple(self.stages))
        if ((self.root_planes < 0) | (self.root_planes >= PLANES)).any():
            raise InputError(f"root_planes is {self.root_planes}, expected 0 to {PLANES - 1}")
        order, listed = self.order.tolist(), [(stage.name, stage.part) for stage in self.stages]
        approximate = [("low_rank_root", None), *(("projected_part", part) for part in order)]
        exact = [("full_root", None), *(("full_part", part) for part in order)]
        if sorted(order) != list(range(len(order))) or listed != approximate + exact:
            raise InputError(f"the stages are {listed}, expected each filter once in each form")
        if self.stages[-1].thresholds or self.stages[-1].interpolated:
            raise InputError("the last stage has thresholds, but only the detector's own applies")

    @property
    def order(self) -> np.ndarray:
        """The parts, in the order of their stages."""
        return np.array([s.part for s in self.stages if s.name == "projected_part"], np.int64)

    def threshold_table(self, search: str) -> np.ndarray:
        """float32 (stages but the last, rules), with minus infinity where a rule is not applied."""
        rules = [stage.thresholds.get(search, {}) for stage in self.stages[:-1]]
        return np.array([[own.get(name, -np.inf) for name in _RULES] for own in rules], np.float32)

    def with_thresholds_by_score(self, **tables: np.ndarray) -> "ComponentCascade":
        """A copy with a `threshold_table` for each score, as its `by_score` or its `for_seeds`.

        A rule must apply at all the scores, or is off.
        """
        stages = list(self.stages)
        for table, values in tables.items():
            for index, by_rule in enumerate(values.transpose(1, 2, 0)):
                rows = zip(_RULES, by_rule, strict=True)
                own: Any = {
                    table: {name: tuple(row) for name, row in rows if np.isfinite(row).all()}
                }
                stages[index] = replace(stages[index], **own)
        return replace(self, stages=tuple(stages))

    def with_thresholds(self, tables: Mapping[str, np.ndarray]) -> "ComponentCascade":
        """A copy in which each of these searches has the given `threshold_table`."""
        stages = list(self.stages)
        for index, stage in enumerate(stages[:-1]):
            new = {name: dict(zip(_RULES, t[index], strict=True)) for name, t in tables.items()}
            stages[index] = replace(stage, thresholds=stage.thresholds | new)
        return replace(self, stages=tuple(stages))

    @property
    def ranks(self) -> np.ndarray:
        """The rank of the root in each plane."""
        return np.bincount(self.root_planes, minlength=PLANES)


@dataclass(frozen=True)
class CoarseToFine(Frozen):
    """What the coarse-to-fine search needs beside each stage's `by_score`.

    Attributes:
        scores: Rising final scores, for each of which the stages have thresholds.
        seed_margin: A coarse detection is refined if it is less than this under the threshold,
        lowest_seed: and over this score.
    """

    scores: tuple[float, ...]
    seed_margin: float
    lowest_seed: float

    def __post_init__(self) -> None:
        self._set("scores", tuple(map(float, self.scores)))
        self._bound("seed_margin", float, 0, 1e6)
        self._bound("lowest_seed", float, -1e6, 1e6)
        if not self.scores or not (np.diff([-np.inf, *self.scores, np.inf]) > 0).all():
            raise InputError(f"scores is {self.scores}, expected rising numbers")

    def seed_threshold(self, threshold: float) -> float:
        return max(threshold - self.seed_margin, self.lowest_seed)


@dataclass(frozen=True, eq=False, repr=False)
class Cascade(Frozen):
    """The calibration of a model.

    Attributes:
        floor: The lowest detection threshold that the pruning thresholds allow for.
        basis: (channels, planes), orthonormal columns that project HOG cells.
        max_displacement: That of parts in the full stages: the model's limit where it has one.
        components: One for each of the model's components.
        saves_time: False if it prunes so little that the exact search is faster.
        coarse_to_fine: None if it has no thresholds for that search.
    """

    floor: float
    basis: np.ndarray
    max_displacement: int
    components: tuple[ComponentCascade, ...]
    saves_time: bool = True
    coarse_to_fine: CoarseToFine | None = None

    def __post_init__(self) -> None:
        self._bound("floor", float, -1e6, 1e6)
        self._freeze("basis", np.float32, (CHANNELS, PLANES))
        self._bound("max_displacement", int, 0, 64)
        self._set("components", tuple(self.components))
        self._set("saves_time", bool(self.saves_time))
        if not np.allclose(self.basis.T @ self.basis, np.eye(PLANES), atol=1e-2):
            raise InputError("the columns of basis are not orthonormal")
        wanted = len(self.coarse_to_fine.scores) if self.coarse_to_fine else None
        stages = (stage for component in self.components for stage in component.stages)
        if any(len(row) != wanted for stage in stages for row in stage.interpolated):
            raise InputError("a stage's by_score does not have a threshold for each of the scores")

    def for_threshold(self, threshold: float) -> "Cascade":
        """A copy for the coarse-to-fine search at this threshold.

        Its "neighborhood" is the first round, and its "cascade" the second.
        """
        assert self.coarse_to_fine is not None
        scores, components = self.coarse_to_fine.scores, []
        lower = min(threshold, self.coarse_to_fine.seed_threshold(threshold))
        # Under the lowest seed nothing is refined, so there the first round must find it all.
        only_seeds = threshold > self.coarse_to_fine.lowest_seed

        def at(score: float, rows: dict[str, tuple[float, ...]]) -> dict[str, float]:
            return {name: float(np.interp(score, scores, row)) for name, row in rows.items()}

        for component in self.components:
            stages, has_own = [], only_seeds and any(stage.for_seeds for stage in component.stages)
            for stage in component.stages:
                rules = at(lower, stage.by_score)
                second = {name: rules[name] for name in rules.keys() & _OWN_SCORE_RULES}
                first = at(threshold, stage.for_seeds) if has_own else rules
                own = {"neighborhood": first, "cascade": second}
                stages.append(CascadeStage(stage.name, stage.part, own))
            components.append(replace(component, stages=tuple(stages)))
        return replace(self, components=tuple(components), coarse_to_fine=None)

    def check_fits(self, shapes: Sequence[tuple[tuple[int, int], int]]) -> None:
        """Raise unless the components have these windows and numbers of parts."""
        own = [
            ((c.root_vertical.shape[1], c.root_horizontal.shape[1]), len(c.order))
            for c in self.components
        ]
        if own != list(shapes):
            raise InputError(f"the cascade is for windows and parts {own}, not {list(shapes)}")
