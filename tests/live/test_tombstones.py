import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.traffic import run_traffic

pytestmark = pytest.mark.unthrottled

CHECK = "tombstone-buildup"


def run_tombstone_audit(cluster, keyspace, *arguments, **options):
    return run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, *arguments, **options)


def create_table(cluster, table, clustering="int", options=""):
    cluster.execute(
        f"CREATE TABLE {table} (k int, c {clustering}, a int, b int, PRIMARY KEY (k, c)) {options}"
    )
    cluster.load(table, "k, c, a, b", ((k, "x" if clustering == "text" else 0, 1, 1) for k in range(2, 3000)))


def delete_rows(cluster, table, clusterings, k=1):
    cluster.run_many(f"DELETE FROM {table} WHERE k = ? AND c = ?", ((k, c) for c in clusterings))


def run_confirm_command(cluster, finding):
    """Runs the finding's `confirm`, be it CQL or a search of the server's log."""
    command = finding["confirm"]
    if command.startswith("SELECT"):
        return [row[0] for row in cluster.execute(command)]
    logs = " ".join(str(node.log_file) for node in cluster.nodes)
    return subprocess.check_output(
        command.replace("/var/log/cassandra/system.log", logs), shell=True, text=True
    )


def load_tombstone_queue(cluster, table, tombstone_count=150_000):
    create_table(cluster, table)
    delete_rows(cluster, table, range(tombstone_count))
    cluster.load(table, "k, c, a, b", [(1, tombstone_count, 1, 1)])


def test_a_queue_that_aborts_is_named_and_the_rest_is_still_audited(node, keyspace):
    table = f"{keyspace}.t"
    load_tombstone_queue(node, table)
    node.load(table, "k, c", ((-1, c) for c in range(3000)))
    settings = {"checks": {"large-partition": {"max_rows": 2000}}}
    report = run_audit_command(node, "--keyspace", keyspace, settings=settings)
    queue = report.get_finding(CHECK)
    assert (queue["token"], queue["key"]) == (str(node.get_token(table, k=1)), {"k": "1"})
    assert (queue["severity"], queue["evidence"]["tombstones"]["basis"]) == ("warning", "at-least")
    assert run_confirm_command(node, queue) == [1]
    assert report.get_finding("large-partition")["key"] == {"k": "-1"}

    # The first audit's aborted reads are in the histograms now, and must not count as the application's.
    with run_traffic(node, f"SELECT * FROM {table} WHERE k = ?", range(2, 100), rate=200):
        hidden = run_tombstone_audit(node, keyspace, "--hide-keys").get_finding()
    assert (hidden["severity"], hidden["key"]) == ("warning", None)
    assert "key was ((1)" in run_confirm_command(node, hidden)

    census = run_cli(node, "census", table)
    assert (census.status, census.json["complete"], census.json["rows"]) == (3, False, 2998 + 3000)
    assert census.json["unreadable"] == [queue["token"]]
    inspected = run_cli(node, "inspect", table, "--token", queue["token"]).json
    assert (inspected["key"], len(inspected["findings"])) == ({"k": "1"}, 1)


@pytest.mark.slow
def test_the_daemon_reads_a_queue_once_and_is_critical_only_while_the_application_reads_it(node, keyspace):
    table = f"{keyspace}.t"
    load_tombstone_queue(node, table, 110_000)
    with run_daemon(node, {"include": [keyspace], "checks": {"hot-partition": {"enabled": False}}}) as daemon:
        assert daemon.wait_for_cycles().get_finding(CHECK)["severity"] == "warning"
        aborts = daemon.get_metric("provoked_aborts_total")
        assert 1 <= aborts <= 3  # a count, a page, and the token alone
        with run_traffic(node, f"SELECT * FROM {table} WHERE k = ? LIMIT 1", [1], rate=10):
            wait_until(lambda: daemon.get_metric("findings", check=CHECK, severity="critical"))
        wait_until(lambda: not daemon.get_metric("findings", check=CHECK, severity="critical"))
        assert daemon.get_metric("findings", check=CHECK, severity="warning") == 1
        assert daemon.get_metric("provoked_aborts_total") == aborts


