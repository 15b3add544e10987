"""Aligned buffers that are reused, since fresh pages cost as much as the work done in them."""

import threading
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lowrank_dpm_numpy.jit import inline
from lowrank_dpm_numpy.simd_types import Pointer

Made = TypeVar("Made")

_CACHE_LINE = 64
_KEPT_BYTES = 384 << 20
"""Enough for a pass over 12 megapixels. Larger buffers are freed, not held for ever."""

_scratch = threading.local()
_spares: deque[np.ndarray] = deque(maxlen=8)


def _allocate(size: int) -> np.ndarray:
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size]


def aligned(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A writable, contiguous copy on a cache line, which is the one array type kernels take."""
    copy = _allocate(values.size * np.dtype(dtype).itemsize).view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


def scratch(name: str, count: int, dtype: DTypeLike) -> np.ndarray:
    """At least `count` arbitrary elements, valid until this thread asks for the name again."""
    buffer = vars(_scratch).get(name)
    if buffer is None or len(buffer) < count:
        buffer = _allocate((count + count // 4 + 1) * np.dtype(dtype).itemsize).view(dtype)
        if buffer.nbytes <= _KEPT_BYTES:
            vars(_scratch)[name] = buffer
    return buffer


def once_per_thread(make: Callable[[], Made]) -> Callable[[], Made]:
    """For scratch that serves all a thread's tasks: asking for it again would hold the GIL."""
    made = cache(lambda _: make())
    return lambda: made(threading.get_ident())


class Lease:
    """Arbitrary bytes that may pass between threads, and are reused when the lease is dropped."""

    def __init__(self, size: int) -> None:
        self.buffer = np.empty(0, np.uint8)
        while len(self.buffer) < size:
            try:
                self.buffer = _spares.pop()
            except IndexError:
                self.buffer = _allocate(round_up(size + size // 4, _CACHE_LINE))

    def __del__(self, spares: deque[np.ndarray] = _spares, limit: int = _KEPT_BYTES) -> None:
        if len(self.buffer) <= limit:
            spares.append(self.buffer)


@inline
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inline
def fill(target: Pointer, count: int, value: float) -> None:
    for index in range(count):
        target[index] = value
