"""Reads of a process's rows whose results add up over processes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamhik.runtime.progress import Bar
from streamhik.runtime.threads import Pool
from streamhik.solvers.held import Batch, HeldRows
from streamhik.solvers.problem import COST, MARGIN, measure_margins, sum_alphas
from streamhik.solvers.spaces import Space

ByProblem = dict[int, np.ndarray]


@dataclass
class Totals:
    """What a read found for one problem."""

    sums: np.ndarray  # of alpha * y, in the shape of the tables
    loss: float = 0.0  # under the scored tables
    alpha_sum: float = 0.0
    seen: float = 0.0  # the gap that the rows showed before their steps
    violations: float = 0.0  # the sum of their squares
    moved: int = 0

    def add(self, other: "Totals") -> None:
        for name, more in vars(other).items():
            if np.size(more):
                setattr(self, name, getattr(self, name) + more)


def read_frozen(
    rows: HeldRows,
    space: Space,
    scored: dict[int, np.ndarray | None],
    bar: Bar,
    each: Callable[[Batch], None] = lambda block: None,
    room: ByProblem | None = None,
    summing: bool = True,
) -> dict[int, Totals]:
    """Sum each problem's alphas into cells, and find the loss of its `scored` tables, if any.

    The sums go into a problem's `room`, if it has one, since fresh memory is slow to touch.
    """
    room, shape = room or {}, (rows.targets.tables, space.size * summing)
    for sums in room.values():
        sums.fill(0)
    totals = {key: Totals(room[key] if key in room else np.zeros(shape)) for key in scored}
    with Pool(rows.threads) as pool:
        for block in rows.read(list(scored), pool):
            count, threads = len(block.rows.starts), -(-rows.threads.count // len(scored))
            # Scores are shared out by rows, and sums by stripes, so that no two tasks meet.
            step = max(-(-count // (2 * threads if threads > 1 else 1)), 1)
            parts = [block.rows.part(i, i + step) for i in range(0, count, step)]
            stripes = max(min(block.rows.packing.stripes, threads), 1)
            tasks = []
            for key, tables in scored.items():
                states = block.states[key]
                add = partial(sum_alphas, block.rows, states, totals[key].sums, space.kernel)
                tasks += [partial(add, part, stripes) for part in range(stripes * summing)]
                if tables is not None:
                    tasks += [
                        partial(measure_margins, part, states, tables, space.kernel)
                        for part in parts
                    ]
            pool.run(tasks)
            for key, found in totals.items():
                loss, alpha_sum = rows.method.objective(block.rows.numbers, block.states[key])
                found.loss += loss
                found.alpha_sum += alpha_sum
            each(block)
            bar.advance(count, count)
    return totals


def shared_sides(rows: HeldRows, space: Space, tables: ByProblem) -> ByProblem | None:
    """The sign that each table gives to all rows. None, mostly after one block, if one has both."""
    signs = {key: np.zeros((2, len(each)), bool) for key, each in tables.items()}
    with Pool(rows.threads) as pool:
        for (block,) in rows.rounds(list(tables), pool, rows.pages.draw(np.random.default_rng(0))):
            for key, seen in signs.items():
                measure_margins(block.rows, block.states[key], tables[key], space.kernel)
                entries = block.states[key][block.rows.numbers]
                positive = np.where(entries[..., COST] < 0, -1, 1) * entries[..., MARGIN] > 0
                seen |= positive.any(axis=0), (~positive).any(axis=0)
                if seen.all(axis=0).any():
                    return None
    return {key: np.where(seen[0], 1, -1) for key, seen in signs.items()}
