"""Long rows are swept by a team of threads, to the same bits as by one."""

import signal
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scipy.sparse as sp
from numba import njit

from streamhik.runtime.threads import Pool, Threads
from streamhik.solvers.team import Team, post, total
from tests.reference import fit, scores, solve_gram


@pytest.fixture(scope="module")
def wide():
    """Rows of about 1,700 counts and flags, which makes eight stripes; and their kernel."""
    rng = np.random.default_rng(0)
    X = rng.integers(1, 4, (400, 5000)) * (rng.random((400, 5000)) < 0.34)
    y = (X[:, :300].sum(axis=1) + 20 * rng.normal(size=400) > 204).astype(int)
    X[::50] = 0
    steps = [(level < X).astype(np.float32) for level in range(3)]
    return sp.csr_matrix(X, dtype=np.float32), y, sum(s @ s.T for s in steps).astype(float)


@pytest.fixture
def teams(monkeypatch):
    """The sizes of the teams that have run."""
    sizes, together = [], Team._together
    monkeypatch.setattr(Team, "_together", lambda *a: sizes.append(a[2]) or together(*a))
    return sizes


@pytest.mark.parametrize("streamed", [False, True])
def test_any_number_of_threads_gives_one_model_that_brackets_the_optimum(
    wide, stream, teams, streamed, monkeypatch
):
    X, y, K = wide
    if streamed:
        stream()
    monkeypatch.setattr("streamhik.solvers.team._LEAST_STRIPES", 0)
    one, *others = (fit(X, y, C=0.01, bias=1, tol=1e-5, threads=n) for n in (1, 2, 5))
    assert {2, 4} <= set(teams)
    for other in others:
        np.testing.assert_array_equal(other.tables[0], one.tables[0])
        assert other.certificate == one.certificate
    optimum, values = solve_gram(K + 1, 2 * y - 1, 0.01, "squared_hinge")
    assert one.certificate.converged
    assert one.certificate.dual <= optimum * (1 + 1e-6) <= one.certificate.primal * (1 + 2e-6)
    np.testing.assert_allclose(scores(one, X)[:, 0], values, atol=2e-2)


def test_flags_beside_curves_are_striped_too(wide, teams):
    X, y, _ = wide
    X = sp.hstack([X[:, :1500], X[:, 1500:] > 0], "csr", np.float32)
    one, two = (fit(X, y, tol=1e-4, match_features="yes", threads=n) for n in (1, 2))
    assert teams and len(one.pipeline.ids.flags) == 3500 and one.certificate == two.certificate
    plain = fit(X, y, tol=1e-4, match_features="yes", solver="primal").certificate
    assert one.certificate.dual <= plain.primal and plain.dual <= one.certificate.primal


@njit(nogil=True)
def exchange_until_stopped(member):
    number, ends = 0, False
    while not ends:
        number += 1
        post(member, number, False)
        ends = total(member, number)[1]


def ready(pool):
    team = Team(pool)
    team.threads = 3
    team.run(lambda member: None, 3, 10**6)  # a team starts alone
    return team


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_on_one_thread_ends_the_others(failing):
    def work(member):
        if member.number == failing:
            raise MemoryError
        exchange_until_stopped(member)

    # The pool waits for its threads, so it would hang if one still spun.
    with Pool(Threads(3)) as pool, pytest.raises(MemoryError):
        ready(pool).run(work, 3, 10**6)


def test_ctrl_c_ends_a_sweep_that_would_go_on_for_ever():
    def work(member):
        if member.number == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        exchange_until_stopped(member)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = threading.Event()
    with pytest.raises(KeyboardInterrupt), Pool(Threads(3)) as pool, ready(pool) as team:
        sweep = pool.start(lambda: started.wait() and team.run(work, 3, 10**6))
        started.set()
        sweep.result()
    signal.signal(signal.SIGINT, before)
    assert isinstance(sweep.exception(), CancelledError)