@pytest.mark.parametrize(
    ("clustering", "value", "order"),
    [
        ("timestamp", lambda n: 1_700_000_000_000 + 1000 * n, "ASC"),
        ("text", "{:04x}".format, "ASC"),
        ("bigint", lambda n: -n, "DESC"),
    ],
)
def test_the_key_of_a_partition_with_leading_tombstones_is_recovered(strict, clustering, value, order):
    table = f"app.queue_{clustering}"
    create_table(strict, table, clustering, f"WITH CLUSTERING ORDER BY (c {order})")
    delete_rows(strict, table, map(value, range(8000)))
    strict.load(table, "k, c", ((1, value(n)) for n in range(8000, 8010)))
    finding = run_audit_command(strict, "--table", table, "--check", CHECK).get_finding()
    assert (finding["key"], run_confirm_command(strict, finding)) == ({"k": "1"}, [1])


def test_expired_rows_with_nothing_alive_are_found_by_token(node, keyspace):
    for name, rows in (("few", 5000), ("many", 120_000)):
        node.execute(f"CREATE TABLE {keyspace}.{name} (k int, c int, a int, PRIMARY KEY (k, c))")
        node.load(f"{keyspace}.{name}", "k, c, a", ((1, c, 1) for c in range(rows)), "TTL 1")
    time.sleep(2)
    report = run_audit_command(node, "--keyspace", keyspace)
    for name in ("few", "many"):
        finding = report.get_finding(CHECK, name)
        assert (finding["token"], finding["key"]) == (str(node.get_token(f"{keyspace}.{name}", k=1)), None)
        assert run_confirm_command(node, finding) is not None
    assert get_evidence_values(report.get_finding(CHECK, "few"))["tombstones"] == 5000
    assert report.get_outcome("large-partition", "many") == "partial"


def test_bound_nulls_are_found_and_omitted_columns_are_not(node, keyspace):
    for name in ("bound", "omitted", "spread", "few"):
        create_table(node, f"{keyspace}.{name}")
    node.load(f"{keyspace}.bound", "k, c, a, b", ((1, c, None, None) for c in range(2000)))
    node.load(f"{keyspace}.omitted", "k, c", ((1, c) for c in range(2000)))
    node.load(f"{keyspace}.spread", "k, c, a, b", ((k, 0, 1, None) for k in range(50_000)))
    delete_rows(node, f"{keyspace}.few", range(1000))
    before = node.nodes[0].log_file.read_text().count(f"{keyspace}.spread WHERE")
    report = run_tombstone_audit(node, keyspace)
    finding = report.get_finding()
    assert (
        finding["table"],
        get_evidence_values(finding)["tombstones"],
        run_confirm_command(node, finding),
    ) == ("bound", 4000, [1])
    assert "binds nulls" in finding["summary"]
    assert [report.get_outcome(CHECK, name) for name in ("omitted", "spread", "few")] == ["passed"] * 3
    assert node.nodes[0].log_file.read_text().count(f"{keyspace}.spread WHERE") - before <= 6


def test_nulls_that_a_later_upsert_does_not_cover_are_found(node, keyspace):
    for name, value in ("nulls", None), ("values", "x"):
        table = f"{keyspace}.{name}"
        node.execute(
            f"CREATE TABLE {table} (k int, c int, n int, a text, b text, d text, PRIMARY KEY (k, c))"
        )
        node.load(table, "k, c, n, a, b, d", ((1, c, 1, value, value, value) for c in range(4000)))
        node.load(table, "k, c, n", ((1, c, 2) for c in range(4000)))
    report = run_tombstone_audit(node, keyspace)
    assert (report.get_finding()["table"], report.get_outcome(CHECK, "values")) == ("nulls", "passed")
    assert "binds nulls" in report.get_finding()["summary"]


def run_audit_with_each_source(node, keyspace):
    node.flush(keyspace)
    node.refresh_estimates()
    with run_node_agent(node.nodes[0]):
        return [
            run_tombstone_audit(node, keyspace, settings=settings)
            for settings in (None, {"cassandra": {"agent": True}})
        ]


