"""A certificate is true, and the budget holds."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from streamhik.data.sources import as_source
from streamhik.runtime.memory import parse_memory
from tests.reference import at_stage, counts, fit, run, scores

# A child's peak starts from its parent's, so a small process stands between it and this one.
MEASURED = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, "-m", "streamhik", *sys.argv[1:]], stdout=2)
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
# Rows, non-zeros a row, columns, classes.
SHAPES = {
    "wide": (1200, 500, 1 << 22, 2),
    "tall": (1_000_000, 5, 200, 2),
    "long rows": (4, 1_200_000, 1_200_000, 2),
    "many classes": (1200, 60, 15_000, 60),
}
FLAGS = {
    "wide": "--match-features yes --levels 8 --threads 32",
    "tall": "--loss logistic --threads 32",
    "long rows": "--scale-features --threads 32",
    "many classes": "--idf 1 --scale-rows l2 --threads 1",
}


@pytest.mark.parametrize("name", ["a.svm", "a.csv"])
def test_a_file_that_changes_between_its_reads_is_refused(tmp_path, name):
    path = tmp_path / name
    text = "word,x,label\nu,1,0\nv,2,1\n" if "csv" in name else "0 1:1\n1 1:2\n"
    path.write_text(text)
    change = at_stage("encode", lambda: path.write_text(text.replace("2", "7")))
    with change, pytest.raises(StreamhikError, match="changed while it was being read"):
        run(as_source(path), scale_features=True)


@pytest.mark.parametrize("solver", ["dual", "primal", "crammer_singer"])
@pytest.mark.parametrize(
    ("scale", "C", "weight"),
    [(1e-40, None, 1), (1, 1e39, 1), (1, 1e-50, 1), (1, 1e30, 1e30), (1e37, 1e30, 1)],
)
@pytest.mark.working_set
def test_numbers_beyond_float32_give_an_error_or_a_true_certificate(
    either_way, solver, scale, C, weight
):
    X, y = counts()
    try:
        with warnings.catch_warnings(action="ignore"):
            model = fit(X * scale, y, np.full(240, weight), C=C, solver=solver, max_passes=5)
    except StreamhikError as error:
        assert "beyond the range of float32" in str(error)
    else:
        assert np.isfinite(scores(model, X * scale)).all() and model.certificate.primal > 0
        assert not model.certificate.converged


@pytest.fixture(scope="module")
def optimum():
    return fit(*counts(classes=7), C=9).certificate.primal


@pytest.mark.parametrize("limit", [1, 3])
def test_the_count_of_passes_keeps_to_the_flag_in_groups_too(optimum, either_way, limit):
    certificate = fit(*counts(classes=7), C=9, tol=1e-12, max_passes=limit).certificate
    assert (certificate.passes, certificate.converged) == (limit, False)
    assert certificate.dual < optimum < certificate.primal


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(
    "estimator", [HIKClassifier(), HIKClassifier(tune=True), HIKRegressor(levels=200)]
)
@pytest.mark.filterwarnings("error:held-out rows could not choose")
def test_the_advice_for_a_tiny_budget_works_the_first_time(estimator):
    X = sp.random_array((100, 30_000), density=0.02, rng=0)
    with pytest.raises(StreamhikError, match="give at least") as refusal:
        estimator.set_params(memory="100MB").fit(X, np.arange(100) % 2)
    assert estimator.set_params(memory=str(refusal.value).split()[-1]).fit(X, np.arange(100) % 2)


def test_the_advice_counts_one_cell_for_a_flag():
    X = sp.random_array((100, 400_000), density=0.01, rng=0).tocsr()
    y = np.arange(100) % 2

    def advice(X):
        with pytest.raises(StreamhikError, match="give at least") as refusal:
            fit(X, y, memory="100MB", match_features="yes", levels=64)
        return parse_memory(str(refusal.value).split()[-1])

    for_flags = advice(X.sign())
    assert for_flags < advice(X) - 100e6
    assert fit(X.sign(), y, memory=for_flags, match_features="yes", levels=64).certificate.converged


def test_prediction_is_refused_with_a_budget_that_works():
    X, y = counts(rows=6000)
    model = HIKClassifier(tol=0.5).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(StreamhikError, match="for this model; give at least") as refusal:
        model.set_params(memory="100MB").predict(X)
    model.set_params(memory=str(refusal.value).split()[-1])
    np.testing.assert_array_equal(model.predict(X), expected)


def peak_of(*arguments):
    words = [sys.executable, "-S", "-c", MEASURED, *map(str, arguments), "-q"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    return *map(int, done.stdout.split()), done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
@pytest.mark.parametrize("shape", SHAPES)
def test_a_run_keeps_to_its_budget_or_is_refused_with_one_that_works(tmp_path, shape):
    rows, length, columns, classes = SHAPES[shape]
    rng, stride = np.random.default_rng(len(shape)), columns // length
    ids = np.arange(length) * stride + rng.integers(stride, size=(rows, length))
    parts = rng.integers(1, 30, ids.size), ids.ravel(), np.arange(rows + 1) * length
    X = sp.csr_array(parts, (rows, columns), np.float32)
    data = streamhik.write_store(tmp_path / "store", [(X, np.arange(rows) % classes)]).name
    if shape != "tall":
        streamhik.export(data, data := tmp_path / "text")
    flags = FLAGS[shape].split()
    train = "train", data, tmp_path / "model", "--tol", 0.2, *flags
    predict = "predict", data, tmp_path / "model", tmp_path / "out", *flags[-2:]
    for command in (train, predict):
        memory = "300MB"
        status, peak, said = peak_of(*command, "--memory", memory)
        if status:
            assert "give at least" in said
            memory = said.split()[-1]
            status, peak, said = peak_of(*command, "--memory", memory)
        assert not status and peak <= parse_memory(memory), (command, memory, said)
