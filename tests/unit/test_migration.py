"""Never regenerate these files: a release that cannot read one needs a new format and a migration."""

import json

import pytest

from auditor.checks.drift.state import DriftState
from auditor.checks.indexes.cardinality import IndexState
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure
from auditor.config.sections import BudgetSettings
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.state import StateStore
from auditor.state.entries import encode_state
from auditor.units import HOUR
from tests.sim.auditor import SimAuditor
from tests.sim.cluster import SimCluster
from tests.sim.tables import SimPartition
from tests.unit import state_files
from tests.unit.state_files import (
    TABLE_ID,
    execute_script,
    load_state,
    restore_fixture,
    save_state,
    select_rows,
)


def migrate_fixture(directory, name):
    """Return the fixture's state, having checked that it is the same after a save in the current format."""
    restore_fixture(directory, name)
    state = load_state(directory)
    save_state(directory, state)
    saved = load_state(directory)
    assert encode_state(saved) == encode_state(state)
    return saved


def test_every_field_of_format_3_is_loaded(tmp_path):
    assert migrate_fixture(tmp_path, "state-format-3.sql") == state_files.create_format_3_state()


def test_every_field_of_format_2_is_loaded(tmp_path):
    state = migrate_fixture(tmp_path, "state-daecd34.sql")
    assert (state.report, state.usage) == (state_files.REPORT, state_files.USAGE)
    for expected in (
        state_files.BREAKER_STATE,
        state_files.TREND,
        state_files.TRAFFIC,
        state_files.DRIFT,
        state_files.INDEXES,
        state_files.PARTITIONS,
    ):
        assert state.tables[TABLE_ID][type(expected)] == expected


@pytest.mark.parametrize("body", ["[]", "{", '{"comparisons": [{}]}', '{"comparisons": [{"time": "text"}]}'])
def test_an_invalid_entry_of_format_2_moves_to_rejected_entries(tmp_path, body):
    restore_fixture(tmp_path, "state-daecd34.sql")
    execute_script(tmp_path, f"UPDATE entries SET body = '{body}' WHERE kind = 'drift'")
    store = StateStore(tmp_path)
    state = store.load()
    store.save(state)
    assert state.report == state_files.REPORT and DriftState not in state.tables[TABLE_ID]
    assert select_rows(tmp_path, "SELECT kind, body, format FROM rejected_entries") == [("drift", body, 2)]


def test_a_quarantine_of_format_1_keeps_its_range_and_deadline(tmp_path):
    restore_fixture(tmp_path, "state-format-1.sql")
    quarantine = '[[[1, 2], 5000, "a range is set aside, because reads failed"]]'
    execute_script(
        tmp_path,
        f"UPDATE entries SET body = json_set(body, '$.quarantine', json('{quarantine}')) WHERE kind = 'memory'",
    )
    (entry,) = next(iter(load_state(tmp_path).tables.values()))[CircuitBreakerState].quarantined_ranges
    assert (entry.token_range, entry.started_at + entry.duration_seconds, entry.cause.text) == (
        (1, 2),
        5000,
        "reads failed",
    )


