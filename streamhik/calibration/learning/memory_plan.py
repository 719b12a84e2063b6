"""How a budget is shared out among the stages of a calibration, before any of them starts."""

from copy import copy
from dataclasses import replace

from streamhik.calibration.learning import comparison
from streamhik.calibration.learning.embedding import Embedding, rows_beside
from streamhik.calibration.matching.tallies import SAMPLED_PAIRS
from streamhik.data.views import ROOM, View
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import Threads
from streamhik.solvers.streaming.memory_plan import paging_bytes

USUAL_LANDMARKS, _FEWEST_LANDMARKS, _MOST_LANDMARKS = 1000, 100, 3000
PROBES = 100  # other rows, on which it is measured what the landmarks leave out
_ROWS_A_LANDMARK, _FEATURE_VALUES = 4, 1 << 28  # beyond the usual number, these bound the time
_SCIPY_BYTES = 20 * MB
_LABEL_BYTES = 24  # for each row
_PAIR_BYTES = 20
_VALUE_BYTES = 48  # a task's copies of its rows, for each value that one side holds
_ENTRY_BYTES = 24  # a kernel value against a landmark, in its several forms
_SPECTRUM_BYTES = 40  # for each entry of a matrix that is decomposed
_TABLE_BYTES = 64  # for each class and feature
_LEAST_TASK, _LEAST_SOLVER = 32 * MB, 24 * MB


class CalibrationMemoryPlan:
    """Shares a budget out by sizes alone, so the same budget gives the same calibration."""

    def __init__(
        self,
        budget: Budget,
        views: list[View],
        landmarks: int | None,
        projections: int,
        classes: int,
    ) -> None:
        rows, self._views, self._projections = views[0].shape[0], views, projections
        self._classes, self._training = classes, classes > 0
        least = landmarks or _FEWEST_LANDMARKS
        least = min(least, rows) if self._training else least
        held = (
            _SCIPY_BYTES
            + _LABEL_BYTES * rows
            + max((v.columns.nbytes for v in views if v.columns), default=0)
        )
        budget.require(held + self._needed(least), f"for {rows:,} rows and {least:,} landmarks")
        self._budget, self._fixed = budget.less(held), held
        spare = self._budget.spare
        self.pairs = min(self._budget.limits.pairs // _PAIR_BYTES, SAMPLED_PAIRS)
        wanted = min(
            rows // _ROWS_A_LANDMARK,
            _FEATURE_VALUES // max(projections, 1) // rows,
            _MOST_LANDMARKS,
        )
        self.landmarks = least if landmarks else min(max(wanted, USUAL_LANDMARKS), rows)
        while self._needed(self.landmarks) > spare:
            self.landmarks = max(self.landmarks * 9 // 10, least)

    @property
    def feature_values(self) -> int:
        """At most so many go to the solver."""
        return self._views[0].shape[0] * self.landmarks * self._projections * self._training

    def on_worker(self) -> "CalibrationMemoryPlan":
        """Keep the landmarks and the pairs, within the budget of the worker that calls this."""
        budget, plan = self._budget.on_worker(self._fixed, 1.0), copy(self)
        budget.require(max(self._needed(self.landmarks), _PAIR_BYTES * self.pairs))
        plan._budget = budget
        return plan

    def workers(self, executor: Executor) -> Executor:
        """Keep only as many threads as have room for a task, such as a fold's spectrum."""
        if isinstance(executor, Cluster):
            return executor
        rest = self._budget.spare - self._held(self.landmarks) - self._solver(self.landmarks)
        each = max(self._task(self.landmarks), _LEAST_TASK)
        return Threads(max(min(executor.count, rest // each - 1), 1))

    def views(self, executor: Executor) -> list[View]:
        return within(self._views, self._budget.limits.views, executor)

    def task_bytes(self, embedding: Embedding) -> int:
        return self._task(len(embedding.landmarks[0].chosen))

    def left_by(self, embedding: Embedding) -> Budget:
        return self._budget.less(self._held(len(embedding.landmarks[0].chosen)))

    def _held(self, landmarks: int) -> int:
        """Return the bytes of the landmarks' rows, the kernels among them and the projections."""
        values = landmarks * sum(view.row_values for view in self._views)
        return int(12 * values) + landmarks**2 * (4 * len(self._views) + 8 * self._projections)

    def _task(self, landmarks: int) -> int:
        values = landmarks * max(view.row_values for view in self._views)
        return int(_VALUE_BYTES * values) + _ENTRY_BYTES * landmarks * rows_beside(landmarks)

    def _solver(self, landmarks: int) -> int:
        """Return the bytes of the solver's tables, blocks of rows and directory of pages."""
        columns = landmarks * self._projections
        paging = paging_bytes(4 * columns * self._views[0].shape[0]) * self._training
        return _LEAST_SOLVER + _TABLE_BYTES * self._classes * columns + paging

    def _needed(self, landmarks: int) -> int:
        sampled = min(comparison.ROWS, self._views[0].shape[0])
        choosing = (
            self._held(max(landmarks + PROBES, sampled))
            + _SPECTRUM_BYTES * max(landmarks, sampled) ** 2
        )
        return max(
            choosing * self._training,
            self._held(landmarks) + 2 * self._task(landmarks) + self._solver(landmarks),
        )


def for_scoring(
    budget: Budget, views: list[View], embedding: Embedding, executor: Executor
) -> tuple[Executor, list[View]]:
    count, projections = len(embedding.landmarks[0].chosen), len(embedding.projections)
    memory = CalibrationMemoryPlan(budget, views, count, projections, classes=0)
    executor = memory.workers(executor)
    return executor, memory.views(executor)


def within(views: list[View], spare: int, executor: Executor) -> list[View]:
    """Limit the views' reads, so that all tasks together hold about `spare` bytes at most."""
    tasks = 1 if isinstance(executor, Cluster) else executor.count
    room = min(spare // tasks // _VALUE_BYTES, ROOM)
    own = {id(view): replace(view, room=room) for view in views}
    return [own[id(view)] for view in views]
