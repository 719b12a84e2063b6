"""Defaults and `--tune`, beside a tuned linear SVM and two boosted models."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tools.corpora.dataset import Dataset
from tools.corpora.tables import SETS, Splits
from tools.harness import ROOT, CommandFailed, run, table
from tools.peers import learner_process
from tools.peers.environments import EBM, LIGHTGBM, python_with
from tools.session import Session, accuracy_of, command, percent, work_folder

_ENVIRONMENTS = {"EBM": EBM, "LightGBM": LIGHTGBM}


def main(session: Session) -> None:
    names, rows = list(learner_process.LEARNERS)[: None if session.peers else 2], []
    with work_folder() as folder:
        for title, load in SETS.items():
            splits = load()
            _save(splits, folder / "set.npz")
            _cell(names[0], splits, folder / "set.npz", session.budget)  # compiles
            cells = [_cell(name, splits, folder / "set.npz", session.budget) for name in names]
            rows.append([title, *cells])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    session.publish("accuracy", table(["Data", *names], rows))


def tuning(session: Session) -> None:
    """Whole processes, from text. The table of the checkout beside us is only printed."""
    rows: dict[Path, list] = {root: [] for root in (ROOT, session.beside) if root}
    with work_folder() as folder:
        for data in map(session.dataset, ("scene15", "news20", "trigram")):
            for root, found in rows.items():
                fit = partial(_fit, data, folder / "model", root)
                fit()  # compiles, and brings the file into the page cache
                (plain, before, _), (tuned, after, chosen) = fit(), fit("--tune")
                figures = percent(before), percent(after), f"{tuned:.1f}", f"{tuned / plain:.1f}x"
                found.append([data.title, *figures, f"`{chosen}`" if chosen else ""])
    header = ["Data", "Defaults, %", "`--tune`, %", "Seconds", "Over a default fit", "It chose"]
    if session.beside:
        print(f"Beside it:\n\n{table(header, rows[session.beside])}\n")
    session.publish("tune", table(header, rows[ROOT]))


def _fit(data: Dataset, model: Path, root: Path, *flags: str) -> tuple[float, float, str | None]:
    """Give the seconds, the accuracy on the test rows, and any flags that tuning chose."""
    done, report = command("train", data.text("train"), model, *flags, root=root)
    return done.seconds, accuracy_of(model, data.text("test")), report.get("tuned")


def _save(splits: Splits, path: Path) -> None:
    arrays = splits._asdict()
    if sp.issparse(X := splits.X):
        del arrays["X"]
        arrays |= {
            name: getattr(X, name) for name in ("format", "shape", "data", "indices", "indptr")
        }
    np.savez(path, **arrays)


def _cell(name: str, splits: Splits, path: Path, limit: float) -> str:
    if name == "EBM" and sp.issparse(splits.X):
        return "not run"
    python = python_with(_ENVIRONMENTS[name]) if name in _ENVIRONMENTS else sys.executable
    try:
        done = run(["timeout", limit, python, "-P", learner_process.__file__, name, path])
    except CommandFailed as error:
        if "Traceback" in str(error):
            raise
        return f"over {limit / len(splits.held):.0f} s"
    score, seconds = json.loads(done.stdout)
    shown = f"{score:.3f}" if splits.regression else percent(score)
    return f"{shown} ({seconds:.2g} s)" if seconds < 10 else f"{shown} ({seconds:.0f} s)"