@pytest.mark.parametrize("name", ["state-format-1.sql", "state-d0ac19c.sql"])
def test_format_1_opens_with_nothing_lost_and_is_saved_in_the_new_format(name, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    restore_fixture(source, name)
    old = {(kind, id): json.loads(body) for kind, id, body in select_rows(source, "SELECT * FROM entries")}
    state = migrate_fixture(tmp_path, name)

    usage, report = old.pop(("usage", "")), old.pop(("report", ""))
    assert (state.usage.day, state.usage.scanned_bytes) == (usage["day"], usage["walked"])
    findings = [(f["check"], f["table"], f["token"], f["severity"]) for f in report["findings"]]
    assert [(f.check, f.table, f.token, f.severity) for f in state.report.findings] == findings
    assert all(
        any(each[part] for each in old.values())
        for part in ("partitions", "graves", "comparisons", "indexes")
    )
    for (_, id), old_table in old.items():
        table_state = state.tables[id]
        partition_state, old_full_scan = table_state.get_or_create(PartitionState), old_table["sweep"]
        assert (partition_state.full_scan.start_token, bool(partition_state.full_scan.ended_at)) == (
            old_full_scan["start_token"],
            old_full_scan["ended"],
        )
        assert [
            list(entry.token_range) for entry in partition_state.coverage.entries[Measure.ROWS]
        ] == old_full_scan["visited"]["spans"]
        for token, partition in old_table["partitions"].items():
            migrated = partition_state.partitions[int(token)]
            assert (migrated.row_count, migrated.size_bytes) == (partition["rows"], partition["bytes"])
            assert list(map(list, migrated.writes.sizes)) == partition["history"]
        assert {
            token: (stats.tombstone_count, stats.tombstone_cause)
            for token, stats in partition_state.partitions.items()
            if stats.tombstone_count
        } == {int(token): (old["tombstones"], old["cause"]) for token, old in old_table["graves"].items()}
        assert [c.counts for c in table_state.get_or_create(DriftState).comparisons] == [
            c["counts"] for c in old_table["comparisons"]
        ]
        sampled = {index: each["rows_sampled"] for index, each in old_table["indexes"].items()}
        assert {
            index: each.rows_sampled for index, each in table_state.get_or_create(IndexState).indexes.items()
        } == sampled


def open_audited_cluster(directory, **settings):
    """Return a daemon with the state that the release of format 2 saved for this simulated cluster."""
    restore_fixture(directory, "state-daecd34-findings.sql")
    cluster = SimCluster()
    table = cluster.table("t").fill(100).put(0, SimPartition(5000))
    table.put(101, SimPartition(10, leading_tombstones=5000)).put(102, SimPartition(1, width=300_000))
    table.id = "7c1f6a20-06c6-11f2-a9c4-f11efb009059"
    checks = {"large-partition": {"max_rows": 1000}, "large-cell": {"max_bytes": "100KB"}}
    auditor = SimAuditor(cluster, {"state_dir": directory, "checks": checks, **settings})
    auditor.wait(HOUR)
    return auditor, table


def get_identities(report):
    return {(finding.check, finding.id, finding.first_seen) for finding in report.findings}


@pytest.mark.parametrize("intensity", [0, 0.1])
@pytest.mark.parametrize("cassandra", [{}, {"agent": True}], ids=["cql", "agent"])
def test_findings_of_format_2_stay_open_with_their_ids(tmp_path, intensity, cassandra):
    auditor, _ = open_audited_cluster(tmp_path, budget={"intensity": intensity}, cassandra=cassandra)
    expected = get_identities(auditor.session.state.report)
    assert {check for check, _, _ in expected} == {"large-partition", "tombstone-buildup", "large-cell"}
    for _ in range(2):
        auditor.run_cycles(1)
        assert get_identities(auditor.report) == expected and not auditor.report.resolved
        state = auditor.session.state
        auditor.restart()
        assert encode_state(auditor.session.state) == encode_state(state)


def test_findings_of_format_2_close_when_they_are_fixed(tmp_path):
    auditor, table = open_audited_cluster(tmp_path)
    expected = {(finding.id, "fixed") for finding in auditor.session.state.report.findings}
    for key in (0, 101, 102):
        table.put(key, SimPartition())
    auditor.run_cycle(recheck=["t"])
    assert {(entry.finding.id, entry.resolution) for entry in auditor.report.resolved} == expected


def test_coverage_of_format_2_is_rescanned_at_the_current_threshold(tmp_path):
    auditor, _ = open_audited_cluster(
        tmp_path, checks={"large-partition": {"max_rows": 10_000}}, budget={"intensity": 0}
    )
    assert auditor.run_cycle().get_outcome("large-partition") != "passed"
    auditor.session.settings = auditor.settings.model_copy(update={"budget": BudgetSettings()})
    assert auditor.run_cycle().get_outcome("large-partition") == "passed"
    assert sum(auditor.report.tables[0].partitions_by_rows) == 103
