"""Running the tests that use a device, by themselves and under compute-sanitizer."""

import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from time import time

from asv_bench.device.steps import Step
from lowrank_dpm.backend import Backend

_FOLDERS = "tests/backends", "tests/detector/test_tensors.py"


def run_tests(step: Step, backend: Backend, options: Namespace) -> bool:
    return _run(step, "tests", [], step.end, options)


def sanitize(step: Step, backend: Backend, options: Namespace) -> bool:
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not sanitizer:
        print(f"\nnot run: compute-sanitizer is neither on the PATH nor in {toolkit}")
        return False
    outcomes = [
        _run(step, tool, [sanitizer, "--tool", tool, "--error-exitcode", "1"], deadline, options)
        for tool, deadline in zip(options.tool, step.deadlines(len(options.tool)), strict=True)
    ]
    return all(outcomes)


def _run(step: Step, title: str, wrapper: list[str], deadline: float, options: Namespace) -> bool:
    """Tests that the deadline leaves no time for are skipped, and pytest counts them."""
    is_shim = options.backend == "shim"
    # PyTorch and JAX would bring their own kernels, which are not the sanitizer's business.
    wanted = f"{'cupy' if is_shim else options.backend} and not test_sources"
    wanted = f"{wanted} and not producer" if wrapper else f"({wanted}) or gpu_tensor"
    command = [*wrapper, sys.executable, "-m", "pytest", *_FOLDERS[: 1 if wrapper else None]]
    command += ["-v", "--tb=short", "-k", f"({wanted}) and ({options.select or wanted})"]
    command += ["--continue-on-collection-errors", "-p", "asv_bench.device.plugin"]
    command += [f"--deadline={deadline}"]
    command += ["--unpooled"] if wrapper and options.backend == "cupy" else []
    # JAX would otherwise claim three quarters of the GPU that the other libraries need too.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    print("\n```")
    status = step.run(command, **environment | ({"CUDA_VISIBLE_DEVICES": ""} if is_shim else {}))
    passed = "passed" if time() < deadline else "passed, as far as its minutes went"
    print(f"```\n\n{title}: {'FAILED' if status else passed}")
    return status == 0
