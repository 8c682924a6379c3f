"""Tables that are being written, on the simulator: many growing partitions, and data that is only in a memtable."""

import gc
import sys

import pytest

from auditor.units import DAY, HOUR, MB
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.sim.oracle import CELL, GROWING, LARGE
from tests.sim.tables import compute_token

SOURCES = pytest.mark.parametrize("settings", [{}, {"cassandra": {"agent": True}}], ids=["cql", "agent"])
MEMTABLE_FAULTS = pytest.mark.parametrize(
    ("check", "rows"),
    [(CELL, SimPartition(1, 12 * MB)), (LARGE, SimPartition(1600, 100_000))],
    ids=["cell", "partition"],
)
GROWING_KEY = 0


def measure_full_audit(partition_count, state_directory):
    """Return the peak of live Python objects, and the state file's bytes.

    Every partition is over 5% of max_rows and still written. Only GROWING_KEY reaches it within the horizon.
    """
    cluster = SimCluster()
    now = cluster.clock.wall()
    table = cluster.table("t").fill(partition_count, 5001, written=(now - 10 * DAY, now))
    table.put(GROWING_KEY, SimPartition(50_000, written=(now - 10 * DAY, now)))
    settings = {"budget": {"intensity": 1}}
    auditor, block_counts = SimAuditor(cluster, settings | {"state_dir": state_directory}), []

    def count_blocks(*_):
        cluster.received_reads.clear()
        block_counts.append(sys.getallocatedblocks())

    cluster.before_read = count_blocks
    gc.collect()
    initial_block_count = sys.getallocatedblocks()
    report = auditor.run_audit(full=True, time_limit=HOUR, checks=(LARGE, GROWING))
    assert report.get_outcome(LARGE) == "passed"
    assert report.get_finding(GROWING)["token"] == str(compute_token(GROWING_KEY))
    auditor.session.store.release_lock()
    return max(block_counts) - initial_block_count, sum(
        file.stat().st_size for file in state_directory.iterdir()
    )


@pytest.mark.slow
def test_memory_and_state_do_not_grow_with_the_number_of_active_partitions(tmp_path):
    block_count, state_bytes = measure_full_audit(150, tmp_path / "few")
    later_block_count, later_state_bytes = measure_full_audit(450, tmp_path / "many")
    assert later_block_count < 1.5 * block_count
    assert later_state_bytes < 1.2 * state_bytes


def create_flushed_table(cluster):
    """Create a table too large on disk for the memtable to be assumed to hold all of it."""
    return cluster.table("t").fill(300, 10, width=2000)


def get_as_of(auditor, check):
    (result,) = (result for result in auditor.report.results if result.check == check)
    return result.as_of


@SOURCES
@MEMTABLE_FAULTS
@pytest.mark.parametrize("has_scanned", [False, True])
def test_a_fault_in_the_memtable_passes_only_as_of_a_time_before_it_was_written(
    settings, check, rows, has_scanned
):
    cluster = SimCluster()
    table, auditor = create_flushed_table(cluster), SimAuditor(cluster, settings)
    if has_scanned:
        assert auditor.run_cycle().get_outcome(check) == "passed"
    auditor.wait(HOUR)
    table.put(0, rows, flush=False)
    write_time = cluster.clock.wall()
    for _ in range(3):
        auditor.wait(HOUR)
        assert auditor.run_cycle().get_outcome(check) != "passed" or get_as_of(auditor, check) < write_time
    table.flush()
    assert auditor.run_cycles(2)[-1].get_finding(check)["token"] == str(compute_token(0))


@SOURCES
@MEMTABLE_FAULTS
def test_a_full_audit_finds_a_fault_in_the_memtable(settings, check, rows):
    cluster = SimCluster()
    create_flushed_table(cluster).put(0, rows, flush=False)
    assert SimAuditor(cluster, settings).run_audit(full=True).get_finding(check)["token"] == str(
        compute_token(0)
    )


@SOURCES
def test_a_memtable_within_the_thresholds_passes(settings):
    cluster = SimCluster()
    create_flushed_table(cluster).put(0, SimPartition(9, 9 * MB), flush=False)
    report = SimAuditor(cluster, settings).run_audit()
    assert (report.get_outcome(CELL), report.get_outcome(LARGE)) == ("passed", "passed")
