"""Other ways to train one problem on many workers, simulated in one process on our own kernels.

Each gets shards of random rows, which is its best case. A round sends T to every worker, and
brings back one array of T's size from each.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamhik.svm.certificate import relative_gap
from streamhik.svm.job import Job
from streamhik.svm.solvers import dual
from streamhik.svm.solvers.engine import Engine
from streamhik.svm.solvers.problem import ALPHA, COST, MARGIN, Problem, measure_margins
from streamhik.svm.streaming.rows import LENGTH, Rows

MOST_ROUNDS = 150

_LOCAL_SWEEPS = 5


class Outcome(NamedTuple):
    rounds: int
    gap: float
    row_bytes: int = 0  # sent besides the tables


def newton(job: Job, engine: Engine) -> Outcome:
    """The product's method, from zero. Its rounds do not depend on the number of workers."""
    return _newton_from(job, engine, job.problem(0))


def newton_from_average(job: Job, engine: Engine, workers: int) -> Outcome:
    """Each worker first solves its shard, weighted to stand for all rows."""
    local, problem = job.problem(0), job.problem(0)
    local.state[:, :, COST] *= workers
    for shard in _shards(engine, workers):
        local.tables[:] = 0
        for seed in range(_LOCAL_SWEEPS):
            _sweep(job, local, shard, seed)
        problem.tables += local.tables / workers
    rounds, gap, _ = _newton_from(job, engine, problem)
    return Outcome(rounds + 1, gap)


def cocoa(job: Job, engine: Engine, workers: int) -> Outcome:
    """CoCoA+: each worker sweeps its shard with steps damped by their number, and they add up."""
    problem, shards = job.problem(0), _shards(engine, workers)
    for rounds in range(1, MOST_ROUNDS + 1):
        total = np.zeros_like(problem.tables)
        for shard in shards:
            local = replace(problem, tables=problem.tables.copy())
            _sweep(job, local, shard, rounds, damping=workers)
            total += local.tables
        problem.tables[:] = total / workers
        if (gap := _gap(job, engine, problem)) <= job.options.tol:
            break
    return Outcome(rounds, gap)


def working_set(job: Job, engine: Engine, workers: int) -> Outcome:
    """Workers score their rows, and one of them solves a shard's worth of the most violated."""
    problem, rows = job.problem(0), engine.deck.resident
    room, sent = len(rows.starts) // workers, 0
    held = np.zeros(len(rows.starts), bool)
    alpha, margin, cost = (problem.state[0, :, field] for field in (ALPHA, MARGIN, COST))
    shuffled = np.random.default_rng(0).permutation(len(held))
    for rounds in range(1, MOST_ROUNDS + 1):
        slope = 1 - margin - alpha / (2 * np.abs(cost))
        violation = np.where(alpha > 0, np.abs(slope), slope)
        chosen = shuffled[np.argpartition(-violation[shuffled], room - 1)[:room]]
        sent += 4 * int(rows.words[rows.starts[chosen[~held[chosen]]] + LENGTH].sum())
        held[:], held[chosen] = False, True
        for seed in range(_LOCAL_SWEEPS):
            _sweep(job, problem, _pick(rows, chosen), rounds * _LOCAL_SWEEPS + seed)
        if (gap := _gap(job, engine, problem)) <= job.options.tol:
            break
    return Outcome(rounds, gap, sent)


def _newton_from(job: Job, engine: Engine, problem: Problem) -> Outcome:
    report = engine.solve([problem], job.space, replace(job.options, solver="primal"))
    return Outcome(report.passes, report.gap)


def _shards(engine: Engine, count: int) -> list[Rows]:
    rows = engine.deck.resident
    order = np.random.default_rng(0).permutation(len(rows.starts))
    return [_pick(rows, np.sort(places)) for places in np.array_split(order, count)]


def _pick(rows: Rows, places: np.ndarray) -> Rows:
    return Rows(rows.words, rows.starts[places], rows.numbers[places])


def _sweep(job: Job, problem: Problem, rows: Rows, seed: int, damping: int = 1) -> None:
    kernel, bias2 = job.space.kernel * np.float32(damping), job.space.bias**2 * damping
    work = np.empty(len(rows.starts), np.uint32), np.empty(1)
    dual.sweep(*rows, problem.state, problem.tables, kernel, bias2, True, np.inf, seed, *work)


def _gap(job: Job, engine: Engine, problem: Problem) -> float:
    table = problem.tables[0]
    measure_margins(*engine.deck.resident, problem.state[0], table, job.space.kernel)
    (loss, alpha_sum), norm = dual.objective(problem.state, True), job.space.norm(table)
    return relative_gap(loss + norm / 2, alpha_sum - norm / 2)
