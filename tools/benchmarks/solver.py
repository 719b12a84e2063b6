"""The solvers alone, on the trigram corpus in memory, each run to the same duality gap."""

import json
import os
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamhik.models.model import Model
from streamhik.models.model_file import read_model
from tools.corpora.dataset import Dataset
from tools.corpora.matrices import load_rows, save_rows
from tools.harness import run, table
from tools.peers.environments import MULTICORE, OFFICIAL, python_with
from tools.probe import probe
from tools.session import Session, work_folder

GAP = 1e-3
HEADER = ["Solver", "Rows", "Seconds", "Time over streamhik's", "Primal", "Gap"]


class Peer(NamedTuple):
    name: str
    requirement: str
    flags: str
    form: str
    rows: Path
    C: float

    def ask(self, method: str, arguments: list[float]) -> list:
        job = json.dumps([str(self.rows), self.flags, self.C, method, arguments])
        python = python_with(self.requirement)
        return json.loads(run([python, "-m", "tools.peers.linear_process", job]).stdout)

    def loosest_eps(self, data: Dataset) -> float:
        key = f"eps.{self.form}{self.flags}".replace(" ", "-")
        return data.remembered(key, lambda: self.ask("loosest_eps", [GAP])[0])


def main(session: Session) -> None:
    data = session.dataset("trigram")
    with work_folder() as folder:
        _, (_, *fits) = probe(data.store("train"), folder, fits=session.runs + 1, tol=GAP)
        model = read_model(folder / "model")
    ours, report = median(fit.solve for fit in fits), fits[0].certificate

    def row(solver: str, form: str, took: float, found: dict) -> list:
        objective = [f"{found['primal']:.2f}", f"{found['gap']:.1e}"]
        return [solver, form, f"{took:.2f}", f"{took / ours:.2f}x", *objective]

    rows = [row("streamhik", "encoded", ours, report)]
    for peer in _peers(data, model) if session.peers else []:
        solves = peer.ask("solve", [peer.loosest_eps(data)] * session.runs)
        rows.append(row(peer.name, peer.form, median(s["seconds"] for s in solves), solves[0]))
        if peer.form == "unary expansion":
            _require_same_optimum(report, solves[0])
    session.publish("solver", table(HEADER, rows) + f"\n\nMedians of up to {session.runs} runs.")


def _peers(data: Dataset, model: Model) -> list[Peer]:
    threads = len(os.sched_getaffinity(0))
    forms = [
        ("raw", data.raw("train"), 1.0),
        ("compact", data.compact("train"), 1.0),
        ("unary expansion", _unary_expansion(data, model), model.options.C),
    ]
    solvers = [
        ("LIBLINEAR", OFFICIAL, ""),
        (f"multi-core LIBLINEAR, {threads} threads", MULTICORE, f"-m {threads}"),
    ]
    return [Peer(*solver, *form) for form in forms for solver in solvers]


def _unary_expansion(data: Dataset, model: Model) -> Path:
    """The compact rows, with a value of level t as t + 1 features whose dot product is the HIK."""
    levels, bias = model.pipeline.levels, max(model.options.bias, 0)
    steps = np.sqrt(np.diff(levels.values, prepend=0)).astype(np.float32)

    def expand(X: sp.csr_matrix) -> sp.csr_matrix:
        counts = levels.assign(X.data).astype(np.int32) + 1
        ends = np.concatenate([[0], np.cumsum(counts)])
        step = np.arange(ends[-1]) - np.repeat(ends[:-1], counts)
        ids = np.repeat(X.indices, counts) * len(steps) + step
        shape = X.shape[0], X.shape[1] * len(steps)
        constant = sp.csr_matrix(np.full((X.shape[0], 1), bias, np.float32))
        return sp.hstack(
            [sp.csr_matrix((steps[step], ids, ends[X.indptr]), shape), constant], "csr"
        )

    def write(path: Path) -> None:
        X, y = load_rows(data.compact("train"))
        parts = [expand(X[start : start + 500]) for start in range(0, len(y), 500)]
        save_rows(path, sp.vstack(parts, "csr"), y)

    problem = hash((*levels.values, *levels.edges, bias)) % 16**8
    return data.derived(f"unary-{problem:08x}.npz", write)


def _require_same_optimum(ours: dict, theirs: dict) -> None:
    """Each solver's dual and primal enclose the optimum, so the two ranges have to meet."""
    if max(ours["dual"], theirs["dual"]) > min(ours["primal"], theirs["primal"]) * (1 + 1e-5):
        raise AssertionError(f"not the same problem: streamhik {ours}, LIBLINEAR {theirs}")
