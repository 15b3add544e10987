"""Tables whose rows kernels read and write as named tuples.

Python pays for every array that it hands to a kernel. With tables, one call does a whole list of
work, such as the cascades of twenty models.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from lowrank_dpm_numpy.compiler.jit import kernel
from lowrank_dpm_numpy.compiler.simd import instruction
from lowrank_dpm_numpy.compiler.simd_types import PointerTo

_NUMBERS = {int: types.int64, float: types.float64}


def _type_of(field: Any) -> types.Type:
    if field in _NUMBERS:
        return _NUMBERS[field]
    return types.BaseTuple.from_types(list(map(_type_of, field.__annotations__.values())), field)


@cache
def _width(field: Any) -> int:
    return 1 if field in _NUMBERS else sum(map(_width, field.__annotations__.values()))


def table(count: int, row: type) -> np.ndarray:
    """Room for rows of a named tuple of `int`, `float` and other such tuples, as int64 columns."""
    return np.empty((count, _width(row)), np.int64)


@instruction
def rows_of(_: Any, array: Any, row: Any) -> tuple[Any, Callable[..., Any]]:
    """A pointer to the rows of a `table`, given their class; or of `Packed.rows`, given one."""
    is_class = isinstance(row, types.NamedTupleClass)
    pointer = PointerTo(_type_of(row.instance_class) if is_class else row)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, context.get_value_type(pointer))

    return pointer(array, row), generate


@kernel
def _put(rows: np.ndarray, index: int, item: Any) -> None:
    rows_of(rows, item)[index] = item


class Packed:
    """Named tuples of one type, which may hold arrays, in one table.

    Attributes:
        items: The table holds only the addresses of their arrays, so this keeps those alive.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        context, self.items = cpu_target.target_context, items
        size = context.get_abi_sizeof(context.get_data_type(numba.typeof(items[0])))
        self.rows = np.empty(len(items) * size // 8, np.int64)
        for index, item in enumerate(items):
            _put(self.rows, index, item)
