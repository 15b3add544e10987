"""Compiling CUDA sources with g++ and shim.hpp, and running their kernels."""

import ctypes
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

POISON = 0x7F
"""Memory that nothing wrote reads as a huge float, or as an index far out of range."""

_FAULTS = {
    1: "touched memory outside its buffers",
    2: "used an index past an array's end, a misaligned vector or a zero divisor",
    3: "has a barrier that not every thread of the block reached",
    4: "was given arguments that do not match its parameters",
}
_FLAGS = (
    "-std=c++17 -O2 -march=native -ffp-contract=off -fno-math-errno -fno-strict-aliasing "
    "-U_FORTIFY_SOURCE -fcf-protection=none -shared -fPIC -fvisibility=hidden -w"
)
_CHECKS = "-fsanitize=bounds,alignment,integer-divide-by-zero -fsanitize-undefined-trap-on-error"
_one_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    pass


class _Launch(ctypes.Structure):
    _fields_ = (
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("kinds", ctypes.c_char_p),
        *((name, ctypes.c_uint) for name in ("x", "y", "threads", "backwards", "poison")),
    )


@cache
def build(code, checked):
    """A library with `launch_NAME` for each kernel. `checked` adds checks of array indices."""
    names = re.findall(r"__global__ void (\w+)", code)
    code = re.sub(r"#pragma unroll$", "#pragma GCC unroll 16" * (not checked), code, flags=re.M)
    code += "".join(f"EXPORT({name})\n" for name in names)
    header = Path(__file__).with_name("shim.hpp")
    flags = f"{_FLAGS} {_CHECKS * checked}".split()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        command = ["g++", *flags, "-include", header, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(library)


def run(library, name, grid, threads, values, backwards):
    """Values are `c_void_p` or `c_int`."""
    kinds = "".join("p" if isinstance(value, ctypes.c_void_p) else "i" for value in values)
    addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    launch = _Launch(addresses, kinds.encode(), *grid, threads, backwards, POISON)
    with _one_at_a_time:
        outcome = getattr(library, f"launch_{name}")(ctypes.byref(launch))
    if outcome:
        raise KernelFault(f"kernel {name} {_FAULTS[outcome]}")
