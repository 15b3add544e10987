"""What is particular to compiled searches. The cross-backend suite covers their answers."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.model import CASCADES
from lowrank_dpm.search.hits import Hypotheses
from lowrank_dpm.search.rules import Neighbors
from lowrank_dpm_jax import hits as hit_lists
from lowrank_dpm_jax import runtime
from lowrank_dpm_jax.grids import Grids
from lowrank_dpm_jax.layout import Roots, ScanLayout
from lowrank_dpm_jax.rules import Neighborhoods
from tests.backends.pruning import with_exact_projection, with_pruning_cascade
from tests.stages import ORACLE, assert_same_detections, by_position, lay_out
from tests.synthetic import random_model, random_picture

PICTURE = random_picture(83, 101)


def plain_model(seed=0, **settings):
    """It has the shapes of the cross-backend suite's model, and so shares its programs."""
    return with_exact_projection(random_model(seed, parts=(3, 2), **settings))


def search_both(backend, model, search, picture, threshold):
    """Checks a search against the portable one on the same features, and returns its results."""
    plan, scan = lay_out(model, picture.shape[:2])
    pyramid = backend.pyramid(picture, plan)
    (hits, counts), (expected, expected_counts) = (
        (each.exact_search(model) if search == "exact" else each.cascade_search(model, search))(
            levels, scan, threshold
        )
        for each, levels in ((backend, pyramid), (ORACLE, [np.array(level) for level in pyramid]))
    )
    for ours, theirs in zip(by_position(hits), by_position(expected), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    if counts is not None:
        assert_array_equal(counts.entered, expected_counts.entered)
        assert_array_equal(counts.pruned, expected_counts.pruned)
    return hits, counts


def test_sizes_weights_thresholds_and_cascades_share_programs(compiled):
    def detect(model, search, pictures, **options):
        found = dpm.Detector(model, "jax", search, threads=2, **options).detect_many(pictures)
        assert len(list(found)) == len(pictures)

    for search in ("exact", "cascade"):
        detect(plain_model(), search, [PICTURE, PICTURE], threshold=0)
    assert len(compiled) <= 12
    compiled.clear()

    shapes = np.random.default_rng(0).integers(40, 240, (12, 2))
    pictures = [random_picture(*shape) for shape in shapes]
    detect(plain_model(1, padding=(2, 7)), "exact", pictures, threshold=0.1)
    for search in CASCADES:
        model = plain_model(2, windows=((3, 5), (6, 4)))
        pruning = [replace(c, thresholds=c.thresholds.clip(-0.9)) for c in model.cascade.components]
        model = replace(model, cascade=replace(model.cascade, components=pruning))
        detect(model, search, pictures, threshold=0.2)
    assert compiled == []

    jax.jit(lambda x: x + 1)(0)
    assert len(compiled) == 1, "the count sees compilations"


@pytest.mark.parametrize("search", ["exact", "cascade"])
def test_a_list_that_overflows_grows(backend, search):
    picture = random_picture(120, 150)
    hits, _ = search_both(backend, plain_model(), search, picture, -np.inf)
    assert len(hits.scores) > hit_lists.FIRST_CAPACITY + 1
    scores = np.sort(hits.scores)[::-1]
    plan, scan = lay_out(plain_model(), picture.shape[:2])
    detector = dpm.Detector(plain_model(), backend, search)
    for count in (hit_lists.FIRST_CAPACITY, hit_lists.FIRST_CAPACITY + 1):
        found, _ = detector._searches[0](backend.pyramid(picture, plan), scan, scores[count])
        assert_array_equal(np.sort(found.scores)[::-1], scores[:count])


@pytest.mark.parametrize("softness", [1, 1e-4])
def test_parts_without_a_limit_go_as_far_as_pays(backend, softness):
    model = random_model(3, parts=(3, 2), max_displacement=None)
    softer = [replace(c, deformations=c.deformations * softness) for c in model.components]
    hits, _ = search_both(backend, replace(model, components=softer), "exact", PICTURE, -1.0)
    assert len(hits.scores) > 20


def test_a_cascade_that_prunes_everything(backend):
    model = plain_model()
    closed = [replace(c, thresholds=c.thresholds.clip(9)) for c in model.cascade.components]
    model = replace(model, cascade=replace(model.cascade, components=closed))
    hits, counts = search_both(backend, model, "cascade", PICTURE, -np.inf)
    assert (len(hits.scores), counts.left.sum()) == (0, 0)


def test_detection_in_a_jax_array(backend):
    detector = dpm.Detector(plain_model(), backend, "exact", threshold=-1)
    found = detector.detect(jax.numpy.asarray(PICTURE))
    assert len(found)
    assert_same_detections(found, detector.detect(PICTURE))


@pytest.fixture
def dumped_programs(tmp_path):
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_dump_ir_to", "")


def test_as_on_an_accelerator_and_under_a_users_settings(monkeypatch, dumped_programs):
    """Each of these needs every program compiled afresh, so they are tried together, on a model
    with far-moving parts, a component with none, and a third cell size."""
    monkeypatch.setattr(runtime, "CPU_WORKSPACE", runtime.ACCELERATOR_WORKSPACE)
    settings = {"part_shape": (3, 5), "max_displacement": 9, "extra_octave": True}
    picture = random_picture(50, 61)
    model = with_pruning_cascade(random_model(4, parts=(0, 2), **settings), picture)
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("bfloat16"),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        hits, counts = search_both(get_backend("jax"), model, "flex3d", picture, -1.1)
        assert jax.config.jax_enable_x64
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert set(hits.components) == {0, 1}
    assert counts.pruned.any(axis=0).all()

    text = "".join(path.read_text() for path in dumped_programs.glob("*.mlir"))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) >= 4
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert "f64" not in re.sub(r'"0x\w+"', "", text)


def test_neighbours_across_scales_of_a_very_wide_picture():
    """The portable formula's products do not fit 32 bits there."""
    model = plain_model(levels_per_octave=1)
    _, scan = lay_out(model, (330, 300_000))
    neighbors = Neighbors(model, scan, 0)
    numbers = np.random.default_rng(0).integers(len(neighbors), size=200)
    around = neighbors.hypotheses(numbers)
    grids = Grids.pack(scan.bounds.reshape(-1, 4), 1024, 1)
    layout = ScanLayout(grids, scan.offsets, None, None, None, None)

    @jax.jit
    def middles(near, layout, at):
        return layout.decode(near._numbers(layout, at, 0, (-3, 1)).reshape(-1, 2))

    at, exist = jax.device_get(
        middles(Neighborhoods.of(model), layout, Roots(0 * numbers, *around))
    )
    expected = np.hstack([neighbors.square(around, offset, 0) for offset in (-3, 1)])
    assert_array_equal(exist, expected >= 0)
    assert exist.any(axis=0).all()
    assert_array_equal(Hypotheses(*at[1:]).where(exist), neighbors.hypotheses(expected[exist]))
