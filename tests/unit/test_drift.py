"""Drift in rows that keep changing, and the order of comparisons, on the simulator."""

import pytest

from auditor.checks.drift import full_comparison, spill_file
from tests.lab.product import get_evidence_values
from tests.sim import SimAuditor, SimCluster, SimPartition

TWIN, VIEW = "twin-drift", "view-drift"


def create_twins(cluster, partition_count=200):
    source, copy = (cluster.table(name).fill(partition_count, 3) for name in ("t", "copy"))
    return source, copy, SimAuditor(cluster, {"twins": [{"source": "app.t", "copy": "app.copy"}]})


def rewrite_periodically(cluster, *tables):
    """Give partition 7 of each table a new write time every 5 seconds."""

    def rewrite(node, read):
        for table in tables:
            table.partitions[7].written = (cluster.clock.wall() // 5 * 5,) * 2

    cluster.before_read = rewrite


@pytest.mark.parametrize(("kind", "rewritten_side"), [("missing", 0), ("orphaned", 1)])
def test_a_row_that_one_table_lacks_is_found_while_the_other_rewrites_it(kind, rewritten_side):
    cluster = SimCluster()
    *tables, auditor = create_twins(cluster)
    rewrite_periodically(cluster, tables[rewritten_side])
    assert auditor.run_audit(full=True).get_outcome(TWIN) == "passed"
    tables[1 - rewritten_side].partitions[7].absent = {1}
    evidence_values = get_evidence_values(auditor.run_audit(full=True).get_finding(TWIN))
    assert evidence_values[kind] == evidence_values["drifted_rows"] == 1


def test_a_missing_row_is_found_although_its_value_differs_at_every_read():
    cluster = SimCluster()
    source, _, auditor = create_twins(cluster)
    source.put(0, SimPartition(1))

    def change_value(node, read):
        source.partitions[0].width += 1

    cluster.before_read = change_value
    assert get_evidence_values(auditor.run_audit(full=True).get_finding(TWIN))["missing"] == 1


def test_rows_that_differ_while_both_tables_change_are_partial():
    cluster = SimCluster()
    source, copy, auditor = create_twins(cluster)
    rewrite_periodically(cluster, source, copy)
    assert auditor.run_audit(full=True).get_outcome(TWIN) == "passed"
    copy.partitions[7].width += 1
    result = auditor.run_audit(full=True).get_result(TWIN)
    assert (result["outcome"], result["reason_code"]) == ("partial", "drift_candidates_unconfirmed")
    assert result["reason"].startswith("3 rows")


def test_a_second_write_that_lags_is_not_drift():
    cluster = SimCluster()
    _, copy, auditor = create_twins(cluster)
    copy.partitions[7].absent, written_at = {1}, cluster.clock.elapsed + 8

    def write_copy(node, read):
        if cluster.clock.elapsed > written_at:
            copy.partitions[7].absent = set()

    cluster.before_read = write_copy
    assert auditor.run_audit(full=True).get_outcome(TWIN) == "passed"


def test_only_unmatched_rows_are_looked_up_in_a_partition_longer_than_the_window(monkeypatch):
    monkeypatch.setattr(full_comparison, "SPLIT_ROWS", 2500)
    for module in spill_file, full_comparison:
        monkeypatch.setattr(module, "WINDOW_ROWS", 10_000)
    cluster = SimCluster()
    source, copy, auditor = create_twins(cluster, 1)
    source.put(0, SimPartition(60_000))
    copy.put(0, SimPartition(60_000, absent={5, 30_000, 59_999}))
    assert (
        get_evidence_values(auditor.run_audit(full=True, checks=frozenset([TWIN])).get_finding(TWIN))[
            "missing"
        ]
        == 3
    )
    assert (
        sum(bool(read.clusterings) for _, read in cluster.received_reads) == 3 * 2 * 2
    )  # rows, tables, reads


def test_a_sample_does_not_pass_a_table_whose_tombstoned_partition_it_skips():
    cluster = SimCluster()
    source, copy = (cluster.table(name).fill(4000) for name in ("t", "copy"))
    settings = {"twins": [{"source": "app.t", "copy": "app.copy"}], "budget": {"spill_limit": 1000}}
    auditor = SimAuditor(cluster, settings)
    assert auditor.run_cycles(3)[-1].get_outcome(TWIN) == "passed"
    source.put(0, SimPartition(50, leading_tombstones=5000))
    copy.put(0, SimPartition(50))
    result = auditor.run_cycles(3)[-1].get_result(TWIN)
    assert (result["outcome"], result["reason_code"]) == ("partial", "drift_sample_skipped_partitions")


def test_empty_views_pass_while_large_ones_use_up_the_time():
    cluster = SimCluster()
    for n in range(60):
        for name, base in (f"t{n:02}", None), (f"v{n:02}", f"t{n:02}"):
            cluster.table(name, base=base).fill(2000 * (n < 6), 50)
    run = SimAuditor(cluster, {"budget": {"time_limit": "3s"}}).run_audit()
    assert {run.get_outcome(VIEW, f"v{n:02}") for n in range(6, 60)} == {"passed"}
    assert run.get_outcome(VIEW, "v05") != "passed"


def test_an_empty_view_of_a_table_with_unflushed_rows_is_found():
    cluster = SimCluster()
    cluster.table("t").put(1, SimPartition(3), flush=False)
    cluster.table("v", base="t")
    assert get_evidence_values(SimAuditor(cluster).run_audit().get_finding(VIEW))["missing"] == 3
