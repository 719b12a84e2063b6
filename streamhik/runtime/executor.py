"""Where a job's maps run. An entry point chooses once, and passes its choice down."""

import math
import os
import sys
from contextlib import suppress
from numbers import Integral

from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads, after_fork

Executor = Threads | Cluster

_inherited: list[object] = []  # clients


def choose_executor(n_jobs: int | None = None) -> Executor:
    """The open Dask cluster, or this machine's threads. A job inside a task stays in that task."""
    threads = choose_threads(n_jobs)
    if "distributed" in sys.modules and not (_in_dask_task() or _in_joblib_worker()):
        with suppress(ValueError):  # no client is open
            if (client := sys.modules["distributed"].default_client()) not in _inherited:
                return Cluster(client, threads)
    return threads


def choose_threads(n_jobs: int | None = None) -> Threads:
    """Count threads as joblib does, where -1 is every core. The default is the caller's share."""
    cores = _cores()
    if n_jobs is not None:
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise StreamhikError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}")
        return Threads(int(n_jobs if n_jobs > 0 else max(cores + 1 + n_jobs, 1)))
    if _in_dask_task():
        return Threads(1)
    # joblib's processes are told their share in this way too. A list has one number a nesting.
    named = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if named.isdecimal() and int(named):
        return Threads(min(int(named), cores))
    return Threads(1 if _in_joblib_worker() else cores)


def _cores() -> int:
    """That the process may run on, or fewer under a quota on any of its cgroups."""
    import proclimits

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def _leave_the_client_behind() -> None:
    """Forget the Dask client in a forked child, which would wait for ever on its connections."""
    with suppress(KeyError, ValueError):
        _inherited.append(sys.modules["distributed"].default_client())


def _in_dask_task() -> bool:
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].get_worker())
    return False


def _in_joblib_worker() -> bool:
    parallel = sys.modules.get("joblib.parallel")
    return bool(parallel and parallel.get_active_backend()[0].nesting_level)


after_fork(_leave_the_client_behind)
