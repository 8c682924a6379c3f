"""What a read may do besides returning rows: use quota or an index, trip a guardrail, start a repair."""

import itertools
import random
import re
import time

import pytest
from cassandra import ConsistencyLevel, ReadFailure
from cassandra.query import SimpleStatement

from tests.lab import Cluster
from tests.lab.access import ConnectionOptions
from tests.lab.node import STORAGE_SERVICE
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.proxy import Proxy

LARGE, TOMBSTONES = "large-partition", "tombstone-buildup"
GUARDRAILS = "org.apache.cassandra.db:type=Guardrails"
STORAGE_PROXY = "org.apache.cassandra.db:type=StorageProxy"
_numbers = itertools.count()


def test_the_daily_quota_is_charged_for_values_that_were_scanned_but_not_returned(node, keyspace):
    rows, value_bytes, quota = 2000, 10_000, 1_000_000_000
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v blob)")
    node.load(f"{keyspace}.t", "k, v", ((k, random.Random(k).randbytes(value_bytes)) for k in range(rows)))
    node.flush(keyspace)
    node.refresh_estimates()
    settings = {"include": [keyspace], "budget": {"bytes_per_day": quota}, "schedule": {"every": "1h"}}
    with run_daemon(node, settings) as daemon:
        wait_until(lambda: daemon.get_log_events("cycle_finished"))
        rows_read, charged = (
            daemon.get_metric("rows_read_total"),
            daemon.get_metric("daily_cap_used_ratio") * quota,
        )
    assert rows_read >= rows
    assert rows_read * value_bytes / 2 <= charged <= rows_read * value_bytes * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["legacy", "sai"])
