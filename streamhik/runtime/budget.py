"""The memory that the user names, and what is spare of it, and the named shares of that.

Every share is computed from sizes, never measured, so the same budget gives the same model.
"""

from copy import copy

from streamhik.runtime.errors import StreamhikError, located
from streamhik.runtime.memory import format_memory, parse_memory, room_under_limit

MB = 10**6
RUNTIME = 260 * MB  # Python, NumPy, zarr and numba, at its peak while it compiles
_SHARE_OF_LIMIT = 0.8  # Dask pauses a worker that uses more
_DASK_BYTES = 40 * MB
_LEAST_SPARE = 32 * MB


class TooSmall(StreamhikError):
    """The memory budget is too small for the work."""


class Limits:
    """Every share of the spare bytes. They are not all in use at once."""

    def __init__(self, spare: int) -> None:
        # While rows are read
        self.sample_nnz = spare // 100  # a non-zero takes 100 bytes while the plan is made
        self.tuning_nnz = spare // 64
        self.reading = spare // 3  # the blocks in flight
        self.freed = spare // 8  # that the allocator keeps for the next blocks
        self.spool = spare // 6  # rows that are spooled, or wait to be dealt
        self.run = spare // 8  # rows that are shuffled together
        self.run_order = spare // 12  # their places and costs
        self.labels = spare // 128  # each of the labels, the weights and the folds
        self.digest_rows = spare // 256  # whose labels are hashed at a time
        self.sent_numbers = spare // 64  # words or weights that go to workers at a time

        # While problems are solved
        self.resident = spare // 2  # rows that are expected to stay in memory
        self.sweeping = spare // 8  # kept free beside such rows
        self.block = spare // 20  # that pages are sized for
        self.directory = spare // 8  # of the pages
        self.crosses = spare // 2  # their tables, of what trials have
        self.finished = spare // 16  # tables or scores
        self.overdraft = spare // 6  # since the reserves are seldom all in use
        self.earlier_model = spare // 4  # the tables that an update goes on from

        # While a tree grows
        self.embedding = spare // 2  # the labels' sums of their rows
        self.nodes = spare * 2 // 3  # all that are being solved
        self.dealt = spare // 16  # rows that wait for their nodes
        self.dealt_block = spare // 16  # rows that are summed or dealt at a time

        # While rows are scored
        self.model = spare // 2  # its tables
        self.scores = spare // 2

        # While kernels are calibrated
        self.pairs = spare // 2
        self.views = spare // 2  # the rows that all tasks hold


class Budget:
    def __init__(self, memory: int | str | None, reserved: int = 0) -> None:
        """Accept any size. Only the caller knows the work, and so which size to advise."""
        self.total = parse_memory(memory, RUNTIME + reserved)
        self.named = memory is not None
        self._taken = RUNTIME + reserved
        self.spare = self.total - self._taken

    @property
    def limits(self) -> Limits:
        return Limits(self.spare)

    def room_for(self, size: int) -> int:
        """How many things of this size fit in what is spare, but at least one."""
        return max(self.spare // size, 1)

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

    def under_limit(self) -> "Budget":
        """Take off what RLIMIT_DATA no longer allows. Freed memory will serve for some of it."""
        return self.less(min(max(self.spare - room_under_limit(), 0), self.spare // 2))

    def share(self, portion: float) -> "Budget":
        """A portion of what is spare, but never too little to work with."""
        return self.less(self.spare - max(int(portion * self.spare), _LEAST_SPARE))

    def on_worker(self, reserved: int, portion: float) -> "Budget":
        """Give a task a portion of the user's budget, or of its worker's limit if that is less."""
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
