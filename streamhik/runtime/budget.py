"""The memory that the user names, and what is spare of it.

Every share is computed from sizes, never measured, so the same budget gives the same model.
"""

from copy import copy

from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import format_memory, parse_memory

MB = 10**6
RUNTIME = 260 * MB  # Python, NumPy, zarr and numba, at its peak while it compiles
_SHARE_OF_LIMIT = 0.8  # Dask pauses a worker that uses more
_DASK_BYTES = 40 * MB
_LEAST_SPARE = 32 * MB
_ADVISED_SPARE = 110 * MB  # enough for all but data with millions of rows or features


class Budget:
    def __init__(self, memory: int | str | None, reserved: int = 0) -> None:
        self.total = parse_memory(memory)
        self.named = memory is not None
        self._taken = RUNTIME + reserved
        self.spare = self.total - self._taken
        if self.spare < _LEAST_SPARE:
            raise self.too_small(_ADVISED_SPARE, "for Python, numba and a table")

    def less(self, size: int) -> "Budget":
        """The budget once the caller holds `size` more bytes."""
        rest = copy(self)
        rest._taken, rest.spare = self._taken + size, self.spare - size
        if rest.spare < _LEAST_SPARE // 2:
            raise rest.too_small(_LEAST_SPARE, "for this data")
        return rest

    def share(self, portion: float) -> "Budget":
        """A portion of what is spare, but never too little to work with."""
        return self.less(self.spare - max(int(portion * self.spare), _LEAST_SPARE))

    def on_worker(self, reserved: int, portion: float) -> "Budget":
        """In a task: a portion of the user's budget, or of the worker's limit if that is less."""
        from distributed import get_worker

        worker, memory = get_worker(), self.total if self.named else None
        if limit := worker.memory_manager.memory_limit:
            memory = min(int(_SHARE_OF_LIMIT * limit), memory or limit)
        try:
            return Budget(memory, _DASK_BYTES + reserved).share(portion)
        except StreamhikError as error:
            raise StreamhikError(f"worker {worker.address}: {error}") from None

    def too_small(self, spare: int, purpose: str) -> StreamhikError:
        have = format_memory(self.total)
        budget = f"a memory budget of {have}" if self.named else f"the {have} of free memory"
        return StreamhikError(
            f"{budget} is too small {purpose}; give at least {format_memory(self._taken + spare)}"
        )
