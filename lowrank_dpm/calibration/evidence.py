"""The passes over the pictures that give each family its root, its order and its statistics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.calibration import root as roots
from lowrank_dpm.calibration.basis import shared_basis
from lowrank_dpm.calibration.families import Family, find_families, for_components
from lowrank_dpm.calibration.probe import Probe
from lowrank_dpm.calibration.survey import FamilyFindings, Findings, Peaks, Surveyor
from lowrank_dpm.calibration.thresholds import CROWDED_MARGIN, Samples
from lowrank_dpm.datasets import Sample
from lowrank_dpm.model import Cascade, ComponentCascade, Model
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.model.structure import MAX_ROOT_SIDE
from lowrank_dpm.workers import Workers

_PILOT_PICTURES, _PILOT_HYPOTHESES = 16, 150
_HIGH_SHARES = 0.01, 0.1
"""The survey takes a family's hypotheses that are well over the floor, within these shares."""
_BEST_POSITIVES, _BEST_PEAKS, _MOST_SAMPLES = 4000, 500, 1000
_COMPARED_RECALL = 0.98
_FIRST_REACH = 8
"""For parts that move without limit, until it is seen how far they go."""


class FamilyEvidence(NamedTuple):
    family: Family
    cascade: ComponentCascade
    """With every rule switched off."""
    samples: Samples
    root_report: dict[str, Any]


class Evidence(NamedTuple):
    families: list[FamilyEvidence]
    reach: int


def with_cascades(
    model: Model,
    families: Sequence[Family],
    cascades: Sequence[ComponentCascade],
    floor: float,
    reach: int,
) -> Model:
    return replace(
        model, cascade=Cascade(floor, shared_basis(), reach, for_components(families, cascades))
    )


class Survey:
    """What the exact search finds in the pictures. Any roots can then be traced against it."""

    def __init__(
        self, model: Model, pictures: Sequence[Sample], floor: float, seed: int, workers: Workers
    ) -> None:
        self._model, self._pictures, self._floor, self._workers = model, pictures, floor, workers
        self._families = families = find_families(model)
        self._reach = _FIRST_REACH if model.max_displacement is None else model.max_displacement
        leaders = [model.components[family[0]] for family in families]
        self.original_roots = [roots.projected_root(component) for component in leaders]
        probe = self._probe(
            [
                roots.open_cascade(roots.truncated(root, 1), np.arange(len(component.parts)))
                for root, component in zip(self.original_roots, leaders, strict=True)
            ]
        )
        numbered = list(enumerate(pictures))
        piloted = workers.gather(
            "Sampling scores", _pilot, (probe, seed), numbered[:_PILOT_PICTURES]
        )
        background = [
            np.concatenate([terms[k] for terms in piloted for k in family]) for family in families
        ]
        levels = np.empty(len(model.components))
        for family, terms in zip(families, background, strict=True):
            levels[list(family)] = _level_of_interest(terms[:, 1].sum(axis=1), floor)

        surveyor = Surveyor(probe, levels, len(pictures), seed)
        findings = workers.gather("Searching exactly", Surveyor.survey, surveyor, numbered)
        self._peaks = _best_peaks(findings, families, floor)
        self._pooled = [
            FamilyFindings(*map(np.concatenate, zip(*of_family, strict=True)))
            for of_family in zip(*(found.families for found in findings), strict=True)
        ]
        self._orders = [
            order_parts(np.concatenate([found.peak_terms, terms])[:, 0])
            for found, terms in zip(self._pooled, background, strict=True)
        ]
        if model.max_displacement is None:
            farthest = max(found.farthest_move for found in findings)
            self._reach = min(max(self._reach, farthest + 1), MAX_ROOT_SIDE)

    def learn_roots(self, rank: float, mu: float | None) -> list[tuple[roots.Root, dict[str, Any]]]:
        """Each family's root, and JSON values that tell how well it prunes."""
        learn = partial(_learn, rank=rank, mu=mu, backend=get_backend(self._workers.backend))
        learning = map(learn, self.original_roots, self._pooled)
        return self._workers.follow("Learning roots", learning, len(self._families))

    def trace(self, chosen: Sequence[tuple[roots.Root, dict[str, Any]]]) -> Evidence:
        """Follow the samples through cascades that begin with these roots."""
        chosen_roots, reports = zip(*chosen, strict=True)
        cascades = list(map(roots.open_cascade, chosen_roots, self._orders))
        items = list(zip(self._pictures, self._peaks, strict=True))
        measured = self._workers.gather("Tracing stages", _measure, self._probe(cascades), items)
        samples = [
            Samples.join([each[k] for each in measured for k in family])
            for family in self._families
        ]
        return Evidence(
            list(map(FamilyEvidence, self._families, cascades, samples, reports)), self._reach
        )

    def _probe(self, cascades: Sequence[ComponentCascade]) -> Probe:
        model = with_cascades(self._model, self._families, cascades, self._floor, self._reach)
        return Probe(model, self._workers.backend)


