"""What is particular to compiled searches. The cross-backend suite covers their answers."""

import re
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.engine import compiled as portable
from lowrank_dpm.engine.cascade.rules import Neighbors
from lowrank_dpm.model import CASCADES
from lowrank_dpm_jax import runner
from tests.backends import test_coarse_to_fine
from tests.backends.pruning import with_exact_projection, with_pruning_cascade
from tests.engines import (
    PORTABLE,
    assert_same_detections,
    by_position,
    engine_of,
    for_oracle,
    lay_out,
    search_of,
    with_tables,
)
from tests.synthetic import random_image, random_model, with_second_look

pytestmark = pytest.mark.slow

IMAGE = random_image(83, 101)


def plain_model(seed=0, **settings):
    """It has the shapes of the cross-backend suite's model, and so shares its programs."""
    return with_exact_projection(random_model(seed, parts=(3, 2), **settings))


def search_both(backend, model, search, image, threshold):
    """Checks a search against the portable one on the same features, and returns its results."""
    plan, scan = lay_out(model, image.shape[:2])
    pyramid = engine_of(backend).build_pyramid(image, plan)
    candidates, counts = search_of(engine_of(backend), model, search)(pyramid, scan, threshold)
    expected, expected_counts = search_of(PORTABLE, model, search)(
        for_oracle(pyramid), scan, threshold
    )
    for ours, theirs in zip(by_position(candidates), by_position(expected), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    if counts is not None:
        assert_array_equal(counts.entered, expected_counts.entered)
        assert_array_equal(counts.pruned, expected_counts.pruned)
    return candidates, counts


def test_sizes_weights_thresholds_and_cascades_share_programs(compiled):
    def detect(model, search, images, **options):
        found = dpm.Detector(model, "jax", search, threads=2, **options).detect_many(images)
        assert len(list(found)) == len(images)

    def pruning(seed):
        return with_tables(plain_model(seed), lambda table: table.clip(-0.9))

    for search in ("exact", "cascade"):
        detect(plain_model(), search, [IMAGE, random_image(240, 240)], threshold=-1)
    detect(pruning(0), "cascade", [IMAGE], threshold=-1)
    detect(
        with_tables(plain_model(), lambda table: table.clip(-99)), "cascade", [IMAGE], threshold=-1
    )
    compiled.clear()

    shapes = np.random.default_rng(0).integers(40, 240, (6, 2))
    images = [random_image(*shape) for shape in shapes]
    detect(plain_model(1, padding=(2, 7)), "exact", images, threshold=0.1)
    for search in CASCADES:
        detect(pruning(2), search, images, threshold=0.2)
    assert set(compiled) <= {"jit(with_original)"}, "only the copy of an image depends on its size"
    compiled.clear()

    jax.jit(lambda x: x + 1)(0)
    assert len(compiled) == 1, "the count sees compilations"


@pytest.fixture
def transfers(monkeypatch):
    """Counts the bytes that go to the device, and the times that the host reads from it."""
    counts, array_type = Counter(), type(jax.numpy.zeros(1))

    def counting(function, name, amount):
        def counted(tree, *arguments, **options):
            counts[name] += amount(jax.tree.leaves(tree))
            waits, result = counts["waits"], function(tree, *arguments, **options)
            counts["waits"] = waits  # The reads within a read are one wait.
            return result

        return counted

    def on_device(leaves):
        return any(isinstance(each, jax.Array) for each in leaves)

    def host_bytes(leaves):
        return sum(np.array(each).nbytes for each in leaves if not isinstance(each, jax.Array))

    monkeypatch.setattr(jax, "device_put", counting(jax.device_put, "bytes", host_bytes))
    reads = [(jax, "device_get"), (jax, "block_until_ready"), (np, "asarray")]
    for owner, name in reads + [
        (array_type, f"__{n}__") for n in ("bool", "int", "index", "float")
    ]:
        monkeypatch.setattr(owner, name, counting(getattr(owner, name), "waits", on_device))
    return counts


@pytest.mark.parametrize("search", ["exact", "neighborhood", "coarse_to_fine"])
def test_an_image_takes_few_waits_and_little_more_than_its_own_bytes(backend, transfers, search):
    """The image has a new size, so its tables count. So do the crops of the box refiner."""
    model = with_second_look(test_coarse_to_fine.model())
    image = random_image(240, 320, seed=1)
    fifth = dpm.Detector(model, "numpy", search, threshold=-0.8).detect(image).scores[4]
    detector = dpm.Detector(model, backend, search, threshold=fifth)
    detector.detect(random_image(241, 320))
    transfers.clear()
    with jax.transfer_guard_host_to_device("disallow"):  # It allows only `device_put`.
        assert len(detector.detect(image))
    assert transfers["waits"] == (3 if search == "coarse_to_fine" else 2)
    assert image.nbytes < transfers["bytes"] <= 2 * image.nbytes


def test_a_list_that_overflows_is_searched_again_and_loses_nothing(backend):
    image = random_image(240, 240)
    options = {"threshold": -9, "overlap": 1}
    engines = (
        dpm.Detector(plain_model(), b, "cascade", **options)._usual.engine
        for b in (backend, "numpy")
    )
    found, expected = (by_position(engine.search(image).candidates[0]) for engine in engines)
    assert len(found.scores) > portable.FIRST_ROOM
    for ours, theirs in zip(found[:5], expected[:5], strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    assert np.mean(found.placements == expected.placements) > 0.999


def test_parts_without_a_limit_go_as_far_as_pays(backend):
    model = random_model(3, parts=(3, 2), max_displacement=None)
    softer = [replace(c, deformations=c.deformations * 1e-4) for c in model.components]
    candidates, _ = search_both(backend, replace(model, components=softer), "exact", IMAGE, -1.0)
    assert len(candidates.scores) > 20


def test_a_cascade_that_prunes_everything(backend):
    model = with_tables(plain_model(), lambda table: table.clip(9))
    candidates, counts = search_both(backend, model, "cascade", IMAGE, -np.inf)
    assert (len(candidates.scores), counts.left.sum()) == (0, 0)


def test_detection_in_a_jax_array(backend):
    detector = dpm.Detector(plain_model(), backend, "exact", threshold=-1)
    found = detector.detect(jax.numpy.asarray(IMAGE))
    assert len(found)
    assert_same_detections(found, detector.detect(IMAGE))


@pytest.fixture
def dumped_programs(tmp_path):
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_dump_ir_to", "")


def test_as_on_an_accelerator_and_under_a_users_settings(monkeypatch, dumped_programs):
    """Each of these needs every program compiled afresh, so they are tried together, on a model
    with far-moving parts, a component with none, and a third cell size."""
    monkeypatch.setattr(runner.JitRunner, "is_on_cpu", False)
    monkeypatch.setattr(runner, "ACCELERATOR_WORKSPACE", 2**22)
    settings = {"part_shape": (3, 5), "max_displacement": 9, "extra_octave": True}
    image = random_image(50, 61)
    model = with_pruning_cascade(random_model(4, parts=(0, 2), **settings), image)
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("bfloat16"),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        candidates, counts = search_both(get_backend("jax"), model, "flex3d", image, -1.1)
        assert jax.config.jax_enable_x64
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert set(candidates.components) == {0, 1}
    assert counts.pruned.any(axis=0).all()

    text = "".join(path.read_text() for path in dumped_programs.glob("*.mlir"))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) >= 4
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert "f64" not in re.sub(r'"0x\w+"', "", text)


def test_neighbours_across_scales_of_a_very_wide_image():
    """The plain products do not fit 32 bits there, and NumPy's are 64 bits wide."""
    model = plain_model(levels_per_octave=1)
    _, scan = lay_out(model, (330, 300_000))
    neighbors = Neighbors.of(model, scan, 0)
    around = scan.hypotheses(0, np.random.default_rng(0).integers(neighbors.grids.end, size=200))
    for offset in (-3, 1):
        expected = neighbors.square(around, offset, 0)
        assert (expected >= 0).any()
        assert_array_equal(
            jax.jit(Neighbors.square, static_argnums=(2, 3))(neighbors, around, offset, 0), expected
        )
