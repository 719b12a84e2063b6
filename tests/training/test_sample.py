"""Plans that are made on a sample, and samples that prove wrong."""

import gzip

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from streamhik import write_store
from streamhik.data.libsvm import text as libsvm
from streamhik.data.sources import as_source
from streamhik.options import Options
from streamhik.runtime.threads import Threads
from streamhik.training.dataset import Dataset
from streamhik.training.placement import shards
from streamhik.training.sample import costs_of, draw_sample
from tests.commands import histograms, write_text
from tests.reference import counts, fit, run, scores, sparse_floats, stages


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_NNZ", 20_000)


def drawn(source, threads=2):
    return draw_sample(source, 30_000, 0, Threads(threads), lambda _: None)


def test_a_sample_is_bounded_and_even_and_has_both_ends(tmp_path):
    X, _ = histograms(20_000)
    numbers = np.arange(20_000)
    files = [write_text(tmp_path / f"{n}", X[n : n + 5000], numbers[n:]) for n in numbers[::5000]]
    store = write_store(tmp_path / "store", [(X, numbers)])
    found = [drawn(as_source(*data)) for data in ([files], [store], [X.toarray(), numbers])]
    for sample in found:
        rows = np.concatenate([run.labels for run in sample.runs]).astype(int)
        assert 29_000 < sum(costs_of(run).sum() for run in sample.runs) < 36_000
        assert rows[0] == 0 and rows[-1] > 19_990 and 9500 < rows.mean() < 10_500
        assert sample.rows == pytest.approx(20_000, rel=0.05) and not sample.is_whole
        np.testing.assert_array_equal(sample.values().data, X[rows].data)
    np.testing.assert_array_equal(found[1].values().data, found[2].values().data)
    assert drawn(as_source(X[:500], numbers[:500])).is_whole


def test_a_wide_table_is_sampled_in_few_runs_from_all_over(tmp_path):
    header = ",".join(["label", *(f"c{n}" for n in range(4096))])
    (path := tmp_path / "a.csv").write_text(
        header + "".join(f"\n{n}" + f",{n % 7}" * 4096 for n in range(300))
    )
    sample = draw_sample(as_source(path), 400_000, 0, Threads(1), lambda _: None)
    rows = np.concatenate([run.labels for run in sample.runs])
    assert len(sample.runs) == 32 and rows[0] == 0 and rows[-1] > 290


@pytest.mark.usefixtures("small_sample")
def test_a_few_rows_of_a_large_file_are_drawn_evenly_without_reading_it_all(tmp_path):
    path = tmp_path / "a.svm"  # whose later rows are longer
    path.write_text("".join(f"{n} 1:1{' 2:1 3:1' * (n >= 50_000)}\n" for n in range(100_000)))
    found = []
    for threads in (1, 2):
        data = Dataset.of(as_source(path), Options(regression=True), Threads(threads))
        drawn = data.shards.draw(0.01, data.sample.source_nnz)
        found.append(np.concatenate([run.labels for run in drawn.runs]))
        assert drawn.read < 25_000
    rows, gaps = found[0], np.diff(found[0])
    np.testing.assert_array_equal(*found)
    assert gaps.min() > 0 and (gaps == 1).mean() < 0.2
    assert np.histogram(rows, 4, (0, 100_000))[0] == pytest.approx(250, rel=0.2)


@pytest.mark.parametrize(
    ("first", "odd", "match"),
    [
        (1_234_000, -2, "no"),
        (1_234_000, 4000, "yes"),
        (2_999_700, -2, "yes"),
        (2_999_700, 4000, "no"),
    ],
)
def test_rows_that_the_sample_missed_are_learned(first, odd, match):
    X = np.random.default_rng(0).integers(1, 5, (3_000_000, 2), dtype=np.int16)
    X[first : first + 300, 0] = odd
    y = (X[:, 1] > 2) & (X[:, 0] != odd)
    with stages() as names:
        model = fit(X, y, tol=0.01, match_features=match, threads=2)
    near = slice(first - 700, first + 300)
    np.testing.assert_array_equal(scores(model, X[near])[:, 0] > 0, y[near])
    assert names.count("encode") <= 2


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("match", ["no", "yes"])
def test_threads_change_nothing_and_sorted_rows_score_as_shuffled_ones(tmp_path, match):
    X, y = sparse_floats(6000, 3000, 0.01)
    order = np.argsort(y[:5000], kind="stable")
    shuffled = write_text(tmp_path / "shuffled", X[:5000], y)
    in_order = write_text(tmp_path / "sorted", X[order], y[order])
    options = {"match_features": match, "memory": "300MB"}
    one, two = (scores(run(as_source(in_order), threads=n, **options), X) for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    other = scores(run(as_source(shuffled), **options), X)
    right = [((each[5000:, 0] > 0) == y[5000:]).mean() for each in (one, other)]
    assert right[0] == pytest.approx(right[1], abs=0.03) and right[0] > 0.6


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize(("name", "most"), [("a.svm", 1.3), ("a.svm.gz", 1)])
def test_text_is_parsed_once_beside_its_sample(tmp_path, monkeypatch, name, most):
    X, y = counts(rows=20_000)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wb") as file:
        dump_svmlight_file(X, y, file)
    parse, rows = libsvm.parse, []

    def counted(*given):
        block, width = parse(*given)
        rows.append(block.rows)
        return block, width

    monkeypatch.setattr(libsvm, "parse", counted)
    found = run(as_source(tmp_path / name), C=0.1, bias=1)
    assert 20_000 <= sum(rows) <= most * 20_000
    optimum = fit(X, y, C=0.1, bias=1).certificate.primal
    assert found.certificate.dual <= optimum * (1 + 1e-6) <= found.certificate.primal * (1 + 2e-6)
