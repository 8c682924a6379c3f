"""Results from SSTable partition sizes and large-cell findings on the simulator, and Statistics.db."""

import random
import struct
from contextlib import suppress

import pytest

from auditor.model.tokens import TokenRange
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.sstable.component_file import ReadMeter, SSTableReadError
from auditor.sstable.metadata import read_contents
from auditor.units import HOUR, MB
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.sim.tables import compute_token

LARGE, CELL, COMPACTION_DEBT = "large-partition", "large-cell", "compaction-debt"
AGENT = {"cassandra": {"agent": True}, "checks": {"tombstone-buildup": False, "growing-partition": False}}
NOW = 1_800_000_000


@pytest.mark.parametrize(
    "large_partition",
    [SimPartition(100_001, 1), SimPartition(1500, 100_000)],
    ids=["many-rows", "large-rows"],
)
def test_a_large_partition_on_a_replica_without_an_agent_is_found_within_the_memory_limit(large_partition):
    """Another partition, which every agent lists, is as large as the nodes' `max_partition_size`."""
    cluster = SimCluster(3, 3)
    table = cluster.table("t", small_column=False, files=20).fill(30, 100).put(-1, SimPartition(100, 100_000))
    table.put(0, large_partition).flushed_only_on[0] = agentless_node = cluster.replicas(0)[0]
    agentless_node.has_agent = False
    settings = AGENT | {"checks": AGENT["checks"] | {CELL: False, COMPACTION_DEBT: False}}
    assert SimAuditor(cluster, settings).run_cycle().get_finding(LARGE)["token"] == str(compute_token(0))
    assert cluster.largest_load <= 64 * 2**20


def test_sstable_sizes_are_valid_as_of_the_last_flush_and_later_writes_start_a_full_scan():
    cluster = SimCluster()
    table = cluster.table("t").fill(300, 1000)
    auditor, flushed_at = SimAuditor(cluster, AGENT), cluster.clock.wall()
    auditor.wait(HOUR)
    report = auditor.run_cycle()
    assert (report.get_outcome(LARGE), report.json["cost"]["rows_read"]) == ("passed", 0)
    assert [r.as_of for r in auditor.report.results if r.check == LARGE] == [flushed_at]
    assert "last flush" in report.get_result(LARGE)["reason"]
    table.put(0, SimPartition(100_001), flush=False)
    assert auditor.run_cycle().get_finding(LARGE)["token"] == str(compute_token(0))


@pytest.mark.parametrize("settings", [{}, AGENT], ids=["cql", "agent"])
def test_a_large_cell_finding_survives_a_restart_and_a_down_node_and_closes_when_fixed(settings, tmp_path):
    cluster = SimCluster(2, 1)
    table = (
        cluster.table("t")
        .fill(200)
        .put(0, SimPartition(2, 11 * MB, narrow_row_count=1))
        .put(-1, SimPartition(3, 9 * MB))
    )
    auditor = SimAuditor(cluster, settings | {"state_dir": tmp_path})
    finding = auditor.run_cycle().get_finding(CELL)
    assert (finding["token"], finding["column"]) == (str(compute_token(0)), "v")
    table.put(0, SimPartition(2))
    cluster.replicas(0)[0].up = False
    auditor.restart()
    assert auditor.run_cycles(2)[-1].get_finding(CELL)["id"] == finding["id"]
    cluster.replicas(0)[0].up = True
    assert auditor.run_cycles(3)[-1].get_outcome(CELL) == "passed"


def test_a_partition_is_read_to_ten_times_max_bytes_once_and_its_cells_do_not_pass():
    cluster = SimCluster()
    cluster.table("t").fill(50).put(0, SimPartition(1500, MB))
    first, second = SimAuditor(cluster).run_cycles(2)
    assert first.get_outcome(CELL) == second.get_outcome(CELL) == "partial"
    assert first.json["cost"]["bytes_read"] < 1010 * MB and second.json["cost"]["bytes_read"] < 40 * MB


def test_listed_partitions_are_found_by_range_as_the_list_changes():
    rng, sizes = random.Random(0), SSTablePartitionSizes(0, 1)
    for _ in range(200):
        sizes.merge_sizes({rng.randrange(1000): rng.randrange(2, 100)})
        token_range = TokenRange(*sorted(rng.sample(range(-1, 1000), 2)))
        sizes_in_range = {
            token: size for token, size in sizes.sizes.items() if token_range.contains_token(token)
        }
        assert sizes.get_max_size(token_range) == max(sizes_in_range.values(), default=1)
        subrange, large_tokens = (
            sizes.get_first_subrange(token_range, 50),
            [token for token in sizes_in_range if sizes_in_range[token] > 50],
        )
        assert subrange.width == 1 or not any(map(subrange.contains_token, large_tokens))
        assert subrange.start == token_range.start and (
            subrange.end + 1 >= min(large_tokens) if large_tokens else subrange == token_range
        )


def write_statistics(directory, number, first_write, expires):
    """Writes the Statistics.db of an SSTable with ten partitions of one cell, and returns its path."""
    histogram = struct.pack(">IQQ", 1, 1, 10)
    times = struct.pack(">12xqq4xI16x", first_write * 10**6, (first_write + 10) * 10**6, expires)
    header = struct.pack(">11I", 4, 0, 0, 0, 1, 0, 2, 44, 3, 0, 0)
    (directory / f"oa-{number}-big-Data.db").touch()
    file = directory / f"oa-{number}-big-Statistics.db"
    file.write_bytes(header + 2 * histogram + times + struct.pack(">IIQI", 1, 1, expires, 10))
    return file


def test_only_expired_files_with_later_writes_than_a_live_one_are_blocked(tmp_path):
    write_statistics(tmp_path, 1, 100, NOW - 200)
    write_statistics(tmp_path, 2, 200, 2**32 - 1)
    write_statistics(tmp_path, 3, 300, NOW - 200)
    write_statistics(tmp_path, 4, 400, NOW - 50)
    contents = read_contents([tmp_path], NOW, 100, ReadMeter())
    assert (contents.blocked, contents.blocker, contents.flushed) == (1, "oa-2-big-Data.db", 410)
    assert (contents.files.sstables, contents.files.sizes, contents.files.droppable) == (4, [40], 10)
    # An hour later, SSTable 1 counts as droppable too: compaction has had time to remove it.
    assert read_contents([tmp_path], NOW + HOUR, 100, ReadMeter()).files.droppable == 30


def test_damaged_statistics_are_refused_or_read_and_never_crash(tmp_path):
    rng, file = random.Random(0), write_statistics(tmp_path, 1, 100, NOW)
    valid_bytes = file.read_bytes()
    for end in range(len(valid_bytes)):
        file.write_bytes(valid_bytes[:end])
        with pytest.raises(SSTableReadError):
            read_contents([tmp_path], NOW, 0, ReadMeter())
    for _ in range(500):
        file.write_bytes(bytes(rng.randrange(256) if rng.random() < 0.05 else byte for byte in valid_bytes))
        with suppress(SSTableReadError):
            assert read_contents([tmp_path], NOW, 0, ReadMeter()).files.sstables == 1
