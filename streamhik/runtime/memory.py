"""How much memory a job may use."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import humanfriendly

from streamhik.runtime.errors import StreamhikError

_SHARE_OF_FREE = 0.8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_DEFAULT_MMAP_THRESHOLD = 128 << 10
_tasks: list[None] = []  # that reuse freed memory now


def parse_memory(value: int | str | None, allowed_for: int = 0) -> int:
    """Bytes, from a number or a size such as "2GB". `None` is most of what is free now.

    Up to `allowed_for` bytes that the process already holds are part of that, and count as free.
    """
    if value is None:
        allowed = int(_SHARE_OF_FREE * free_memory(allowed_for))
        # Round down coarsely: the budget shapes a streamed fit, and reruns should repeat it.
        step = 1 << max(allowed.bit_length() - 3, 0)
        return allowed // step * step
    try:
        return humanfriendly.parse_size(value) if isinstance(value, str) else int(value)
    except (humanfriendly.InvalidSize, TypeError, ValueError, OverflowError):
        raise StreamhikError(f"--memory must be a size such as 2GB, not {value!r}") from None


def format_memory(size: int) -> str:
    """Rounded up, so that the text can be given back as a budget."""
    return f"{-(-size // 10**6)}MB" if size >= 10**6 else f"{size} bytes"


def free_memory(allowed_for: int = 0) -> int:
    """What the machine has free, or less under a limit on the process or any of its cgroups."""
    import proclimits
    import psutil

    process, group = psutil.Process(), proclimits.get_memory_budget()
    free = min(psutil.virtual_memory().available, group.available if group else sys.maxsize)
    free += min(process.memory_info().rss, allowed_for)
    if sys.platform == "linux" and (limit := process.rlimit(psutil.RLIMIT_DATA)[0]) >= 0:
        return min(free, limit)
    return free


def room_under_limit() -> int:
    """What RLIMIT_DATA still allows. It counts freed memory too, while the allocator maps it."""
    if sys.platform != "linux":
        return sys.maxsize
    import resource

    if (limit := resource.getrlimit(resource.RLIMIT_DATA)[0]) < 0:
        return sys.maxsize
    import psutil

    return int(limit - psutil.Process().memory_info().data)


def share_freed_memory() -> None:
    """Under RLIMIT_DATA, give all threads one heap, since each one's own would never shrink."""
    if room_under_limit() < sys.maxsize and (mallopt := _glibc("mallopt")):
        mallopt(_M_ARENA_MAX, 1)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Dask has its workers hand every freed buffer back at once, so each block faults in anew.

    That takes longer than the work on the block. While our tasks run, the limits are those that
    glibc itself grows to. Then they are Dask's again, since it manages memory by what it measures.
    """
    names = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"
    trim, mmap = (os.environ.get(name, "") for name in names)
    if not (trim.isdecimal() and (mallopt := _glibc("mallopt"))):
        yield
        return
    _tasks.append(None)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    try:
        yield
    finally:
        _tasks.pop()
        if not _tasks:
            mallopt(_M_MMAP_THRESHOLD, int(mmap) if mmap.isdecimal() else _DEFAULT_MMAP_THRESHOLD)
            mallopt(_M_TRIM_THRESHOLD, int(trim))
            return_freed_memory()


def keep_freed_memory(size: int) -> None:
    """Let each thread reuse up to twice `size` bytes of buffers, and not fault them in anew.

    glibc raises its limits to the largest buffer that it has seen freed, up to 32 MiB.
    """
    if (malloc := _glibc("malloc")) and (free := _glibc("free")):
        malloc.restype = ctypes.c_void_p
        free(ctypes.c_void_p(malloc(ctypes.c_size_t(min(size, 31 << 20)))))


def return_freed_memory() -> None:
    """glibc keeps freed buffers resident, which the next stage's share would come on top of."""
    if trim := _glibc("malloc_trim"):
        trim(0)


def _glibc(function: str) -> Any:
    return getattr(ctypes.CDLL(None), function, None) if sys.platform == "linux" else None
