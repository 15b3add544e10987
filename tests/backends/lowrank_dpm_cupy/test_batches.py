"""Batches, transfers, memory and errors. What needs a record of the calls runs on the shim."""

import os
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm import backend as backends
from lowrank_dpm.backend import backend_problems
from lowrank_dpm.detector import many
from lowrank_dpm.engine.geometry import scan
from lowrank_dpm.images import as_image
from lowrank_dpm.model import GreyWeights
from lowrank_dpm.support.arrays import to_host
from lowrank_dpm_cupy import CupyBackend, batches, engine, launches, selection
from tests.backends import test_coarse_to_fine
from tests.backends.conftest import use_as_cupy
from tests.backends.test_agreement import IMAGE, assert_agree, detector, model
from tests.engines import (
    ORACLE,
    assert_same_detections,
)
from tests.synthetic import in_grey, random_image, random_model, with_second_look

CUPY_ENTRY = backends._BACKENDS["cupy"]
SHAPES = [(83, 101), (1, 1), (130, 47), (50, 60), (16, 193)]
IMAGES = [random_image(*SHAPES[seed % 5], seed) for seed in range(11)]


@pytest.fixture
def gpu(shim):
    return shim.Cupy()


def on_shim(gpu, *arguments, **options):
    made = detector(CupyBackend(gpu, np), *arguments, **options)
    gpu.log.clear()
    return made


def calls(gpu):
    return Counter(what for what, _, _ in gpu.log)


def assert_identical(found, expected):
    assert_same_detections(found, expected)
    for ours, theirs in zip(found.survivors, expected.survivors, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert_array_equal(ours.pruned, theirs.pruned)
            assert_array_equal(ours.entered, theirs.entered)


def test_batches_of_mixed_images_and_models_equal_single_images(cuda_backend):
    models = [model(), random_model(1, parts=1, part_shape=(3, 5), label="other"), model()]
    mixed = detector(cuda_backend, "auto", models)
    results = list(mixed.detect_many(IMAGES))
    for found, image in zip(results, IMAGES, strict=True):
        assert_identical(found, mixed.detect(image))
    assert set(results[0].class_ids) == {0, 1, 2}
    assert_agree(results[0], detector(ORACLE, "auto", models).detect(IMAGES[0]))


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (batches, "FIRST_CAPACITY", 5),
        (selection, "ROWS_PER_LIST", 1),
        (launches, "SCRATCH_BYTES", 1),
        (engine, "ONE_PASS_CELLS", 300),
        (batches, "BATCH_CELLS", 1),
        (many, "BATCH_PIXELS", 1),
    ],
)
def test_passing_a_limit_changes_nothing(cuda_backend, monkeypatch, module, limit, value):
    def run():
        both = detector(cuda_backend, "neighborhood", [model(), model()], overlap=1)
        return list(both.detect_many(IMAGES[:3]))

    usual = run()
    assert len(usual[0]) > 50
    monkeypatch.setattr(scan, "CELLS_PER_PASS", 300)
    monkeypatch.setattr(module, limit, value)
    for found, expected in zip(run(), usual, strict=True):
        assert_identical(found, expected)


def test_a_source_may_reuse_its_buffer(cuda_backend):
    def frames(buffer):
        for seed in range(3):
            buffer[...] = random_image(50, 60, seed)
            yield buffer

    one = detector(cuda_backend, "cascade")
    for seed, found in enumerate(one.detect_many(frames(np.empty((50, 60, 3), np.uint8)))):
        assert_identical(found, one.detect(random_image(50, 60, seed)))


def test_unreadable_images_keep_their_place(cuda_backend, tmp_path):
    one, errors, missing = detector(cuda_backend, "cascade"), [], tmp_path / "missing.jpg"
    results = one.detect_many([missing] * 9 + [IMAGE, missing], on_error=errors.append)
    assert [len(found) > 0 for found in results] == [False] * 9 + [True, False]
    assert len(errors) == 10


def test_what_came_before_a_failing_source_is_delivered(cuda_backend):
    def failing():
        yield from IMAGES[1:2] * 10
        raise KeyError("the camera")

    delivered = []
    with pytest.raises(KeyError, match="the camera"):
        delivered.extend(detector(cuda_backend, "cascade").detect_many(failing()))
    assert len(delivered) == 10


def test_a_strided_image_on_the_device(cuda_backend):
    on_device = cuda_backend.device.cupy.asarray(IMAGE)
    one = detector(cuda_backend, "exact")
    assert_identical(one.detect(on_device[:, ::-1, ::-1]), one.detect(IMAGE[:, ::-1, ::-1]))


