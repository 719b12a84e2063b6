"""One problem on several threads, and the choice of method."""

import numpy as np
import pytest
import scipy.sparse

from streamhik.data.sources import as_source
from streamhik.solvers import checkpoint
from streamhik.solvers.sharding import Changes
from streamhik.solvers.streaming import memory_plan
from streamhik.training import problems
from tests.reference import at_stage, gram, run, scores, solve_gram


@pytest.fixture
def rows(monkeypatch):
    """Counts whose features run from common to rare, taken for data that is worth sharding."""
    monkeypatch.setattr(problems, "_FEW_ROWS", 0)
    monkeypatch.setattr(memory_plan, "_SHARD_NNZ", 1)
    monkeypatch.setattr(memory_plan, "_MERGED_ENTRIES", 30)
    rng = np.random.default_rng(0)
    X = rng.integers(1, 5, (400, 40)) * (rng.random((400, 40)) < 0.9 / np.arange(1, 41))
    y = np.sin(X) @ rng.normal(size=40) + rng.normal(size=400) > 0
    return X.astype(float), y


@pytest.mark.parametrize(("loss", "threads"), [("squared_hinge", 8), ("hinge", 3)])
def test_threads_bracket_the_optimum_and_repeat_themselves(rows, loss, threads):
    X, y = rows
    best, _ = solve_gram(gram(X, np.minimum) + 1, np.where(y, 1, -1), 0.1, loss)
    options = {"C": 0.1, "bias": 1, "loss": loss, "match_features": "no", "threads": threads}
    source = as_source(scipy.sparse.csr_array(X), y)
    model, again = run(source, **options), run(source, **options)
    found = model.certificate
    assert found.converged and model.describe()["shards"] == threads
    assert model.method.startswith(f"accelerated on {threads} shards")
    assert found.dual <= best * (1 + 1e-6) and best <= found.primal * (1 + 1e-6)
    np.testing.assert_array_equal(scores(model, X), scores(again, X))


def test_classes_get_their_threads_before_shards_do(rows):
    X, y = rows
    source = as_source(X, 1 * y + (X[:, 0] > 2))
    assert run(source, threads=5).certificate.shards == 1
    assert run(source, threads=6).certificate.shards == 2


def test_a_checkpoint_resumes_on_another_number_of_threads(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    source = as_source(*rows)

    def stop():
        raise KeyboardInterrupt

    whole = run(source, threads=2, tol=1e-4).certificate
    with pytest.raises(KeyboardInterrupt), at_stage("pass 9", stop):
        run(source, checkpoint=str(tmp_path), threads=4, tol=1e-4)
    rest = run(source, checkpoint=str(tmp_path), resume=True, threads=2, tol=1e-4).certificate
    assert rest.converged and rest.passes < whole.passes
    assert rest.primal == pytest.approx(whole.primal, rel=1e-4)


def test_the_changes_that_travel_add_up():
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(2, 176)).astype(np.float32)
    steps = (rng.normal(size=(3, 2, 176)) * (rng.random((3, 2, 176)) < 0.02)).astype(np.float32)
    summed = Changes.summed([Changes.of(tables, tables + step) for step in steps])
    assert summed.vectors.size < tables.size / 2
    copy = tables + steps[0]
    summed.apply(tables, copy)
    np.testing.assert_allclose(copy, tables + steps.sum(axis=0), atol=1e-6)


@pytest.mark.parametrize(("count", "first"), [(30_000, "accelerated"), (3000, "shrinking")])
@pytest.mark.usefixtures("dual_first")
def test_a_large_c_is_left_to_newtons_method(count, first):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(count, 3))
    X = hidden @ rng.normal(size=(3, 6)) + 0.3 * rng.normal(size=(count, 6))
    y = np.sin(hidden).sum(axis=1) + rng.normal(size=count) > 0
    model = run(as_source(X, y), C=10_000.0, max_passes=150)
    assert model.certificate.converged and model.method == f"{first} then newton"
