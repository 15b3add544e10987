"""Functions on the vectors and pointers of `simd_types`, for use inside kernels.

Nothing here checks bounds: buffers are padded for the widest access that a kernel makes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from lowrank_dpm_numpy.compiler.simd_types import PointerTo, VectorOf, as_vector, compare, shuffled

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
"""Those of the processor that kernels are compiled for."""
LANES = 16 if "+avx512bw" in FEATURES else 8
"""float32 values in a vector, where a kernel would otherwise run out of registers."""

_Typed = tuple[Any, Callable[..., Any]] | None
"""An intrinsic's signature and code generator, or None if it does not take these types."""


def instruction(typer: Callable[..., _Typed]) -> Callable[..., Any]:
    """Kernels call the result with values; `typer` gets a context and their types."""
    return intrinsic(prefer_literal=True)(typer)


def call_llvm(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(vector: VectorOf) -> str:
    return f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"


@instruction
def address(_: Any, array: Any) -> _Typed:
    """A pointer to the first element of a contiguous array."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (PointerTo(array.dtype)(array), generate) if array.layout == "C" else None


@instruction
def load(_: Any, pointer: Any, lanes: Any) -> _Typed:
    vector = VectorOf(pointer.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load(values[0], typ=context.get_value_type(vector), align=1)

    return vector(pointer, lanes), generate


@instruction
def store(_: Any, pointer: Any, vector: Any) -> _Typed:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        builder.store(values[1], builder.bitcast(values[0], values[1].type.as_pointer()), align=1)

    return (types.void(pointer, vector), generate) if pointer.dtype == vector.dtype else None


@instruction
def prefetch(_: Any, pointer: Any) -> _Typed:
    """Ask for a cache line that will be read soon. Any address is allowed."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        target = builder.bitcast(values[0], cgutils.voidptr_t)
        read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [target, read, keep, data])

    return types.void(pointer), generate


@instruction
def fetch_and_add(_: Any, counter: Any, amount: Any) -> _Typed:
    """Add to an int64 that threads share, after this thread's writes. Gives its old value."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], values[1], "acq_rel")

    return types.int64(counter, types.int64), generate


@instruction
def load_when_written(_: Any, counter: Any) -> _Typed:
    """Read such a counter. What a thread wrote before changing it can then be read too."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8, typ=ir.IntType(64))

    return types.int64(counter), generate


@instruction
def splat(_: Any, scalar: Any, lanes: Any) -> _Typed:
    vector = VectorOf(types.unliteral(scalar), lanes.literal_value)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return as_vector(context, builder, values[0], scalar, vector)

    return vector(scalar, lanes), generate


@instruction
def convert(_: Any, vector: Any, number_class: Any) -> _Typed:
    """Convert each lane: between integer widths, or between int32 and float32 towards zero."""
    target = VectorOf(number_class.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        if vector.is_float or target.is_float:
            method = builder.fptosi if vector.is_float else builder.sitofp
        elif vector.dtype == types.boolean or not vector.dtype.signed:
            method = builder.zext
        else:
            method = (
                builder.sext if target.dtype.bitwidth > vector.dtype.bitwidth else builder.trunc
            )
        return method(values[0], context.get_value_type(target))

    return target(vector, number_class), generate


@instruction
def reinterpret(_: Any, source: Any, number_class: Any) -> _Typed:
    """The same bits of a vector, or the same address of a pointer, with another element type."""
    dtype = number_class.instance_type
    target = (
        PointerTo(dtype)
        if isinstance(source, PointerTo)
        else VectorOf(dtype, source.lanes * source.dtype.bitwidth // dtype.bitwidth)
    )

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return target(source, number_class), generate


@instruction
def fma(_: Any, vector: Any, factor: Any, addend: Any) -> _Typed:
    """vector * factor + addend, fused where the processor can. The factor may be a scalar."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        operands = [values[0], as_vector(context, builder, values[1], factor, vector), values[2]]
        return call_llvm(builder, f"llvm.fmuladd.{_suffix(vector)}", values[0].type, operands)

    return vector(vector, factor, addend), generate


@instruction
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> _Typed:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        other = as_vector(context, builder, values[2], otherwise, chosen)
        return builder.select(values[0], values[1], other)

    return chosen(mask, chosen, otherwise), generate


@instruction
def bitmask(_: Any, mask: Any) -> _Typed:
    """An integer whose bit k is lane k of a comparison."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


def _extreme(symbol: str) -> Any:
    @instruction
    def choose(_: Any, new: Any, old: Any) -> _Typed:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            other = as_vector(context, builder, values[1], old, new)
            return builder.select(compare(builder, symbol, new, values[0], other), values[0], other)

        return new(new, old), generate

    return choose


def _lanewise(on_floats: str) -> Any:
    @instruction
    def apply(_: Any, vector: Any) -> _Typed:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return call_llvm(builder, f"llvm.{on_floats}.{_suffix(vector)}", values[0].type, values)

        return vector(vector), generate

    return apply


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @instruction
    def reduce(_: Any, vector: Any) -> _Typed:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            value, lanes = values[0], vector.lanes
            while lanes := lanes // 2:
                low, high = (
                    shuffled(builder, value, value, range(k, k + lanes)) for k in (0, lanes)
                )
                value = combine(builder, low, high)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), generate

    return reduce


def _bit_counter(name: str, *flags: Any) -> Any:
    @instruction
    def count(_: Any, bits: Any) -> _Typed:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return call_llvm(builder, f"llvm.{name}.i64", values[0].type, [values[0], *flags])

        return types.int64(types.int64), generate

    return count


def shuffler(pattern: Callable[[int], Sequence[int]]) -> Any:
    """A function of two vectors that picks `pattern(lanes)` from them, laid end to end."""

    @instruction
    def shuffle(_: Any, first: Any, second: Any) -> _Typed:
        lanes = pattern(first.lanes)

        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return shuffled(builder, values[0], values[1], lanes)

        return VectorOf(first.dtype, len(lanes))(first, second), generate

    return shuffle


# Where the first argument of these two is NaN, they give the second.
maximum, minimum = _extreme(">"), _extreme("<")
absolute, nearest, sqrt = _lanewise("fabs"), _lanewise("rint"), _lanewise("sqrt")
sum_of_lanes = _reduction(
    lambda builder, a, b: (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(
        a, b
    )
)
max_of_lanes = _reduction(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
# Neither count is defined for 0.
trailing_zeros, leading_zeros = (_bit_counter(name, cgutils.true_bit) for name in ("cttz", "ctlz"))
count_ones = _bit_counter("ctpop")
join = shuffler(lambda lanes: range(2 * lanes))
evens = shuffler(lambda lanes: range(0, 2 * lanes, 2))
odds = shuffler(lambda lanes: range(1, 2 * lanes, 2))
