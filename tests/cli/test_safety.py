"""Real `train` processes that are killed, stopped, or short of disk or memory."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import streamhik
from streamhik import StreamhikError
from tests.commands import error_of, histograms, limit, running, wait_for_line, write_text
from tests.servers import wait_until

SLOW = ("-c", 0.3, "--loss", "hinge", "--tol", 1e-5)  # very many passes on noisy labels


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("noisy") / "a.svm", *histograms(3000, noise=0.6))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One file many times over: 100 million non-zeros, which take 75 MB when packed."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_matrix(rng.integers(1, 9, (500, 1000)))
    path = write_text(tmp_path_factory.mktemp("large") / "a.svm", X, np.arange(500) % 2)
    return [path] * 200


def test_a_killed_run_resumes(run, noisy, text, model):
    fresh = run("train", noisy, "fresh.model", *SLOW, "--json")
    before = model.read_bytes()
    with running("train", noisy, model, *SLOW) as process:
        wait_for_line(process, f"pass {fresh['passes'] // 2}:")
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert model.read_bytes() == before

    with pytest.raises(StreamhikError, match="other data"):
        run("train", text, model, *SLOW, "--resume")
    with pytest.raises(StreamhikError, match="other options"):
        run("train", noisy, model, *SLOW, "--loss", "logistic", "--resume")
    resumed = run("train", noisy, model, *SLOW, "--resume", "--json")
    assert resumed["gap"] <= 1e-5
    assert resumed["primal"] == pytest.approx(fresh["primal"], rel=1e-5)
    assert resumed["passes"] < 0.8 * fresh["passes"]
    assert sorted(os.listdir()) == ["first.model", "fresh.model", "train.svm"]


def holds_scratch(process, folder):
    """Scratch files may have no name, so look at what the process has open."""
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    return any(os.path.realpath(each).startswith(str(folder)) for each in descriptors)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("signum", "after"), [(signal.SIGINT, "encode:"), (signal.SIGTERM, "sample:")]
)
def test_a_signal_cleans_up(run, model, large, tmp_path, signum, after):
    (scratch := tmp_path / "scratch").mkdir()
    with running("train", *large, "m", "--memory", "330MB", "--scratch", scratch) as process:
        wait_for_line(process, after)
        wait_until(lambda: holds_scratch(process, scratch), "a scratch file")
        os.killpg(process.pid, signum)
        rest = process.stderr.read()
        assert process.wait() == 128 + signum
    assert rest.endswith(("error: interrupted\n", "error: terminated\n"))
    assert "Traceback" not in rest
    assert not os.listdir(scratch)
    assert set(os.listdir()) - {"m.checkpoint"} == {"first.model", "scratch", "train.svm"}


def test_a_disk_too_full_for_the_model_keeps_the_old_one(cli, text, model):
    before = model.read_bytes()
    full = limit(resource.RLIMIT_FSIZE, len(before) // 2)
    assert "File too large" in error_of(cli("train", "-q", text, model, "-c", 1, preexec_fn=full))
    assert model.read_bytes() == before
    assert set(os.listdir()) - {"first.model.checkpoint"} == {"first.model", "train.svm"}


def test_a_disk_too_full_for_scratch_is_named(cli, model, large):
    os.mkdir("spill")
    arguments = "train", "-q", *large, "m", "--memory", "330MB", "--scratch", "spill"
    assert "spill" in error_of(cli(*arguments, preexec_fn=limit(resource.RLIMIT_FSIZE, 1 << 20)))
    assert not os.listdir("spill")
    assert not os.path.exists("m")


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_memory_bounds_the_first_run_too(large, tmp_path):
    # A child's peak starts from its parent's, so a small process stands between it and this one.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    train = ["-m", "streamhik", "train", "-q", *large, tmp_path / "m", "--memory", "330MB"]
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    del cold["OPENBLAS_NUM_THREADS"]
    peak = subprocess.check_output(
        [sys.executable, "-c", measure, sys.executable, *train], env=cold
    )
    assert list((tmp_path / "cache").rglob("*.nbc"))
    assert int(peak) <= 330e6
    assert streamhik.load(tmp_path / "m").converged_
