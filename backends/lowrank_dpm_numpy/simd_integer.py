"""Integer operations that are one instruction with AVX2, each with a portable twin."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from lowrank_dpm_numpy.simd import call_llvm, instruction
from lowrank_dpm_numpy.simd_types import INDEX, VectorOf, shuffled

_Emitter = Callable[[Any, Any, Any], Any]


def _has_avx2(context: Any) -> bool:
    _, _, features = context.codegen().magic_tuple()
    return "+avx2" in features.split(",")


def _operation(left: VectorOf, right: VectorOf, result: VectorOf, avx2: str, twin: _Emitter) -> Any:
    @instruction
    def apply(_: Any, first: Any, second: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            if _has_avx2(context):
                kind = context.get_value_type(result)
                return call_llvm(builder, f"llvm.x86.avx2.{avx2}", kind, values)
            return twin(builder, *values)

        return result(left, right), generate

    return apply


def _wide_product(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.VectorType(ir.IntType(2 * left.type.element.width), left.type.count)
    return builder.mul(builder.sext(left, wide), builder.sext(right, wide))


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    product = _wide_product(builder, left, right)
    halves = (range(first, left.type.count, 2) for first in (0, 1))
    return builder.add(*(shuffled(builder, product, product, half) for half in halves))


@instruction
def high_product(_: Any, first: Any, second: Any) -> tuple[Any, Callable[..., Any]]:
    """(a * b) >> 16 for words. LLVM knows this pattern, at any width."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        product = _wide_product(builder, *values)
        return builder.trunc(builder.ashr(product, ir.Constant(product.type, 16)), values[0].type)

    return first(first, second), generate


def _selected_bytes(builder: Any, source: Any, choices: Any) -> Any:
    result = source
    for lane in range(32):
        choice = builder.zext(builder.extract_element(choices, INDEX(lane)), INDEX)
        byte = builder.extract_element(source, builder.add(choice, INDEX(lane // 16 * 16)))
        result = builder.insert_element(result, byte, INDEX(lane))
    return result


_BYTES, _WORDS = VectorOf(types.int8, 32), VectorOf(types.int16, 16)

dot_byte_pairs = _operation(_BYTES, _BYTES, _WORDS, "pmadd.ub.sw", _paired_products)
"""Sums of the products of neighbouring lanes. The first vector must not be negative."""
dot_word_pairs = _operation(_WORDS, _WORDS, VectorOf(types.int32, 8), "pmadd.wd", _paired_products)
"""Sums of the products of neighbouring lanes."""
select_bytes = _operation(_BYTES, _BYTES, _BYTES, "pshuf.b", _selected_bytes)
"""Within each half of 16 bytes, those that the second vector names by 0 to 15."""
