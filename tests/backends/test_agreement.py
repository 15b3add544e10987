"""Every backend against the portable code on NumPy.

Images come in few sizes and models in few shapes, because JAX compiles for each.
"""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.low_rank import proximal
from lowrank_dpm.model import CASCADES, Features, GreyWeights, Rule
from lowrank_dpm.support.arrays import to_host
from lowrank_dpm_cupy import CupyBackend
from tests import naive
from tests.backends.pruning import RULES, with_pruning_cascade
from tests.engines import (
    ORACLE,
    PORTABLE,
    assert_same_detections,
    by_position,
    engine_of,
    for_oracle,
    host_levels,
    lay_out,
    search_of,
)
from tests.synthetic import (
    in_grey,
    random_image,
    random_model,
    with_contexts,
    with_open_cascade,
    with_second_look,
)

SEARCHES = ("exact", *CASCADES)
IMAGE = random_image(83, 101)
THRESHOLD = -1.0
TOLERANCE = 1e-4


@cache
def model():
    """Its components differ in window and in their number of parts."""
    return with_pruning_cascade(random_model(parts=(3, 2)), IMAGE)


def pyramids(backend, plan):
    """A backend's pyramid, and the same numbers for the oracle, so that only searches differ."""
    pyramid = engine_of(backend).build_pyramid(IMAGE, plan)
    return pyramid, for_oracle(pyramid)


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


def by_plain_loops(search, models):
    """The oracle's detections without any stage, and then the stages as `naive` writes them."""
    bare = [replace(each, box_refiner=None, context=None, rivals=()) for each in models]
    lowest = min(naive.lowest_score(each.context, THRESHOLD) for each in models)
    found = detector(ORACLE, search, bare, threshold=lowest).detect(IMAGE)
    found = naive.after_stages(found, IMAGE, models, 0.8, partial(ORACLE.hog, cell_size=8))
    return found[found.scores > THRESHOLD]


def assert_same_search(backend, of_model, search, threshold=THRESHOLD):
    plan, scan = lay_out(of_model, IMAGE.shape[:2])
    pyramid, levels = pyramids(backend, plan)
    candidates, counts = search_of(engine_of(backend), of_model, search)(pyramid, scan, threshold)
    expected, expected_counts = search_of(PORTABLE, of_model, search)(levels, scan, threshold)
    candidates, expected = by_position(candidates), by_position(expected)
    for name in ("steps", "rows", "columns", "components", "placements"):
        assert_array_equal(getattr(candidates, name), getattr(expected, name), err_msg=name)
    assert candidates.scores.dtype == np.float32
    assert_allclose(candidates.scores, expected.scores, rtol=0, atol=TOLERANCE)
    if search == "exact":
        assert counts is None
    else:
        assert_array_equal(counts.entered, expected_counts.entered)
        assert_array_equal(counts.pruned, expected_counts.pruned)
    return candidates, counts


@pytest.mark.parametrize(
    ("shape", "cell_size"), [((83, 101), 8), ((83, 101), 4), ((84, 99), 8), ((83, 101), 5)]
)
def test_hog(backend, shape, cell_size):
    image = random_image(*shape)
    features = to_host(dpm.hog(image, cell_size, backend))
    assert features.dtype == np.float32
    assert_allclose(features, dpm.hog(image, cell_size, ORACLE), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (19, 101)])
def test_hog_of_an_image_with_no_cells(backend, shape):
    image = random_image(*shape)
    assert dpm.hog(image, 8, backend).shape == dpm.hog(image, 8, ORACLE).shape


@pytest.mark.parametrize(("shape", "cell_size"), [((83, 101), 8), ((83, 101), 4), ((84, 99), 8)])
def test_colour_features(backend, shape, cell_size):
    image = random_image(*shape)
    features = to_host(backend.hog(image, cell_size, Features.COLOUR))
    assert_allclose(features, ORACLE.hog(image, cell_size, Features.COLOUR), rtol=0, atol=1e-5)


