import os
import subprocess
import sys

import jax.numpy as jnp
import pytest

import lowrank_dpm as dpm
from lowrank_dpm.backend import backend_problems
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm_jax import runner
from tests.synthetic import random_image, random_model

pytestmark = pytest.mark.slow

IMAGE = random_image(83, 101)


def test_devices_are_listed(backend):
    assert "jax" in dpm.available_backends()
    assert dpm.hog(IMAGE, 8, backend).device.device_kind in backend.devices()[0]


def test_a_missing_package_names_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("lowrank_dpm_jax")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[jax\]"'):
        dpm.Detector(random_model(), "jax")
    assert "'jax' extra" in backend_problems()["jax"]


def test_a_platform_that_cannot_start_is_reported():
    code = "from lowrank_dpm.backend import get_backend; get_backend('jax')"
    env = os.environ | {"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith(
        "lowrank_dpm.support.errors.UnavailableError: JAX cannot start"
    )


def test_exhausted_memory_is_explained_and_passes(backend, monkeypatch):
    detector = dpm.Detector(random_model(parts=(3, 2)), backend, threshold=-1)
    with monkeypatch.context() as patch:
        too_large = lambda *_: jnp.ones((2**25, 2**25)).block_until_ready()  # noqa: E731
        patch.setattr(runner, "_compiled", lambda *_, **__: too_large)
        with pytest.raises(MemoryError, match=r"too little free memory.*min_size"):
            detector.detect(IMAGE)
    assert len(detector.detect(IMAGE))


def test_a_pyramid_too_large_for_its_indices_is_refused_before_it_is_made(backend):
    with pytest.raises(MemoryError, match="32 bits"):
        backend.build_pyramid(IMAGE, PyramidPlan((9000, 9000), [Level(0, 1)], 1))


def test_a_forked_process_gets_an_error_in_place_of_a_hang(backend, monkeypatch):
    monkeypatch.setattr(runner, "_LOADED_IN", os.getppid())
    with pytest.raises(RuntimeError, match="spawn"):
        dpm.hog(IMAGE, 8, backend)
