"""Load balancers, mapped ports, translated addresses, invalid peer rows, and non-Cassandra servers."""

from contextlib import ExitStack, closing, contextmanager
from uuid import uuid4

import pytest

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ReadError
from auditor.client.requests import SystemQuery
from auditor.config.sections import CassandraSettings
from tests.lab import Cluster
from tests.lab.node import STORAGE_SERVICE
from tests.lab.offline import run_node_agent
from tests.lab.product import run_audit_command, run_cli, wait_until
from tests.lab.proxy import run_port_forwarder

pytestmark = pytest.mark.unthrottled

LOW_THRESHOLDS = {"checks": {"large-partition": {"max_rows": 1000}}}


def load_table(cluster, keyspace):
    cluster.execute(f"CREATE TABLE {keyspace}.t (k int, c int, PRIMARY KEY (k, c))")
    cluster.load(f"{keyspace}.t", "k, c", [*((-1, c) for c in range(1500)), *((k, 0) for k in range(300))])


def build_forwarded_settings(port, **overrides):
    return {"hosts": ["127.0.0.1"], "port": port, **overrides}


def get_connected_addresses(cassandra):
    """Maps each node's address to the listen_address that its connection reports."""
    with closing(CqlClient(CassandraSettings(**cassandra))) as client:
        cql = "SELECT listen_address FROM system.local"
        return {node.address: next(client.iter_system_rows(node, cql))[0] for node in client.ring.nodes}


def test_the_only_node_is_reached_through_its_mapped_ports(node):
    (address,) = node.hosts
    with (
        run_port_forwarder((address, node.port)) as cql,
        run_port_forwarder((address, node.jolokia_port)) as jolokia,
    ):
        done = run_cli(
            node, "doctor", settings={"cassandra": build_forwarded_settings(cql, jolokia={"port": jolokia})}
        )
    (doctor_node,) = done.json["nodes"]
    assert (done.status, doctor_node["address"], doctor_node["sources"]["jolokia"]) == (0, "127.0.0.1", "ok")


def test_a_lost_connection_is_opened_again(proxy):
    with closing(CqlClient(CassandraSettings(**proxy.cassandra))) as client:

        def is_responding():
            try:
                return client.send(
                    client.ring.nodes[0], SystemQuery("SELECT key FROM system.local", len)
                ).value
            except ReadError:
                return False

        proxy.drop_connections()
        assert not is_responding()
        proxy.is_down = False
        wait_until(is_responding)


@pytest.mark.parametrize(
    ("server", "rewrites"),
    [
        ("ScyllaDB", {"gossip_generation": "supported_features"}),
        pytest.param("DataStax Enterprise", {"cql_version": "dse_version"}, marks=pytest.mark.slow),
        pytest.param("Astra", {"lab": "cndb"}, marks=pytest.mark.slow),
        pytest.param("Amazon Keyspaces", {"lab": "Amazon Keyspaces"}, marks=pytest.mark.slow),
    ],
)
def test_another_server_is_reported_as_untested_and_missing_warnings_give_partial(
    node, keyspace, proxy, server, rewrites
):
    """None of them can be run, so a real node is made to describe itself as they do."""
    load_table(node, keyspace)
    proxy.rewrites, settings = (
        rewrites,
        LOW_THRESHOLDS | {"cassandra": proxy.cassandra, "include": [keyspace]},
    )
    doctor = run_cli(node, "doctor", settings=settings).json
    assert doctor["server"] == server and "untested" in doctor["advice"][0]
    report = run_audit_command(node, settings=settings)
    assert report.get_finding("large-partition")["key"] == {"k": "-1"}
    assert (report.get_outcome("tombstone-buildup"), report.get_outcome("hot-partition")) == (
        "partial",
        "partial",
    )
    assert f"{server} is untested" in report.get_result("tombstone-buildup")["reason"]


@pytest.mark.slow
def test_dse_keyspaces_are_excluded_only_on_datastax_enterprise(node, proxy):
    def is_audited():
        settings = {"cassandra": proxy.cassandra, "include": ["dse_perf"]}
        return run_cli(node, "doctor", settings=settings).json["tables"] == 1

    load_table(node, node.create_keyspace("dse_perf"))
    assert is_audited()
    proxy.rewrites = {"cql_version": "dse_version"}
    assert not is_audited()
    node.execute("DROP KEYSPACE dse_perf")


@pytest.fixture(scope="class", params=["3.11", "5.0"])
def peer_cluster(request):
    with Cluster(request.param, nodes=3, jolokia=True) as cluster:
        load_table(cluster, cluster.create_keyspace("app"))
        cluster.flush("app")
        yield cluster


