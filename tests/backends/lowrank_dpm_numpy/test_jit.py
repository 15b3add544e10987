"""The kernel cache, tried on a tiny kernel. A new import stands for a new process."""

import compileall
import errno
import importlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from lowrank_dpm_numpy.compiler import digest, jit

MODULES = {
    "__init__.py": "",
    "constants.py": "STEP = 1",
    "helpers.py": """
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_tiny import (
    constants,
)

@inline
def advanced(number):
    return number + constants.STEP
""",
    "kernels.py": """
from lowrank_dpm_numpy.compiler.jit import kernel
from lowrank_dpm_tiny.helpers import advanced

@kernel
def advance(number):
    return advanced(number)

def multiplier(factor):
    return kernel(lambda number: number * factor)
""",
}
SCRIPT = """
import logging, sys
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
from lowrank_dpm_tiny.kernels import advance
print(advance(41))
"""
COMPILED, LOADED = (42, "compiled"), (42, "loaded")


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (package := tmp_path / "lowrank_dpm_tiny").mkdir()
    for name, text in MODULES.items():
        (package / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "NUMBA_CPU_NAME"):
        monkeypatch.delenv(name, raising=False)
    return package


def fresh_kernels():
    for name in [name for name in sys.modules if name.startswith("lowrank_dpm_tiny")]:
        del sys.modules[name]
    importlib.invalidate_caches()
    digest.source_digest.cache_clear()
    digest._read.cache_clear()
    return importlib.import_module("lowrank_dpm_tiny.kernels")


def run(number=41):
    advance = fresh_kernels().advance
    return advance(number), "loaded" if advance.stats.cache_hits else "compiled"


def entries():
    return sorted(Path().rglob("*.nbc"))


def fail_to_write(monkeypatch, method, number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, method, fail)


def test_each_signature_and_each_enclosed_value_has_an_entry():
    assert [run(), run(), run(0.5), run(0.5), run()] == [
        *(COMPILED, LOADED),
        *((1.5, "compiled"), (1.5, "loaded"), LOADED),
    ]
    assert [fresh_kernels().multiplier(factor)(5) for factor in (2, 3, 2)] == [10, 15, 10]
    assert len(entries()) == 4


def test_a_constant_two_imports_away_is_not_served_stale(package):
    run()
    (package / "constants.py").write_text("STEP = 2")
    assert run() == (43, "compiled")


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 0.99), st.sampled_from(["truncated", "zeroed", "flipped"]))
def test_a_damaged_entry_is_rebuilt(share, damage):
    run()
    (entry,) = entries()
    whole = entry.read_bytes()
    at = int(share * len(whole))
    rest = {
        "truncated": b"",
        "zeroed": bytes(len(whole) - at),
        "flipped": bytes([whole[at] ^ 1]) + whole[at + 1 :],
    }
    entry.write_bytes(whole[:at] + rest[damage])
    assert [run(), run()] == [COMPILED, LOADED]


def test_an_entry_under_the_name_of_another_is_not_used():
    run(), run(0.5)
    first, second = entries()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert [run(), run(0.5)] == [COMPILED, (1.5, "compiled")]


@pytest.mark.parametrize(
    ("method", "number"), [("write_bytes", errno.ENOSPC), ("replace", errno.EACCES)]
)
def test_a_failed_write_fails_no_run_and_leaves_no_file(monkeypatch, method, number):
    fail_to_write(monkeypatch, method, number)
    assert run() == COMPILED
    assert entries() == []


@pytest.mark.parametrize("place", ["lowrank_dpm_tiny", "home", "chosen"])
def test_a_warm_cache_is_used_when_nothing_can_be_written(package, monkeypatch, place):
    if place == "home":
        (package / "__pycache__").touch()
    elif place == "chosen":
        monkeypatch.setenv("NUMBA_CACHE_DIR", "chosen")
    run()
    assert [entry.parts[0] for entry in entries()] == [place]
    # Permissions would not stop root.
    for method in ("mkdir", "touch", "write_bytes"):
        fail_to_write(monkeypatch, method, errno.EROFS)
    assert run() == LOADED


def test_with_no_home_folder_nothing_is_written_to_the_working_folder(package, monkeypatch):
    (package / "__pycache__").touch()
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    assert run() == COMPILED
    assert entries() == []


@pytest.mark.parametrize("archived", [False, True])
def test_an_application_without_sources_is_cached_by_its_bytecode(package, monkeypatch, archived):
    def freeze(step):
        for name, text in (MODULES | {"constants.py": f"STEP = {step}"}).items():
            (package / name).write_text(text)
        compileall.compile_dir(package, legacy=True, force=True, quiet=1)
        for source in package.glob("*.py"):
            source.unlink()
        if archived:
            with zipfile.ZipFile(f"{step}.zip", "w") as archive:
                for file in package.glob("*.pyc"):
                    archive.write(file, file.relative_to(package.parent))
                    file.unlink()
            monkeypatch.syspath_prepend(package.with_name(f"{step}.zip"))

    freeze(1)
    assert [run(), run()] == [COMPILED, LOADED]
    freeze(2)
    assert run() == (43, "compiled")
    assert {entry.parts[0] for entry in entries()} == {"home"}


def test_two_kinds_of_processor_fill_one_folder_at_once(tmp_path):
    def run_together():
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", SCRIPT],
                env=os.environ | processor,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for processor in ({}, {"NUMBA_CPU_NAME": "generic"})
        ]
        return [process.communicate()[0] for process in processes]

    notice = "Compiling the kernels for this processor; later runs reuse them.\n"
    assert run_together() == [f"{notice}42\n"] * 2
    assert len(entries()) == 2
    assert run_together() == ["42\n"] * 2


@pytest.mark.parametrize("step", ["_optimize_final_module", "_finalize_final_module"])
def test_numba_still_calls_the_steps_that_helpers_skip(monkeypatch, step):
    skip, names = getattr(jit._HelperLibrary, step), []
    monkeypatch.setattr(jit._HelperLibrary, step, lambda own: (names.append(own.name), skip(own)))
    assert run() == COMPILED
    assert names == ["advanced"]


def test_kernels_are_compiled_without_reference_counts():
    with pytest.raises(NumbaError, match="NRT"):
        jit.kernel(lambda: np.empty(3))()


def test_every_kernel_releases_the_gil_and_starts_no_threads():
    modules = [sys.modules[name] for name in list(sys.modules) if "lowrank_dpm_numpy." in name]
    kernels = [value for module in modules for value in vars(module).values() if is_jitted(value)]
    assert len(kernels) >= 3
    for kernel in kernels:
        assert kernel.targetoptions["nogil"] and not kernel.targetoptions.get("parallel"), kernel
