"""The passes over the images that give each mirror pair its root, its order and its traces."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import Engine, Search, SearchOptions
from lowrank_dpm.model import PLANES, Cascade, CoarseToFine, ComponentCascade, Model
from lowrank_dpm.model.structure import MAX_ROOT_SIDE
from lowrank_dpm.training.cascade.images import read_shrunk
from lowrank_dpm.training.cascade.low_rank import root as roots
from lowrank_dpm.training.cascade.low_rank.basis import mirrored_cascade
from lowrank_dpm.training.cascade.samples import ImageSamples, PairSamples, Peaks, Sampler
from lowrank_dpm.training.cascade.thresholds import CROWDED_MARGIN, Traces
from lowrank_dpm.training.cascade.tracing import (
    at_random,
    rule_statistics,
    seed_statistics,
    stage_terms,
)
from lowrank_dpm.training.mirroring import MirrorPair, find_mirror_pairs
from lowrank_dpm.training.workers import Workers

_PILOT_IMAGES, _PILOT_HYPOTHESES = 16, 150
_HIGH_SHARES = 0.01, 0.1
"""A pair's hypotheses that are well over the floor are sampled, within these shares of all."""
_BEST_POSITIVES, _BEST_PEAKS, _MOST_SAMPLES = 4000, 500, 1000
_COMPARED_RECALL = 0.98
_FIRST_LIMIT = 8
"""For parts that move without limit, until it is seen how far they go."""


class TracedPair(NamedTuple):
    """A mirror pair's cascade, which prunes nothing yet, and its samples' way through that."""

    cascade: ComponentCascade
    traces: Traces
    root_report: dict[str, Any]


class CascadeBuilder:
    """Samples what the exact search finds in the images. Any roots can then be traced on that.

    Without `for_roots` it is faster, and can only truncate roots.
    """

    def __init__(
        self,
        model: Model,
        basis: np.ndarray,
        images: Sequence[Sample],
        floor: float,
        seed: int,
        workers: Workers,
        for_roots: bool = True,
    ) -> None:
        self.model, self.images, self.floor, self._workers = model, images, floor, workers
        self._basis, self._backend = basis, get_backend(workers.backend)
        self._pairs = pairs = find_mirror_pairs(model)
        self._limit = _FIRST_LIMIT if model.max_displacement is None else model.max_displacement
        leaders = [model.components[pair[0]] for pair in pairs]
        self.original_roots = [roots.projected_root(component, basis) for component in leaders]
        engine = self._compile(
            [
                roots.open_cascade(roots.truncated(root, 1), np.arange(len(component.parts)))
                for root, component in zip(self.original_roots, leaders, strict=True)
            ]
        )
        numbered = list(enumerate(images))
        piloted = workers.gather(
            "Sampling scores", _pilot, (engine, seed), numbered[:_PILOT_IMAGES]
        )
        background = [
            np.concatenate([terms[k] for terms in piloted for k in pair]) for pair in pairs
        ]
        levels = np.empty(len(model.components), np.float32)
        for pair, terms in zip(pairs, background, strict=True):
            levels[list(pair)] = _level_of_interest(terms[:, 1].sum(axis=1), floor)

        sampler = Sampler(engine, pairs, levels, len(images), seed, for_roots)
        samples = workers.gather("Searching exactly", Sampler.sample, sampler, numbered)
        self._peaks = _best_peaks(samples, pairs, floor)
        self._pooled = [
            PairSamples(*map(np.concatenate, zip(*of_pair, strict=True)))
            for of_pair in zip(*(found.pairs for found in samples), strict=True)
        ]
        self._orders = [
            order_parts(np.concatenate([found.peak_terms, terms])[:, 0])
            for found, terms in zip(self._pooled, background, strict=True)
        ]
        if model.max_displacement is None:
            farthest = max(found.farthest_move for found in samples)
            self._limit = min(max(self._limit, farthest + 1), MAX_ROOT_SIDE)

    def learn_roots(self, rank: float, mu: float | None) -> list[tuple[roots.Root, dict[str, Any]]]:
        """Each pair's root, and JSON values that tell how well it prunes."""
        learn = partial(_learn, rank=rank, mu=mu, backend=self._backend)
        learning = map(learn, self.original_roots, self._pooled)
        return self._workers.follow("Learning roots", learning, len(self._pairs))

    def truncated_roots(self, rank: float) -> list[tuple[roots.Root, dict[str, Any]]]:
        """The same from the original roots, with nothing learned."""
        return [_truncated(root, rank) for root in self.original_roots]

    def trace(self, chosen: Sequence[tuple[roots.Root, dict[str, Any]]]) -> list[TracedPair]:
        """Follow the samples through cascades that begin with these roots."""
        chosen_roots, reports = zip(*chosen, strict=True)
        cascades = list(map(roots.open_cascade, chosen_roots, self._orders))
        items = list(zip(self.images, self._peaks, strict=True))
        measured = self._workers.gather("Tracing stages", _measure, self._compile(cascades), items)
        traces = [Traces.join([each[k] for each in measured for k in pair]) for pair in self._pairs]
        return list(map(TracedPair, cascades, traces, reports))

    def assemble(
        self, cascades: Sequence[ComponentCascade], plan: CoarseToFine | None = None
    ) -> Model:
        """The model with these cascades, one for the first component of each mirror pair."""
        by_index: dict[int, ComponentCascade] = {}
        for (first, *twins), cascade in zip(self._pairs, cascades, strict=True):
            twin = mirrored_cascade(cascade, self._basis, self.model.features)
            by_index |= {first: cascade} | dict.fromkeys(twins, twin)
        components = tuple(by_index[index] for index in sorted(by_index))
        whole = Cascade(self.floor, self._basis, self._limit, components, coarse_to_fine=plan)
        return replace(self.model, cascade=whole)

    def _compile(self, cascades: Sequence[ComponentCascade]) -> Engine:
        return self._backend.compile(
            [self.assemble(cascades)], SearchOptions(Search.EXACT, threads=1)
        )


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
    samples: Sequence[ImageSamples], pairs: Sequence[MirrorPair], floor: float
) -> list[dict[int, Peaks]]:
    """The weakest peaks are blank areas and padding, which vary less than objects do."""
    best: list[dict[int, Peaks]] = [{} for _ in samples]
    for pair in pairs:
        scores = np.sort(np.concatenate([f.peaks[k].scores for f in samples for k in pair]))
        lowest = scores[-_MOST_SAMPLES] if len(scores) > _MOST_SAMPLES else -np.inf
        for kept, found in zip(best, samples, strict=True):
            for index in pair:
                own = found.peaks[index]
                is_strong = own.scores >= min(lowest, floor + CROWDED_MARGIN)
                kept[index] = own.where(is_strong | own.labelled)
    return best


