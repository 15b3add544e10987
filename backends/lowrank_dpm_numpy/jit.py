"""How kernels are compiled and cached."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

import lowrank_dpm

# Kernels allocate nothing, so they need no reference counts; their divisors are never zero.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

inline = register_jitable(forceinline=True, **_OPTIONS)
"""Marks a small helper of kernels."""
routine = register_jitable(**_OPTIONS)
"""Marks a larger helper, which is compiled once and called."""


_IMPORTS = re.compile(rb"^from (lowrank_dpm\w*)\.([\w.]+) import", re.MULTILINE)
_PACKAGES = {
    b"lowrank_dpm": Path(lowrank_dpm.__file__).parent,
    b"lowrank_dpm_numpy": Path(__file__).parent,
}


@cache
def _source_digest(file: Path) -> str:
    """Covers a module and those that it imports, whose code and constants a kernel may contain."""
    source = file.read_bytes()
    modules = (
        _PACKAGES[package] / name.decode().replace(".", "/")
        for package, name in _IMPORTS.findall(source)
    )
    imported = [
        _source_digest(module.with_suffix(".py")) for module in modules if not module.is_dir()
    ]
    return hashlib.sha256(source + "".join(imported).encode()).hexdigest()[:12]


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip Numba's loading of all it can compile: a third of start-up, and of no use here."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba notices changes to a kernel's own file only, but it names cache files by this.
    function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename))}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    # With no writable folder, each process compiles in memory.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _KernelCache(function)
    return compiled


class _CompileNotice(event.Listener):
    """Logs once that the first run is slow because it compiles."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.given = True
            logging.getLogger("lowrank_dpm").info(
                "Compiling the kernels for this processor; later runs reuse them."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
