"""Training, cross-validation and prediction on a real scheduler with two worker processes."""

import os
import signal

import joblib
import numpy as np
import psutil
import pytest
from distributed import Client
from sklearn.model_selection import GridSearchCV

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.runtime.executor import choose_executor
from tests.commands import error_of, histograms, invoke, running, summary, wait_for_line, write_text
from tests.servers import wait_until


def write_parts(folder, classes, parts=12):
    """Each file is a task of its own, so even small data is spread over the workers."""
    X, y = histograms(100 * parts, classes, noise=0.3)
    rows = [slice(100 * part, 100 * part + 100) for part in range(parts)]
    return [write_text(folder / f"{each.start}.svm", X[each], y[each]) for each in rows]


def test_the_commands_give_the_same_answers(cli, dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    there = "--scheduler", dask_cluster.address, "--json"
    alone = HIKClassifier().fit(data)
    trained = invoke("train", *data, tmp_path / "m", *there)
    assert trained["converged"]
    assert trained["primal"] == pytest.approx(alone.primal_, rel=1e-3)

    done = cli("predict", *data, tmp_path / "m", tmp_path / "there", "--scores", *there)
    assert "1,200 rows" in done.stderr  # progress shows on the client
    here = invoke("predict", *data, tmp_path / "m", tmp_path / "here", "--scores", "--json")
    assert summary(done) == here
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_cross_validation_agrees(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    alone = streamhik.cross_validate(data, Cs=[0.001, 0.1], folds=3, tol=1e-6)
    with Client(dask_cluster.address):
        spread = streamhik.cross_validate(data, Cs=[0.001, 0.1], folds=3, tol=1e-6)
    np.testing.assert_allclose(spread.scores, alone.scores, atol=1.5 / 400)  # a row on the border
    assert spread.best_C == alone.best_C


def test_quick_tasks_with_a_large_function_reach_every_worker(dask_cluster):
    ballast = np.ones(4_000_000)
    with Client(dask_cluster.address) as client:
        everyone = set(client.run(os.getpid).values())
        done = choose_executor().map(lambda _: (os.getpid(), len(ballast)), range(40))
        assert {pid for pid, _ in done} == everyone


def test_data_on_s3(dask_cluster, s3, tmp_path):
    data = write_parts(tmp_path, classes=3)
    alone = HIKClassifier().fit(data)
    streamhik.convert(data, f"{s3}/a.zarr")
    with Client(dask_cluster.address):
        assert HIKClassifier().fit(f"{s3}/a.zarr").primal_ == pytest.approx(alone.primal_, rel=1e-3)
        scores = alone.decision_function(f"{s3}/a.zarr")
    np.testing.assert_array_equal(scores, alone.decision_function(data))


def test_one_problem_survives_a_killed_worker(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=2)
    with Client(dask_cluster.address):
        whole = HIKClassifier().fit(data)
    assert whole.converged_
    assert whole.primal_ == pytest.approx(HIKClassifier().fit(data).primal_, rel=1e-3)
    with dask_cluster.losing_a_worker(during="pass 3"):
        survived = HIKClassifier().fit(data)
    np.testing.assert_array_equal(survived.decision_function(data), whole.decision_function(data))


def test_prediction_survives_a_killed_worker(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    fitted = HIKClassifier().fit(data)
    with dask_cluster.losing_a_worker(during="predicting"):
        scores = fitted.decision_function(data)
    np.testing.assert_array_equal(scores, fitted.decision_function(data))


def test_another_version_is_refused(dask_cluster, tmp_path):
    def set_version(version):
        __import__("streamhik").__version__ = version

    with Client(dask_cluster.address) as client:
        worker = next(iter(client.nthreads()))
        client.run(set_version, "0.0.1", workers=[worker])
        try:
            with pytest.raises(StreamhikError, match=f"{worker} has streamhik 0.0.1"):
                HIKClassifier().fit(write_parts(tmp_path, classes=2))
        finally:
            client.run(set_version, streamhik.__version__)


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs /proc")
def test_a_path_that_only_the_client_sees_is_refused(cli, dask_cluster, tmp_path):
    write_parts(tmp_path, classes=2)
    private = "/proc/self/cwd/0.svm"  # another file in each process
    done = cli("train", private, "m", "--scheduler", dask_cluster.address, cwd=tmp_path)
    assert f"cannot see {private}" in error_of(done)


def test_ctrl_c_stops_a_local_cluster_and_leaves_nothing(tmp_path):
    data = write_parts(tmp_path, classes=2)
    endless = "-c", 1e4, "--tol", 1e-12, "--max-passes", 10**6
    with running("train", *data, tmp_path / "m", "--workers", 1, *endless) as process:
        wait_for_line(process, "pass 2:")
        children = psutil.Process(process.pid).children(recursive=True)
        listening = {
            connection.laddr.ip
            for each in (psutil.Process(process.pid), *children)
            for connection in each.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        rest = process.stderr.read()  # which ends only when every worker has let go of the pipe
        assert process.wait() == 130
    assert listening == {"127.0.0.1"}
    assert [line for line in rest.splitlines() if not line.startswith("pass")] == [
        "streamhik: error: interrupted"
    ]
    assert set(tmp_path.iterdir()) - {tmp_path / "m.checkpoint"} == set(data)


def test_ctrl_c_cancels_the_work_on_a_shared_cluster(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=2)
    HIKClassifier().fit(data).save(tmp_path / "m")
    (out := tmp_path / "out").mkdir()
    arguments = *data * 200, tmp_path / "m", out / "labels", "--scheduler", dask_cluster.address
    with Client(dask_cluster.address) as client:

        def tasks():
            return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))

        earlier = set(tasks())
        with running("predict", *arguments) as process:
            wait_until(lambda: len(set(tasks()) - earlier) > 2, "the work to start")
            assert os.listdir(out)
            os.killpg(process.pid, signal.SIGINT)
            assert process.stderr.read() == "streamhik: error: interrupted\n"
        wait_until(lambda: set(tasks()) <= earlier, "the work to be cancelled")
    assert not os.listdir(out)


def test_a_fit_inside_a_task_runs_there(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=2)
    X, y = histograms(noise=0.3)
    search = GridSearchCV(HIKClassifier(), {"C": [0.001, 0.1]}, cv=2, n_jobs=2)
    alone = search.set_params(n_jobs=1).fit(X, y).cv_results_["mean_test_score"]
    with Client(dask_cluster.address) as client:
        fits = client.map(lambda _: HIKClassifier().fit(data).primal_, range(2))
        primals = [fit.result(timeout=120) for fit in fits]  # both workers are taken
        assert client.submit(choose_executor).result().count == 1
        with joblib.parallel_config("dask"):
            spread = search.set_params(n_jobs=2).fit(X, y).cv_results_["mean_test_score"]
    assert primals == [HIKClassifier().fit(data).primal_] * 2
    np.testing.assert_array_equal(spread, alone)
