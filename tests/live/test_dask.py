"""A real scheduler and real worker processes."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, wait_until

DASK = str(Path(sys.executable).with_name("dask"))
LOGIN = {
    "CASSANDRA_AUDITOR_CASSANDRA__USERNAME": "cassandra",
    "CASSANDRA_AUDITOR_CASSANDRA__PASSWORD": "cassandra",
}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(auth=True) as cluster:
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.t (k int, c int, v int, PRIMARY KEY (k, c))")
        cluster.execute("CREATE INDEX ON app.t (v)")
        cluster.execute("CREATE TABLE app.copy (v int, k int, c int, PRIMARY KEY (v, k, c))")
        rows = [(n // 10 if n > 6000 else -1, n, n) for n in range(80_000)]
        cluster.load("app.t", "k, c, v", rows)
        cluster.load("app.copy", "k, c, v", [*rows[3:], (1, -1, -1)])
        yield cluster


class DaskCluster:
    def __init__(self, stack, directory):
        self._stack, self._directory = stack, directory
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self._start("scheduler", "--port", str(port), environment={})
        self.client = stack.enter_context(Client(self.address, timeout=60))

    def add_worker(self, environment=LOGIN):
        count = len(self.client.nthreads())
        worker = self._start("worker", self.address, "--no-nanny", "--nthreads", "2", environment=environment)
        self.client.wait_for_workers(count + 1, 60)
        return worker

    def count_executed_tasks(self):
        return sum(
            self.client.run(lambda dask_worker: dask_worker.state.executed_count, on_error="ignore").values()
        )

    def _start(self, *arguments, environment):
        command = [
            DASK,
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        process = subprocess.Popen(
            command, env=os.environ | environment, cwd=self._directory, stderr=subprocess.DEVNULL
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        yield DaskCluster(stack, tmp_path)


def collect_audit_results(cluster, settings):
    settings |= {
        "budget": {"intensity": 1},  # which is what Dask is for
        "twins": [{"source": "app.t", "copy": "app.copy"}],
        "checks": {"large-partition": {"max_rows": 5000}, "twin-drift": {"confirm_after": "1s"}},
    }
    census = run_cli(
        cluster, "census", "app.t", "--top", 1, "--bytes", settings=settings, environment=LOGIN
    ).json
    report = run_audit_command(cluster, "--keyspace", "app", "--full", settings=settings, environment=LOGIN)
    del census["cost"]
    return (
        census,
        [result | {"as_of": None} for result in report.json["results"]],
        sorted((f["check"], f["token"], get_evidence_values(f)) for f in report.get_findings()),
    )


@pytest.mark.slow
def test_results_equal_the_local_ones_even_when_a_worker_is_killed(cluster, fleet):
    cluster.refresh_estimates()  # or the node would, between two runs
    local = collect_audit_results(cluster, {})
    assert [check for check, _, _ in local[2]] == ["index-high-cardinality", "large-partition", "twin-drift"]
    killed_worker, _ = fleet.add_worker(), fleet.add_worker()
    remote = {"dask": {"scheduler": fleet.address}}
    assert collect_audit_results(cluster, remote) == local
    task_count = fleet.count_executed_tasks()
    assert task_count > 50

    def kill_mid_run():
        wait_until(lambda: fleet.count_executed_tasks() > task_count + 5)
        killed_worker.kill()

    killer = threading.Thread(target=kill_mid_run)
    killer.start()
    assert collect_audit_results(cluster, remote) == local
    killer.join()
    assert killed_worker.wait(5) == -9


@pytest.mark.slow
def test_workers_are_not_sent_the_password(cluster, fleet):
    fleet.add_worker(environment={})
    census = run_cli(
        cluster, "census", "app.t", settings={"dask": {"scheduler": fleet.address}}, environment=LOGIN
    )
    assert census.status == 3
    assert "on a Dask worker" in census.json["reason"]
    assert "needs a username" in census.json["reason"]
