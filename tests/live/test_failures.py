"""Nodes that stall, die, move and leave, and different ring topologies."""

import socket
import time
from contextlib import closing

import pytest

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import SystemQuery
from auditor.config.sections import CassandraSettings
from auditor.runtime.audit import run_audit as audit_site
from auditor.runtime.scope import AuditScope
from auditor.runtime.session import AuditSession
from auditor.runtime.settings import Settings
from tests.lab import Cluster
from tests.lab.product import build_cluster_settings, run_audit_command, run_cli, run_daemon, wait_until

ROWS = 20_000
SETTINGS = {"checks": {"large-partition": {"max_rows": 1000}}, "include": ["app"]}
LARGE_PARTITION_LABELS = {"check": "large-partition", "keyspace": "app"}


def load_table(cluster, keyspace="app", rf=1):
    cluster.create_keyspace(keyspace, rf)
    cluster.execute(f"CREATE TABLE {keyspace}.events (k int, c int, PRIMARY KEY (k, c))")
    rows = [*((-1, n) for n in range(2000)), *((n, 0) for n in range(ROWS - 2000))]
    cluster.load(f"{keyspace}.events", "k, c", rows)


def assert_each_key_is_scanned_once(cluster):
    census = run_cli(cluster, "census", "app.events").json
    assert (census["complete"], census["rows"], census["partitions"]) == (True, ROWS, ROWS - 1999)
    report = run_audit_command(cluster, "--full", settings=SETTINGS)
    assert report.get_finding("large-partition")["token"] == str(cluster.get_token("app.events", k=-1))
    assert report.get_result("large-partition")["coverage"] == 1


@pytest.fixture(scope="class")
def pair():
    """Two nodes with one copy of each row. The second owns the tokens up to 0."""
    with Cluster(
        nodes=2, initial_tokens=[-(2**63), 0], settings={"tombstone_failure_threshold": 3000}
    ) as cluster:
        load_table(cluster)
        yield cluster


def get_owner_and_other_node(cluster):
    first, second = cluster.nodes
    return (second, first) if cluster.get_token("app.events", k=-1) <= 0 else (first, second)


@pytest.mark.slow
class TestTwoNodes:
    def test_a_ring_with_a_node_at_the_lowest_token(self, pair):
        assert_each_key_is_scanned_once(pair)

    def test_a_tombstone_abort_on_another_node_is_recognized(self, pair):
        pair.create_keyspace("work")
        pair.execute("CREATE TABLE work.queue (k int, c int, PRIMARY KEY (k, c))")
        pair.run_many("DELETE FROM work.queue WHERE k = ? AND c = ?", ((-1, n) for n in range(4000)))
        owner, other = get_owner_and_other_node(pair)
        with closing(CqlClient(CassandraSettings(hosts=pair.hosts))) as client:
            errors = {}
            for node in client.ring.nodes:
                with pytest.raises(ReadError) as raised:
                    client.send(node, SystemQuery("SELECT c FROM work.queue WHERE k = -1", len))
                errors[node.address] = raised.value.kind, raised.value.warning.count
        assert errors == {
            owner.address: (ErrorKind.TOMBSTONES, 3001),
            other.address: (ErrorKind.TOMBSTONES, 0),
        }

    def test_a_paused_node_affects_only_its_own_ranges(self, pair):
        owner, other = get_owner_and_other_node(pair)
        cassandra = {"hosts": [owner.address], "request_timeout": "4s"}
        settings = SETTINGS | {"cassandra": cassandra, "budget": {"sweep_every": "1s"}}
        with run_daemon(pair, settings) as daemon:
            assert daemon.wait_for_cycles().get_findings("large-partition")
            # With a read in flight, its range would be quarantined.
            daemon.configure(settings | {"budget": {"intensity": 0}})
            wait_until(lambda: daemon.get_log_events("settings_reloaded"))
            daemon.wait_for_cycles()
            owner.pause()
            daemon.configure(settings)
            try:
                report = daemon.wait_for_cycles(2)  # through a node that is no contact point
                assert report.json["cluster"]["nodes_reached"] == 1
                assert report.get_findings("large-partition")
                assert report.get_outcome("tombstone-buildup") != "passed"
                assert report.get_result("large-partition")["coverage"] < 1
                census = run_cli(pair, "census", "app.events", "--host", other.address)
                assert (census.status, census.json["coverage"]) == (3, pytest.approx(0.5))
            finally:
                owner.resume()
            pair.wait_until_ready()
            wait_until(lambda: daemon.report().get_result("large-partition")["coverage"] == 1)
            pair.execute("DELETE FROM app.events WHERE k = -1")
            wait_until(lambda: not daemon.get_metric("findings", **LARGE_PARTITION_LABELS))
        pair.load("app.events", "k, c", ((-1, n) for n in range(2000)))

    def test_a_stop_does_not_wait_for_a_node_that_was_paused_mid_scan(self, pair, tmp_path):
        settings = SETTINGS | {"budget": {"intensity": 0.5, "sweep_every": "1s"}, "state_dir": tmp_path}
        with run_daemon(pair, settings) as daemon:
            wait_until(lambda: daemon.get_metric("rows_read_total"))
            try:
                for node in pair.nodes:
                    node.pause()
                time.sleep(1)  # for the next request to go out
                daemon.process.terminate()
                assert daemon.process.wait(10) == 0
            finally:
                for node in pair.nodes:
                    node.resume()
        pair.wait_until_ready()

    def test_nodes_that_die_move_and_leave(self, pair):
        owner, other = get_owner_and_other_node(pair)
        pair.flush()
        with run_daemon(pair, SETTINGS | {"cassandra": {"hosts": [owner.address]}}) as daemon:
            daemon.wait_for_cycles()
            owner.kill()
            assert daemon.wait_for_cycles(2).get_findings("large-partition")
            assert daemon.get_metric("nodes_reached") == 1

            def is_found_on(node):
                findings = daemon.report().get_findings("large-partition")
                return [finding["replicas"] for finding in findings] == [[node.address]]

            owner.start(pair.allocate_address())
            wait_until(lambda: daemon.get_metric("nodes_reached") == 2 and is_found_on(owner))
            owner.run_nodetool("decommission", "--force")
            wait_until(lambda: daemon.get_metric("nodes_known") == 1 and is_found_on(other))
            assert owner.address.encode() not in daemon.get("/metrics").data
            assert "survey_failed" not in daemon.log