def _pilot(shared: tuple[Engine, int], numbered: tuple[int, Sample]) -> list[np.ndarray]:
    (engine, seed), (number, sample) = shared, numbered
    [image] = engine.prepare(read_shrunk(sample, engine.models[0])[0])
    rng = np.random.default_rng([seed, number])
    return [
        stage_terms(image, index, at_random(image.scan, index, _PILOT_HYPOTHESES, rng))
        for index in range(len(image.scan.bounds))
    ]


def _truncated(original: roots.Root, rank: float) -> tuple[roots.Root, dict[str, Any]]:
    return roots.truncated(original, max(round(rank * PLANES), 1)), {"learned": False}


def _learn(
    original: roots.Root, found: PairSamples, rank: float, mu: float | None, backend: Backend
) -> tuple[roots.Root, dict[str, Any]]:
    unseen = np.arange(len(found.negatives)) % 5 == 0
    if min(len(found.positives), unseen.sum()) < roots.FEWEST_POSITIVES:
        return _truncated(original, rank)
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
    # From a few images, the root may learn those scenes rather than the object.
    if mu is None and len(positives) < _BEST_POSITIVES and pruned["truncated"] > pruned["learned"]:
        return plain, {"learned": False}
    return root, {
        "learned": True,
        "mu": found_mu,
        "objective": objective,
        "recall": _COMPARED_RECALL,
        "pruned": pruned,
    }


def _measure(engine: Engine, item: tuple[Sample, dict[int, Peaks]]) -> dict[int, Traces]:
    [image] = engine.prepare(read_shrunk(item[0], engine.models[0])[0])
    return {
        index: Traces(
            scores,
            labelled,
            rule_statistics(image, index, at),
            seed_statistics(image, index, seeds),
        )
        for index, (at, scores, labelled, seeds) in item[1].items()
    }