def test_no_read_goes_through_an_index_on_a_key_column(node, keyspace, kind):
    table, columns = f"{keyspace}.t", "k, j, c, at, v"
    definition = "(k int, j int, c int, at timestamp, v int, PRIMARY KEY ((k, j), c, at))"
    indexes = list(itertools.product(("t", "copy"), ("j", "c", "at")))
    using = "USING 'sai'" if kind == "sai" else ""
    node.execute_ddl(
        f"CREATE TABLE {table} {definition}",
        f"CREATE TABLE {keyspace}.copy {definition}",
        *(f"CREATE INDEX {t}_{column} ON {keyspace}.{t} ({column}) {using}" for t, column in indexes),
        f"CREATE MATERIALIZED VIEW {keyspace}.mv AS SELECT * FROM {table} "
        "WHERE k IS NOT NULL AND j IS NOT NULL AND c IS NOT NULL AND at IS NOT NULL PRIMARY KEY (c, k, j, at)",
    )
    node.wait_for_view(keyspace, "mv")
    rows = [(0, 0, n // 3, n, 1) for n in range(24)] + [(k, 0, 0, 0, 1) for k in range(1, 5)]
    node.load(table, columns, rows)
    node.load(f"{keyspace}.copy", columns, rows)
    leading_tombstones = ((1, 0, -1, n) for n in range(1200))
    node.run_many(f"DELETE FROM {table} WHERE k = ? AND j = ? AND c = ? AND at = ?", leading_tombstones)
    node.import_rows(table, columns, [(k, 0, 1, 1, 1) for k in range(2, 6)], delete=[r[:4] for r in rows[:4]])
    node.flush(keyspace)

    def count_index_reads():
        if kind == "sai":
            name = "type=StorageAttachedIndex,keyspace={0},table={1},scope=TableQueryMetrics,name=TotalQueriesCompleted"
        else:
            name = "type=IndexTable,keyspace={0},scope={1}.{1}_{2},name=SSTablesPerReadHistogram"
        return sum(node.nodes[0].count(name.format(keyspace, *index)) for index in indexes)

    fast_confirm = {"confirm_after": "0.2s"}
    settings = {
        "checks": {LARGE: {"max_rows": 10}, "view-drift": fast_confirm, "twin-drift": fast_confirm},
        "twins": [{"source": table, "copy": f"{keyspace}.copy"}],
    }
    before = count_index_reads()
    full_report = run_audit_command(node, "--keyspace", keyspace, settings=settings)
    drift = "--check", "view-drift", "--check", "twin-drift"
    sampled_report = run_audit_command(
        node, "--keyspace", keyspace, *drift, settings=settings | {"budget": {"spill_limit": "1kB"}}
    )
    inspected = run_cli(node, "inspect", table, "--token", node.get_token(table, k=0, j=0), settings=settings)
    after = count_index_reads()

    assert full_report.get_finding(LARGE, "t")["key"] == {"k": "0", "j": "0"}
    assert full_report.get_finding(TOMBSTONES, "t")["key"] == {"k": "1", "j": "0"}
    assert get_evidence_values(inspected.json)["rows"] == 20
    for report in (full_report, sampled_report):
        assert report.get_finding("view-drift", "mv") and report.get_finding("twin-drift", "copy")

    node.execute(f"SELECT v FROM {table} WHERE token(k, j) = token(0, 0) AND c = 5 ALLOW FILTERING")
    assert count_index_reads() > after == before


@pytest.fixture(scope="module")
def guardrail_cluster():
    """Guardrails apply only to a role that has logged in, and is no superuser."""
    no_auth_cache = dict.fromkeys(("permissions_validity", "roles_validity"), "0ms")
    with Cluster(auth=True, settings=no_auth_cache) as cluster:
        cluster.create_keyspace("app")
        for table, rows in (("small", 2500), ("large", 40_000)):
            cluster.execute(f"CREATE TABLE app.{table} (k int, c int, v blob, PRIMARY KEY (k, c))")
            cluster.load(f"app.{table}", "k, c, v", ((n // 20, n, bytes(200)) for n in range(rows)))
        cluster.flush("app")
        cluster.refresh_estimates()
        yield cluster


class Role:
    def __init__(self, cluster, *resources):
        self._cluster, self.name = cluster, f"auditor{next(_numbers)}"
        cluster.execute(f"CREATE ROLE {self.name} WITH LOGIN = true AND PASSWORD = 'secret'")
        self.settings = {"cassandra": {"username": self.name, "password": "secret"}}
        for resource in ("KEYSPACE app", *resources):
            cluster.execute(f"GRANT SELECT ON {resource} TO {self.name}")

    def execute(self, cql, page):
        session = ConnectionOptions(self._cluster.hosts, (self.name, "secret"), None).connect()
        with session.cluster:
            return session.execute(SimpleStatement(cql, fetch_size=page)).response_future.warnings


def create_role_without_settings_access(cluster):
    """Creates a role that cannot read system_views.settings, so it learns limits only by exceeding them."""
    tables = cluster.execute(
        "SELECT table_name FROM system_virtual_schema.tables WHERE keyspace_name = 'system_views'"
    )
    return Role(cluster, *(f"TABLE system_views.{name}" for (name,) in tables if name != "settings"))


def create_role_with_all_grants(cluster):
    return Role(cluster, "KEYSPACE system_views", "KEYSPACE system")


@pytest.mark.slow
@pytest.mark.parametrize("make_role", [create_role_without_settings_access, create_role_with_all_grants])
def test_a_read_size_that_the_server_rejected_is_not_requested_again(guardrail_cluster, make_role):
    (server,), role = guardrail_cluster.nodes, make_role(guardrail_cluster)

    def count_aborts():
        return len(server.find_log_lines("see local_read_size_fail_threshold"))

    with server.set_attributes_temporarily(
        STORAGE_SERVICE, ReadThresholdsEnabled=True, LocalReadTooLargeAbortThreshold="1MiB"
    ):
        before = count_aborts()
        with pytest.raises(ReadFailure):
            role.execute("SELECT k FROM app.large", page=5000)
        assert count_aborts() == before + 1
        report = run_audit_command(guardrail_cluster, "--table", "app.large", settings=role.settings)
    assert report.get_outcome(LARGE) == "passed"
    assert count_aborts() - before - 1 <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_role", "threshold", "allowed"),
    [
        (create_role_with_all_grants, 5000, 0),
        (create_role_without_settings_access, 500, 1),
        (create_role_without_settings_access, 5000, 0),
        (create_role_with_all_grants, 500, 1),
    ],
)
def test_the_page_size_guardrail_does_not_warn_twice(guardrail_cluster, make_role, threshold, allowed):
    """Replies are counted, since the node logs a warning only once however often it gives it."""
    (server,), role = guardrail_cluster.nodes, make_role(guardrail_cluster)
    server.call(GUARDRAILS, "setPageSizeThreshold", threshold, -1)
    try:
        assert "page_size violated" in role.execute("SELECT k FROM app.small", page=threshold + 1)[0]
        with Proxy(guardrail_cluster) as proxy:
            settings = {"cassandra": role.settings["cassandra"] | proxy.cassandra}
            report = run_audit_command(guardrail_cluster, "--table", "app.small", settings=settings)
    finally:
        server.call(GUARDRAILS, "setPageSizeThreshold", -1, -1)
    assert report.get_outcome(LARGE) == "passed"
    assert proxy.find_statements("app.small")
    assert proxy.warnings <= allowed


@pytest.mark.slow
def test_the_grants_in_a_reason_are_minimal_and_sufficient(guardrail_cluster):
    role = Role(guardrail_cluster)

    def get_reason():
        report = run_audit_command(
            guardrail_cluster, "--table", "app.small", "--check", "hot-partition", settings=role.settings
        )
        return report.get_result("hot-partition")["reason"] or ""

    grants = re.findall(r"GRANT [^;]+;", get_reason())
    assert grants
    for grant in grants:
        # These two show the statements, and so the values, of every table.
        assert re.match(r"GRANT SELECT ON TABLE system_views\.(?!queries|system_logs)", grant)
        guardrail_cluster.execute(grant)
    assert "GRANT" not in get_reason()


def assert_no_read_repair(cluster, keyspace, options):
    table, now = f"{keyspace}.t", time.time()
    cluster.execute(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c)) WITH {options}")
    rows = (
        (k, c, 1, int((now - 600 * (rows - c)) * 1e6))
        for k, rows in enumerate((1500, 900))
        for c in range(rows)
    )
    cluster.load(table, "k, c, v", rows, "TIMESTAMP ?")
    cluster.import_rows(
        table, "k, c, v", [(k, c, 2) for k in (0, 1) for c in (0, 2000)], node=cluster.nodes[0]
    )

    def read_side_effect_counts():
        # Whether a second replica responds in time to start a repair is a race, so count retries too.
        metric = f"type=Table,keyspace={keyspace},scope=t,name="
        return [
            [node.count(metric + name) for name in ("WriteLatency", "SpeculativeRetries")]
            + [node.read(STORAGE_PROXY, f"ReadRepair{name}") for name in ("Attempted", "RepairedBlocking")]
            for node in cluster.nodes
        ]

    before, settings = read_side_effect_counts(), {"checks": {LARGE: {"max_rows": 1000}}}
    finding = run_audit_command(cluster, "--table", table, settings=settings).get_finding(LARGE)
    assert run_cli(cluster, "inspect", table, "--token", finding["token"], settings=settings).json["key"] == {
        "k": "0"
    }
    after = read_side_effect_counts()

    point_read = f"SELECT * FROM {table} WHERE k = 0 LIMIT 1"
    cluster.execute(SimpleStatement(point_read, consistency_level=ConsistencyLevel.LOCAL_ONE))
    wait_until(lambda: read_side_effect_counts() != after, 10)
    assert after == before


@pytest.mark.slow
def test_speculative_retry_repairs_nothing(three_node_cluster):
    keyspace = three_node_cluster.create_keyspace("speculating", rf=3)
    assert_no_read_repair(three_node_cluster, keyspace, "speculative_retry = 'ALWAYS'")
    three_node_cluster.execute(f"DROP KEYSPACE {keyspace}")


@pytest.mark.slow
def test_the_read_repair_chance_of_old_servers_repairs_nothing():
    with Cluster("3.11", nodes=2) as cluster:
        keyspace = cluster.create_keyspace("chancy", rf=2)
        assert_no_read_repair(cluster, keyspace, "dclocal_read_repair_chance = 1")