def test_deleted_partitions_are_found_with_the_agent_and_do_not_pass_without(node, keyspace):
    for name in ("mostly", "few"):
        node.execute(f"CREATE TABLE {keyspace}.{name} (k int PRIMARY KEY, v int)")
        node.load(f"{keyspace}.{name}", "k, v", ((k, 1) for k in range(12_000)))
    node.run_many(f"DELETE FROM {keyspace}.mostly WHERE k = ?", zip(range(10_000)))
    node.run_many(f"DELETE FROM {keyspace}.few WHERE k = ?", zip(range(3000)))
    over_cql, with_agent = run_audit_with_each_source(node, keyspace)
    assert over_cql.get_result(CHECK, "mostly")["reason_code"] == "deleted_partitions_unverified"
    assert get_evidence_values(with_agent.get_finding(CHECK, "mostly")) == {
        "tombstones": 10_000,
        "live_partitions": 2000,
    }
    assert over_cql.get_outcome(CHECK, "few") == with_agent.get_outcome(CHECK, "few") == "passed"


def test_purgeable_tombstones_are_found_with_the_agent_and_do_not_pass_without(node, keyspace):
    options = "WITH gc_grace_seconds = 0 AND compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
    for name, count in ("many", 40_000), ("few", 900):
        create_table(node, f"{keyspace}.{name}", options=options)
        delete_rows(node, f"{keyspace}.{name}", range(count))
    time.sleep(61 - time.time() % 60)  # Statistics.db rounds deletion times up to a minute
    over_cql, with_agent = run_audit_with_each_source(node, keyspace)
    assert over_cql.get_result(CHECK, "many")["reason_code"] == "purgeable_not_counted"
    finding = with_agent.get_finding()
    assert (finding["token"], get_evidence_values(finding)) == (
        str(node.get_token(f"{keyspace}.many", k=1)),
        {"tombstones": 40_000},
    )
    assert with_agent.get_outcome(CHECK, "few") == "passed"


def test_a_partition_over_the_threshold_among_scattered_tombstones_is_found(node, keyspace):
    create_table(node, f"{keyspace}.t")
    node.load(f"{keyspace}.t", "k, c, a, b", ((k, 0, 1, None) for k in range(2, 30_000)))
    node.load(f"{keyspace}.t", "k, c, a, b", ((1, c, 1, None) for c in range(1500)))
    assert run_tombstone_audit(node, keyspace).get_finding()["key"] == {"k": "1"}


