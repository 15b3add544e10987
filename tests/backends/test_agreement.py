"""Every backend against the portable code on NumPy.

Pictures come in few sizes and models in few shapes, because JAX compiles for each.
"""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.arrays import to_host
from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.calibration import proximal
from lowrank_dpm.model import CASCADES, Rule
from tests.backends.pruning import RULES, every_hypothesis, with_pruning_cascade
from tests.stages import ORACLE, assert_same_detections, by_position, lay_out
from tests.synthetic import random_model, random_picture, with_open_cascade

SEARCHES = ("exact", *CASCADES)
PICTURE = random_picture(83, 101)
THRESHOLD = -1.0
TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=["numpy", "strict", "jax", "cupy"])
def backend(request):
    if request.param == "strict":
        return Backend(array_api_strict)
    if request.param == "cupy":
        return request.getfixturevalue("cuda_backend")
    if request.param == "jax":
        pytest.importorskip("jax", reason="needs the 'jax' extra")
    return get_backend(request.param)


@pytest.fixture
def tuned(backend):
    if type(backend) is Backend:
        pytest.skip("checks code that a backend adds; strict is the oracle's own")
    return backend


@cache
def model():
    """Its components differ in window and in their number of parts."""
    return with_pruning_cascade(random_model(parts=(3, 2)), PICTURE)


def search_of(backend, of_model, search):
    if search == "exact":
        return backend.exact_search(of_model)
    return backend.cascade_search(of_model, search)


def pyramids(backend, plan):
    """A backend's pyramid, and the same numbers for the oracle, so that only searches differ."""
    pyramid = backend.pyramid(PICTURE, plan)
    return pyramid, [np.array(to_host(level)) for level in pyramid]


def detector(backend, search, models=None, **options):
    options = {"threshold": THRESHOLD, "overlap": 0.8, "threads": 1} | options
    return dpm.Detector(models or model(), backend, search, **options)


def assert_agree(found, expected):
    assert_same_detections(found, expected, atol=1e-3)
    assert_allclose(found.scores, expected.scores, rtol=0, atol=TOLERANCE)
    assert_array_equal(found.class_ids, expected.class_ids)
    for name in ("boxes", "scores", "class_ids", "components", "parts"):
        ours, theirs = getattr(found, name), getattr(expected, name)
        assert (type(ours), ours.dtype, ours.shape) == (np.ndarray, theirs.dtype, theirs.shape)


def assert_same_search(backend, of_model, search, threshold=THRESHOLD):
    plan, scan = lay_out(of_model, PICTURE.shape[:2])
    pyramid, levels = pyramids(backend, plan)
    hits, counts = search_of(backend, of_model, search)(pyramid, scan, threshold)
    expected, expected_counts = search_of(ORACLE, of_model, search)(levels, scan, threshold)
    hits, expected = by_position(hits), by_position(expected)
    for name in ("steps", "rows", "columns", "components", "placements"):
        assert_array_equal(getattr(hits, name), getattr(expected, name), err_msg=name)
    assert hits.scores.dtype == np.float32
    assert_allclose(hits.scores, expected.scores, rtol=0, atol=TOLERANCE)
    if search == "exact":
        assert counts is None
    else:
        assert_array_equal(counts.entered, expected_counts.entered)
        assert_array_equal(counts.pruned, expected_counts.pruned)
    return hits, counts


@pytest.mark.parametrize(
    ("shape", "cell_size"), [((83, 101), 8), ((83, 101), 4), ((84, 99), 8), ((83, 101), 5)]
)
def test_hog(backend, shape, cell_size):
    picture = random_picture(*shape)
    features = to_host(dpm.hog(picture, cell_size, backend))
    assert features.dtype == np.float32
    assert_allclose(features, dpm.hog(picture, cell_size, ORACLE), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (19, 101)])
def test_hog_of_a_picture_with_no_cells(backend, shape):
    picture = random_picture(*shape)
    assert dpm.hog(picture, 8, backend).shape == dpm.hog(picture, 8, ORACLE).shape


@pytest.mark.parametrize("min_size", [None, 28])
def test_pyramid(backend, min_size):
    """One pixel resized differently would move the features by far more than is allowed here."""
    plan, _ = lay_out(model(), PICTURE.shape[:2], min_size=min_size)
    assert (plan.levels[0].step < 0) == (min_size is not None)
    expected = ORACLE.pyramid(PICTURE, plan)
    for level, wanted in zip(pyramids(backend, plan)[1], expected, strict=True):
        assert_allclose(level, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("search", SEARCHES)
def test_search(backend, search):
    hits, counts = assert_same_search(backend, model(), search)
    assert len(hits.scores) > 20
    assert set(hits.components) == {0, 1}
    if search != "exact":
        pruning = {rule for rule in Rule if counts.pruned[:-1, rule].any()}
        assert pruning == set(RULES[search])


@pytest.mark.parametrize("search", ["exact", "flex3d"])
def test_search_that_finds_nothing(tuned, search):
    hits, _ = assert_same_search(tuned, model(), search, threshold=50.0)
    assert hits.placements.shape == (0, 3, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_displacement": None},
        {"parts": (0, 2), "part_shape": (3, 5), "max_displacement": 2, "extra_octave": True},
    ],
    ids=["unlimited reach", "odd parts"],
)
def test_exact_search_of_unusual_models(backend, settings):
    hits, _ = assert_same_search(backend, random_model(1, **settings), "exact")
    assert set(hits.components) == {0, 1}


@pytest.mark.parametrize("search", ["exact", "cascade"])
def test_parts_at_the_limits_of_their_reach_and_of_the_padding(tuned, search):
    """Their costs are turned into rewards, so they go as far as they may."""
    components = [replace(c, deformations=-c.deformations) for c in model().components]
    assert_same_search(tuned, replace(model(), components=components), search)


