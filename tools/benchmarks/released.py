"""This tree beside the released commit: `train` on the trigram corpus's text, in paired runs."""

import subprocess
import sys
from functools import partial
from json import loads
from pathlib import Path
from statistics import median

from tools.corpora.cache import cached
from tools.harness import ROOT, Run, run, table, warm
from tools.session import Session, megabytes, seconds, work_folder

COMMIT = "594fef815cf5b4d57faebe9159ece46281f9924d"
HEADER = ["Options", "Tree", "Seconds", "Peak MB", "Primal", "Passes", "Runs"]
CASES = {"default": [], "`--memory 400MB`": ["--memory", "400MB"]}


def main(session: Session) -> None:
    text = session.dataset("trigram").text("train")
    trees = {"released": cached(f"released/{COMMIT}", _export), "this": ROOT}
    for tree in trees.values():
        _require_imported_from(tree)
    warm(text)
    rows = []
    with work_folder() as folder:
        for case, flags in CASES.items():
            jobs = {
                name: partial(_train, tree, text, folder / f"{name}.model", flags)
                for name, tree in trees.items()
            }
            for job in jobs.values():
                job()  # each tree compiles its own kernels
            results = session.repeat(jobs)
            rows += [[case, name, *_figures(runs)] for name, runs in results.items()]
            rows.append([case, "this over released", *_ratios(*results.values()), ""])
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


def _train(tree: Path, text: Path, model: Path, flags: list[str]) -> Run:
    words = ["train", text, model, *flags, "--scratch", model.parent, "-q", "--json"]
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
