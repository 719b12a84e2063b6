"""This tree beside the released commit: `train` on wide data, in paired runs."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from json import loads
from pathlib import Path
from statistics import median

from tools.corpora.cache import cached
from tools.corpora.dataset import Dataset
from tools.corpora.synthetic import WEBSPAM, synthetic
from tools.harness import ROOT, Run, run, table, warm
from tools.peers import linear
from tools.session import SMOKE_STRIDE, Session, megabytes, seconds, work_folder

COMMIT = "594fef815cf5b4d57faebe9159ece46281f9924d"
HEADER = ["Case", "Tree", "Seconds", "Peak MB", "Primal", "Passes", "Runs"]


def main(session: Session) -> None:
    data = session.dataset("trigram")
    text, small = data.text("train"), WEBSPAM.first(WEBSPAM.rows // SMOKE_STRIDE)
    store = synthetic(small if session.smoke else WEBSPAM)[0]
    trees = {"released": cached(f"released/{COMMIT}", _export), "this": ROOT}
    with work_folder() as folder:

        def pairs(session: Session, source: Path, *flags: str) -> dict[str, list[Run]]:
            model = folder / "streamhik.model"  # LIBLINEAR writes its own beside it
            return session.repeat(
                {name: partial(_train, tree, source, model, flags) for name, tree in trees.items()}
            )

        for tree in trees.values():
            _require_imported_from(tree)
        # Each tree compiles its own kernels: for text, for streaming and for stores.
        once = replace(session, runs=1)
        pairs(once, Dataset("trigram", SMOKE_STRIDE).text("train"))
        pairs(once, Dataset("trigram").text("test"), "--memory", "320MB", "--tol", "0.1")
        pairs(once, synthetic(small)[1], "--tol", "0.1")

        cases = {"Trigram": pairs(session, text)}
        if session.peers:
            peer = linear.train("-s 1 -c 1", text, data.text("test"), folder).run
        cases["Trigram, `--memory 400MB`"] = pairs(session, text, "--memory", "400MB")
        cases["Webspam-shaped, `--memory 1GB`"] = pairs(once, store, "--memory", "1GB")

    rows = []
    for case, results in cases.items():
        rows += [[case, name, *_figures(runs)] for name, runs in results.items()]
        rows.append([case, "this over released", *_ratios(*results.values()), ""])
    if session.peers:
        case = "Trigram, `liblinear-train -s 1 -c 1`"
        rows.append([case, "LIBLINEAR", f"{peer.seconds:.2f}", megabytes([peer]), "", "", 1])
        for name, runs in cases["Trigram"].items():
            ratio = f"{peer.seconds / seconds(runs):.2f}x"
            rows.append([case, f"LIBLINEAR over {name}", ratio, "", "", "", ""])
    session.publish("released", f"The released commit is {COMMIT[:7]}.\n\n{table(HEADER, rows)}")


def _export(folder: Path) -> None:
    git = ["git", "archive", COMMIT, "streamhik"]
    archive = subprocess.run(git, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def _python(tree: Path, *arguments: object) -> Run:
    # -P keeps the working folder off the path. Both trees get bytecode, or one would start slower.
    env = {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    return run([sys.executable, "-P", *arguments], env=env)


def _require_imported_from(tree: Path) -> None:
    """An installed streamhik that won the import would be compared with itself."""
    found = _python(tree, "-c", "import streamhik; print(streamhik.__path__[0])").stdout.strip()
    if Path(found) != tree / "streamhik":
        raise AssertionError(f"streamhik came from {found}, not from {tree}")


def _train(tree: Path, source: Path, model: Path, flags: Sequence[str]) -> Run:
    warm(source)
    words = ["train", source, model, *flags, "--scratch", model.parent, "-q", "--json"]
    return _python(tree, "-m", "streamhik", *words)


def _figures(runs: list[Run]) -> list:
    found = loads(runs[0].stdout)
    solved = [f"{found['primal']:.4f}", found["passes"]]
    return [f"{seconds(runs):.2f}", megabytes(runs), *solved, len(runs)]


def _ratios(old: list[Run], new: list[Run]) -> list[str]:
    """Time is compared within each pair, whose two runs met the machine in the same state."""
    time = median(b.seconds / a.seconds for a, b in zip(old, new, strict=False))
    peak = max(r.peak_bytes for r in new) / max(r.peak_bytes for r in old)
    before, after = loads(old[0].stdout), loads(new[0].stdout)
    primal, passes = (after[key] / before[key] for key in ("primal", "passes"))
    return [f"{time:.3f}x", f"{peak:.3f}x", f"{primal:.6f}x", f"{passes:.2f}x"]