@pytest.mark.parametrize("search", ["exact", "neighborhood"])
def test_colour_voting_refiners_and_rivals_beside_a_plain_model(backend, search):
    plain = replace(model(), label="plain", rivals=["thing"])
    coloured = replace(with_second_look(model()), operating_point=THRESHOLD)
    ours, expected = (
        detector(backend, search, [plain, coloured]),
        by_plain_loops(search, [plain, coloured]),
    )
    assert len(expected) < len(
        detector(ORACLE, search, [replace(plain, rivals=()), coloured]).detect(IMAGE)
    )
    assert set(expected.labels) == {"plain", "thing"}
    assert_agree(ours.detect(IMAGE), expected)
    for found in ours.detect_many([IMAGE, IMAGE]):
        assert_agree(found, expected)


def test_weights_for_grey_images(backend):
    both = replace(with_second_look(model()), grey=GreyWeights.of(model()))
    ours, images = detector(backend, "neighborhood", [both], threads=2), [IMAGE, in_grey(IMAGE)]
    alone = [detector(ORACLE, "neighborhood", [each]) for each in (both, both.for_grey())]
    for image, oracle, found in zip(images, alone, ours.detect_many(images), strict=True):
        expected = oracle.detect(image)
        assert len(expected)
        assert_agree(found, expected)
        assert_agree(ours.detect(backend.xp.asarray(image)), expected)


def test_context_rescoring(backend):
    models = with_contexts([model(), replace(model(), label="other")])
    ours, expected = (
        detector(backend, "neighborhood", models),
        by_plain_loops("neighborhood", models),
    )
    assert set(expected.labels) == {"other", "thing"}
    assert_agree(ours.detect(IMAGE), expected)


@pytest.mark.parametrize("min_size", [None, 28])
def test_pyramid(backend, min_size):
    """One pixel resized differently would move the features by far more than is allowed here."""
    plan, _ = lay_out(model(), IMAGE.shape[:2], min_size=min_size)
    assert (plan.levels[0].step < 0) == (min_size is not None)
    expected = PORTABLE.build_pyramid(IMAGE, plan).levels()
    for level, wanted in zip(host_levels(pyramids(backend, plan)[0]), expected, strict=True):
        assert_allclose(level, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("search", SEARCHES)
def test_search(backend, search):
    candidates, counts = assert_same_search(backend, model(), search)
    assert len(candidates.scores) > 20
    assert set(candidates.components) == {0, 1}
    if search != "exact":
        pruning = {rule for rule in Rule if counts.pruned[:-1, rule].any()}
        assert pruning == set(RULES[search])


@pytest.mark.parametrize("search", ["exact", "flex3d"])
def test_search_that_finds_nothing(tuned, search):
    candidates, _ = assert_same_search(tuned, model(), search, threshold=50.0)
    assert candidates.placements.shape == (0, 3, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_displacement": None},
        {"parts": (0, 2), "part_shape": (3, 5), "max_displacement": 2, "extra_octave": True},
    ],
    ids=["unlimited moves", "odd parts"],
)
def test_exact_search_of_unusual_models(backend, settings):
    candidates, _ = assert_same_search(backend, random_model(1, **settings), "exact")
    assert set(candidates.components) == {0, 1}


@pytest.mark.parametrize("search", ["exact", "cascade"])
def test_parts_at_the_limits_of_their_range_and_of_the_padding(tuned, search):
    """Their costs are turned into rewards, so they go as far as they may."""
    components = [replace(c, deformations=-c.deformations) for c in model().components]
    assert_same_search(tuned, replace(model(), components=components), search)


def traces(backend, of_model, component):
    plan, scan = lay_out(of_model, IMAGE.shape[:2])
    hypotheses = scan.hypotheses(component)
    hypotheses = hypotheses.where(np.arange(len(hypotheses.rows)) % 3 == 0)
    return [
        engine_of(each)
        .cascade_search(of_model, "cascade")
        .trace(pyramid, scan, component, hypotheses)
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
def test_nms(backend, count, overlap):
    """Whole coordinates make many overlaps exactly equal to the limit."""
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 12, (count, 2))
    boxes = np.hstack([corners, corners + rng.choice([2, 4], (count, 2))]).astype(float)
    assert_array_equal(backend.nms(boxes, overlap)[0], naive.nms(boxes.tolist(), overlap))