def test_only_the_image_goes_in_and_only_detections_come_out(gpu):
    one, image = on_shim(gpu, "neighborhood"), random_image(150, 200)

    def moved(source, direction):
        gpu.log.clear()
        one.detect(source)
        return sum(size for what, size, _ in gpu.log if what == direction)

    tables = moved(gpu.asarray(image), "upload")
    assert tables < 5000
    assert moved(image, "upload") == image.nbytes + tables
    assert moved(gpu.asarray(image), "download") < 10_000


def test_launches_and_waits_do_not_grow_with_images_or_models(gpu):
    on_shim(gpu, "cascade").detect(IMAGE)
    single = calls(gpu)
    list(on_shim(gpu, "cascade", [model()] * 2).detect_many([IMAGE] * 4))
    batch = calls(gpu)
    assert single["wait"] == batch["wait"] == 2
    # Eight times the candidates may take one more round of merging.
    assert batch["launch"] <= single["launch"] + 1


def calls_of_batch(gpu, made, images):
    """The launches and waits, after a first call has made any variant for grey images."""
    singly = [made.detect(image) for image in images]
    gpu.log.clear()
    for found, expected in zip(list(made.detect_many(images)), singly, strict=True):
        assert len(found)
        assert_identical(found, expected)
    launched = [name for what, name, _ in gpu.log if what == "launch" and name != "merge_runs"]
    return len(launched), calls(gpu)["wait"]


def test_the_box_refiner_runs_once_for_all_the_boxes_models_and_images_of_a_batch(gpu):
    refined, images = with_second_look(model()), [random_image(50, 60, seed) for seed in range(4)]
    plain = calls_of_batch(gpu, on_shim(gpu, "cascade", replace(refined, box_refiner=None)), images)
    one = calls_of_batch(gpu, on_shim(gpu, "cascade", refined), images[:1])
    several = calls_of_batch(gpu, on_shim(gpu, "cascade", [refined] * 2), images)
    assert one == several == (plain[0] + 5, plain[1] + 2)


def test_grey_images_among_colour_ones_share_a_batch_of_their_own(gpu):
    both = on_shim(gpu, "cascade", replace(model(), grey=GreyWeights.of(model())))
    colour = [random_image(50, 60, seed) for seed in range(many.BATCH_IMAGES)]
    mixed = [image for each in colour for image in (each, in_grey(each))]
    launches, waits = calls_of_batch(gpu, both, colour)
    assert calls_of_batch(gpu, both, mixed) == (2 * launches, 2 * waits)


def test_frames_that_a_cpu_searches_in_passes_stay_in_one_round_and_one_batch(gpu, monkeypatch):
    def count():
        made = on_shim(gpu, "coarse_to_fine", test_coarse_to_fine.model(), threshold=-0.6)
        return calls_of_batch(gpu, made, [test_coarse_to_fine.IMAGE] * 3)

    usual = count()
    monkeypatch.setattr(scan, "CELLS_PER_PASS", 1500)
    assert count() == usual


@pytest.mark.parametrize(("name", "frames"), [("face", 4), ("person", 3)])
def test_1080p_frames_fill_batches(gpu, monkeypatch, name, frames):
    """The kernels would take minutes on a CPU, so only the planning runs."""
    sizes, frame = [], np.zeros((1080, 1920, 3), np.uint8)
    frame[..., 0] = np.random.default_rng(0).integers(256, size=frame.shape[:2])
    frame[..., 2] = 255 - frame[..., 0]

    def record(_, images):
        sizes.append([len(image.passes) for image in images])
        raise InterruptedError

    monkeypatch.setattr(engine, "Batch", record)
    with pytest.raises(InterruptedError):
        list(dpm.Detector(name, CupyBackend(gpu, np)).detect_many([frame] * 8))
    assert sizes == [[1] * frames]


def test_the_next_batch_is_queued_on_another_stream_before_the_wait(gpu):
    taken = []
    source = (taken.append(index) or IMAGES[3] for index in range(1000))
    results = on_shim(gpu, "cascade").detect_many(source)
    next(results)
    before_wait = list(gpu.log)[: [what for what, _, _ in gpu.log].index("wait")]
    streams = {stream for _, name, stream in before_wait if name == "collect_candidates"}
    assert len(streams) == 2
    assert len(taken) == 2 * many.BATCH_IMAGES
    del results
    assert not any(stream.pending for stream in streams)


