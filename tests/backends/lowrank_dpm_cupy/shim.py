"""A stand-in for the few parts of CuPy that the backend uses, which runs its kernels on the CPU.

It is as unforgiving as it can be. Each buffer starts poisoned and lies against barred pages. Work
on a stream is put off until the host waits for it, so a missing wait reads poison, and a buffer
freed too early is gone.

It also fails on a barrier that some threads miss, and runs threads in both orders. It cannot show
speed, races between threads that truly run at once, or how CuPy itself behaves.
"""

import ctypes
import math
import mmap
import threading
from collections import deque
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.backends.lowrank_dpm_cupy import shim_kernels
from tests.backends.lowrank_dpm_cupy.shim_kernels import POISON, KernelFault

_BARRED = 16 << 20
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_draining = threading.RLock()
_freed = deque(maxlen=512)
"""Their addresses stay barred for a while, in place of being given out again."""


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Pages:
    def __init__(self, size, flush_with_start):
        self._span = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._map = mmap.mmap(-1, self._span + 2 * _BARRED, flags=mmap.MAP_PRIVATE)
        self._base = np.frombuffer(self._map, np.uint8).ctypes.data
        ctypes.memset(self._base + _BARRED, POISON, self._span)
        self.address = self._base + _BARRED + (0 if flush_with_start else self._span - size)
        for start in (0, _BARRED + self._span):
            _mprotect(self._base + start, _BARRED, 0)

    def free(self):
        self._map.madvise(mmap.MADV_DONTNEED)
        _mprotect(self._base + _BARRED, self._span, 0)
        _freed.append(self)


class _Allocation:
    """As in CuPy's pool, it is free for reuse after the work queued so far on its own stream."""

    def __init__(self, gpu, size, stream):
        self._gpu, self._size, self._stream = gpu, size, stream
        self.pages = _Pages(size, gpu.backwards)
        gpu.bytes_in_use += size if stream else 0

    def __del__(self):
        self._gpu.bytes_in_use -= self._size if self._stream else 0
        if self._stream and self._stream.pending:
            self._stream.pending.append(self.pages.free)
        else:
            self.pages.free()


class MemoryPointer:
    def __init__(self, gpu, allocation, ptr):
        self._gpu, self._allocation, self.ptr = gpu, allocation, ptr

    def __add__(self, offset):
        return MemoryPointer(self._gpu, self._allocation, self.ptr + offset)

    def memset_async(self, value, size, stream):
        stream.pending.append(partial(ctypes.memset, self.ptr, value, size))

    def copy_from_host_async(self, mem, size, stream):
        self._gpu.log.append(("upload", size, stream))
        stream.pending.append(partial(ctypes.memmove, self.ptr, mem, size))

    def copy_to_host_async(self, mem, size, stream):
        self._gpu.log.append(("download", size, stream))
        stream.pending.append(partial(ctypes.memmove, mem, self.ptr, size))


class Stream:
    def __init__(self, gpu, non_blocking=False):
        self._gpu, self.pending = gpu, deque()

    def __enter__(self):
        self._gpu.local.__dict__.setdefault("streams", []).append(self)

    def __exit__(self, *_):
        self._gpu.local.streams.pop()

    def record(self):
        return self

    def wait_event(self, event):
        self.pending.append(event.drain)

    def synchronize(self):
        if self.pending:
            self._gpu.log.append(("wait", 0, self))
        self.drain()

    def drain(self):
        with _draining:
            try:
                while self.pending:
                    # It leaves the queue only when done, so what it uses cannot be freed first.
                    work, self.pending[0] = self.pending[0], None
                    if work is None:
                        return
                    work()
                    self.pending.popleft()
            except KernelFault:
                self.pending.clear()
                raise


class ndarray:
    """Its values can be reached only by a copy to the host."""

    def __init__(self, gpu, data, view):
        self._gpu, self.data, self._view = gpu, data, view
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim

    def __array_namespace__(self, api_version=None):
        return np

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        stream = self._gpu.cuda.get_current_stream()
        if "stream" in options:  # The consumer is on the GPU, and its stream waits for this one.
            options["stream"].wait_event(stream.record())
            return self
        self._gpu.log.append(("download", self._view.nbytes, stream))
        stream.synchronize()
        return self._view.copy().__dlpack__(**options)

    def __getitem__(self, index):
        view = self._view[index]
        return ndarray(self._gpu, self.data + (view.ctypes.data - self.data.ptr), view)

    def copy(self, order):
        return self._gpu.asarray(self._view)


class Cupy:
    """The module. `backwards` reverses the order of threads and bars the other end of buffers.

    Attributes:
        log: (what, bytes or kernel name, stream) of each transfer, launch and wait.
    """

    ndarray = ndarray

    def __init__(self, *, backwards=False, checked=True, memory=16 << 30, edit=str):
        self.backwards, self.checked, self.memory, self._edit = backwards, checked, memory, edit
        self.bytes_in_use = self.peak_bytes = 0
        self.log, self.local, default = deque(maxlen=10_000), threading.local(), Stream(self)
        properties = {"name": b"CPU shim", "totalGlobalMem": memory, "major": 0, "minor": 0}
        self.cuda = SimpleNamespace(
            alloc=self._alloc,
            alloc_pinned_memory=self._alloc_pinned,
            Device=nullcontext,
            Stream=partial(Stream, self),
            get_current_stream=lambda: [default, *getattr(self.local, "streams", ())][-1],
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDevice=lambda: 0,
                getDeviceCount=lambda: 1,
                getDeviceProperties=lambda index: properties,
            ),
        )

    def _alloc(self, size):
        if self.bytes_in_use + size > self.memory:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        allocation = _Allocation(self, size, self.cuda.get_current_stream())
        self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)
        return MemoryPointer(self, allocation, allocation.pages.address if size else 0)

    def _alloc_pinned(self, size):
        allocation = _Allocation(self, size, None)
        memory = (ctypes.c_byte * size).from_address(allocation.pages.address)
        memory.allocation = allocation
        return memory

    def get_default_memory_pool(self):
        """It keeps no free blocks. A limit of 0 is none."""
        return SimpleNamespace(
            free_all_blocks=lambda: None,
            total_bytes=lambda: self.bytes_in_use,
            set_limit=lambda size: setattr(self, "memory", size or math.inf),
        )

    def from_dlpack(self, array):
        return array.__dlpack__(stream=self.cuda.get_current_stream())

    def empty(self, shape, dtype):
        size = np.empty(shape, dtype).nbytes
        data = self._alloc(size)
        raw = (ctypes.c_byte * size).from_address(data.ptr) if size else bytearray()
        return ndarray(self, data, np.frombuffer(raw, dtype).reshape(shape))

    def asarray(self, values):
        array = self.empty(values.shape, values.dtype)
        self.cuda.get_current_stream().pending.append(partial(np.copyto, array._view, values))
        return array

    def RawModule(self, *, code, options):
        assert "--fmad=false" in options, "g++ is told not to fuse, and so must NVRTC be"
        library = shim_kernels.build(self._edit(code), self.checked)
        return SimpleNamespace(get_function=lambda name: partial(self._launch, library, name))

    def _launch(self, library, name, grid, block, args, *, stream):
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16 and 0 < block[0] <= 1024
        assert all(isinstance(value, MemoryPointer | np.int32) for value in args)
        values = [
            ctypes.c_int(value) if isinstance(value, np.int32) else ctypes.c_void_p(value.ptr)
            for value in args
        ]
        self.log.append(("launch", name, stream))
        stream.pending.append(
            partial(shim_kernels.run, library, name, grid, *block, values, self.backwards)
        )
