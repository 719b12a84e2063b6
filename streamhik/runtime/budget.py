"""The memory that the user names, and what is spare of it.

Every share is computed from sizes, never measured, so the same budget gives the same model.
"""

from copy import copy

from streamhik.runtime.errors import StreamhikError, located
from streamhik.runtime.memory import format_memory, parse_memory

MB = 10**6
RUNTIME = 260 * MB  # Python, NumPy, zarr and numba, at its peak while it compiles
_SHARE_OF_LIMIT = 0.8  # Dask pauses a worker that uses more
_DASK_BYTES = 40 * MB
_LEAST_SPARE = 32 * MB


class TooSmall(StreamhikError):
    """A budget is."""


class Budget:
    def __init__(self, memory: int | str | None, reserved: int = 0) -> None:
        """It may leave nothing spare. Whoever knows the work refuses it, with a size that works."""
        self.total = parse_memory(memory, RUNTIME + reserved)
        self.named = memory is not None
        self._taken = RUNTIME + reserved
        self.spare = self.total - self._taken

    def require(self, spare: int = 0, purpose: str = "for Python, numba and a table") -> None:
        if self.spare < (spare := max(spare, _LEAST_SPARE)):
            raise self.too_small(spare, purpose)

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
            return Budget(memory, reserved).for_worker(portion)
        except TooSmall as error:
            raise located(error, f"worker {worker.address}") from None

    def for_worker(self, portion: float) -> "Budget":
        self.require(_DASK_BYTES + _LEAST_SPARE)
        return self.less(_DASK_BYTES).share(portion)

    def too_small(self, spare: int, purpose: str) -> TooSmall:
        have = format_memory(self.total)
        budget = f"a memory budget of {have}" if self.named else f"the {have} of free memory"
        return TooSmall(
            f"{budget} is too small {purpose}; give at least {format_memory(self._taken + spare)}"
        )
