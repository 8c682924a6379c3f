"""A read that was in flight when a node failed may have caused the failure, so it is not sent again."""

import threading

import pytest

from tests.lab import Cluster
from tests.lab.node import LabNode
from tests.lab.product import run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.proxy import DROP_REQUEST, start_proxies

pytestmark = pytest.mark.slow

LARGE = "large-partition"
LOW_THRESHOLDS = {"checks": {LARGE: {"max_rows": 1000}}}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=3, settings={"dynamic_snitch": False}) as cluster:
        cluster.create_keyspace("app", rf=3)
        tables = "app.deadly", "app.other"
        cluster.execute_ddl(
            *(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c))" for table in tables)
        )
        cluster.load("app.deadly", "k, c, v", ((n // 5, n, n) for n in range(1000)))
        cluster.load("app.other", "k, c, v", ((0, n, n) for n in range(1500)))
        cluster.flush("app")
        cluster.refresh_estimates()
        yield cluster


class FailureInjector:
    """Uses a proxy for each node to kill or pause the node that receives the first read of app.deadly."""

    def __init__(self, proxies_by_node):
        self.proxies_by_node, self._first = proxies_by_node, threading.Lock()
        self.failed_node = self.read = None
        port = next(iter(proxies_by_node.values())).port
        self.cassandra = {
            "hosts": [node.address for node in proxies_by_node],
            "port": port,
            "request_timeout": "5s",
        }

    def install_rule(self, fail_node):
        def rule(node, statement):
            if "app.deadly" in statement and self._first.acquire(blocking=False):
                self.failed_node, self.read = node, statement
                fail_node(node)
                return DROP_REQUEST
            return None

        for node, proxy in self.proxies_by_node.items():
            proxy.rule = lambda statement, node=node: rule(node, statement)

    def list_receiving_nodes(self):
        """Returns the receiving node for each time that the failed read was sent."""
        assert self.read
        return [
            node
            for node, proxy in self.proxies_by_node.items()
            for statement in proxy.find_statements("app.deadly")
            if (statement, statement.arguments) == (self.read, self.read.arguments)
        ]

    def reads(self, table):
        return sum(len(proxy.find_statements(table)) for proxy in self.proxies_by_node.values())


@pytest.fixture
def failure_injector(cluster):
    if stopped_nodes := [node for node in cluster.nodes if not node.is_serving]:
        stopped_nodes[0].start()
    for node in cluster.nodes:
        node.flush("system_schema")  # now, so that pausing a node has nothing to flush
        node.flush("system")
    with start_proxies(cluster) as proxies_by_node:
        yield FailureInjector(proxies_by_node)


def build_daemon_settings(failure_injector, **overrides):
    """Returns settings under which each cycle starts a full scan, which would repeat the failed read."""
    return (
        LOW_THRESHOLDS
        | {"cassandra": failure_injector.cassandra, "budget": {"sweep_every": "1s"}}
        | overrides
    )


def assert_quarantined(daemon, report):
    result = report.get_result(LARGE, "deadly")
    assert result["outcome"] in ("partial", "unknown") and result["reason_code"] == "range_quarantined", (
        result
    )
    assert daemon.get_metric("ranges_set_aside", keyspace="app", table="deadly") > 0
    assert not daemon.get_metric("ranges_set_aside", keyspace="app", table="other")
    assert report.get_finding(LARGE, "other")["token"]


def test_proxies_see_every_read_and_an_unreachable_node_quarantines_no_range(cluster, failure_injector):
    def count_scans():
        name = "type=Table,keyspace=app,scope=deadly,name=CoordinatorScanLatency"
        return sum(node.count(name) for node in cluster.nodes)

    before = count_scans()
    assert (
        run_cli(cluster, "census", "app.deadly", settings={"cassandra": failure_injector.cassandra}).json[
            "rows"
        ]
        == 1000
    )
    assert 0 < count_scans() - before <= failure_injector.reads("app.deadly")

    failure_injector.proxies_by_node[cluster.nodes[1]].drop_connections()
    with run_daemon(cluster, build_daemon_settings(failure_injector)) as daemon:
        report = daemon.wait_for_cycles()
        assert report.json["cluster"]["nodes_reached"] == 2
        assert not daemon.get_metric("ranges_set_aside")
    assert report.get_outcome(LARGE, "deadly") == "passed"


@pytest.mark.parametrize("fail_node", [LabNode.terminate_process, LabNode.pause], ids=["dies", "hangs"])
def test_an_unanswered_read_is_not_repeated_even_after_a_restart(
    cluster, failure_injector, tmp_path, fail_node
):
    settings = build_daemon_settings(failure_injector, state_dir=tmp_path)
    failure_injector.install_rule(fail_node)
    with run_daemon(cluster, settings) as daemon:
        report = daemon.wait_for_cycles(2)
        assert failure_injector.list_receiving_nodes() == [failure_injector.failed_node]
        assert_quarantined(daemon, report)

    with run_daemon(cluster, settings) as daemon:
        read_count = failure_injector.reads("app.")
        report = daemon.wait_for_cycles(2)
        assert failure_injector.reads("app.") > read_count
        assert failure_injector.list_receiving_nodes() == [failure_injector.failed_node]
        assert_quarantined(daemon, report)

        failure_injector.failed_node.start()
        wait_until(lambda: daemon.get_metric("nodes_reached") == 3)
        daemon.wait_for_cycles(2)
        assert failure_injector.list_receiving_nodes() == [failure_injector.failed_node]


@pytest.mark.parametrize("pace", [{}, {"budget": {"intensity": 1}}], ids=["paced", "unpaced"])
@pytest.mark.parametrize("command", ["audit", "census", "inspect"])
def test_no_command_retries_the_read_on_another_replica(cluster, failure_injector, command, pace):
    settings, token = (
        LOW_THRESHOLDS | pace | {"cassandra": failure_injector.cassandra},
        cluster.get_token("app.deadly", k=1),
    )
    failure_injector.install_rule(LabNode.terminate_process)
    if command == "audit":
        result = run_audit_command(cluster, settings=settings).get_result(LARGE, "deadly")
        assert failure_injector.list_receiving_nodes() == [failure_injector.failed_node]
        assert result["reason_code"] == "range_quarantined"
    else:
        done = run_cli(
            cluster, command, "app.deadly", *["--token", token] * (command == "inspect"), settings=settings
        )
        assert failure_injector.list_receiving_nodes() == [failure_injector.failed_node]
        assert done.status == 3
