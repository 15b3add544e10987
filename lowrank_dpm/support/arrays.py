"""The few array operations that the array API lacks."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_jax_array, is_torch_array

Array: TypeAlias = Any
"""An array of any library that follows the array API."""
Namespace: TypeAlias = ModuleType


def device(array: Array) -> Any:
    """None for an array that JAX is tracing, which older releases of array-api-compat refuse."""
    return getattr(array, "device", None)


def constant(values: np.ndarray, like: Array) -> Array:
    """Host values as an array of the library and device of `like`."""
    return array_namespace(like).asarray(values, device=device(like))


def to_host(array: Array) -> np.ndarray:
    """An array of any library as a NumPy array, once the work that writes it is done.

    CuPy and PyTorch wait only for the current stream, and each thread has its own: call this on
    the thread that was handed the array.
    """
    # A library's own download waits, and takes what its DLPack export refuses: arrays that are
    # sharded, that need gradients, or that are on a GPU other than the current one.
    if isinstance(array, np.ndarray | np.generic) or is_jax_array(array):
        return np.asarray(array)
    if is_cupy_array(array):
        return array.get()
    if is_torch_array(array):
        return array.numpy(force=True)
    # The standard obliges the producer to synchronise when the host is named as the device.
    return np.from_dlpack(array, device="cpu")


def pad(array: Array, margins: tuple[tuple[int, int], ...], fill: Array | float = 0) -> Array:
    """Add (before, after) entries along the leading axes; `fill` broadcasts over them."""
    xp = array_namespace(array)
    fill = xp.asarray(fill, dtype=array.dtype, device=device(array))
    for axis, sides in enumerate(margins):
        before, after = (
            xp.broadcast_to(fill, (*array.shape[:axis], side, *array.shape[axis + 1 :]))
            for side in sides
        )
        array = xp.concat([before, array, after], axis=axis)
    return array


def window(array: Array, bounds: tuple[int, int, int, int], fill: Array | float = 0) -> Array:
    """Rows top:bottom and columns left:right of an array that is `fill` beyond its edges."""
    top, bottom, left, right = (int(bound) for bound in bounds)
    above, before = max(-top, 0), max(-left, 0)
    below, after = max(bottom - array.shape[0], 0), max(right - array.shape[1], 0)
    padded = pad(array, ((above, below), (before, after)), fill)
    return padded[top + above : bottom + above, left + before : right + before, ...]


def pick(grid: Array, rows: Array, columns: Array) -> Array:
    """`grid[rows, columns]` for a 2-D grid and index arrays that broadcast together."""
    xp = array_namespace(grid)
    flat = rows * grid.shape[1] + columns
    return xp.reshape(xp.take(xp.reshape(grid, (-1,)), xp.reshape(flat, (-1,))), flat.shape)


def map_arrays(convert: Callable[[Array], Array], values: Any) -> Any:
    """Convert the arrays in nested tuples, and leave plain numbers as they are."""
    if isinstance(values, tuple):
        converted = (map_arrays(convert, value) for value in values)
        return getattr(values, "_make", tuple)(converted)
    if isinstance(values, np.generic):
        return convert(np.asarray(values))
    return values if isinstance(values, int | float | None) else convert(values)
