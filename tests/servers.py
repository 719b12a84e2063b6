"""Real servers on loopback: S3 (moto), and a Dask scheduler with two workers."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager, nullcontext

import pytest

from streamhik.runtime import progress


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


@pytest.fixture(scope="session")
def s3_environment():
    """Where the S3 server is or will be. Workers get it at their start, before it is needed."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@pytest.fixture(scope="session")
def s3_server(s3_environment):
    endpoint = s3_environment["AWS_ENDPOINT_URL"]
    port = int(endpoint.rpartition(":")[2])

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = _start(command, s3_environment)
    try:
        wait_until(listening, "the S3 server")
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in s3_environment.items():
                patch.setenv(name, value)
            yield endpoint
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(s3_server):
    """The URL of a new bucket. The environment leads this process and its children to it."""
    bucket = f"test-{uuid.uuid4().hex[:12]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{s3_server}/{bucket}", method="PUT")).close()
    return f"s3://{bucket}"


class Cluster:
    """`dask scheduler` and two one-thread `dask worker`s, whose working folder is `folder`."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.workers = []
        self._file = folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", "0", "--scheduler-file", self._file)

    @property
    def address(self):
        def written():
            text = self._file.read_text() if self._file.exists() else ""
            return text.rstrip().endswith("}") and json.loads(text)["address"]

        return wait_until(written, "the scheduler")

    def kill_worker(self):
        """SIGKILL one worker. Nothing restarts it until `restore`."""
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    @contextmanager
    def losing_a_worker(self, during):
        """Open a client, and kill a worker as soon as the stage `during` has a first result."""
        from distributed import Client

        killed, kill = [], self.kill_worker

        class Killer(progress.Bar):
            def advance(self, size, rows=0):
                if not killed:
                    killed.append(kill())

        def display(name, total):
            return nullcontext(Killer() if name == during else progress.Bar())

        try:
            with Client(self.address), progress.shown_by(display):
                yield
            assert killed
        finally:
            self.restore()

    def restore(self):
        """Bring the cluster back to two workers."""
        from distributed import Client

        if len(self.workers) == 2:
            return
        while len(self.workers) < 2:
            options = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
            self.workers.append(self._dask("worker", self.address, *options))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)

    def close(self):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    def _dask(self, *arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *loopback]
        return _start(command, self.environment, cwd=self.folder)


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory, s3_environment):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), s3_environment)
    try:
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def dask_cluster(running_cluster):
    """The shared cluster, with both workers up. No client is open."""
    running_cluster.restore()
    return running_cluster


def _start(command, environment, **options):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=inherited | environment, **quiet, **options)
