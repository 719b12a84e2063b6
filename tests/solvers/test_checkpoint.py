import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from streamhik.data.sources import as_source
from streamhik.options import TABLE
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers import checkpoint
from tests import reference
from tests.commands import invoke
from tests.reference import counts
from tests.streaming import cornered

RELEASED = Path(__file__).parent.parent / "fixtures/checkpoint-1"


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Train with a checkpoint after every pass, and be interrupted as pass `stop` begins."""
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    usual = {"tol": 1e-6, "threads": 1}

    def run(X, y, stop=None, resume=False, **options):
        with reference.at_stage(f"pass {stop}", interrupt) if stop else nullcontext():
            saving = {"checkpoint": str(tmp_path / "checkpoint"), "resume": resume}
            return reference.run(as_source(X, y), **saving | usual | options).certificate

    return run


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("solver", ["dual", "primal", cornered("crammer_singer")])
def test_resuming_reaches_the_optimum_in_fewer_passes(run, solver):
    X, y = counts(classes=5)

    def counted(**options):
        """Over all groups, since the certificate counts only the slowest one's passes."""
        with reference.stages() as names:
            return run(X, y, solver=solver, **options), sum("pass" in name for name in names)

    fresh, passes = counted()
    with pytest.raises(KeyboardInterrupt):
        run(X, y, stop=fresh.passes * 3 // 4 + 1, solver=solver)
    resumed, fewer = counted(resume=True)
    assert resumed.converged and fewer < passes
    assert resumed.primal == pytest.approx(fresh.primal, rel=2e-6)


def test_other_data_is_refused(run):
    X, y = counts()
    with pytest.raises(KeyboardInterrupt):
        run(X, y, stop=2)
    edited, twin = X.copy(), np.flatnonzero(y == y[0])[1]
    edited[[0, twin]] = X[[twin, 0]]
    for other in [(edited, y), (X, 1 - y), (X[:, ::-1], y)]:
        with pytest.raises(StreamhikError, match="other data"):
            run(*other, resume=True)


OTHER_VALUES = {
    "C": 0.3,
    "bias": 2.0,
    "tol": 1e-5,
    "kernel": "chi2",
    "gamma": 0.1,
    "power": 0.7,
    "levels": 3,
    "quantizer": "uniform",
    "loss": "hinge",
    "solver": "primal",
    "class_weight": "balanced",
    "scale_rows": "l1",
    "scale_features": True,
    "seed": 1,
    "regression": True,
    "epsilon": 0.1,
    "match_features": "yes",
    "tf": "log",
    "idf": 1.0,
    "crosses": "0*1",
    "tree": "no",
    "prune": 0.1,
}
FREE_TO_CHANGE = {"max_passes": 500, "memory": "1GB", "scratch": ".", "threshold": 0.5}


@pytest.mark.parametrize("name", TABLE)
def test_an_option_that_only_one_of_two_runs_has(run, name):
    X, y = counts(rows=60)
    # Left to the data, these would differ too, and hide the option under test.
    plain = {"C": 0.1, "bias": 1.0, "levels": 5, "regression": name == "epsilon"}
    other = plain | {name: (OTHER_VALUES | FREE_TO_CHANGE)[name]}
    for first, second in [(plain, other), (other, plain)]:
        with pytest.raises(KeyboardInterrupt):
            run(X, y, stop=2, **first)
        if name in FREE_TO_CHANGE:
            assert run(X, y, resume=True, **second).converged
        else:
            with pytest.raises(StreamhikError, match=f"other (data|options .{name} differs)"):
                run(X, y, resume=True, **second)


def test_discarding_keeps_what_is_not_ours(run, tmp_path):
    run(*counts())
    folder = tmp_path / "checkpoint"
    (folder / "notes.txt").write_text("mine")
    assert len(list(folder.iterdir())) == 2
    checkpoint.discard(str(folder))
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("name", "arguments", "optimum"),
    [
        ("dual", "classes.svm", 53.11760),
        ("primal", "classes.svm --solver primal", 53.11759),
        cornered("crammer_singer", "classes.svm --solver crammer_singer", 22.53474),
        cornered(
            "weighted",
            "tags.svm --multilabel --loss hinge --class-weight balanced --sample-weight w.txt",
            55.23499,
        ),
    ],
)
def test_format_version_1_still_resumes(tmp_path, monkeypatch, name, arguments, optimum):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    data, *flags = f"{arguments} -c 0.5 --tol 1e-4 --threads 1 --json".split()
    flags += ["--threshold", 0] * (name == "weighted")  # which spares the folds
    fresh = invoke("train", data, "fresh", *flags)
    resumed = invoke("train", data, name, *flags, "--resume")
    assert resumed["primal"] != fresh["primal"]
    if name in ("dual", "crammer_singer"):  # whose alphas are all there is to their progress
        assert resumed["passes"] < fresh["passes"]
    gap = 5e-4 if name == "weighted" else 1e-4  # acceleration may stall at the hinge's corner
    assert resumed["gap"] <= gap and resumed["primal"] == pytest.approx(optimum, rel=gap)


def test_format_version_2_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED.with_name("checkpoint-2"), tmp_path / "second"))
    data, flags = RELEASED / "classes.svm", ["-c", 0.5, "--tol", 1e-4, "--json"]
    fresh = invoke("train", data, "fresh", *flags)
    resumed = invoke("train", data, "dual", *flags, "--resume")
    assert resumed["converged"] and resumed["primal"] != fresh["primal"]
    assert resumed["primal"] == pytest.approx(53.11760, rel=1e-4)


@pytest.mark.usefixtures("dual_first")
def test_a_stopped_run_loses_one_pass_whatever_its_next_budget(run, stream):
    X, y = counts(rows=30_000)
    fresh = run(X, y)
    with pytest.raises(KeyboardInterrupt):
        run(X, y, stop=8)
    stream(tall=True)  # so the rows lie in another order
    resumed = run(X, y, resume=True)
    assert resumed.converged and resumed.primal == pytest.approx(fresh.primal, rel=2e-6)
    # One read rebuilds the table, and other blocks may shift the end by a pass.
    assert 7 + resumed.passes <= fresh.passes + 2
