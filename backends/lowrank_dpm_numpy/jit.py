"""How kernels are compiled and cached."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.extending import register_jitable

import lowrank_dpm

# Kernels allocate nothing, so they need no reference counts; their divisors are never zero.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

inline = register_jitable(forceinline=True, **_OPTIONS)
"""Marks a small helper of kernels."""
routine = register_jitable(**_OPTIONS)
"""Marks a larger helper, which is compiled once and called."""


def _source_digest() -> str:
    """Covers the kernels and the library modules whose constants are compiled into them."""
    library = Path(lowrank_dpm.__file__).parent
    constants = "features/hog features/projection features/resize search/quantized search/rules"
    files = [library / f"{name}.py" for name in (*constants.split(), "model/cascade")]
    files += sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


_DIGEST = _source_digest()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba notices changes to a kernel's own file only, but it names cache files by this.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    # With no writable folder, each process compiles in memory.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


class _CompileNotice(event.Listener):
    """Logs once that the first run is slow because it compiles."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].py_func.__qualname__.endswith(_DIGEST):
            self.given = True
            logging.getLogger("lowrank_dpm").info(
                "Compiling the kernels for this processor; later runs reuse them."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