@pytest.mark.slow
def test_a_name_is_resolved_again_when_every_node_has_moved(monkeypatch):
    with Cluster(partitioner="RandomPartitioner", num_tokens=1) as cluster:
        load_table(cluster)
        assert_each_key_is_scanned_once(cluster)
        cluster.flush()
        (node,), resolve = cluster.nodes, socket.getaddrinfo

        def resolve_lab_name(host, *rest, **options):
            return resolve(node.address if host == cluster.server_name else host, *rest, **options)

        named = {"cassandra": {"hosts": [cluster.server_name]}}
        monkeypatch.setattr(socket, "getaddrinfo", resolve_lab_name)
        with closing(AuditSession(Settings(**build_cluster_settings(cluster, SETTINGS | named)))) as session:
            scope = AuditScope(checks=("large-partition",))
            assert audit_site(session, scope).findings[0].replicas == (node.address,)
            node.start(cluster.allocate_address())
            assert audit_site(session, scope).findings[0].replicas == (node.address,)


@pytest.mark.slow
def test_another_partitioner_is_refused_by_name():
    with Cluster(partitioner="ByteOrderedPartitioner", num_tokens=1) as cluster:
        done = run_audit_command(cluster)
    assert done.status == 3 and "ByteOrderedPartitioner" in done.stderr


@pytest.mark.slow
def test_rows_are_read_in_one_datacenter():
    with Cluster(nodes={"dc1": 1, "dc2": 1}) as cluster:
        load_table(cluster)
        load_table(cluster, "far", {"dc2": 1})
        remote, settings = cluster.nodes[1], SETTINGS | {"include": ["app", "far"]}
        ambiguous = run_audit_command(cluster, settings={"cassandra": {"hosts": cluster.hosts}})
        assert ambiguous.status == 3 and "local_datacenter" in ambiguous.stderr

        def assert_stays_local(reached_count):
            report = run_audit_command(
                cluster, "--full", "--check", "large-partition", settings=settings
            ).json
            results = {result["keyspace"]: result for result in report["results"]}
            assert (results["app"]["outcome"], results["app"]["coverage"]) == ("found", 1)
            assert results["far"]["outcome"] == "unknown" and "no replica in dc1" in results["far"]["reason"]
            assert report["cluster"]["nodes_reached"] == reached_count

        assert_stays_local(2)
        for keyspace in ("app", "far"):
            scan_mbean = (
                f"org.apache.cassandra.metrics:type=Table,keyspace={keyspace},scope=events,name=RangeLatency"
            )
            assert remote.read(scan_mbean, "Count") == 0
        remote.pause()
        assert_stays_local(1)
