"""How much memory a job may use."""

import ctypes
import sys
from pathlib import Path
from typing import Any

import humanfriendly

from streamhik.runtime.errors import StreamhikError

_SHARE_OF_FREE = 0.8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUP = Path("/sys/fs/cgroup")
# The folder, limit, use, and the part of the use that is idle page cache: version 2, then 1.
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def parse_memory(value: int | str | None) -> int:
    """Bytes, from a number or a size such as "2GB". `None` is most of what is free now."""
    if value is None:
        allowed = int(_SHARE_OF_FREE * free_memory())
        # Round down coarsely: the budget shapes a streamed fit, and reruns should repeat it.
        step = 1 << max(allowed.bit_length() - 3, 0)
        return allowed // step * step
    try:
        return humanfriendly.parse_size(value) if isinstance(value, str) else int(value)
    except (humanfriendly.InvalidSize, TypeError, ValueError, OverflowError):
        raise StreamhikError(f"memory must be a size such as 2GB, not {value!r}") from None


def format_memory(size: int) -> str:
    """Rounded up, so that the text can be given back as a budget."""
    return f"{-(-size // 10**6)}MB" if size >= 10**6 else f"{size} bytes"


def free_memory() -> int:
    """What the machine has free, or less under a container's or the process's own limit."""
    import psutil

    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        rlimit = psutil.Process().rlimit(psutil.RLIMIT_DATA)[0]
        free += [rlimit] if rlimit != psutil.RLIM_INFINITY else []
        free += container_free(_CGROUP)
    return min(free)


def container_free(root: Path) -> list[int]:
    free = []
    for name, limit, used, idle in _CGROUP_FILES:
        folder = root / name
        try:
            stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            room = int((folder / limit).read_text()) - int((folder / used).read_text())
            free.append(max(room + int(stats[idle]), 0))
        except (OSError, ValueError, KeyError):  # the other version, or no limit ("max")
            continue
    return free


def reuse_freed_memory() -> None:
    """Dask's workers hand every freed buffer back at once, and so fault in each block anew.

    That takes longer than the work on the block. These are the limits that glibc itself grows to.
    """
    if mallopt := _glibc("mallopt"):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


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
