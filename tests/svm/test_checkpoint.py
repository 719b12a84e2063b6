from contextlib import contextmanager

import numpy as np
import pytest

from streamhik.data.sources import as_source
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.svm import checkpoint
from streamhik.svm.options import Options
from streamhik.svm.training import train
from tests.svm.reference import counts


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Train with a checkpoint after every pass, and be interrupted as pass `stop` begins."""
    monkeypatch.setattr(checkpoint, "_SECONDS_A_BYTE", 0)

    def run(X, y, stop=None, resume=False, **options):
        @contextmanager
        def display(name, total):
            if name == f"pass {stop}":
                raise KeyboardInterrupt
            yield progress.Bar()

        with progress.shown_by(display):
            folder, chosen = str(tmp_path / "checkpoint"), Options(tol=1e-6, **options)
            return train(as_source(X, y), chosen, checkpoint=folder, resume=resume).certificate

    return run


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("solver", ["dual", "primal", "crammer_singer"])
def test_resuming_reaches_the_optimum_in_fewer_passes(run, solver):
    X, y = counts(classes=5)
    fresh = run(X, y, solver=solver)
    with pytest.raises(KeyboardInterrupt):
        run(X, y, stop=fresh.passes * 3 // 4 + 1, solver=solver)
    resumed = run(X, y, resume=True, solver=solver)
    assert resumed.converged and resumed.passes < fresh.passes
    assert resumed.primal == pytest.approx(fresh.primal, rel=2e-6)


def test_other_data_or_options_are_refused(run):
    X, y = counts()
    with pytest.raises(KeyboardInterrupt):
        run(X, y, stop=2)
    edited, twin = X.copy(), np.flatnonzero(y == y[0])[1]
    edited[[0, twin]] = X[[twin, 0]]
    for other in [(edited, y), (X, 1 - y), (X[:, ::-1], y)]:
        with pytest.raises(StreamhikError, match="other data"):
            run(*other, resume=True)
    with pytest.raises(StreamhikError, match=r"other options \(loss"):
        run(X, y, resume=True, loss="hinge")
    assert run(X, y, resume=True, memory="1GB").converged


def test_discarding_keeps_what_is_not_ours(run, tmp_path):
    run(*counts())
    folder = tmp_path / "checkpoint"
    (folder / "notes.txt").write_text("mine")
    assert len(list(folder.iterdir())) == 2
    checkpoint.discard(str(folder))
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