def traces(backend, of_model, component):
    plan, scan = lay_out(of_model, PICTURE.shape[:2])
    hypotheses = every_hypothesis(of_model, scan, component)
    hypotheses = hypotheses.where(np.arange(len(hypotheses.rows)) % 3 == 0)
    return [
        each.cascade_search(of_model, "cascade").trace(pyramid, scan, component, hypotheses)
        for each, pyramid in zip((backend, ORACLE), pyramids(backend, plan), strict=True)
    ]


@pytest.mark.parametrize("component", [0, 1])
def test_stage_terms(backend, component):
    """The projected terms leave room for a float32 rounding, and none for one integer step."""
    trace, expected = traces(backend, model(), component)
    assert_allclose(trace.terms[:, 0], expected.terms[:, 0], rtol=0, atol=5e-7)
    assert_allclose(trace.terms[:, 1], expected.terms[:, 1], rtol=0, atol=TOLERANCE)
    assert_allclose(trace.costs, expected.costs, rtol=0, atol=5e-7)


def test_projection_on_a_dense_basis(tuned):
    """A sum that falls halfway between two integers may round either way, but seldom does."""
    trace, expected = traces(tuned, with_open_cascade(random_model(parts=(3, 2))), 0)
    errors = np.abs(trace.terms[:, 0] - expected.terms[:, 0])
    assert np.mean(errors <= 5e-7) > 0.9
    assert errors.max() < 0.02


@pytest.mark.parametrize("count", [0, 1, 60])
@pytest.mark.parametrize("overlap", [0.0, 0.5, 1.0])
def test_suppression(backend, count, overlap):
    """Whole coordinates make many overlaps exactly equal to the limit."""
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 12, (count, 2))
    boxes = np.hstack([corners, corners + rng.choice([2, 4], (count, 2))]).astype(float)
    assert_array_equal(backend.suppress(boxes, overlap), ORACLE.suppress(boxes, overlap))


@pytest.mark.parametrize("search", SEARCHES)
def test_detections(tuned, search):
    found = detector(tuned, search).detect(PICTURE)
    assert len(found) > 2
    assert_agree(found, detector(ORACLE, search).detect(PICTURE))


@pytest.mark.parametrize("search", ["exact", "flex3d"])
@pytest.mark.parametrize("shape", [(1, 1), (16, 193), (81, 97)])
def test_odd_sizes(tuned, search, shape):
    picture = random_picture(*shape, seed=1)
    found, expected = (detector(each, search).detect(picture) for each in (tuned, ORACLE))
    assert_agree(found, expected)


@pytest.mark.parametrize("search", ["exact", "neighborhood"])
def test_empty_result(tuned, search):
    found = detector(tuned, search, threshold=50).detect(PICTURE)
    assert (found.boxes.shape, found.parts.shape) == ((0, 4), (0, 3, 4))
    assert_agree(found, detector(ORACLE, search, threshold=50).detect(PICTURE))


def test_no_hit_is_dropped_when_everything_is_one(tuned):
    options = {"threshold": -np.inf, "overlap": 1}
    found = detector(tuned, "exact", **options).detect(PICTURE)
    expected = detector(ORACLE, "exact", **options).detect(PICTURE)
    assert len(found) == len(expected) > 400
    assert_allclose(found.scores, expected.scores, rtol=0, atol=TOLERANCE)


def test_options_and_several_models(backend):
    """One model gets a cascade and the other the exact search."""
    models = [model(), random_model(2, parts=(3, 2), label="other")]
    options = {"components": [1], "max_size": 70, "overlap": 0.3}
    found, expected = (
        detector(each, "auto", models, **options).detect(PICTURE) for each in (backend, ORACLE)
    )
    assert set(found.labels) == {"thing", "other"}
    assert [counts is None for counts in found.survivors] == [False, True]
    assert_agree(found, expected)


def test_many_pictures_and_threads_equal_one_at_a_time(tuned):
    pictures = [random_picture(*shape, seed=2) for shape in [(83, 101), (1, 1), (81, 97)]]
    shared = detector(tuned, "neighborhood", threads=2)
    serial = [shared.detect(picture) for picture in pictures]
    with ThreadPoolExecutor(3) as pool:
        for results in (pool.map(shared.detect, pictures), shared.detect_many(pictures)):
            for found, expected in zip(results, serial, strict=True):
                assert_same_detections(found, expected)


def test_pickled_detector(tuned, request):
    original = detector(request.node.callspec.params["backend"], "exact")
    copy = pickle.loads(pickle.dumps(original))
    assert_same_detections(copy.detect(PICTURE), original.detect(PICTURE))


def test_solver(backend):
    """The shim has no array library, so only a GPU puts CuPy's to this test."""
    rng = np.random.default_rng(0)
    signs = np.float32(rng.choice([-1, 1], 150))
    pattern = np.einsum("py,px->pyx", rng.normal(0, 0.4, (3, 4)), rng.normal(0, 0.4, (3, 5)))
    examples = np.float32(rng.standard_normal((150, 3, 4, 5)) + np.multiply.outer(signs, pattern))
    weights = np.full(150, 1 / 150, np.float32)
    problem = proximal.pose(examples, signs, weights, 0.05, tolerance=1e-10)
    start = proximal.begin(problem, np.zeros((3, 4, 5), np.float32))

    def solve(on):
        end = on.iterate(proximal.step, proximal.should_continue, problem, start)
        return proximal.true_objective(problem, end.point)

    expected = solve(ORACLE)
    assert expected < 0.5, "the objective is 1 at the start"
    assert solve(backend) == pytest.approx(expected, rel=1e-4)
