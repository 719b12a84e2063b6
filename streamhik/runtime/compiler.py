"""What the inner loops need from the compiler. LLVM lowers each for the processor at hand."""

import gc
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.cpython.unsafe import numbers

from streamhik.runtime.memory import return_freed_memory

# Kernels allocate nothing, so they can do without numba's reference counts.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER = {**_FLAGS, "no_cpython_wrapper": True}
Decorator = Callable[[Callable[..., Any]], Any]
inlined: Decorator = njit(forceinline=True, **_INNER)  # called from kernels alone
viewing: Decorator = njit(inline="always", **_INNER)  # may return a view of its argument
summing: Decorator = njit(fastmath={"reassoc", "contract"}, **_INNER)  # free to reorder its sums
intrinsic: Decorator = extending.intrinsic
trailing_zeros: Any = numbers.trailing_zeros

# An unsigned index spares numba's check for a negative one.
u64: Any = np.uint64
CACHE_LINE = 64

F = TypeVar("F", bound=Callable[..., Any])
_methods: set[str] = set()


def compiled(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It releases the GIL, and its machine code is kept on disk."""
    kernel: Any = njit(nogil=True, **_FLAGS)(function)
    kernel._cache = _Cache(function)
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


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba would first load its whole compiler and SciPy, which doubles the start-up time."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """The compiler has just run, and its garbage would count against the memory budget."""
        super().save_overload(sig, data)
        gc.collect()
        return_freed_memory()

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """numba watches only the kernel's own file, and would miss a change in an inlined one."""
        return super()._index_key(sig, codegen), _inlined_sources()


@cache
def _inlined_sources() -> int:
    sources = (path.read_bytes() for path in Path(__file__).parents[1].rglob("*.py"))
    return sum(zlib.crc32(source) for source in sources if b"runtime.compiler import" in source)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of T straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]`. An index out of range does no harm."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], *args)
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = word(0), word(3), word(1)
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), read, keep, data])

    return types.void(array, types.uint64), build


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
                _address(context, builder, signature.args[k], args[k], args[k + 1]),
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
