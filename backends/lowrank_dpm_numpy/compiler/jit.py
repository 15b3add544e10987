"""How kernels are compiled and cached.

Numba's own cache loads damaged code, passes over a read-only folder, fails a run that it cannot
write for, and shares one index among processes. Numba also makes machine code of every helper,
which nothing runs. Neither has a public way to be replaced, so this file uses what is not public: a
dispatcher's `_cache`, a result's `_reduce` and `_rebuild`, the last steps of a code library, and
the `_nrt` option. `test_jit.py` fails if one of them moves, and pyproject.toml allows only the
series of Numba on which it has passed.
"""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.serialize import dumps
from numba.extending import register_jitable

from lowrank_dpm_numpy.compiler.digest import source_digest, source_file
from lowrank_dpm_numpy.compiler.store import load_entry, save_entry

# Kernels allocate nothing, so they need no reference counts; their divisors are never zero.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILER = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__


class _HelperLibrary(JITCodeLibrary):
    """Code that is only linked into kernels, and optimised there. That compiles sooner."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


inline = register_jitable(forceinline=True, pipeline_class=_HelperCompiler, **_OPTIONS)
"""Marks a small helper of kernels."""
routine = register_jitable(pipeline_class=_HelperCompiler, **_OPTIONS)
"""Marks a larger helper, which is compiled once and called."""


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL. `options` are Numba's."""
    compiled = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache:
    """What a dispatcher asks for a kernel before it compiles one, and gives it to afterwards."""

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._source = function.__name__, source_file(function.__module__)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        self._identity = (
            source_digest(function.__module__),
            function.__code__.co_firstlineno,
            dumps(enclosed),
            _COMPILER,
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        content = load_entry(self._entry(signature, context), self._source)
        if content is None:
            _announce_compiling()
            return None
        # Numba would first load all that it can compile: a third of start-up, and of no use here.
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        # Dynamic globals are addresses, which hold only in this process.
        if not result.library.has_dynamic_globals:
            name = self._entry(signature, result.target_context)
            save_entry(name, self._source, dumps(result._reduce()))

    def _entry(self, signature: Any, context: Any) -> str:
        processor = context.codegen().magic_tuple()
        digest = hashlib.sha256(repr((self._identity, signature, processor)).encode())
        return f"{self._name}-{digest.hexdigest()[:32]}.nbc"


@cache
def _announce_compiling() -> None:
    logging.getLogger("lowrank_dpm").info(
        "Compiling the kernels for this processor; later runs reuse them."
    )
