"""Where users run it: odd homes, forks, cgroups, and other people's clusters."""

import ctypes
import inspect
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import proclimits
import psutil
import pytest
from distributed import Client, LocalCluster

import streamhik
from streamhik import HIKClassifier
from streamhik.files.folders import Folder
from streamhik.files.scratch import ScratchArray
from streamhik.runtime import memory
from streamhik.runtime.budget import RUNTIME, Budget
from streamhik.runtime.executor import choose_threads
from streamhik.runtime.threads import Lock
from tests.commands import histograms, write_text

X, Y = histograms()
MIXED = """
import numpy
from streamhik.calibration.matching import search
from streamhik.features.cells import shuffle
shuffle(order := numpy.arange(9, dtype="uint32"), 0)
print(order, sum(shuffle.stats.cache_hits.values()))
"""


def python(script, **options):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_cache_follows_every_source_and_is_never_needed(tmp_path):
    package = tmp_path / "streamhik"
    shutil.copytree(
        Path(streamhik.__file__).parent, package, ignore=shutil.ignore_patterns("__py*")
    )
    (blocked := tmp_path / "blocked").touch()  # a file, since permissions do not stop root
    env = {
        **os.environ,
        "HOME": str(blocked),
        "XDG_CACHE_HOME": str(blocked),
        "NUMBA_CACHE_DIR": "",
    }

    def run(prelude=""):
        return python(prelude + MIXED, cwd=tmp_path, env=env).rsplit(" ", 1)

    order, hits = run()
    assert (hits, run()) == ("0", [order, "1"])
    with open(package / "options.py", "a") as file:
        file.write("CONSTANT = 1\n")
    assert run() == [order, "0"]
    # An upgrade whose code could not be written must not fall back on the code before it.
    cells = package / "features/cells.py"
    cells.write_text(cells.read_text().replace("counter = mix(seed)", "counter = mix(seed + 1)"))
    full = "import numba.core.caching as c; c.IndexDataCacheFile._save_data = lambda *_: 1 / 0"
    earlier, (order, _) = order, run(full)
    assert order != earlier and run() == [order, "0"]
    assert len(list(package.rglob("cells.shuffle*.nbc"))) == 1
    for index in package.rglob("*.nbi"):
        index.write_bytes(b"damaged")
    assert (run(), run()) == ([order, "0"], [order, "1"])
    assert run("import numba.core.caching as c; del c.Cache._load_overload") == [order, "0"]
    for folder in {path.parent for path in package.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    assert run() == [order, "0"]


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-"])
def test_progress_never_costs_the_work(tmp_path, redirect):
    write_text(tmp_path / "a", X, Y)
    line = f"'{sys.executable}' -m streamhik train a model --max-passes 1 --tol 1e-9 {redirect}"
    assert subprocess.run(line, shell=True, cwd=tmp_path, stdout=subprocess.PIPE).returncode == 0
    assert streamhik.load(tmp_path / "model").score(X, Y) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_a_forked_child_works_beside_locks_remote_stores_and_a_client(s3, dask_cluster, tmp_path):
    anndata.AnnData(X, {"label": Y}).write_zarr(tmp_path / "cells")
    for key in Folder(str(tmp_path)).files():
        Folder(s3).write(key, (tmp_path / key).read_bytes())
    stores = streamhik.write_store(f"{s3}/s", [(X, Y)]), streamhik.open_store(f"{s3}/cells")
    expected, lock = HIKClassifier().fit(X, Y).primal_, Lock()

    def child():
        with lock:
            os._exit(any(HIKClassifier().fit(store).primal_ != expected for store in stores))

    with Client(dask_cluster.address), lock:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        process.kill()
    assert process.exitcode == 0


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """A Slurm job's limits, two levels above the process's own group."""
    job = tmp_path / "root/slurm/job"
    for folder in (tmp_path / "root", job.parent, job, job / "step", job / "step/task"):
        folder.mkdir()
        files = {"memory.max": 10**9 if folder == job else "max", "memory.current": 3 * 10**8}
        files |= {
            "cpu.max": f"{50_000 if folder == job else 'max'} 100000",
            "cpu.stat": "usage_usec 1",
        }
        files |= {
            "memory.stat": "inactive_file 0\nactive_file 0",
            "cgroup.controllers": "cpu memory",
        }
        for name, value in files.items():
            (folder / name).write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text("0::/slurm/job/step/task\n")
    (tmp_path / "mountinfo").write_text(f"1 1 0:1 / {tmp_path}/root rw - cgroup2 cgroup2 rw\n")
    for name in ("cgroup", "mountinfo"):
        monkeypatch.setattr(f"proclimits._cgroup._PROC_SELF_{name.upper()}", tmp_path / name)
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


@pytest.mark.usefixtures("cgroup")
def test_the_limits_of_an_ancestor_hold_and_the_runtime_counts_once(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (memory.free_memory(), choose_threads(-1).count) == (7e8, 1)
    free = 7e8 + min(psutil.Process().memory_info().rss, RUNTIME)
    assert 0.8 * 7e8 < Budget(None).total <= 0.8 * free


def test_an_adaptive_cluster_without_workers_scales_up(tmp_path):
    store = streamhik.write_store(tmp_path / "s", [(X, Y)])
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, processes=False, **loopback) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert HIKClassifier().fit(store).converged_


def mapped_by_a_buffer():
    """Whether glibc gives a buffer of 1 MB pages of its own, which go back when it is freed."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    buffers = [libc.malloc(1 << 20) for _ in range(64)]
    flags = ctypes.c_size_t.from_address(buffers[-1] - 8).value
    for buffer in buffers:
        libc.free(ctypes.c_void_p(buffer))
    return bool(flags & 2)


def test_a_task_leaves_its_workers_allocator_as_it_was():
    script = f"""
import ctypes
from streamhik.runtime.memory import reusing_freed_memory
{inspect.getsource(mapped_by_a_buffer)}
with reusing_freed_memory():
    during = mapped_by_a_buffer()
print(during, mapped_by_a_buffer())
"""
    assert python(script, env=os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}) == "False True"


def test_dask_with_query_planning():
    script = """
import dask.array as da, numpy as np, streamhik
X = np.random.default_rng(0).random((600, 3), np.float32)
K = streamhik.gram(X, chunks=250)
assert hasattr(K, "expr") and streamhik.gram(X, kernel="rbf").gamma > 0
np.testing.assert_allclose(K[:9].compute(), np.minimum(X[:9, None], X).sum(axis=2), rtol=1e-6)
np.testing.assert_array_equal(streamhik.summarize(K).counts, streamhik.summarize(K + 0).counts)
matcher = streamhik.HistogramMatcher().fit(K, streamhik.gram(X, kernel="rbf"))
np.testing.assert_array_equal(matcher.transform(K).compute(), matcher.transform(K.compute()))
print(streamhik.HIKClassifier().fit(da.from_array(X, (250, 3)), X[:, 0] > 0.5).converged_)
"""
    assert python(script, env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}) == "True"


def test_scratch_without_positioned_reads(monkeypatch):
    for name in ("preadv", "pwritev"):
        monkeypatch.delattr(os, name)
    array = ScratchArray(int, (9,), 0)
    array[4:7] = np.arange(3) + 1
    assert array.gather(np.array([6, 3]), np.array([2, 2])).tolist() == [3, 0, 0, 1]
