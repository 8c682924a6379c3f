"""Large partitions identified from the SSTable partition indexes, through the agent or from Cassandra 6.0."""

import os
import re
from contextlib import contextmanager

import pytest

from auditor.checks.partitions.state import PartitionState
from auditor.state import StateStore
from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_cli
from tests.lab.traffic import run_traffic

CHECK = "large-partition"
LOW_THRESHOLDS = {"checks": {CHECK: {"max_rows": 10_000, "max_bytes": "10MB"}}}
AGENT = LOW_THRESHOLDS | {"cassandra": {"agent": True}}
UNCOMPACTED = "WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
NARROW_ROWS_KEY, WIDE_ROWS_KEY, TOMBSTONES_KEY, BELOW_THRESHOLD_KEY = -1, -2, -3, -4


@contextmanager
def with_agent(node):
    with run_node_agent(node.nodes[0]):
        yield node, AGENT


@pytest.fixture(params=["agent", pytest.param("6.0", marks=pytest.mark.slow)])
def source(request):
    if request.param == "agent":
        with with_agent(request.getfixturevalue("node")) as (cluster, settings):
            yield cluster, settings
    else:
        with Cluster("6.0") as cluster:
            yield cluster, LOW_THRESHOLDS


def get_findings_by_key(report):
    return {int(finding["key"]["k"]): finding for finding in report.get_findings(CHECK, "t")}


@pytest.mark.unthrottled
def test_large_partitions_are_reported_with_their_size_and_deleted_data_is_distinguished(source):
    cluster, settings = source
    keyspace = cluster.create_keyspace("indexed")
    for name in ("t", "healthy"):
        cluster.execute(
            f"CREATE TABLE indexed.{name} (k int, c int, v blob, PRIMARY KEY (k, c)) {UNCOMPACTED}"
        )
        cluster.load(f"indexed.{name}", "k, c, v", ((k, 0, b"x") for k in range(3000)))
        cluster.load(f"indexed.{name}", "k, c, v", ((BELOW_THRESHOLD_KEY, c, b"x") for c in range(10_000)))
    cluster.load("indexed.t", "k, c, v", ((NARROW_ROWS_KEY, c, b"x") for c in range(10_001)))
    cluster.load("indexed.t", "k, c, v", ((TOMBSTONES_KEY, c, bytes(100_000)) for c in range(150)))
    for sstable_index in range(3):
        cluster.load(
            "indexed.t",
            "k, c, v",
            ((WIDE_ROWS_KEY, 40 * sstable_index + c, bytes(100_000)) for c in range(40)),
        )
        cluster.flush(keyspace)
    cluster.execute(f"DELETE FROM indexed.t WHERE k = {TOMBSTONES_KEY} AND c >= 2")

    report = run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, settings=settings)
    findings = get_findings_by_key(report)
    assert {k: f["severity"] for k, f in findings.items()} == {
        NARROW_ROWS_KEY: "warning",
        WIDE_ROWS_KEY: "warning",
        TOMBSTONES_KEY: "info",
    }
    assert findings[WIDE_ROWS_KEY]["evidence"]["bytes"]["basis"] == "measured"
    assert get_evidence_values(findings[WIDE_ROWS_KEY])["bytes"] == pytest.approx(12e6, rel=0.001)
    assert get_evidence_values(findings[NARROW_ROWS_KEY])["rows"] == 10_001
    assert report.get_outcome(CHECK, "healthy") == "passed"

    for command in re.findall(r"`nodetool (.*?)`", findings[TOMBSTONES_KEY]["remedy"]):
        cluster.nodes[0].run_nodetool(*command.split())
    assert get_findings_by_key(
        run_audit_command(cluster, "--table", "indexed.t", "--check", CHECK, settings=settings)
    ).keys() == {
        NARROW_ROWS_KEY,
        WIDE_ROWS_KEY,
    }
    cluster.execute("DROP KEYSPACE indexed")


def test_a_collection_too_large_to_read_is_named_and_the_rest_is_audited(node, keyspace):
    table = f"{keyspace}.t"
    node.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v map<int, blob>)")
    node.load(table, "k, v", ((k, {1: b"x"}) for k in range(500)))
    node.run_many(f"UPDATE {table} SET v = v + ? WHERE k = -1", (({n: bytes(10**6)},) for n in range(70)))
    node.flush(keyspace)
    with with_agent(node) as (_, settings):
        report = run_audit_command(
            node, "--table", table, settings=settings | {"budget": {"max_row_bytes": "64MB"}}
        )
        assert run_cli(node, "doctor", settings=settings).json["nodes"][0]["sources"]["agent"] == "ok"
    assert report.get_finding(CHECK)["token"] == str(node.get_token(table, k=-1))
    assert report.json["cost"]["rows_read"] >= 500 and report.json["cost"]["bytes_read"] < 10**6
    assert report.get_result("tombstone-buildup")["coverage"] > 0.99


@pytest.mark.slow
def test_a_large_partition_in_the_memtable_of_a_large_table_does_not_pass(source):
    cluster, settings = source
    if settings is AGENT:  # which alone cannot see a memtable
        settings = LOW_THRESHOLDS | {"cassandra": {"agent": True, "jolokia": {}}}
    keyspace = cluster.create_keyspace("unflushed")
    cluster.execute("CREATE TABLE unflushed.t (k int, c int, v blob, PRIMARY KEY (k, c))")
    cluster.load("unflushed.t", "k, c, v", ((k, 0, os.urandom(2000)) for k in range(2000)))
    cluster.flush(keyspace)
    arguments = "--keyspace", keyspace, "--check", CHECK
    healthy = run_audit_command(cluster, *arguments, settings=settings)
    assert (healthy.get_outcome(CHECK), healthy.json["cost"]["rows_read"] < 100) == ("passed", True)
    cluster.load("unflushed.t", "k, c, v", ((NARROW_ROWS_KEY, c, b"x") for c in range(10_001)))
    assert get_findings_by_key(run_audit_command(cluster, *arguments, settings=settings)).keys() == {
        NARROW_ROWS_KEY
    }
    cluster.execute("DROP KEYSPACE unflushed")


def test_without_its_agent_a_node_is_searched_over_cql(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c", ((NARROW_ROWS_KEY, c) for c in range(10_001)))
    report = run_audit_command(node, "--keyspace", keyspace, "--check", CHECK, settings=AGENT)
    assert get_findings_by_key(report).keys() == {NARROW_ROWS_KEY} and "agent_unusable" in report.stderr


@pytest.mark.slow
def test_a_key_with_a_small_share_of_the_writes_is_measured(node, keyspace, tmp_path):
    table = f"{keyspace}.t"
    node.execute(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c))")
    node.load(table, "k, c, v", ((NARROW_ROWS_KEY, c, 1) for c in range(10_001)))
    insert = f"INSERT INTO {table} (k, c, v) VALUES (?, 0, 1)"
    settings = LOW_THRESHOLDS | {"cassandra": {"jolokia": {}}, "state_dir": tmp_path}
    with run_traffic(node, insert, range(20_000), hot_key=NARROW_ROWS_KEY, hot_share=0.05, rate=2000):
        report = run_audit_command(node, "--table", table, settings=settings)
    (table_state,) = StateStore(tmp_path).load().tables.values()
    assert get_findings_by_key(report).keys() == {NARROW_ROWS_KEY}
    assert node.get_token(table, k=NARROW_ROWS_KEY) in table_state[PartitionState].probed_tokens
