"""Integer operations that are one instruction with AVX2 or AVX-512, each with a portable twin."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from lowrank_dpm_numpy.compiler.simd import FEATURES, LANES, call_llvm, instruction
from lowrank_dpm_numpy.compiler.simd_types import INDEX, VectorOf, shuffled

_Emitter = Callable[[Any, Any, Any], Any]


def _operation(lane: Any, result_lane: Any, avx2: str, avx512: str, twin: _Emitter) -> Any:
    """For vectors of 256 bits, or of 512 if `LANES` is 16."""

    @instruction
    def apply(_: Any, first: Any, second: Any) -> tuple[Any, Callable[..., Any]]:
        bits, operand = first.lanes * lane.bitwidth, VectorOf(lane, first.lanes)
        result = VectorOf(result_lane, bits // result_lane.bitwidth)

        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            if "+avx2" not in FEATURES:
                return twin(builder, *values)
            name = f"avx2.{avx2}" if bits == 256 else f"avx512.{avx512}.512"
            return call_llvm(builder, f"llvm.x86.{name}", context.get_value_type(result), values)

        return result(operand, operand), generate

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


dot_byte_pairs = _operation(types.int8, types.int16, "pmadd.ub.sw", "pmaddubs.w", _paired_products)
"""Sums of the products of neighbouring lanes. The first vector must not be negative."""
dot_word_pairs = _operation(types.int16, types.int32, "pmadd.wd", "pmaddw.d", _paired_products)
"""Sums of the products of neighbouring lanes."""
select_bytes = _operation(types.int8, types.int8, "pshuf.b", "pshuf.b", _selected_bytes)
"""Within each run of 16 bytes, those that the second vector names by 0 to 15."""

HAS_BYTE_QUADS = ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES
"""Whether `add_byte_quads` is one instruction. If it is not, floats are faster."""


@instruction
def add_byte_quads(_: Any, sums: Any, unsigned: Any, signed: Any) -> tuple[Any, Callable[..., Any]]:
    """Add the products of four neighbouring bytes to each int32. LLVM knows no pattern for this."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        # The operands are typed as words up to LLVM 21, and later ones convert such calls.
        words = [builder.bitcast(value, values[0].type) for value in values]
        name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}"
        return call_llvm(builder, name, values[0].type, words)

    return sums(sums, unsigned, signed), generate


@instruction
def select_words(_: Any, words: Any, choices: Any) -> tuple[Any, Callable[..., Any]]:
    """Of 32 words, those that the second vector names. Only for where `LANES` is 16."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return call_llvm(builder, "llvm.x86.avx512.permvar.hi.512", values[0].type, values)

    return words(words, choices), generate
