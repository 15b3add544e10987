"""The shim notices the mistakes that it is there to catch."""

import numpy as np
import pytest

import lowrank_dpm as dpm
from lowrank_dpm_cupy import CupyBackend
from tests.backends.test_agreement import IMAGE, assert_agree, model
from tests.engines import (
    ORACLE,
)

pytestmark = pytest.mark.slow

KERNELS = """
extern "C" __global__ void reverse(int* values, int shift, int shared_shift, int waiting) {
    __shared__ int staged[64];
    staged[threadIdx.x + shared_shift] = values[(int)threadIdx.x + shift];
    if (threadIdx.x < waiting) __syncthreads();
    values[threadIdx.x] = staged[63 - threadIdx.x];
}
"""
VALUES = np.arange(64, dtype=np.int32)


def launch(gpu, *numbers):
    array = gpu.asarray(VALUES)
    kernel = gpu.RawModule(code=KERNELS, options=("--fmad=false",)).get_function("reverse")
    arguments = array.data, *map(np.int32, numbers)
    kernel((1, 1), (64,), arguments, stream=gpu.cuda.get_current_stream())
    return np.from_dlpack(array, device="cpu")


@pytest.mark.parametrize("backwards", [False, True])
def test_a_barrier_is_needed_and_enough(shim, backwards):
    gpu = shim.Cupy(backwards=backwards)
    assert launch(gpu, 0, 0, 64).tolist() == VALUES[::-1].tolist()
    assert np.sum(launch(gpu, 0, 0, 0) == 0x7F7F7F7F) == 32


@pytest.mark.parametrize(
    ("backwards", "numbers", "message"),
    [
        (False, (1, 0, 64), "outside its buffers"),
        (True, (-1, 0, 64), "outside its buffers"),
        (False, (0, 1, 64), "past an array's end"),
        (False, (0, 0, 32), "not every thread"),
        (True, (0, 0, 32), "not every thread"),
        (False, (0, 0), "do not match"),
    ],
)
def test_faults(shim, backwards, numbers, message):
    with pytest.raises(shim.KernelFault, match=message):
        launch(shim.Cupy(backwards=backwards), *numbers)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("if (index >= count) return;", "if (index > count) return;", "outside its buffers"),
        ("parts[filter - 1]", "parts[0]", "Not equal to tolerance"),
        ("latest = next;\n        __syncthreads();", "latest = next;", "not every thread"),
    ],
    ids=["one past the end", "a wrong index within bounds", "a missing barrier"],
)
def test_a_mistake_in_a_real_kernel_fails(shim, right, wrong, complaint):
    def edit(code):
        return code.replace(right, wrong) if "settle_slab" in code else code

    expected = dpm.Detector(model(), ORACLE, "exact", -0.9).detect(IMAGE)
    backend = CupyBackend(shim.Cupy(edit=edit), np)
    with pytest.raises(AssertionError, match=complaint):
        assert_agree(dpm.Detector(model(), backend, "exact", -0.9).detect(IMAGE), expected)
