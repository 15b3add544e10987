import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.model import CASCADES, Rule
from lowrank_dpm.training.cascade import thresholds
from lowrank_dpm.training.cascade.thresholds import (
    BUDGETS,
    ThresholdSettings,
    Traces,
    set_thresholds,
)

PARTS = 3
SETTINGS = ThresholdSettings(
    floor=-1.1, weak=-1.1, protected=-0.7, method="budget", tau=1, k=2, trusted=10_000
)


def samples_scoring(scores, seed=0):
    """Each stage adds its share of the final score, and noise that the last stage takes back."""
    stages = 2 * PARTS + 2
    noise = np.random.default_rng(seed).normal(0, 0.05, (len(scores), stages))
    gains = (scores[:, None] + 2) / stages + noise - noise.mean(axis=1, keepdims=True)
    statistics = np.repeat(gains.cumsum(axis=1)[:, :-1, None] - 2, len(Rule), axis=2)
    # A neighbour's lead and a placement's cost have little to do with the score.
    rivals = [Rule.SEMI_POSITIVE, Rule.DEFORMATION]
    statistics[..., rivals] = -np.random.default_rng(seed).exponential(
        0.1, (len(scores), stages - 1, 2)
    )
    return Traces(scores, np.zeros(len(scores), bool), statistics, statistics[:, None])


def typical(count, seed=0):
    return samples_scoring(np.random.default_rng(seed).exponential(0.12, count) - 1.25, seed + 1)


def lost(samples, limits):
    return (
        (samples.statistics[..., Rule.HYPOTHESIS] < limits[:, Rule.HYPOTHESIS]).any(axis=1).mean()
    )


@pytest.mark.parametrize("search", CASCADES)
def test_new_detections_are_lost_within_the_budget(search):
    limits = set_thresholds(typical(3000), SETTINGS)[search]
    weak, protected = (samples_scoring(np.full(20_000, score), 7) for score in (-1.1, -0.7))
    assert BUDGETS[search].weak / 10 < lost(weak, limits) < BUDGETS[search].weak
    assert lost(protected, limits) < BUDGETS[search].protected


def test_fewer_samples_give_looser_thresholds():
    samples, new = typical(3000), samples_scoring(np.full(20_000, -1.1), 7)
    losses = [
        lost(new, set_thresholds(samples, SETTINGS._replace(trusted=n))["cascade"])
        for n in (3000, 30, 10)
    ]
    assert losses[0] > losses[1] > losses[2]
    assert np.isinf(
        [*set_thresholds(typical(thresholds.FEWEST_SAMPLES - 1), SETTINGS).values()]
    ).all()


def test_a_confident_object_that_defies_the_trend_is_kept():
    odd = samples_scoring(np.array([0.5]))
    odd.statistics[:, :2] = -3
    assert (
        lost(odd, set_thresholds(Traces.join([typical(3000), odd]), SETTINGS)["neighborhood"]) == 0
    )


@given(st.integers(0, 99))
def test_the_papers_minima_keep_every_labelled_positive_and_little_more(seed):
    samples = typical(400, seed)
    samples.labelled[::2] = True
    positives = samples.statistics[samples.labelled & (samples.scores > -1.1)]
    limits = set_thresholds(samples, SETTINGS._replace(method="minima"))["neighborhood"]
    room = (positives.min(axis=0) - limits)[np.isfinite(limits)]
    assert ((room > 0) & (room < 1e-3)).all()


def test_each_search_gets_its_own_rules():
    limits = np.array([*set_thresholds(typical(500), SETTINGS).values()])
    used = [{rule for rule in Rule if np.isfinite(each[:, rule]).any()} for each in limits]
    assert used[0] == {Rule.HYPOTHESIS, Rule.DEFORMATION}
    assert used[1] == used[0] | {Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE}
    assert used[2] == set(Rule) - {Rule.SEMI_NEGATIVE}
    assert limits[2, SETTINGS.tau, Rule.SCALE] == -SETTINGS.k
    assert np.isinf(limits[2, SETTINGS.tau + 1 :, Rule.PYRAMID_1 : Rule.DEFORMATION]).all()


def test_repeated_samples_count_once():
    assert len(Traces.join([typical(5)] * 50).scores) == 5


def test_reference_scores_follow_a_crowded_floor_only_so_far():
    assert thresholds.reference_scores(np.array([]), 10, -1.1, 0) == (-1.1, -1.1)
    assert thresholds.reference_scores(np.full(999, 2.0), 10, -1.1, 0) == pytest.approx(
        (-0.9, -0.7)
    )


def test_what_detect_shows_by_default_is_protected():
    crowded = np.r_[np.full(999, 2.0), np.full(999, -1.0)]
    assert thresholds.reference_scores(crowded, 10, -1.1, -0.8) == pytest.approx((-0.9, -0.9))
    assert thresholds.reference_scores(crowded, 10, -1.1, -5) == (-1.1, -1.1)


def test_the_margin_under_the_operating_point_stops_short_of_a_crowd_of_blank_areas():
    scores = np.r_[np.linspace(-0.5, -0.93, 30), np.linspace(-0.96, -1.0, 3000)]
    weak, protected = thresholds.reference_scores(scores, 250, -1.1, -0.94)
    assert -0.97 < protected < -0.94 and -1.0 < weak <= protected


def with_seeds(samples, count, seed):
    """Hypotheses near an object end at its score, each with noise of its own on the way."""
    seeds = [samples_scoring(samples.scores, seed + n).statistics for n in range(count)]
    return samples._replace(of_seeds=np.stack(seeds, axis=1))


def test_several_seeds_allow_a_stricter_first_round_that_keeps_objects_within_the_budget():
    shares, budget = thresholds.rule_shares("cascade", PARTS, 0), thresholds.Budget(0.15, 0.02)
    alone, several = (
        thresholds.by_budget(each, each.of_seeds, shares, budget, SETTINGS)[:, Rule.HYPOTHESIS]
        for each in (with_seeds(typical(3000), count, 10) for count in (1, 4))
    )
    assert several[0] > alone[0]
    new = with_seeds(samples_scoring(np.full(20_000, -1.1)), 4, 20).of_seeds[..., Rule.HYPOTHESIS]
    is_pruned = (new < several).any(axis=2)
    assert is_pruned.all(axis=1).mean() < budget.weak < is_pruned.mean()


def test_absent_seeds_change_no_threshold():
    samples = with_seeds(typical(500), 2, 10)
    padded = np.concatenate([samples.of_seeds, np.full_like(samples.of_seeds, np.nan)], axis=1)
    rest = thresholds.rule_shares("cascade", PARTS, 0), BUDGETS["cascade"], SETTINGS
    np.testing.assert_array_equal(
        thresholds.by_budget(samples, padded, *rest),
        thresholds.by_budget(samples, samples.of_seeds, *rest),
    )
