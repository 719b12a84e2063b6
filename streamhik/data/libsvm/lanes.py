"""Reads many bytes of text at a time. A word is eight bytes, with the first in the lowest bits."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamhik.runtime.compiler import inlined, intrinsic, trailing_zeros, u64

WIDE = 64  # bytes that are compared at once
ZEROS = u64(0x3030303030303030)  # a word's digits, XOR this, are their values


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, size: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        last = builder.add(arguments[1], arguments[1].type(size - 1))
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def word_at(typing: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _pointer(context, builder, signature, arguments, 8)
        word = builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
        return word if sys.byteorder == "little" else builder.bswap(word)

    return types.uint64(text, at), generate


@intrinsic
def places_of(typing: Any, text: Any, at: Any, byte: Any) -> Any:
    """Bit i is set if `text[at + i]` is that byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), WIDE)
        address = _pointer(context, builder, signature, arguments, WIDE)
        found = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        byte = builder.insert_element(vector(None), arguments[2], cgutils.int32_t(0))
        byte = builder.shuffle_vector(byte, byte, ir.VectorType(cgutils.int32_t, WIDE)(None))
        bits = builder.bitcast(builder.icmp_unsigned("==", found, byte), ir.IntType(WIDE))
        return bits if sys.byteorder == "little" else builder.bitreverse(bits)

    return types.uint64(text, types.uint64, types.uint8), generate


@intrinsic
def ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, given: builder.ctpop(given[0])


@intrinsic
def _leading_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, given: builder.ctlz(given[0], cgutils.false_bit)


@inlined
def _others(digits: int) -> int:
    """Set the top bit of each byte that is over 9, and clear all other bits."""
    return ((digits + u64(0x7676767676767676)) | digits) & u64(0x8080808080808080)


@inlined
def first_digits(digits: int) -> int:
    """How many of the word's bytes, from its start, are digits."""
    return trailing_zeros(_others(digits)) >> u64(3)


@inlined
def last_digits(digits: int) -> int:
    return _leading_zeros(_others(digits)) >> u64(3)


@inlined
def later(word: int, count: int) -> int:
    """Move the word by up to 8 bytes. This takes two shifts, as a shift by 64 is undefined."""
    return (word << u64(4) * count) << u64(4) * count


@inlined
def value_of(digits: int) -> int:
    """Return the number that the word's eight digits spell."""
    digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (digits & u64(0xFFFFFFFF)) * u64(10000) + (digits >> u64(32))
