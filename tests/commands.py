"""Small data sets, and ways to run the command, for the tests of what faces the user."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import scipy.sparse
from click.testing import CliRunner

from streamhik.cli.main import streamhik


def histograms(rows=300, classes=2, features=40, seed=0, noise=0.0):
    """Sparse counts whose rates depend on the class. Column 0 is empty, as in a one-based file."""
    rates = np.random.default_rng(0).gamma(0.6, 1.0, (classes, features))
    rates[:, 0] = 0
    rng = np.random.default_rng(seed + 1)
    y = np.arange(rows) % classes
    X = scipy.sparse.csr_matrix(rng.poisson(rates[y]).astype(np.float32))
    return X, np.where(rng.random(rows) < noise, rng.integers(classes, size=rows), y)


def write_text(path, X, labels):
    with open(path, "w") as file:
        for label, start, stop in zip(labels, X.indptr, X.indptr[1:], strict=False):
            pairs = map("{}:{:g}".format, X.indices[start:stop], X.data[start:stop].tolist())
            print(label, *pairs, file=file)
    return path


def invoke(*arguments):
    """The command in this process: no imports to wait for, and errors stay exceptions."""
    arguments = [str(argument) for argument in arguments]
    done = CliRunner().invoke(streamhik, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def summary(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def error_of(done):
    """The message of a run that failed as it should: with one line and nothing else."""
    assert done.returncode > 0
    assert not done.stdout
    (line,) = done.stderr.splitlines()
    assert line.startswith("streamhik: error: ")
    return line


def limit(kind, size):
    """For `preexec_fn`."""
    return lambda: resource.setrlimit(kind, (size, size))


@contextmanager
def running(*arguments, **options):
    """The command, in a process group of its own, with its output piped."""
    command = [sys.executable, "-m", "streamhik", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background jobs ignore Ctrl-C, and the command would inherit that.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with subprocess.Popen(command, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, text):
    seen = []
    for line in process.stderr:
        if text in line:
            return
        seen.append(line)
    raise AssertionError(f"the command ended without saying {text!r}:\n{''.join(seen)}")
