"""Indexed values that are concentrated in a few partitions, on the simulator."""

import pytest

from tests.lab.product import get_evidence_values
from tests.sim import SimAuditor, SimCluster, SimPartition

LOW_CARDINALITY, HIGH_CARDINALITY = "index-low-cardinality", "index-high-cardinality"
INDEX_CHECKS = frozenset([LOW_CARDINALITY, HIGH_CARDINALITY])


def create_table(cluster, long_keys, rows_per_key, get_value):
    """200,000 rows with 100 values, beside long partitions whose values `get_value(k, c)` gives."""
    table = cluster.table("t").fill(2000, 100)
    table.indexed = True
    for k in long_keys:
        table.put(k, SimPartition(rows_per_key))
    table.get_indexed_values = lambda k, clusterings: [
        get_value(k, c) if k in long_keys else c for c in clusterings
    ]
    return table


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("rows_per_key", "outcome"), [(30_000, "found"), (24_000, "passed")])
def test_one_value_in_four_partitions(seed, rows_per_key, outcome):
    cluster = SimCluster(seed=seed)
    create_table(cluster, range(-4, 0), rows_per_key, lambda k, c: -1)
    assert SimAuditor(cluster).run_audit(checks=INDEX_CHECKS).get_outcome(LOW_CARDINALITY) == outcome


@pytest.mark.parametrize("seed", range(4))
def test_unique_values_in_four_partitions_are_found(seed):
    cluster = SimCluster(seed=seed)
    create_table(cluster, range(-4, 0), 30_000, lambda k, c: 100_000 * k + c)
    assert SimAuditor(cluster).run_audit(checks=INDEX_CHECKS).get_outcome(HIGH_CARDINALITY) == "found"


@pytest.mark.parametrize("share_a_replica", [True, False])
def test_a_value_counts_on_the_nodes_that_hold_its_partitions(share_a_replica):
    cluster = SimCluster(12, 3)
    first_replicas = set(cluster.replicas(-1))
    other_key = next(
        k for k in range(-2, -1000, -1) if bool(first_replicas & set(cluster.replicas(k))) == share_a_replica
    )
    create_table(cluster, (-1, other_key), 60_000, lambda k, c: -1)
    run = SimAuditor(cluster).run_audit(checks=INDEX_CHECKS, full=True)
    assert [get_evidence_values(finding)["rows"] for finding in run.get_findings(LOW_CARDINALITY)] == [
        120_000
    ] * share_a_replica
    assert run.get_outcome(LOW_CARDINALITY) == ("found" if share_a_replica else "passed")


def test_a_sample_of_a_large_table_passes_only_once_its_longest_partition_is_known(monkeypatch):
    monkeypatch.setattr("auditor.checks.indexes.collector.MAX_SAMPLE_ROWS", 30_000)
    cluster = SimCluster()
    create_table(cluster, (), 0, None)
    result = SimAuditor(cluster).run_audit(checks=INDEX_CHECKS).get_result(LOW_CARDINALITY)
    assert (result["outcome"], result["reason_code"]) == ("partial", "index_sample_unbounded")
    assert result["coverage"] < 0.2
    result = SimAuditor(cluster).run_cycles(3)[-1].get_result(LOW_CARDINALITY)
    assert result["outcome"] == "passed" and result["coverage"] < 0.5


def test_a_partition_that_is_not_read_to_its_end_does_not_pass(monkeypatch):
    monkeypatch.setattr("auditor.checks.indexes.collector.MAX_FULL_SCAN_PARTITION_ROWS", 10_000)
    cluster = SimCluster()
    create_table(cluster, (-1,), 150_000, lambda k, c: c % 100 if c < 30_000 else -1)
    result = SimAuditor(cluster).run_audit(checks=INDEX_CHECKS, full=True).get_result(LOW_CARDINALITY)
    assert (result["outcome"], result["reason_code"]) == ("partial", "index_partition_not_read")


def test_an_empty_table_passes_without_a_read():
    cluster = SimCluster()
    cluster.table("t").indexed = True
    run = SimAuditor(cluster).run_audit(checks=INDEX_CHECKS)
    assert (run.get_outcome(LOW_CARDINALITY), run.get_outcome(HIGH_CARDINALITY), cluster.received_reads) == (
        "passed",
        "passed",
        [],
    )
