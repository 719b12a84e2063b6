"""What the inner loops need from the compiler. LLVM lowers each for the processor at hand."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

from streamhik.runtime.kernel_cache import keep_on_disk

# Kernels allocate nothing, so they can do without numba's reference counts.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER = {**_FLAGS, "no_cpython_wrapper": True}
Decorator = Callable[[Callable[..., Any]], Any]
inlined: Decorator = njit(forceinline=True, **_INNER)  # called from kernels alone
viewing: Decorator = njit(inline="always", **_INNER)  # may return a view of its argument
summing: Decorator = njit(fastmath={"reassoc", "contract"}, **_INNER)  # free to reorder its sums
intrinsic: Decorator = extending.intrinsic

# An unsigned index spares numba's check for a negative one.
u64: Any = np.uint64
CACHE_LINE = 64
DOUBLES = 8  # in a vector

F = TypeVar("F", bound=Callable[..., Any])
_methods: set[str] = set()


def compiled(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It releases the GIL, and its machine code is kept on disk."""
    kernel: Any = njit(nogil=True, **_FLAGS)(function)
    keep_on_disk(kernel, function)
    return kernel


def method(function: F) -> F:
    """A method of a NamedTuple, which needs a field. Kernels are compiled for each such class."""
    name = function.__name__
    if name not in _methods:
        _methods.add(name)
        find = wraps(function)(lambda self, *_: getattr(self.instance_class, name, None))
        flags: dict[str, Any] = {"jit_options": {"forceinline": True, **_INNER}, "strict": False}
        extending.overload_method(types.BaseNamedTuple, name, **flags)(find)
    return function


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of T straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """For an intrinsic: the pointer to `array.flat[index]`."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]`. An index out of range does no harm."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        entry = address(context, builder, signature.args[0], *args)
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = word(0), word(3), word(1)
        builder.call(function, [builder.bitcast(entry, cgutils.voidptr_t), read, keep, data])

    return types.void(array, types.uint64), build


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return bits(bits), build


@intrinsic
def leading_zeros(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], cgutils.false_bit)

    return bits(bits), build


def _at_byte(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    start = address(context, builder, signature.args[0], args[0], cgutils.intp_t(0))
    byte = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [args[1]])
    return builder.bitcast(byte, kind.as_pointer())


@intrinsic
def load_bytes(_: Any, array: Any, byte: Any) -> Any:
    """The eight bytes of the array from this one on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_at_byte(context, builder, signature, args, ir.IntType(64)), align=1)

    return types.uint64(array, types.uint64), build


@intrinsic
def store_bytes(_: Any, array: Any, byte: Any, value: Any) -> Any:
    """Write as many bytes as the value's type has, from this one on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _at_byte(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, types.uint64, value), build


@intrinsic
def load_acquire(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, and with it all that its writer wrote before `store_release`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(
            address(context, builder, signature.args[0], *args), "acquire", 8
        )

    return array.dtype(array, types.uint64), build


@intrinsic
def store_release(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = address(context, builder, signature.args[0], *args[:2])
        builder.store_atomic(args[2], place, "release", 8)

    return types.void(array, types.uint64, array.dtype), build


@intrinsic
def as_float(_: Any, bits: Any) -> Any:
    """The float32 with these 32 bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.uint32), build


def vector_add(lanes: int) -> Any:
    """`add(out, i, x, j, scale)` does `out.flat[i:i + lanes] += scale * x.flat[j:j + lanes]`.

    LLVM will not vectorise a loop this short between arrays that might overlap.
    """
    vector = ir.VectorType(ir.FloatType(), lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, x = (
            builder.bitcast(
                address(context, builder, signature.args[k], args[k], args[k + 1]),
                vector.as_pointer(),
            )
            for k in (0, 2)
        )
        scale = ir.Constant(vector, None)
        for lane in range(lanes):
            scale = builder.insert_element(scale, args[4], cgutils.int32_t(lane))
        step = builder.fmul(scale, builder.load(x, align=4), flags=["contract"])
        total = builder.fadd(builder.load(out, align=4), step, flags=["contract"])
        builder.store(total, out, align=4)

    @intrinsic
    def add(_: Any, out: Any, i: Any, x: Any, j: Any, scale: Any) -> Any:
        return types.void(out, types.uint64, x, types.uint64, types.float32), build

    return add


@intrinsic
def add_as_doubles(_: Any, out: Any, i: Any, x: Any, j: Any) -> Any:
    """Add `x.flat[j:j + DOUBLES]`, which are float32 or signed integers, to `out` from i on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, terms = (
            address(context, builder, signature.args[k], *args[k : k + 2]) for k in (0, 2)
        )
        wide = ir.VectorType(ir.DoubleType(), DOUBLES)
        narrow = ir.VectorType(context.get_data_type(x.dtype), DOUBLES)
        widen = builder.fpext if x.dtype == types.float32 else builder.sitofp
        step = widen(builder.load(builder.bitcast(terms, narrow.as_pointer()), align=1), wide)
        sums = builder.bitcast(sums, wide.as_pointer())
        builder.store(builder.fadd(builder.load(sums, align=8), step), sums, align=8)

    return types.void(out, types.uint64, x, types.uint64), build


@inlined
def mix(x: int) -> int:
    """The SplitMix64 finaliser: a counter in, 64 well-mixed bits out."""
    z = u64(x) + u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@inlined
def random_below(limit: int, counter: int) -> int:
    """A number in [0, limit), for a limit under 2^32, that depends only on `counter`."""
    return ((mix(counter) >> u64(32)) * u64(limit)) >> u64(32)
