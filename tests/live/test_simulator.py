"""The simulator against a real node: the same tables give the same replies, metrics and reports."""

import asyncio
import time
from contextlib import closing, contextmanager

import pytest

from auditor.client import cql_client
from auditor.client.requests import RangeRead
from auditor.client.schema_reader import read_schema
from auditor.runtime.settings import Settings
from auditor.sources.virtual_tables import read_node_limits, read_stats
from auditor.units import MIB
from tests.lab.product import build_cluster_settings, get_evidence_values, run_audit_command
from tests.sim import SimAuditor, SimCluster, SimPartition

CHECKS = "large-partition", "tombstone-buildup", "large-cell"
SETTINGS = {
    "checks": {"large-partition": {"max_rows": 3000, "max_bytes": "5MB"}, "large-cell": {"max_bytes": "1MB"}}
}
PARTITIONS = {
    "long": SimPartition(3001),
    "at_the_limit": SimPartition(3000),
    "wide_rows": SimPartition(60, 100_000),
    "large_cell": SimPartition(2, 1_500_000, narrow_row_count=1),
    "queue": SimPartition(20, leading_tombstones=1500),
    "short_queue": SimPartition(20, leading_tombstones=1000),
    "long_queue": SimPartition(4000, leading_tombstones=1500),
    "null_cells": SimPartition(2400, nulls=0.5),
}


def summarize_report(report):
    results = {(r["check"], r["table"]): (r["outcome"], r["coverage"]) for r in report.json["results"]}
    findings = {}
    for finding in report.get_findings():
        counts = {name: get_evidence_values(finding).get(name) for name in ("rows", "tombstones")}
        if finding["table"] == "null_cells":  # a lower bound, which depends on where a page ended
            counts["tombstones"] = 1000 < counts["tombstones"] <= 1200
        findings[finding["check"], finding["table"], finding["token"]] = finding["severity"], counts
    return results, findings


def copy_tables(simulated, node, keyspace):
    """Write the simulator's tables to the node, and flush them."""
    tables = {f"{keyspace}.{name}": table for name, table in simulated.tables.items()}
    node.execute_ddl(
        *(
            f"CREATE TABLE {name} (k int, c int, n int, v blob, PRIMARY KEY (k, c)) "
            f"WITH gc_grace_seconds = {table.options['gc_grace_seconds']}"
            for name, table in tables.items()
        )
    )
    for name, table in tables.items():
        partitions = table.partitions.items()
        rows = [(k, c, partition) for k, partition in partitions for c in range(partition.count)]
        # A null that is older than the row's last INSERT is counted only by a read that selects its column.
        node.load(
            name,
            "k, c, v",
            (
                (k, c, None if partition.is_null(c) else bytes(partition.get_value_size(c)))
                for k, c, partition in rows
            ),
        )
        node.load(name, "k, c, n", ((k, c, 1) for k, c, _ in rows))
        deleted_rows = (
            (k, -c - 1)
            for k, partition in partitions
            for c in range(partition.leading_tombstones + partition.purgeable)
        )
        node.run_many(f"DELETE FROM {name} WHERE k = ? AND c = ?", deleted_rows)
        node.run_many(f"DELETE FROM {name} WHERE k = ?", ((-k - 1,) for k in range(table.deleted.count)))
    node.flush(keyspace)


@contextmanager
def connect_client(node):
    with closing(cql_client.connect(Settings(**build_cluster_settings(node)).cassandra, None)) as connection:
        yield connection


def test_the_simulator_gives_the_same_report(node, keyspace):
    simulated = SimCluster()
    for name, rows in PARTITIONS.items():
        simulated.table(name).fill(200).put(0, rows)
    copy_tables(simulated, node, keyspace)
    options = (word for check in CHECKS for word in ("--check", check))
    report = run_audit_command(node, "--keyspace", keyspace, *options, settings=SETTINGS)
    assert summarize_report(report) == summarize_report(
        SimAuditor(simulated, SETTINGS).run_audit(checks=CHECKS)
    )
    assert len(report.get_findings()) == 7


def test_the_simulator_counts_the_same_tombstones_and_partition_sizes(node, keyspace):
    simulated = SimCluster()
    simulated.table("null_cells").put(0, SimPartition(2400, nulls=0.5))
    simulated.table("deleted_rows").put(0, SimPartition(5, leading_tombstones=1500))
    simulated.table("purgeable", gc_grace_seconds=0).put(0, SimPartition(5, purgeable=1500))
    simulated.table("deleted_partitions").put(0, SimPartition(5)).set_deleted_partitions(1500)
    simulated.table("wide_rows").put(0, SimPartition(60, 100_000))
    copy_tables(simulated, node, keyspace)
    time.sleep(1.1)  # a tombstone is purgeable from the second after its deletion

    def observe_tables(connection, keyspace, send_read):
        (replica,), observations = connection.ring.nodes, {}
        schema, stats = read_schema(connection, [replica], False), read_stats(connection, replica).tables
        for name in simulated.tables:
            table = schema.tables[keyspace, name]
            observations[name, "max_partition_size"] = stats[keyspace, name].max_partition_size
            for selection in ("kc", "kn", "kv", "kcnv"):
                read = RangeRead(
                    table,
                    connection.ring.partitioner.full_range,
                    tuple(map(table.find_column, selection)),
                    len,
                )
                reply = send_read(replica, read)
                observations[name, selection] = reply.row_count, reply.warning and reply.warning.count
        return observations

    with connect_client(node) as connection:
        expected = observe_tables(connection, keyspace, connection.send)
    assert (
        observe_tables(simulated, "app", lambda *request: asyncio.run(simulated.read(*request))) == expected
    )
    assert (expected["null_cells", "kn"], expected["null_cells", "kv"]) == ((2400, None), (2400, 1200))


def test_the_simulator_shows_its_limits_in_the_same_settings(node):
    with connect_client(node) as connection:
        limits = read_node_limits(connection, connection.ring.nodes[0])
    simulated = SimCluster(heap_bytes=limits.heap_bytes)
    assert limits.max_mutation_bytes == 16 * MIB
    assert read_node_limits(simulated, simulated.ring.nodes[0]) == pytest.approx(limits, rel=0.01)
