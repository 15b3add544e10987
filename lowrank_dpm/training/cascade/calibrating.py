"""The steps of a calibration: roots, thresholds, and the check that may loosen those."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.engine import Search
from lowrank_dpm.model import GreyWeights, Model, Rule
from lowrank_dpm.stages.verifier import Verification
from lowrank_dpm.support.checks import as_dict
from lowrank_dpm.training.cascade.builder import CascadeBuilder, TracedPair
from lowrank_dpm.training.cascade.check import (
    TOLERATED_LOSS,
    HeldOutCheck,
    loses_too_much,
    saves_time,
)
from lowrank_dpm.training.cascade.coarse_to_fine import plan_refinement, thresholds_by_score
from lowrank_dpm.training.cascade.images import MOST_IMAGES, CalibrationImages, split_images
from lowrank_dpm.training.cascade.low_rank.basis import bases_for, shared_basis
from lowrank_dpm.training.cascade.settings import (
    DEFAULT_K,
    DEFAULT_RANK,
    DEFAULT_TAU,
    CalibrationSettings,
)
from lowrank_dpm.training.cascade.thresholds import (
    AMPLE_TRUST,
    METHODS,
    ThresholdSettings,
    reference_scores,
    set_thresholds,
)
from lowrank_dpm.training.data.grey import in_grey
from lowrank_dpm.training.workers import Workers

_TRUSTED_PER_IMAGE, _TRUSTED_PER_DETECTION = 15, 10
"""Traces from few scenes, or from ones with nothing like the object, say less than their count."""
_AMPLE_SAMPLES = 500
_FEW_IMAGES = 25
"""From fewer, a learned root seldom prunes better than the original cut to the rank."""
_OVERLAP_OF_FEW = 0.8
"""Few images give too few samples to set thresholds by, unless NMS leaves overlapping ones."""
_BUDGET_SHARES: dict[str, list[float]] = {"budget": [1, 1 / 4, 1 / 64, 0], "minima": [1, 0]}
"""The budgets to try in turn, until one passes the held-out check. At 0 the papers' cascades prune
nothing, and there is no coarse-to-fine search."""

logger = logging.getLogger("lowrank_dpm")


class Calibration(NamedTuple):
    """The model, and how many times faster than exact each search was on held-out images.

    Times are kept out of the model, so that the same input gives the same file.
    """

    model: Model
    speed_ups: dict[str, float]


def calibrate_models(
    models: Sequence[Model],
    data: Dataset,
    labels: Sequence[str],
    chosen: CalibrationSettings,
    workers: Workers,
    most_images: int = MOST_IMAGES,
) -> list[Calibration]:
    """Give each model, and its variant for grey images, cascades that protect its operating point.

    `labels` are the data's names for the models' objects.
    """

    def split_for(label: str, images: Dataset, most: int) -> CalibrationImages:
        return split_images(images, label, np.random.default_rng(chosen.seed), most)

    splits = [split_for(label, data, most_images) for label in labels]
    done = []
    for model, label, split, basis in zip(
        models, labels, splits, bases_for(models, splits[0].fitted), strict=True
    ):
        own = workers.naming(model.label) if len(models) > 1 else workers
        calibrated, speed_ups = calibrate_model(
            replace(model, grey=None), basis, split, chosen, own
        )
        if calibrated.cascade and not calibrated.cascade.saves_time:
            logger.warning(
                "The search for %r stays exact, and slow: give more images.", model.label
            )
        if model.grey is not None:
            split = split_for(label, in_grey(data), max(most_images // 2, 4))
            grey = calibrate_model(model.for_grey(), shared_basis(), split, chosen, own).model
            calibrated = replace(calibrated, grey=GreyWeights.of(grey))
        done.append(Calibration(calibrated, speed_ups))
    return done


def calibrate_model(
    model: Model,
    basis: np.ndarray,
    images: CalibrationImages,
    chosen: CalibrationSettings,
    workers: Workers,
) -> Calibration:
    if verifier := getattr(model, Verification.name):
        # The cascades see the filters' scores, and must protect all that a verifier may raise.
        lowest, own = verifier.lowest_score(model.operating_point), model.operating_point
        without: dict[str, Any] = {Verification.name: None}
        bare = replace(model, operating_point=lowest, **without)
        done, speed_ups = calibrate_model(bare, basis, images, chosen, workers)
        whole = replace(done, operating_point=own, **{Verification.name: verifier})
        return Calibration(whole, speed_ups)
    floor, method = chosen.floor, chosen.method
    is_few = len(images.fitted) < _FEW_IMAGES
    sampled = replace(model, overlap=max(model.overlap, _OVERLAP_OF_FEW)) if is_few else model
    rank = chosen.rank or DEFAULT_RANK
    learns = not is_few or chosen.rank is not None or chosen.mu is not None
    builder = CascadeBuilder(sampled, basis, images.fitted, floor, chosen.seed, workers, learns)
    if learns:
        pairs = builder.trace(builder.learn_roots(rank, chosen.mu))
    else:
        pairs = builder.trace(builder.truncated_roots(rank))

    tau, k = DEFAULT_TAU if chosen.tau is None else chosen.tau, chosen.k or DEFAULT_K
    settings = settings_for(builder, pairs, method, tau, k, images.drawn_from)
    check_held_out = HeldOutCheck(model, images.held_out, floor, workers)
    shares = {search: iter(_BUDGET_SHARES[method]) for search in TOLERATED_LOSS}
    share, failing = dict[str, float](), list(shares)
    while failing:
        share |= {search: next(shares[search]) for search in failing}
        loosened = settings._replace(budget_share=share[Search.NEIGHBORHOOD])
        calibrated = with_thresholds(builder, pairs, loosened, share[Search.COARSE_TO_FINE])
        calibrated = replace(calibrated, overlap=model.overlap)
        check = check_held_out(calibrated, settings)
        failing = [each for each in shares if share[each] and loses_too_much(check, each, settings)]
    assert calibrated.cascade is not None
    cascade = replace(calibrated.cascade, saves_time=saves_time(check, model.most_parts))
    calibrated = replace(calibrated, cascade=cascade)

    labelled = np.concatenate([traces.labelled[traces.scores > floor] for _, traces, _ in pairs])
    record: dict[str, Any] = {
        "data": images.source,
        "pictures": len(images.fitted),
        "held_out": len(images.held_out),
        "samples": len(labelled),
        "labelled": int(labelled.sum()),
        "settings": {"method": method, "tau": tau, "k": k, "seed": chosen.seed},
        "roots": [each.root_report for each in pairs],
        "among_best_scales": _among_best_scales(pairs, settings),
        "check": check.figures,
        "warnings": list(
            _remarks(calibrated, pairs, settings.trusted, min(share.values()), len(images.held_out))
        ),
    }
    provenance = as_dict(model.provenance) | {"calibration": record}
    return Calibration(replace(calibrated, provenance=provenance), check.speed_ups)


def with_quick_cascade(
    model: Model, basis: np.ndarray, images: Sequence[Sample], floor: float, workers: Workers
) -> Model:
    """The papers' cascades, with no root learned and no check: good enough to mine negatives."""
    builder = CascadeBuilder(model, basis, images, floor, 0, workers, for_roots=False)
    pairs = builder.trace(builder.truncated_roots(DEFAULT_RANK))
    settings = settings_for(builder, pairs, METHODS[0], DEFAULT_TAU, DEFAULT_K)
    return with_thresholds(builder, pairs, settings._replace(trusted=AMPLE_TRUST), 0)


