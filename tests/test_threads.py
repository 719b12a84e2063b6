"""How many threads a job takes."""

import os
import threading

import joblib
import pytest

from streamhik import HIKClassifier, StreamhikError
from streamhik.data.libsvm import text
from streamhik.runtime.executor import choose_threads
from tests.commands import histograms, invoke, write_text

CORES = len(os.sched_getaffinity(0))


@pytest.fixture(autouse=True)
def unlimited(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("n_jobs", "variable", "count"),
    [
        (None, "", CORES),
        (None, "1", 1),
        (None, "1,4", 1),
        (None, "many", CORES),
        (3, "1", 3),
        (-1, "1", CORES),
        (-1000, "", 1),
    ],
)
def test_the_argument_comes_before_the_environment(monkeypatch, n_jobs, variable, count):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert choose_threads(n_jobs).count == count


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_other_counts_are_refused(n_jobs):
    with pytest.raises(StreamhikError, match="n_jobs"):
        HIKClassifier(n_jobs=n_jobs).fit(*histograms())


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_joblib_worker_takes_its_share(backend):
    chosen = joblib.Parallel(2 * CORES, backend)(joblib.delayed(choose_threads)() for _ in range(2))
    assert [threads.count for threads in chosen] == [1, 1]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("line", ["train * m2", "cv *", "predict * m out", "convert * s.zarr"])
def test_the_flag_sets_how_many_threads_parse(tmp_path, monkeypatch, line, count):
    monkeypatch.chdir(tmp_path)
    data = [write_text("a.svm", *histograms())] * 6
    invoke("train", data[0], "m")
    parse, together, most = text.parse, threading.Barrier(count), set()

    def watched(*arguments):
        if threading.current_thread() is threading.main_thread() and count > 1:  # the sample
            return parse(*arguments)
        together.wait(timeout=60)  # fewer threads would never get past this
        most.add(threading.current_thread().name.rpartition("_")[2])  # its number in its pool
        return parse(*arguments)

    monkeypatch.setattr(text, "parse", watched)
    invoke(*line.replace("*", " ".join(data)).split(), "--threads", count)
    assert len(most) == count
