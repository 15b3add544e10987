"""Aligned buffers that are reused, since fresh pages cost as much as the work done in them."""

from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd_types import Pointer

_CACHE_LINE = 64
_KEPT_BYTES = 160 << 20
"""Enough for a pass over 12 megapixels. Larger buffers are freed as soon as they are done with."""


def _allocate(size: int) -> np.ndarray:
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size]


def aligned(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A writable, contiguous copy on a cache line, which is the one array type kernels take."""
    copy = _allocate(values.size * np.dtype(dtype).itemsize).view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Lease:
    """The sole use of a set of named buffers, which go back to their pool when this is dropped."""

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool
        try:
            self._buffers = pool.pop()
        except IndexError:
            self._buffers = {}

    def get(self, name: str, count: int, dtype: DTypeLike) -> np.ndarray:
        """`count` arbitrary elements, valid until the name is asked for again."""
        if name not in self._buffers or len(self._buffers[name]) < count:
            self._buffers.pop(name, None)
            buffer = _allocate((count + count // 8 + 1) * np.dtype(dtype).itemsize).view(dtype)
            if buffer.nbytes > _KEPT_BYTES:
                return buffer[:count]
            self._buffers[name] = buffer
        return self._buffers[name][:count]

    def __del__(self) -> None:
        self._pool.append(self._buffers)


class Pool(deque[dict[str, np.ndarray]]):
    """Idle sets of buffers: as many as were ever leased at once."""


@inline
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inline
def fill(target: Pointer, count: int, value: float) -> None:
    for index in range(count):
        target[index] = value
