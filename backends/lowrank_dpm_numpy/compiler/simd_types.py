"""Two Numba types and their operators: vectors of any width, and unchecked pointers.

LLVM maps a vector to as many registers as the processor needs. Integer lanes wrap around. A scalar
on the right of an operator is converted to the lane type and repeated.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

Vector: TypeAlias = Any
"""In a kernel's annotations, a value of a `VectorOf` type. Numba checks its use, as it compiles."""
Pointer: TypeAlias = Any
"""Likewise, a value of a `PointerTo` type."""

Single: TypeAlias = Any
"""Likewise, a float32."""

INDEX = ir.IntType(32)


class VectorOf(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)


class PointerTo(types.CPointer):
    """Supports `pointer[index]` and `pointer + count`, both in elements."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


@register_model(VectorOf)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorOf) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


register_model(PointerTo)(models.PointerModel)


def shuffled(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """The given lanes of two vectors laid end to end."""
    pattern = ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, pattern)


def as_vector(context: Any, builder: Any, value: Any, given: types.Type, wanted: VectorOf) -> Any:
    if isinstance(given, VectorOf):
        return value
    lane = context.cast(builder, value, given, wanted.dtype)
    single = builder.insert_element(ir.Constant(ir.VectorType(lane.type, 1), None), lane, INDEX(0))
    return shuffled(builder, single, single, [0] * wanted.lanes)


def compare(builder: Any, symbol: str, vector: VectorOf, left: Any, right: Any) -> Any:
    """Comparisons with NaN are false."""
    if vector.is_float:
        return builder.fcmp_ordered(symbol, left, right)
    method = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
    return method(symbol, left, right)


def _declare(function: Callable[..., Any], result: Callable[[Any, Any], types.Type | None]) -> None:
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kind = len(arguments) == 2 and result(*arguments)
            return signature(kind, *map(types.unliteral, arguments)) if kind else None

    infer_global(function)(Template)


def _vector_operator(
    functions: Sequence[Callable[..., Any]], emit: Callable[..., Any], *, gives_mask: bool = False
) -> None:
    def result(left: Any, right: Any) -> VectorOf | None:
        if isinstance(left, VectorOf) and (right == left or isinstance(right, types.Number)):
            return VectorOf(types.boolean, left.lanes) if gives_mask else left
        return None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        right = as_vector(context, builder, values[1], call.args[1], call.args[0])
        return emit(builder, call.args[0], values[0], right)

    for function in functions:
        _declare(function, result)
        lower_builtin(function, VectorOf, VectorOf)(lower)
        lower_builtin(function, VectorOf, types.Number)(lower)


def _arithmetic(name: str, on_integers: str, on_floats: str = "") -> None:
    def emit(builder: Any, vector: VectorOf, left: Any, right: Any) -> Any:
        return getattr(builder, on_floats if vector.is_float else on_integers)(left, right)

    _vector_operator([getattr(operator, f"__{form}{name}__") for form in ("", "i")], emit)


def _comparison(function: Callable[..., Any], symbol: str) -> None:
    _vector_operator(
        [function], lambda builder, *rest: compare(builder, symbol, *rest), gives_mask=True
    )


def _advance(context: Any, builder: Any, call: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], call.args[1], types.intp)])


_arithmetic("add", "add", "fadd")
_arithmetic("sub", "sub", "fsub")
_arithmetic("mul", "mul", "fmul")
_arithmetic("truediv", "", "fdiv")
_arithmetic("and", "and_")
_arithmetic("or", "or_")
_arithmetic("xor", "xor")
_arithmetic("lshift", "shl")
_arithmetic("rshift", "ashr")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")
for _add in operator.add, operator.iadd:
    _declare(
        _add, lambda p, n: p if isinstance(p, PointerTo) and isinstance(n, types.Integer) else None
    )
    lower_builtin(_add, PointerTo, types.Integer)(_advance)