def order_parts(terms: np.ndarray) -> np.ndarray:
    """Each next part is the one that leaves the least variance in the rest of the score.

    `terms` are (hypotheses, 1 + parts). What earlier stages predict of that rest is left out.
    """
    waiting, order = list(range(terms.shape[1] - 1)), []
    if len(terms) < 2:
        return np.array(waiting, np.int64)
    so_far, total = terms[:, 0].astype(float), terms.sum(axis=1, dtype=float)

    def unexplained(part: int) -> float:
        moments = np.cov(so_far + terms[:, 1 + part], total)
        return float(moments[1, 1] - moments[0, 1] ** 2 / (moments[0, 0] + 1e-12))

    while waiting:
        order.append(min(waiting, key=unexplained))
        waiting.remove(order[-1])
        so_far += terms[:, 1 + order[-1]]
    return np.array(order, np.int64)


def _level_of_interest(scores: np.ndarray, floor: float) -> float:
    if not len(scores):
        return floor
    highest, lowest = np.quantile(scores, 1 - np.array(_HIGH_SHARES))
    return float(np.clip(floor + CROWDED_MARGIN, lowest, highest))


def _best_peaks(
    findings: Sequence[Findings], families: Sequence[Family], floor: float
) -> list[dict[int, Peaks]]:
    """The weakest peaks are blank areas and padding, which vary less than objects do."""
    best: list[dict[int, Peaks]] = [{} for _ in findings]
    for family in families:
        scores = np.sort(np.concatenate([f.peaks[k].scores for f in findings for k in family]))
        lowest = scores[-_MOST_SAMPLES] if len(scores) > _MOST_SAMPLES else -np.inf
        for kept, found in zip(best, findings, strict=True):
            for index in family:
                at, own_scores, labelled = found.peaks[index]
                keep = (own_scores >= min(lowest, floor + CROWDED_MARGIN)) | labelled
                kept[index] = Peaks(at.where(keep), own_scores[keep], labelled[keep])
    return best


def _pilot(shared: tuple[Probe, int], numbered: tuple[int, Sample]) -> list[np.ndarray]:
    (probe, seed), (number, sample) = shared, numbered
    view, rng = probe.view(sample), np.random.default_rng([seed, number])
    return [
        probe.terms(view, index, probe.at_random(view, index, _PILOT_HYPOTHESES, rng))
        for index in range(len(probe.model.components))
    ]


def _learn(
    original: roots.Root, found: FamilyFindings, rank: float, mu: float | None, backend: Backend
) -> tuple[roots.Root, dict[str, Any]]:
    unseen = np.arange(len(found.negatives)) % 5 == 0
    if min(len(found.positives), unseen.sum()) < roots.FEWEST_POSITIVES:
        return roots.truncated(original, max(round(rank * PLANES), 1)), {"learned": False}
    positives = found.positives[np.argsort(-found.positive_scores, kind="stable")[:_BEST_POSITIVES]]
    peak_scores = found.peak_terms[:, 1].sum(axis=1)
    peaks = found.peak_windows[np.argsort(-peak_scores, kind="stable")[:_BEST_PEAKS]]
    root, found_mu, objective = roots.learn_root(
        original, positives, found.negatives[~unseen], rank, mu, backend
    )
    plain = roots.truncated(original, root.terms)
    pruned = {
        name: roots.pruned_share(each, peaks, found.negatives[unseen], _COMPARED_RECALL)
        for name, each in [
            ("learned", root),
            ("truncated", plain),
            ("dense", original),
        ]
    }
    # From a few pictures, the root may learn those scenes rather than the object.
    if mu is None and len(positives) < _BEST_POSITIVES and pruned["truncated"] > pruned["learned"]:
        return plain, {"learned": False}
    return root, {
        "learned": True,
        "mu": found_mu,
        "objective": objective,
        "recall": _COMPARED_RECALL,
        "pruned": pruned,
    }


def _measure(probe: Probe, item: tuple[Sample, dict[int, Peaks]]) -> dict[int, Samples]:
    view = probe.view(item[0])
    return {
        index: Samples(
            peaks.scores, peaks.labelled, probe.statistics(view, index, peaks.hypotheses)
        )
        for index, peaks in item[1].items()
    }
