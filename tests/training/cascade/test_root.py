import numpy as np
import pytest
from numpy.testing import assert_allclose

import lowrank_dpm as dpm
from lowrank_dpm.engine.features.projection import PLANE_SCALES
from lowrank_dpm.model import Features
from lowrank_dpm.training.cascade.builder import _learn, order_parts
from lowrank_dpm.training.cascade.low_rank import root as roots
from lowrank_dpm.training.cascade.low_rank.basis import fit_basis, mirrored_cascade, shared_basis
from lowrank_dpm.training.cascade.samples import PairSamples
from lowrank_dpm.training.mirroring import find_mirror_pairs
from tests.engines import (
    ORACLE,
)
from tests.synthetic import random_image, random_model


@pytest.fixture(scope="module")
def task():
    """The original root explains only a part of what makes a window a positive."""
    rng = np.random.default_rng(0)
    windows = rng.integers(-20, 21, (9000, 5, 6, 8)).astype(np.int8)
    original = roots.Root(rng.normal(0, 0.1, (8, 5, 6)), 0.3)
    rest = rng.normal(0, 0.3, (8, 5, 1)) * rng.normal(0, 0.4, (8, 1, 6))
    order = np.argsort(-roots.Root(original.weights + rest, 0).responses(windows))
    return original, rng.permutation(windows[order[:1200]]), rng.permutation(windows[order[1200:]])


def test_a_learned_root_has_the_rank_and_prunes_more_than_a_truncated_one(task):
    original, positives, negatives = task
    root = roots.learn_root(original, positives[:900], negatives[:5000], 2, None, ORACLE).root
    assert root.terms == 16
    learned, plain = (
        roots.pruned_share(r, positives[900:], negatives[5000:], 0.95)
        for r in (root, roots.truncated(original, 16))
    )
    assert learned > plain + 0.2
    windows = np.concatenate([positives[:900], negatives[:5000]])
    own, wanted = root.responses(windows), original.responses(windows)
    assert_allclose(np.polyfit(own, wanted, 1), [0.5, wanted.mean() / 2], atol=1e-3)


def test_a_given_mu_decides_the_rank(task):
    weak, strong, crushing = (roots.learn_root(*task, 3, mu, ORACLE) for mu in (0.001, 0.03, 100))
    assert (weak.mu, strong.mu) == (0.001, 0.03)
    assert weak.root.terms > strong.root.terms > crushing.root.terms == 0
    assert np.isfinite(crushing.root.bias)


def test_factors_rebuild_the_filter(task):
    root = roots.truncated(task[0], 11)
    cascade, rebuilt = roots.open_cascade(root, np.arange(0)), np.zeros_like(root.weights)
    np.add.at(
        rebuilt,
        cascade.root_planes,
        cascade.root_vertical[:, :, None] * cascade.root_horizontal[:, None],
    )
    assert cascade.ranks.sum() == 11
    assert_allclose(rebuilt, root.weights, atol=1e-6)


def test_a_mirrored_cascade_scores_mirrored_features_alike(task):
    def response(cascade, cells):
        planes = (cells @ shared_basis())[..., cascade.root_planes]
        return np.einsum("yxt,ty,tx", planes, cascade.root_vertical, cascade.root_horizontal)

    features, cascade = dpm.hog(random_image(56, 64)), roots.open_cascade(task[0], np.arange(0))
    expected = response(cascade, features)
    assert response(
        mirrored_cascade(cascade, shared_basis(), Features.HOG), Features.HOG.mirrored(features)
    ) == pytest.approx(expected, abs=1e-5)
    assert response(cascade, Features.HOG.mirrored(features)) != pytest.approx(expected, abs=1e-3)
    assert np.abs(features @ shared_basis() * PLANE_SCALES).max() < 63


def test_the_basis_is_near_that_of_any_photographs(shared):
    images = sorted((shared / "golden/images").glob("*.png"))
    basis = fit_basis(dpm.hog(image, cell) for image in images for cell in (4, 8))
    assert np.linalg.svdvals(basis.T @ shared_basis())[:6].min() > 0.95


def test_mirror_pairs_are_found(shared):
    model = dpm.load_model(shared / "models/release5/car_final.mat")
    assert find_mirror_pairs(model) == [(0, 1), (2, 3), (4, 5)]
    assert find_mirror_pairs(random_model(windows=[(4, 5), (4, 5)])) == [(0,), (1,)]


def test_parts_that_vary_most_come_first():
    terms = np.random.default_rng(0).normal(0, [1, 0.1, 2, 0.5], (500, 4))
    assert order_parts(terms).tolist() == [1, 2, 0]
    assert order_parts(terms[:0]).tolist() == [0, 1, 2]


def test_a_root_that_learned_only_its_own_images_is_not_used(task):
    original, _, windows = task
    ranked = windows[np.argsort(-original.responses(windows))]
    peak_terms = np.zeros((200, 2, 1))
    found = PairSamples(windows[:400], ranked[200:], ranked[:200], np.zeros(400), peak_terms)
    root, report = _learn(original, found, 3, None, ORACLE)
    assert not report["learned"]
    assert_allclose(root.weights, roots.truncated(original, root.terms).weights)