@pytest.mark.slow
def test_tombstones_spread_over_two_pages_of_a_large_table_are_found(node, keyspace):
    table = f"{keyspace}.t"
    create_table(node, table)
    node.load(table, "k, c, a, b", ((n // 100, n % 100, 1, 1) for n in range(200, 700_000)))
    clean = run_audit_command(node, "--table", table, "--full")
    assert clean.get_outcome(CHECK) == clean.get_outcome("large-partition") == "passed"
    tombstone_keys = range(-8, 0)  # whichever way the server's pages fall, most will split one of these
    node.load(
        table,
        "k, c, a, b",
        ((k, c, None if c % 4 == 0 else 1, 1) for k in tombstone_keys for c in range(4400)),
    )
    assert sorted(
        int(f["key"]["k"]) for f in run_audit_command(node, "--table", table, "--full").get_findings(CHECK)
    ) == list(tombstone_keys)


def check_every_kind_of_delete(cluster, keyspace, settings=None):
    """What docs/checks/tombstone-buildup.md says each kind shows."""
    rows = [(1, c, 1, 1) for c in range(1500)]
    for kind in ("cells", "rows", "ranges", "partitions", "expiry", "entries"):
        create_table(cluster, f"{keyspace}.{kind}_t")
    for kind in ("cells", "rows", "ranges"):
        cluster.load(f"{keyspace}.{kind}_t", "k, c, a, b", rows)
    cluster.load(f"{keyspace}.expiry_t", "k, c, a", (row[:3] for row in rows), "TTL 1")
    cluster.load(f"{keyspace}.partitions_t", "k, c", ((k, 0) for k in range(3000, 50_000)))
    cluster.execute(f"ALTER TABLE {keyspace}.entries_t ADD s set<int>")
    cluster.execute(f"UPDATE {keyspace}.entries_t SET a = 1, b = 1, s = s + {{-1}} WHERE k = 1 AND c = 0")
    cluster.run_many(
        f"UPDATE {keyspace}.entries_t SET s = s - ? WHERE k = ? AND c = 0", (({n}, 1) for n in range(1500))
    )
    cluster.run_many(f"DELETE a FROM {keyspace}.cells_t WHERE k = ? AND c = ?", (row[:2] for row in rows))
    delete_rows(cluster, f"{keyspace}.rows_t", range(1499))
    cluster.run_many(
        f"DELETE FROM {keyspace}.ranges_t WHERE k = ? AND c >= ? AND c < ?",
        ((1, c, c + 1) for c in range(0, 1500, 2)),
    )
    cluster.run_many(f"DELETE FROM {keyspace}.partitions_t WHERE k = ?", ((k,) for k in range(3000, 50_000)))
    time.sleep(2)
    cluster.flush(keyspace)
    cluster.refresh_estimates()
    findings = {
        finding["table"].removesuffix("_t"): finding
        for finding in run_tombstone_audit(cluster, keyspace, settings=settings).get_findings()
    }
    with_jolokia = {"cassandra": {"jolokia": {}}}
    deleted_range_finding = run_audit_command(
        cluster, "--table", f"{keyspace}.partitions_t", "--check", CHECK, settings=with_jolokia
    ).get_finding()
    findings.pop("partitions", None)
    assert {kind: get_evidence_values(finding)["tombstones"] for kind, finding in findings.items()} == {
        "cells": 1500, "rows": 1499, "ranges": 1500, "expiry": 1500, "entries": 1500,
    }  # fmt: skip
    assert ("queue" in findings["rows"]["summary"], "collection" in findings["entries"]["summary"]) == (
        True,
        True,
    )
    assert (
        deleted_range_finding["token"],
        len(deleted_range_finding["token_range"]),
        len(run_confirm_command(cluster, deleted_range_finding)),
    ) == (None, 2, 10)
    assert get_evidence_values(deleted_range_finding)["tombstones"] == pytest.approx(47_000, rel=0.15)


def test_every_kind_of_delete_shows(node, keyspace):
    check_every_kind_of_delete(node, keyspace)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "4.0", "4.1"])
def test_every_kind_of_delete_shows_on_older_versions(version):
    # Without its histograms, a table with collections is not read.
    settings = {"cassandra": {"jolokia": {}}} if version == "3.11" else None
    with Cluster(version, jolokia=True) as cluster:
        check_every_kind_of_delete(cluster, cluster.create_keyspace("app"), settings)


def test_keys_rewritten_in_several_sstables_are_not_taken_for_deleted_ones(node, keyspace):
    create_table(
        node,
        f"{keyspace}.t",
        options="WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}",
    )
    for _ in range(4):
        node.load(f"{keyspace}.t", "k, c", ((k, 0) for k in range(3000)))
        node.flush(keyspace)
    over_cql, with_agent = run_audit_with_each_source(node, keyspace)
    assert over_cql.get_result(CHECK)["reason_code"] == "deleted_partitions_unverified"
    with_jolokia = run_tombstone_audit(node, keyspace, settings={"cassandra": {"jolokia": {}}})
    assert with_agent.get_outcome(CHECK) == with_jolokia.get_outcome(CHECK) == "passed"


def test_the_finding_closes_when_the_tombstones_are_gone(node, keyspace):
    load_tombstone_queue(node, f"{keyspace}.t", 2000)
    with run_daemon(node, {"include": [keyspace], "checks": {CHECK: {"recheck_after": "1s"}}}) as daemon:
        daemon.wait_for_cycles(2).get_finding(CHECK)
        node.execute(f"DELETE FROM {keyspace}.t WHERE k = 1")
        wait_until(lambda: not daemon.get_metric("findings", check=CHECK))


def test_throttled_audits_limit_the_warnings_that_they_cause(node, keyspace):
    create_table(node, f"{keyspace}.t")
    for k in range(30):
        delete_rows(node, f"{keyspace}.t", range(1, 1200), k)
    report = run_tombstone_audit(node, keyspace, settings={"budget": {"intensity": 0.9, "max_warnings": 10}})
    # Requests that were already admitted may add to the ten. Bisecting to all 30 takes over 60.
    assert node.nodes[0].log_file.read_text().count(f"FROM {keyspace}.t WHERE") <= 14
    assert "max_warnings" in report.get_result(CHECK)["reason"]
    assert len(run_tombstone_audit(node, keyspace, "--intensity", 1).get_findings()) == 30


@contextmanager
def simulate_snitch_rerouting(cluster, slow_node):
    """Has every node's snitch send reads away from one node, as it does when that node is slow."""
    snitch = "org.apache.cassandra.db:type=DynamicEndpointSnitch"
    slow_node.write(snitch, "Severity", 100.0)
    try:
        time.sleep(3)
        yield
    finally:
        slow_node.write(snitch, "Severity", 0.0)


@pytest.mark.slow
def test_tombstones_do_not_pass_when_the_snitch_reroutes_reads():
    with Cluster(nodes=3) as cluster:
        keyspace = cluster.create_keyspace("shunned", rf=2)
        load_tombstone_queue(cluster, "shunned.t", 3000)
        for slow_node in cluster.nodes:
            with simulate_snitch_rerouting(cluster, slow_node):
                report = run_tombstone_audit(cluster, keyspace)
            assert report.get_outcome(CHECK) != "passed"


@pytest.fixture(scope="module")
def strict():
    settings = {
        "tombstone_warn_threshold": 2000,
        "tombstone_failure_threshold": 5000,
        "partition_size_warn_threshold": "100KiB",
    }
    with Cluster(settings=settings, log_table=True) as cluster:
        cluster.create_keyspace("app")
        yield cluster


def test_tombstones_that_a_higher_server_threshold_hides_do_not_pass(strict):
    for name, count in ("few", 700), ("hidden", 1500), ("over", 2500):
        load_tombstone_queue(strict, f"app.{name}", count)
    tables = [argument for name in ("few", "hidden", "over") for argument in ("--table", f"app.{name}")]
    report = run_audit_command(strict, *tables, "--check", CHECK)
    assert (report.get_finding()["table"], report.get_finding()["evidence"]["tombstones"]["limit"]) == (
        "over",
        1000,
    )
    assert report.get_outcome(CHECK, "few") == "passed"
    assert report.get_result(CHECK, "hidden")["reason_code"] == "warn_threshold_too_high"


@pytest.mark.slow
def test_candidates_from_the_server_log_and_repair_statistics_are_read_first(strict):
    """bytes_per_day covers about one partition, so only a candidate from the server can find it."""
    for name in ("logged", "guarded", "repaired"):
        create_table(strict, f"app.{name}")
        strict.load(f"app.{name}", "k, c", ((k, 0) for k in range(3000, 100_000)))
    delete_rows(strict, "app.logged", range(3000))
    strict.execute("SELECT * FROM app.logged WHERE k = 1")
    delete_rows(strict, "app.repaired", range(3000))
    # A node saves these only hourly, so the row is written as it would write it.
    strict.execute(
        "INSERT INTO system.top_partitions (keyspace_name, table_name, top_type, top) VALUES ('app', 'repaired', 'TOMBSTONES', [('1', 3000)])"
    )
    strict.load("app.guarded", "k, c, a, b", ((1, c, 1, 1) for c in range(6000)))
    strict.flush("app")
    wait_until(
        lambda: any(
            "app.guarded:1" in row.message
            for row in strict.execute("SELECT message FROM system_views.system_logs")
        )
    )
    settings = {"budget": {"intensity": 0.9}, "checks": {"large-partition": {"max_rows": 5000}}}
    for name, check, quota in (
        ("logged", CHECK, "80kB"),
        ("repaired", CHECK, "80kB"),
        ("guarded", "large-partition", "630kB"),
    ):
        settings["budget"]["bytes_per_day"] = quota
        report = run_audit_command(strict, "--table", f"app.{name}", "--check", check, settings=settings)
        assert report.get_finding()["token"] == str(strict.get_token(f"app.{name}", k=1))
        assert report.json["cost"]["rows_read"] < 12_000
