"""The few array operations that the array API lacks."""

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device

Array: TypeAlias = Any
"""An array of any library that follows the array API."""
Namespace: TypeAlias = ModuleType


def constant(values: np.ndarray, like: Array) -> Array:
    """Host values as an array of the library and device of `like`."""
    return array_namespace(like).asarray(values, device=device(like))


def to_host(array: Array) -> np.ndarray:
    """An array of any library as a NumPy array."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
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
