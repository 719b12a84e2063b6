"""What training is for: a model, or the scores of cross-validation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from streamhik.svm.plan import Plan
from streamhik.svm.solvers.checkpoint import Checkpoint
from streamhik.svm.solvers.solver import Solver

R = TypeVar("R", covariant=True)


class Work(NamedTuple):
    """The problems to solve. It is sent to workers, so it holds none of the results."""

    keys: Sequence[int]
    solve: Callable[[Plan, Solver, Sequence[int]], object]  # for one group of the keys
    result_bytes: int  # of each problem
    extra_bytes: int = 0  # that each problem holds while it is solved, beside its state and tables
    held_bytes: int = 0
    wants_tables: bool = False
    checkpoint: Checkpoint | None = None


class Goal(Protocol[R]):
    @property
    def stays_here(self) -> bool:
        """Whether it holds something that workers cannot reach."""

    def begin(self, plan: Plan) -> Work: ...

    def keep(self, result: Any) -> None:
        """Take what `Work.solve` gave for the next group."""

    def assemble(self) -> R: ...