def settings_for(
    builder: CascadeBuilder,
    pairs: Sequence[TracedPair],
    method: str,
    tau: int,
    k: int,
    drawn_from: float = 1,
) -> ThresholdSettings:
    """Images that are one in `drawn_from` of the data get a budget between theirs and its."""
    scores, images = np.concatenate([pair.traces.scores for pair in pairs]), len(builder.images)
    detections = int(np.count_nonzero(scores > builder.floor))
    trusted = min(_TRUSTED_PER_IMAGE * images, _TRUSTED_PER_DETECTION * (1 + detections))
    trusted = round(trusted * drawn_from**0.5)
    weak, protected = reference_scores(scores, images, builder.floor, builder.model.operating_point)
    return ThresholdSettings(builder.floor, weak, protected, method, tau, k, trusted)


def with_thresholds(
    builder: CascadeBuilder,
    pairs: Sequence[TracedPair],
    settings: ThresholdSettings,
    coarse_to_fine_share: float = 1,
) -> Model:
    """The `budget_share` of the settings is that of the papers' cascades."""
    cascades = [
        cascade.with_thresholds(set_thresholds(traces, settings) if settings.budget_share else {})
        for cascade, traces, _ in pairs
    ]
    if not coarse_to_fine_share:
        return builder.assemble(cascades)
    scores = np.concatenate([pair.traces.scores for pair in pairs])
    own = settings._replace(budget_share=coarse_to_fine_share)
    plan = plan_refinement(scores, len(builder.images), own)
    tables = (thresholds_by_score(pair.traces, own, plan.scores, len(pairs) == 1) for pair in pairs)
    cascades = [
        each.with_thresholds_by_score(**own) for each, own in zip(cascades, tables, strict=True)
    ]
    return builder.assemble(cascades, plan)


def _among_best_scales(pairs: Sequence[TracedPair], settings: ThresholdSettings) -> dict[str, int]:
    """How many labelled detections over the floor are among the k best scales after stage tau."""
    ranks = np.concatenate(
        [
            -statistics[
                labelled & (scores > settings.floor),
                min(settings.tau, statistics.shape[1] // 2),
                Rule.SCALE,
            ]
            for scores, labelled, statistics, _ in (each.traces for each in pairs)
        ]
    )
    return {"count": int((ranks <= settings.k).sum()), "of": len(ranks)}


def _remarks(
    model: Model, pairs: Sequence[TracedPair], trusted: int, budget_share: float, held_out: int
) -> Iterator[str]:
    assert model.cascade is not None
    unpruned = [
        k
        for k, each in enumerate(model.cascade.components)
        if not any(s.thresholds for s in each.stages)
    ]
    fewest = min(len(each.traces.scores) for each in pairs)
    if budget_share < 1:
        yield "The first thresholds lost detections on the held-out images, so were loosened."
    if unpruned:
        yield f"Too few samples to prune components {unpruned}: give more, varied images."
    elif fewest < _AMPLE_SAMPLES or trusted < AMPLE_TRUST:
        yield "Few samples, so the cascades prune less than they could: give more images."
    if model.cascade.coarse_to_fine is None:
        yield "Coarse-to-fine search lost detections on the held-out images, so is left out."
    if not model.cascade.saves_time:
        yield "So little is pruned that the exact search is faster; search='auto' will use that."
    if not held_out:
        yield "One image leaves none to check the cascades on."
