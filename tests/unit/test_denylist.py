"""Scans around a denylisted partition, on the simulator. tests/live covers the real server's behaviour."""

import pytest

from auditor.client.errors import ErrorKind, ReadError
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.sim.tables import MURMUR3

LARGE = "large-partition"


class Denylist:
    def __init__(self, cluster, *keys):
        self.tokens, self.refusals = set(map(compute_key_token, keys)), 0
        cluster.before_read = self

    def __call__(self, node, read):
        if any(map(read.token_range.contains_token, self.tokens)):
            self.refusals += 1
            raise ReadError(ErrorKind.DENYLISTED)


def compute_key_token(key):
    return MURMUR3.compute_token((key.to_bytes(4),))


def create_two_large_partitions(nodes):
    cluster = SimCluster(nodes, nodes, seed=0)
    return cluster, cluster.table("t").fill(2000).put(0, SimPartition(300_000)).put(1, SimPartition(150_000))


@pytest.mark.parametrize("nodes", [1, 3])
def test_another_large_partition_is_found_and_the_rest_of_the_ring_is_scanned(nodes):
    cluster, _ = create_two_large_partitions(nodes)
    Denylist(cluster, 0, 7, 8)
    report = SimAuditor(cluster).run_audit()
    assert report.get_finding(LARGE)["token"] == str(compute_key_token(1))
    for check in (LARGE, "tombstone-buildup"):
        assert 0.9999 < report.get_result(check)["coverage"] < 1
        assert "denylist" in report.get_result(check)["reason"]
    assert report.get_outcome("tombstone-buildup") == "partial"


def test_a_denylisted_range_is_bisected_once_and_rescanned_when_it_is_allowed(tmp_path):
    cluster, _ = create_two_large_partitions(1)
    denylist, auditor = Denylist(cluster, 0), SimAuditor(cluster, {"state_dir": tmp_path})
    auditor.run_cycle()
    assert denylist.refusals <= 70
    auditor.restart()
    denylist.refusals = 0
    assert all("denylist" in report.get_result(LARGE)["reason"] for report in auditor.run_cycles(4))
    assert denylist.refusals <= 4
    denylist.tokens.clear()
    report = auditor.run_cycle()
    assert {finding["token"] for finding in report.get_findings(LARGE)} == {
        str(compute_key_token(0)),
        str(compute_key_token(1)),
    }
    assert report.get_result(LARGE)["coverage"] == 1


@pytest.mark.parametrize(("denied", "fixed"), [(0, 1), (1, 0)])
def test_denylisting_a_flagged_partition_keeps_its_finding_and_blocks_no_recheck(denied, fixed):
    cluster, table = create_two_large_partitions(1)
    auditor = SimAuditor(cluster)

    def get_flagged_tokens():
        return {
            int(finding["token"])
            for finding in auditor.run_cycles(2)[-1].get_findings(LARGE)
            if finding["token"]
        }

    assert get_flagged_tokens() == {compute_key_token(0), compute_key_token(1)}
    Denylist(cluster, denied)
    table.put(5, SimPartition(2))
    assert get_flagged_tokens() == {compute_key_token(0), compute_key_token(1)}
    table.put(fixed, SimPartition(10))
    assert get_flagged_tokens() == {compute_key_token(denied)}
