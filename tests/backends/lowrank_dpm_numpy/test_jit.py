import os
import shutil
import subprocess
import sys
from pathlib import Path

from numba.extending import is_jitted

import lowrank_dpm_numpy

SCRIPT = """
import logging, sys, numpy, lowrank_dpm_numpy
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
print(lowrank_dpm_numpy.__file__)
print(lowrank_dpm_numpy.create_backend(1).suppress(numpy.array([[0, 0, 9, 9], [1, 1, 8, 8]]), 0.5))
"""


def test_a_read_only_install_without_a_home_compiles_in_memory_and_says_so(tmp_path):
    """Files stand where the cache folders would go, which stops root too. Compiling the smallest
    kernel is enough, because importing sets up the caches of all."""
    package = tmp_path / "lowrank_dpm_numpy"
    source = Path(lowrank_dpm_numpy.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {
        k: v for k, v in os.environ.items() if not k.endswith(("CACHE_DIR", "CACHE_HOME"))
    }
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment | {"HOME": str(home), "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    imported, notice, kept = result.stdout.splitlines()
    assert Path(imported).parent == package
    assert notice.startswith("Compiling")
    assert kept == "[0]"
    assert not list(tmp_path.rglob("*.nb?"))


def test_every_kernel_releases_the_gil_and_starts_no_threads():
    modules = [sys.modules[name] for name in list(sys.modules) if "lowrank_dpm_numpy." in name]
    kernels = [value for module in modules for value in vars(module).values() if is_jitted(value)]
    assert len(kernels) >= 3
    for kernel in kernels:
        assert kernel.targetoptions["nogil"] and not kernel.targetoptions.get("parallel"), kernel