@contextmanager
def mutate_peer_row(cluster, address, **changes):
    """Applies `changes` to the first node's peer row for `address`, and restores it afterwards."""
    host = cluster.session.cluster.metadata.get_host(cluster.hosts[0])
    table, key = "peers", {"peer": address}
    if cluster.version != "3.11":
        table, key = "peers_v2", key | {"peer_port": 7000}
        changes = {name.replace("rpc_", "native_"): value for name, value in changes.items()}
    where = " AND ".join(f"{name} = %({name})s" for name in key)
    before = cluster.execute(f"SELECT * FROM system.{table} WHERE {where}", key, host=host).one()

    def update_row(values):
        assignments = ", ".join(f"{name} = %({name})s" for name in values)
        cluster.execute(f"UPDATE system.{table} SET {assignments} WHERE {where}", values | key, host=host)

    update_row(changes)
    try:
        yield
    finally:
        if before:
            update_row({name: getattr(before, name) for name in changes})
        else:
            cluster.execute(f"DELETE FROM system.{table} WHERE {where}", key, host=host)


@pytest.mark.slow
class TestThreeNodes:
    def test_each_is_reached_at_its_own_address_behind_a_load_balancer(self, peer_cluster):
        with run_port_forwarder(*((address, peer_cluster.port) for address in peer_cluster.hosts)) as port:
            # Before 4.0 the nodes do not give their ports.
            ports = {
                address: {"port": peer_cluster.port}
                for address in peer_cluster.hosts
                if peer_cluster.version == "3.11"
            }
            cassandra = build_forwarded_settings(port, translate=ports, jolokia=True)
            for _ in peer_cluster.nodes:
                assert get_connected_addresses(cassandra) == {
                    address: address for address in peer_cluster.hosts
                }
            report = run_audit_command(peer_cluster, settings=LOW_THRESHOLDS | {"cassandra": cassandra})
        assert report.get_finding("large-partition")["key"] == {"k": "-1"}
        assert report.json["cluster"]["nodes_reached"] == 3

    def test_addresses_and_ports_are_translated(self, peer_cluster):
        with ExitStack() as stack:
            translate = {}
            for node in peer_cluster.nodes:
                stack.enter_context(run_node_agent(node))
                ports = {
                    "port": peer_cluster.port,
                    "jolokia_port": peer_cluster.jolokia_port,
                    "agent_port": 10143,
                }
                mapped = {
                    name: stack.enter_context(run_port_forwarder((node.address, ports[name])))
                    for name in ports
                }
                translate[node.address] = {"host": "127.0.0.1"} | mapped
            first, second, third = translate.values()

            def run_doctor():
                cassandra = build_forwarded_settings(
                    first["port"], translate=translate, jolokia=True, agent=True
                )
                return run_cli(peer_cluster, "doctor", settings={"cassandra": cassandra})

            done = run_doctor()
            assert done.status == 0 and [node["address"] for node in done.json["nodes"]] == peer_cluster.hosts
            assert {(n["sources"]["jolokia"], n["sources"]["agent"]) for n in done.json["nodes"]} == {
                ("ok", "ok")
            }

            second["port"], third["jolokia_port"] = first["port"], first["jolokia_port"]
            done = run_doctor()
        assert done.status == 1
        assert "another node answers there" in done.json["nodes"][1]["reason"]
        assert "another node's Jolokia" in done.json["nodes"][2]["sources"]["jolokia"]

    @pytest.mark.parametrize("column", ["rpc_address", "host_id", "data_center", "rack"])
    def test_a_peer_with_a_null_column_is_still_reached(self, peer_cluster, column):
        with mutate_peer_row(peer_cluster, peer_cluster.hosts[1], **{column: None}):
            nodes = run_cli(peer_cluster, "doctor").json["nodes"]
        actual = [(node["address"], node["datacenter"], node["rack"], node["reached"]) for node in nodes]
        assert actual == [(address, "dc1", "rack1", True) for address in peer_cluster.hosts]

    def test_a_peer_without_tokens_is_named(self, peer_cluster):
        with mutate_peer_row(peer_cluster, peer_cluster.hosts[1], tokens=None):
            assert any(
                peer_cluster.hosts[1] in advice for advice in run_cli(peer_cluster, "doctor").json["advice"]
            )

    def test_a_stale_peer_row_does_not_replace_a_node(self, peer_cluster):
        node, old = peer_cluster.nodes[1], peer_cluster.allocate_address()
        row = {"tokens": set(node.read(STORAGE_SERVICE, "Tokens")), "data_center": "dc1", "rack": "rack1"}
        current_host_id = peer_cluster.session.cluster.metadata.get_host(node.address).host_id
        for host_id in (current_host_id, uuid4()):
            with mutate_peer_row(peer_cluster, old, host_id=host_id, rpc_address=old, **row):
                assert get_connected_addresses({"hosts": peer_cluster.hosts[:1]}) == {
                    address: address for address in peer_cluster.hosts
                }