@pytest.mark.parametrize("component", [0, 1])
def test_the_features_under_a_candidate_give_its_score(backend, component):
    engine = backend.compile([model()], SearchOptions("exact", threads=1))
    [image], own = engine.prepare(IMAGE, [[0, 2]]), model().components[component]
    found = image.search(-np.inf)
    found = by_position(found.where(found.components == component))
    at, placements = found.hypotheses(image.scan), found.placements[:, : len(own.parts)]
    scores = np.tensordot(image.features(component, at), own.root, 3) + own.bias
    scores += np.tensordot(image.features(component, at, placements), own.parts, 4)
    for part, deformation in enumerate(own.deformations):
        anchors = 2 * np.array(at[1:]) + 1 + own.anchors[part, :, None]
        scores -= naive.deformation_cost(deformation, anchors, placements[:, part].T)
    assert set(found.steps) == {0, 2} and found.rows.min() < 0
    assert_allclose(scores + own.scale_prior[0], found.scores, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("search", SEARCHES)
def test_detections(tuned, search):
    found = detector(tuned, search).detect(IMAGE)
    assert len(found) > 2
    assert_agree(found, detector(ORACLE, search).detect(IMAGE))


@pytest.mark.parametrize("search", ["exact", "flex3d"])
@pytest.mark.parametrize("shape", [(1, 1), (16, 193), (81, 97)])
def test_odd_sizes(tuned, search, shape):
    image = random_image(*shape, seed=1)
    found, expected = (detector(each, search).detect(image) for each in (tuned, ORACLE))
    assert_agree(found, expected)


@pytest.mark.parametrize("search", ["exact", "neighborhood"])
def test_empty_result(tuned, search):
    found = detector(tuned, search, threshold=50).detect(IMAGE)
    assert (found.boxes.shape, found.parts.shape) == ((0, 4), (0, 3, 4))
    assert_agree(found, detector(ORACLE, search, threshold=50).detect(IMAGE))


def test_no_candidate_is_dropped_when_everything_is_one(tuned):
    options = {"threshold": -np.inf, "overlap": 1}
    found = detector(tuned, "exact", **options).detect(IMAGE)
    expected = detector(ORACLE, "exact", **options).detect(IMAGE)
    assert len(found) == len(expected) > 400
    assert_allclose(found.scores, expected.scores, rtol=0, atol=TOLERANCE)


def test_options_and_several_models(backend):
    """One model gets a cascade and the other the exact search."""
    models = [model(), random_model(2, parts=(3, 2), label="other")]
    options = {"components": [1], "max_size": 70, "overlap": 0.3}
    found, expected = (
        detector(each, "auto", models, **options).detect(IMAGE) for each in (backend, ORACLE)
    )
    assert set(found.labels) == {"thing", "other"}
    assert [counts is None for counts in found.survivors] == [False, True]
    assert_agree(found, expected)


def test_many_images_and_threads_equal_one_at_a_time(tuned):
    images = [random_image(*shape, seed=2) for shape in [(83, 101), (1, 1), (81, 97)]]
    shared = detector(tuned, "neighborhood", threads=2)
    serial = [shared.detect(image) for image in images]
    with ThreadPoolExecutor(3) as pool:
        for results in (pool.map(shared.detect, images), shared.detect_many(images)):
            for found, expected in zip(results, serial, strict=True):
                assert_same_detections(found, expected)


def test_pickled_detector(tuned, request):
    original = detector(request.node.callspec.params["backend"], "exact")
    copy = pickle.loads(pickle.dumps(original))
    assert_same_detections(copy.detect(IMAGE), original.detect(IMAGE))


def test_solver(backend):
    if isinstance(backend, CupyBackend) and backend.xp is np:
        pytest.skip("CuPy's arrays need a GPU; the stand-in has only the kernels")
    rng = np.random.default_rng(0)
    signs = np.float32(rng.choice([-1, 1], 150))
    pattern = np.einsum("py,px->pyx", rng.normal(0, 0.4, (3, 4)), rng.normal(0, 0.4, (3, 5)))
    examples = np.float32(rng.standard_normal((150, 3, 4, 5)) + np.multiply.outer(signs, pattern))
    weights = np.full(150, 1 / 150, np.float32)
    problem = proximal.pose(examples, signs, weights, 0.05, tolerance=1e-10)
    start = proximal.begin(problem, np.zeros((3, 4, 5), np.float32))

    def solve(on):
        end = on.iterate(proximal.step, proximal.should_continue, problem, start)
        return end.history[-1]

    expected = solve(ORACLE)
    assert expected < 0.5, "the objective is 1 at the start"
    assert solve(backend) == pytest.approx(expected, rel=1e-4)