def test_memory_is_returned_and_does_not_multiply_by_the_models(gpu, monkeypatch):
    monkeypatch.setattr(launches, "SCRATCH_BYTES", 1)
    monkeypatch.setattr(batches, "FIRST_CAPACITY", 1)

    def peak(count):
        several = on_shim(gpu, "exact", [model()] * count, threshold=50)
        gpu.peak_bytes = at_rest = gpu.bytes_in_use
        several.detect(IMAGE)
        assert gpu.bytes_in_use <= at_rest
        return gpu.peak_bytes - at_rest

    assert peak(6) < 1.01 * peak(1)


def test_no_device_memory_left(cuda_backend, request):
    if request.config.getoption("unpooled", False):
        pytest.skip("the limit is set on the pool")
    one, pool = detector(cuda_backend, "exact"), cuda_backend.device.cupy.get_default_memory_pool()
    expected = one.detect(IMAGE)
    pool.free_all_blocks()
    # The larger image fits, and its features do not.
    pool.set_limit(size=pool.total_bytes() + 4_000_000)
    try:
        with pytest.raises(MemoryError, match=r"GPU \d+ has no memory left.*min_size"):
            one.detect(np.zeros((1000, 1000, 3), np.uint8))
    finally:
        pool.set_limit(size=0)
    assert_identical(one.detect(IMAGE), expected)


def test_no_package(monkeypatch):
    monkeypatch.setitem(backends._BACKENDS, "cupy", CUPY_ENTRY)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"pip install \".\[cuda12\]\""):
        dpm.Detector(model(), "cupy")


def test_no_driver(shim, gpu, monkeypatch):
    def refuse():
        raise shim.CUDARuntimeError("cudaErrorInsufficientDriver")

    gpu.cuda.runtime.getDeviceCount = refuse
    use_as_cupy(monkeypatch, gpu)
    assert "cupy" not in dpm.available_backends()
    assert "NVIDIA GPU" in (problem := backend_problems()["cupy"])
    assert "cudaErrorInsufficientDriver" in problem


def test_use_after_a_fork_is_refused(gpu, monkeypatch):
    one = on_shim(gpu, "exact")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="spawn"):
        patch.setattr(os, "getpid", lambda: -1)
        one.detect(IMAGE)


def test_an_image_on_another_gpu_is_refused(gpu):
    with pytest.raises(ValueError, match="on GPU 1 and the backend on GPU 0"):
        CupyBackend(gpu, np).device.own_array(SimpleNamespace(__dlpack_device__=lambda: (2, 1)))


def test_another_librarys_array_is_copied_before_its_producer_may_reuse_it(cuda_backend):
    cupy = cuda_backend.device.cupy
    with (stream := cupy.cuda.Stream(non_blocking=True)):
        lent = cupy.asarray(IMAGE)

    def export(**options):
        with stream:
            return lent.__dlpack__(**options)

    foreign = SimpleNamespace(__dlpack__=export, __dlpack_device__=lent.__dlpack_device__)
    held = cuda_backend.device.hold(foreign)
    lent.data.memset_async(0, IMAGE.nbytes, stream)
    stream.synchronize()
    assert_array_equal(to_host(held.pixels), IMAGE)


@pytest.mark.parametrize("producer", ["jax", "torch"])
def test_a_real_producers_images_stay_on_the_gpu(cuda_backend, producer):
    if cuda_backend.xp is np:
        pytest.skip("needs a GPU")
    library = pytest.importorskip(producer)
    if not (
        library.cuda.is_available() if producer == "torch" else library.default_backend() == "gpu"
    ):
        pytest.skip(f"needs a build of {producer} for the GPU")
    if producer == "torch":
        image = (library.from_numpy(IMAGE).cuda().permute(2, 0, 1) / 255).requires_grad_()
    else:
        image = library.numpy.asarray(IMAGE) / 255
    assert cuda_backend.device.own_array(as_image(image)) is not None
    one = detector(cuda_backend, "cascade")
    for found in (one.detect(image), *one.detect_many([image] * 3)):
        assert_identical(found, one.detect(IMAGE))


def test_devices(cuda_backend):
    assert cuda_backend.devices()[0].startswith("0: ")


def test_coarse_to_fine_takes_no_more_launches_or_waits_than_another_cascade(gpu):
    by_search = []
    for search in ("neighborhood", "coarse_to_fine"):
        searching = on_shim(gpu, search, test_coarse_to_fine.model(), threshold=-0.6)
        assert len(searching.detect(test_coarse_to_fine.IMAGE))
        gpu.log.clear()
        searching.detect(test_coarse_to_fine.IMAGE)
        by_search.append(calls(gpu))
    assert by_search[1] <= by_search[0]
