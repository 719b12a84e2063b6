"""Training, cross-validation and prediction on a real scheduler with two worker processes."""

import os
import shutil
import signal
from contextlib import contextmanager, nullcontext, suppress

import joblib
import numpy as np
import psutil
import pytest
from distributed import Client, Event, Worker
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.data.sources import as_source
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import choose_executor
from streamhik.runtime.threads import ONE_THREAD
from streamhik.runtime.worker_group import WorkerGroup
from streamhik.solvers import checkpoint
from streamhik.solvers.solver import Solver
from streamhik.training.dataset import Dataset
from streamhik.training.placement import shards, spread
from streamhik.training.train import train
from tests.commands import error_of, histograms, invoke, running, summary, wait_for_line, write_text
from tests.reference import at_stage, counts, gram, solve_gram
from tests.servers import free_port, wait_until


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


def test_crosses_are_found_trained_and_validated_on_workers(dask_cluster, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.random((1200, 3))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
    data = [write_text(tmp_path / f"{n}.svm", csr_matrix(X[n::4]), y[n::4] * 1) for n in range(4)]
    with Client(dask_cluster.address):
        assert HIKClassifier(crosses=4).fit(data).score(data) > 0.9
        assert streamhik.cross_validate(data, Cs=[0.3], folds=2, crosses=4).scores.min() > 0.85


def test_cross_validation_agrees(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    alone = streamhik.cross_validate(data, Cs=[0.001, 0.1], folds=3, tol=1e-6)
    with Client(dask_cluster.address):
        shared = streamhik.cross_validate(data, Cs=[0.001, 0.1], folds=3, tol=1e-6)
    np.testing.assert_allclose(shared.scores, alone.scores, atol=1.5 / 400)  # a row on the border
    assert shared.best_C == alone.best_C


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


@pytest.fixture
def large(monkeypatch):
    """Have the cluster treat small data as if it were large."""
    monkeypatch.setattr(shards, "SHARED_NNZ", 1)
    monkeypatch.setattr(shards, "_PARCEL_WORDS", 3000)
    monkeypatch.setattr(spread, "FEWEST_MERGES", 2)


def method_of(fitted, folder):
    fitted.save(folder / "fitted")
    return invoke("info", folder / "fitted", "--json")["method"]


def test_a_small_job_is_one_task(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=2)
    with Client(dask_cluster.address):
        there = HIKClassifier().fit(data)
    assert method_of(there, tmp_path) == "shrinking"
    assert there.primal_ == HIKClassifier().fit(data).primal_


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_shared_rows_bracket_an_independent_optimum(dask_cluster, tmp_path, loss):
    X, y = counts(rows=301)
    order, weights = np.argsort(y, kind="stable"), np.random.default_rng(0).uniform(0.5, 2, 301)
    X, y = X[order], y[order]
    data = [
        write_text(tmp_path / f"{n}.svm", csr_matrix(X[n : n + 80]), y[n : n + 80])
        for n in range(0, 301, 80)
    ]
    mass = np.bincount(y, weights)
    costs = 0.05 * weights * (mass.sum() / 2 / mass)[y]
    optimum, _ = solve_gram(gram(X, np.minimum) + 1, 2 * y - 1, costs, loss)
    with Client(dask_cluster.address):
        fitted = HIKClassifier(0.05, bias=1, loss=loss, class_weight="balanced").fit(
            data, sample_weight=weights
        )
    assert method_of(fitted, tmp_path) == "accelerated on 2 shards"
    assert fitted.converged_ and fitted.dual_ <= optimum * (1 + 1e-6) <= fitted.primal_ * (1 + 2e-6)


@pytest.mark.usefixtures("large")
def test_one_problem_survives_a_killed_worker(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=2)
    with dask_cluster.losing_a_worker("pass 3"):
        survived = HIKClassifier(0.01).fit(data, sample_weight=np.arange(1200) % 3)
    alone = HIKClassifier(0.01, tol=1e-6).fit(data, sample_weight=np.arange(1200) % 3)
    assert survived.converged_ and survived.dual_ <= alone.primal_ <= survived.primal_


@contextmanager
def own_workers(count):
    """A client, its workers in this process, and what restarts one of them on its port."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = []

    async def start(port):
        workers.append(await Worker(client.scheduler.address, port=port, nthreads=1, **local))

    def restart(number):
        client.sync(workers[number].close)
        client.sync(start, workers[number].port)

    with Client(n_workers=0, processes=False, protocol="tcp://", **local) as client:
        try:
            for _ in range(count):
                client.sync(start, free_port())
            yield client, workers, restart
        finally:
            for worker in workers:
                client.sync(worker.close)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    ("how", "classes", "stage"),
    [
        ("retire", 2, "pass 2"),
        ("drain", 3, "solve"),
        ("lifetime", 2, "deal"),
        ("restart", 2, "pass 2"),
        ("restart", 3, "encode"),
    ],
)
def test_a_fit_survives_a_worker_that_leaves(tmp_path, how, classes, stage):
    data = write_parts(tmp_path, classes, parts=2)
    with own_workers(2) as (client, workers, restart):
        first = [workers[0].address]
        retire = client.scheduler.retire_workers
        ways = {
            "retire": lambda: client.sync(retire, workers=first, callback_timeout=30),
            "drain": lambda: client.sync(retire, workers=first, remove=False, callback_timeout=30),
            "lifetime": lambda: client.sync(workers[0].close_gracefully, callback_timeout=30),
            "restart": lambda: restart(0),
        }
        with at_stage(stage, lambda: how in ways and ways.pop(how)()):
            survived = HIKClassifier(tol=0.03).fit(data)
        assert how not in ways
        wait_until(lambda: not workers[1].data, "the worker to let go of its rows")
    alone = HIKClassifier(tol=1e-6).fit(data)
    assert survived.converged_ and survived.dual_ <= alone.primal_ <= survived.primal_


def test_a_member_keeps_its_state_through_a_spill_and_a_restart():
    with own_workers(1) as (client, workers, restart):
        group = WorkerGroup(Cluster(client, ONE_THREAD), list, lambda _: (), 1)
        group.each(list.append, lambda _: ("kept",), keep="first")
        group.each(list.append, lambda _: ("since",))
        for _ in list(workers[0].data.fast):
            workers[0].data.evict()
        assert group.one(0, list.copy) == ["kept", "since"]
        restart(0)
        assert group.one(0, list.copy) == ["kept"]
        assert group.losses == 1


@pytest.mark.usefixtures("large")
def test_classes_and_folds_are_shared_out(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    options = {"Cs": [0.001, 0.1], "folds": 3, "sample_weight": np.arange(1200) % 3}
    with Client(dask_cluster.address):
        fitted, found = HIKClassifier().fit(data), streamhik.cross_validate(data, **options)
    assert fitted.primal_ == pytest.approx(HIKClassifier().fit(data).primal_, rel=1e-12)
    np.testing.assert_array_equal(found.scores, streamhik.cross_validate(data, **options).scores)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("multilabel", [False, True])
def test_more_workers_than_folds_share_the_rows_and_survive_a_loss(
    tmp_path, multilabel, monkeypatch
):
    X, y = histograms(600, 2, noise=0.3)
    labels = [f"{a},2" if multilabel and n % 3 else a for n, a in enumerate(y)]
    data = [
        write_text(tmp_path / f"{n}.svm", X[n : n + 200], labels[n : n + 200])
        for n in (0, 200, 400)
    ]
    options = {"Cs": [0.0003, 0.001], "folds": 2, "tol": 3e-4, "multilabel": multilabel}
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp://",
    }
    stages, retired, solve = [], [], Solver.solve

    def solve_and_retire(*arguments, **named):
        """The worker leaves with the scores of its held-out rows."""
        certificate = solve(*arguments, **named)
        if not retired:
            retired.extend(client.retire_workers(list(client.nthreads())[:1]))
        return certificate

    monkeypatch.setattr(Solver, "solve", solve_and_retire)
    with (
        Client(n_workers=3, threads_per_worker=1, **local) as client,
        at_stage("deal", lambda: stages.append(1)),
    ):
        shared = streamhik.cross_validate(data, **options)
    assert stages and retired
    np.testing.assert_allclose(
        shared.scores, streamhik.cross_validate(data, **options).scores, atol=1.5 / 300
    )


@pytest.mark.usefixtures("large")
def test_a_checkpoint_goes_between_a_cluster_and_one_machine(dask_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    source, options = as_source(write_parts(tmp_path, classes=2)), Options(C=0.02, tol=3e-4)

    def go(executor, stop=None):
        folder = str(tmp_path / "checkpoint")
        with suppress(ZeroDivisionError), at_stage(f"pass {stop}", lambda: 1 / 0):
            data = Dataset.of(source, options, executor)
            return train(data, checkpoint=folder, resume=True).model.certificate

    with Client(dask_cluster.address):
        cluster = choose_executor()
        go(cluster, stop=9)
        (saved := tmp_path / "checkpoint/problem-0.checkpoint").rename(kept := tmp_path / "kept")
        fresh = go(cluster)
        firsts = []
        for executor in (cluster, cluster.local):
            shutil.copy(kept, saved)
            resumed = go(executor)
            assert resumed.converged and resumed.primal == pytest.approx(fresh.primal, rel=3e-4)
            firsts.append(resumed.history[0][1])
    # Here the small data is not accelerated, so it starts from the alphas and not the mean table.
    assert firsts[0] < 2 * fresh.history[7][1] and firsts[1] < fresh.history[0][1] / 10


@pytest.mark.usefixtures("large")
def test_a_file_that_changes_before_a_worker_reads_it_again_is_refused(dask_cluster, tmp_path):
    data, reads = write_parts(tmp_path, classes=3), []

    def edit():
        if reads:
            data[0].write_text(data[0].read_text().replace(":1 ", ":2 ", 1))
        reads.append(1)

    with (
        Client(dask_cluster.address),
        at_stage("encode", edit),
        pytest.raises(StreamhikError, match="changed while it was being read"),
    ):
        HIKClassifier().fit(data)


def test_prediction_survives_a_killed_worker(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=3)
    fitted = HIKClassifier().fit(data)
    with dask_cluster.losing_a_worker(during="predicting"):
        scores = fitted.decision_function(data)
    np.testing.assert_array_equal(scores, fitted.decision_function(data))


def test_a_tree_grows_on_workers_and_survives_a_killed_one(dask_cluster, tmp_path):
    data = write_parts(tmp_path, classes=420)
    alone = HIKClassifier(1.0, tree="yes").fit(data)
    with dask_cluster.losing_a_worker(during="solve nodes"):
        fitted = HIKClassifier(1.0, tree="yes").fit(data)
    assert fitted._model.tree.nodes == 9
    np.testing.assert_array_equal(*(each.decision_function(data) for each in (fitted, alone)))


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
        wait_for_line(process, "encode:")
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
    assert [line for line in rest.splitlines() if not line.startswith("solve")] == [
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


@pytest.mark.usefixtures("large")
def test_regression_on_shared_rows_resumes_from_its_checkpoint(dask_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    X, _ = histograms(600)
    y = np.sort(1e6 + X @ np.random.default_rng(0).normal(size=40))
    data = [
        write_text(tmp_path / f"{n}.svm", X[n : n + 200], y[n : n + 200].tolist())
        for n in (0, 200, 400)
    ]
    line = "train", *data, tmp_path / "m", "--regression", "--json"
    alone = invoke(*line, "--tol", 1e-6)
    there = *line, "--scheduler", dask_cluster.address, "-q"
    with (
        pytest.raises(ZeroDivisionError),
        Client(dask_cluster.address),
        at_stage("pass 4", lambda: 1 / 0),
    ):
        rows = Dataset.of(as_source(data), Options(regression=True), choose_executor())
        train(rows, checkpoint=str(tmp_path / "m.checkpoint"))
    resumed, fresh = invoke(*there, "--resume"), invoke(*there)
    assert resumed["method"] == "accelerated on 2 shards" and resumed["passes"] < fresh["passes"]
    assert resumed["dual"] <= alone["primal"] <= resumed["primal"]


def test_the_client_hears_how_far_a_worker_is(dask_cluster):
    def count(_):
        with progress.stage("counting", 10) as bar:
            bar.advance(4)
            Event("heard").wait(30)

    class Listener(progress.Bar):
        def note(self, text):
            notes.append(text)
            if text:
                Event("heard").set()

    notes = []
    with Client(dask_cluster.address) as client:
        group = WorkerGroup(Cluster(client, ONE_THREAD), object, lambda _: (), 1)
        with progress.shown_by(lambda *_: nullcontext(Listener())), group.stage("waiting"):
            group.each(count, lambda _: ())
    assert "counting, 40%" in notes
    assert notes[-1] == ""
