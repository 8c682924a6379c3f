"""Seeded random histories on the simulator. The invariants hold whatever the events and their order."""

from typing import NamedTuple

import pytest

from auditor.checks.registry import CHECKS
from auditor.report.models import SEVERITIES
from auditor.units import DAY
from tests.sim import oracle
from tests.sim.history import RandomHistory
from tests.sim.oracle import COMPACTION_DEBT, TWIN, VIEW, ExpectedFinding

SEED_COUNT, EVENT_COUNT, CYCLE_INTERVAL = 180, 10, 900
# Between them they end with a fault of every check. 45, 57, 113 and 137 have each caught a bug.
QUICK_SEEDS = {3, 5, 12, 13, 17, 22, 31, 32, 33, 42, 45, 57, 59, 102, 113, 123, 137}
CYCLES_TO_CONVERGE = 3  # once every node is up and a day has passed
CYCLES_TO_CLOSE_TRAFFIC_FINDINGS = 5


class Snapshot(NamedTuple):
    """The cluster from just after one event to the end of the cycle that followed it."""

    start_time: float  # by the wall clock, which may step between snapshots
    faults: dict  # oracle.Faults by Thresholds, so that a reload applies to earlier data too


class InvariantChecker:
    def __init__(self, history):
        self.history, self.cluster, self.auditor = history, history.cluster, history.auditor
        self.snapshots, self.end_times = [], []
        self.open_findings = {}  # Fault -> (minimum severity rank, the faults that it stands for)
        self.violations = []
        self.cluster.after_read = self._record_violations
        self._record_snapshot()
        self.end_times.append(self.cluster.clock.wall())

    @property
    def faults(self):
        return self.snapshots[-1].faults[self.history.thresholds]

    def run_event(self):
        self.auditor.wait(CYCLE_INTERVAL)
        self.history.run_event()
        self.run_cycle()

    def run_cycle(self):
        history, cluster = self.history, self.cluster
        history.write_growing_partitions()
        history.reload_settings()
        history.time_limit = None
        self._record_snapshot()
        start_seconds = cluster.clock.elapsed
        busy_seconds = {node: node.busy_seconds for node in cluster.nodes.values()}
        for node in busy_seconds:
            node.max_request_seconds = 0
        is_connected = self.auditor.run_cycle()
        self.end_times.append(cluster.clock.wall())
        assert self.violations == []
        assert cluster.largest_load <= cluster.heap_bytes * (1 / 4 + 1 / 32)
        if is_connected:
            self._assert_no_false_pass()
            self._assert_no_early_close()
        if history.intensity < 1 and not any(node.reroutes_reads for node in busy_seconds):
            allowed_seconds = history.intensity * (cluster.clock.elapsed - start_seconds)
            # The delay after a cycle's last request falls outside the cycle.
            for node, initial_busy_seconds in busy_seconds.items():
                assert node.busy_seconds - initial_busy_seconds <= allowed_seconds + node.max_request_seconds

    def run_until_converged(self):
        history = self.history
        history.log.append("restore_cluster")
        self.auditor.wait(CYCLE_INTERVAL)
        history.restore_cluster()
        self._record_snapshot()
        self.end_times.append(self.cluster.clock.wall())
        self.auditor.wait(DAY)
        had_traffic = {"apply_reads", "apply_filtering"} & set(history.events)
        for _ in range(CYCLES_TO_CLOSE_TRAFFIC_FINDINGS if had_traffic else CYCLES_TO_CONVERGE):
            self.auditor.wait(CYCLE_INTERVAL)
            self.run_cycle()

    def assert_complete_report(self):
        """Assert that every fault is reported and all else passes, except for expected source limitations."""
        report, (required, permitted) = self.auditor.report, self.faults
        reported = self._get_findings().keys()
        results = {(result.check, result.table): result for result in report.results}
        source_limited = {
            subject
            for subject, result in results.items()
            if result.reason
            and result.reason.type.is_permanent
            and result.reason.code in self._list_expected_codes(*subject)
        }
        incomplete = {
            subject: (result.outcome, result.reason.code)
            for subject, result in results.items()
            if result.outcome in ("partial", "unknown")
            and (subject not in source_limited or result.outcome == "unknown")
        }
        assert incomplete == {}
        assert {
            fault: results.get(fault[:2]) for fault in required - reported if fault[:2] not in source_limited
        } == {}
        # A finding stays open where its fix cannot be read. One without a token stands for any in its table.
        earlier = (
            fault
            for snapshot in self.snapshots
            for faults in snapshot.faults.values()
            for fault in faults.permitted
        )
        permitted |= {fault for fault in earlier if fault[:2] in source_limited}
        unexpected = reported - permitted - {ExpectedFinding(*fault[:2]) for fault in permitted}
        assert unexpected == set()

    def _list_expected_codes(self, check, table_name):
        history, table = self.history, self.cluster.tables.get(table_name)
        if not table:
            return set()
        tables = [table, history.copies[table]] if check in (TWIN, VIEW) else [table]
        return oracle.list_expected_codes(self.cluster, check, tables, history.thresholds, history.has_agents)

    def _assert_no_false_pass(self):
        for result in self.auditor.report.results:
            if result.outcome == "passed":
                snapshots = self.snapshots[self._find_snapshot_index(result.as_of) :]
                persistent_faults = frozenset.intersection(
                    *(snapshot.faults[self.history.thresholds].required for snapshot in snapshots)
                )
                missed = [fault for fault in persistent_faults if fault[:2] == (result.check, result.table)]
                assert missed == [], f"passed as of {len(snapshots) - 1} snapshots ago"

    def _assert_no_early_close(self):
        findings, required = self._get_findings(), self.faults.required
        for subject, (rank, faults) in self.open_findings.items():
            if faults <= required:
                # A finding without a token may be replaced by one that identifies the partition.
                successors = [
                    candidate
                    for candidate in findings
                    if candidate == subject or (subject.detail is None and candidate[:2] == subject[:2])
                ]
                assert max(map(findings.get, successors), default=-1) >= rank, f"{subject} closed or fell"
        self.open_findings = {}
        for subject, rank in findings.items():
            faults = {f for f in required if subject.detail is None and f[:2] == subject[:2]} or {subject}
            # Severity depends on growth, traffic and live bytes, but a lasting fault is at least a warning.
            min_rank = min(rank, SEVERITIES.index("warning")) if faults <= required else 0
            self.open_findings[subject] = min_rank, faults

    def _get_findings(self):
        """Return the highest severity rank of each subject."""
        ranked = sorted(self.auditor.report.findings, key=lambda finding: SEVERITIES.index(finding.severity))
        return {
            ExpectedFinding(
                f.check, f.table, f.kind if f.check == COMPACTION_DEBT else f.token
            ): SEVERITIES.index(f.severity)
            for f in ranked
        }

    def _find_snapshot_index(self, wall_time):
        periods = enumerate(zip(self.snapshots, self.end_times, strict=True))
        indexes = [
            index for index, (snapshot, end) in periods if snapshot.start_time - 1 <= wall_time <= end + 1
        ]
        if not indexes and any(wall_time == table.created for table in self.cluster.tables.values()):
            return 0
        assert indexes, f"as_of = {wall_time} is the time of no flush and no cycle"
        return indexes[-1]

    def _record_snapshot(self):
        history = self.history
        faults = {
            thresholds: history.find_faults(thresholds)
            for thresholds in (history.initial_thresholds, history.lowered_thresholds)
        }
        self.snapshots.append(Snapshot(self.cluster.clock.wall(), faults))

    def _record_violations(self, read, load):
        if rules := oracle.list_limit_violations(self.cluster, read, load):
            self.violations.append((rules, read.cql, read.fetch_size, load))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow) for seed in range(SEED_COUNT)],
)
def test_invariants_hold_through_any_history(seed, tmp_path):
    history = RandomHistory(seed, tmp_path)
    checker = InvariantChecker(history)
    try:
        for _ in range(EVENT_COUNT):
            checker.run_event()
        checker.run_until_converged()
        checker.assert_complete_report()
    except AssertionError as error:
        error.add_note("\n".join(history.log))
        raise


def test_the_quick_histories_end_with_a_fault_of_every_check(tmp_path):
    checks = set()
    for seed in QUICK_SEEDS:
        history = RandomHistory(seed, tmp_path / str(seed))
        for _ in range(EVENT_COUNT):
            history.run_event()
            history.write_growing_partitions()
        history.restore_cluster()
        checks |= {fault.check for fault in history.find_faults(history.thresholds).required}
    assert checks == CHECKS.keys()
