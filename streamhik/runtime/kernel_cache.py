"""Machine code on disk. It only saves time, so whatever goes wrong here, a kernel just compiles.

numba's own cache watches one file, fails where it cannot write, and is slow to start. Ours mends
that through numba's private parts, and steps aside if those change.
"""

import gc
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from streamhik.runtime.memory import return_freed_memory

_expected: list[tuple[tuple[str, ...], Callable[[], object]]] = []


def keep_on_disk(kernel: Any, function: Callable[..., Any]) -> None:
    with suppress(Exception):  # as when no folder is writable
        kernel._cache = _cache_class()(function)


def is_empty(kernel: Any) -> bool:
    """Whether the kernel can be kept on disk, and is not there in any form."""
    with suppress(Exception):
        return not (kernel.overloads or kernel._cache._cache_file._load_index())
    return False


def expect(modules: tuple[str, ...], wait: Callable[[], object]) -> None:
    """Another process is compiling the kernels of these modules, until `wait` returns."""
    _expected.append((modules, wait))


@cache
def _cache_class() -> type:
    from numba.core.caching import FunctionCache

    class Cache(FunctionCache):
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            self._module = function.__module__
            # Kernels take in helpers and constants from any file. A new stamp empties the index.
            files = self._cache_file
            files._source_stamp = files._source_stamp, sources_digest()
            # numba writes the index first. If the code then fails to follow, the index must not
            # lead to an earlier release's.
            self._stem = self._impl.filename_base
            self._digest = f"{zlib.crc32(repr((files._source_stamp, files._version)).encode()):x}"
            files._data_name_pattern = f"{self._stem}.{self._digest}.{{number:d}}.nbc"

        def load_overload(self, sig: Any, target_context: Any, *_: Any, **__: Any) -> Any:
            """numba would first load its whole compiler, which doubles the start-up time."""
            for modules, wait in _expected:
                if self._module.startswith(modules):
                    wait()
            with suppress(Exception):
                found = self._load_overload(sig, target_context)
                # Two processes that write at once can leave one's code under the other's entry.
                if tuple(found.signature.args) == tuple(sig):
                    return found
            return None

        def save_overload(self, *arguments: Any, **named: Any) -> None:
            try:
                super().save_overload(*arguments, **named)
            except Exception:
                with suppress(Exception):  # an index that cannot be read is replaced
                    self.flush()
                    super().save_overload(*arguments, **named)
            with suppress(OSError):  # no index leads to these any more
                for path in Path(self._cache_path).glob(f"{self._stem}.*.nbc"):
                    if self._digest not in path.name:
                        path.unlink()
            gc.collect(1)  # the compiler's garbage, which is young, would count against the budget
            return_freed_memory()

    return Cache


@cache
def sources_digest() -> int:
    return sum(zlib.crc32(path.read_bytes()) for path in Path(__file__).parents[1].rglob("*.py"))


with suppress(ImportError, AttributeError):
    from numba.core.compiler_lock import global_compiler_lock as _lock

    # A child that was forked while another thread compiled would wait for it for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
