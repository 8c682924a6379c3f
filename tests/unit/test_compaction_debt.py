"""The outcomes of `compaction-debt` with each data source, on the simulator."""

from dataclasses import replace

import pytest

from auditor.sstable.metadata import SSTableStats
from tests.sim import SimAuditor, SimCluster
from tests.sim.tables import build_histogram

COMPACTION_DEBT = "compaction-debt"
AGENT = {"cassandra": {"agent": True}}


def get_result(run, table="t"):
    result = run.get_result(COMPACTION_DEBT, table)
    return result["outcome"], result["reason_code"]


def test_over_cql_alone_only_a_table_without_sstables_passes():
    cluster = SimCluster()
    cluster.table("t").fill(100)
    cluster.table("empty")
    run = SimAuditor(cluster).run_audit()
    assert get_result(run) == ("partial", "compaction_source_required")
    assert (
        run.get_outcome(COMPACTION_DEBT, "empty")
        == SimAuditor(cluster, AGENT).run_audit().get_outcome(COMPACTION_DEBT, "t")
        == "passed"
    )


def test_an_agent_that_is_down_is_not_reported_as_unconfigured():
    cluster = SimCluster()
    cluster.table("t").fill(100)
    next(iter(cluster.nodes.values())).has_agent = False
    assert get_result(SimAuditor(cluster, AGENT).run_audit()) == ("partial", "agent_unreachable")


def test_a_finding_from_size_estimates_closes_once_every_replica_shows_the_fix():
    cluster = SimCluster(3, 3)
    table = cluster.table("t", files=20).fill(3000, 20)
    auditor = SimAuditor(cluster)
    assert len(auditor.run_cycle().get_finding(COMPACTION_DEBT)["replicas"]) == 3
    table.files, stopped_node = 1, next(iter(cluster.nodes.values()))
    stopped_node.up = False
    assert auditor.run_cycles(2)[-1].get_findings(COMPACTION_DEBT)
    stopped_node.up = True
    assert get_result(auditor.run_cycles(2)[-1]) == ("partial", "compaction_source_required")


@pytest.mark.parametrize(("sstable_count", "outcome"), [(10, "passed"), (14, "found")])
def test_keys_are_sampled_once_where_no_partition_scan_counts_them(sstable_count, outcome):
    cluster = SimCluster(3, 2)
    cluster.table("t", files=sstable_count).fill(10_000, 20)
    partition_checks = "large-partition", "large-cell", "tombstone-buildup", "growing-partition"
    auditor = SimAuditor(cluster, AGENT | {"checks": dict.fromkeys(partition_checks, False)})
    first, second = auditor.run_cycles(2)
    assert first.get_outcome(COMPACTION_DEBT) == second.get_outcome(COMPACTION_DEBT) == outcome
    assert first.json["cost"]["rows_read"] < 50_000 and second.json["cost"]["rows_read"] == 0


def test_deleted_partitions_are_not_reported_as_partitions_in_many_sstables():
    cluster = SimCluster()
    cluster.table("t").fill(1000).set_deleted_partitions(50_000)
    assert SimAuditor(cluster).run_audit().get_outcome(COMPACTION_DEBT) == "partial"


def test_partitions_written_since_the_last_scan_are_not_compaction_backlog():
    cluster = SimCluster()
    table, auditor = cluster.table("t").fill(1000, 20), SimAuditor(cluster)
    auditor.run_cycle()
    table.fill(20_000, 20)
    budget = auditor.settings.budget.model_copy(update={"intensity": 0})
    auditor.session.settings = auditor.settings.model_copy(update={"budget": budget})
    assert auditor.run_cycle().get_outcome(COMPACTION_DEBT) == "partial"


@pytest.mark.parametrize(
    ("sstable_count", "expected"),
    [(10, ("passed", None)), (20, ("partial", "compaction_window_count_unknown"))],
)
def test_time_windows_without_a_default_ttl_pass_only_within_max_sstables(sstable_count, expected):
    cluster = SimCluster()
    windows = {"class": "org.apache.cassandra.db.compaction.TimeWindowCompactionStrategy"}
    cluster.table("t", files=sstable_count, compaction=windows).fill(300, 20)
    assert get_result(SimAuditor(cluster, AGENT).run_audit()) == expected


@pytest.mark.parametrize(
    ("max_partition_bytes", "expected"),
    [(100, ("passed", None)), (100_000, ("partial", "compaction_index_tombstones_inconclusive"))],
)
def test_a_low_mean_does_not_rule_out_tombstones_under_one_index_value(max_partition_bytes, expected):
    cluster = SimCluster()
    cluster.table("t").fill(100).indexed = True
    sizes = build_histogram([(100, 10_000), (max_partition_bytes, 1)])
    read_contents = cluster.read_contents
    cluster.read_contents = lambda *arguments: replace(
        read_contents(*arguments), indexes={"by_n": SSTableStats(1, sizes, [10_001], 5000)}
    )
    assert get_result(SimAuditor(cluster, AGENT).run_audit()) == expected
