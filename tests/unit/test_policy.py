"""Scan scheduling and the lifecycle of findings, on the simulator."""

from itertools import pairwise

import pytest

from auditor.client.errors import ErrorKind, ReadError
from auditor.runtime.settings import Settings
from auditor.units import DAY, HOUR, MB
from tests.lab.product import get_evidence_values
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.sim.tables import compute_token

LARGE, TOMBSTONES, HOT_PARTITION, TWIN = "large-partition", "tombstone-buildup", "hot-partition", "twin-drift"
GROWING, INDEX = "growing-partition", "index-high-cardinality"
LOW_THRESHOLDS = {"checks": {LARGE: {"max_rows": 1000}}}


def get_finding_tokens(report, check):
    return {finding["token"] and int(finding["token"]) for finding in report.get_findings(check)}


def get_outcomes(results):
    """Returns the outcomes in `results`, except that of compaction-debt, which needs more than CQL."""
    return {result["outcome"] for result in results if result["check"] != "compaction-debt"}


def get_severities(report, check):
    return [finding["severity"] for finding in report.get_findings(check)]


@pytest.mark.parametrize(("nodes", "rf"), [(1, 1), (3, 3), (6, 2)])
def test_healthy_tables_pass_and_are_not_read_in_the_next_cycle(nodes, rf):
    cluster = SimCluster(nodes, rf)
    cluster.table("narrow").fill(3000, 3)
    cluster.table("wide", small_column=False).fill(5, 6000)
    cluster.table("empty")
    first, second = SimAuditor(cluster).run_cycles(2)
    for report in (first, second):
        assert get_outcomes(report.json["results"]) == {"passed"}
    assert second.json["cost"]["rows_read"] == 0
    assert second.get_result(LARGE, "wide")["as_of"] == first.get_result(LARGE, "wide")["as_of"]


def test_a_queue_that_grows_into_a_large_partition_gets_both_findings():
    cluster = SimCluster()
    table = cluster.table("t").fill(100).put(0, SimPartition(50, leading_tombstones=5000))
    auditor = SimAuditor(cluster)
    assert auditor.run_cycle().get_outcome(LARGE) == "passed"
    table.put(0, SimPartition(150_000, 3000, leading_tombstones=5000))
    report = auditor.run_cycle()
    assert get_finding_tokens(report, LARGE) == get_finding_tokens(report, TOMBSTONES) == {compute_token(0)}


@pytest.mark.parametrize("rf", [1, 3])
def test_aborted_reads_are_critical_even_when_no_partition_is_found(rf):
    cluster = SimCluster(rf, rf)
    cluster.add_read_workload(cluster.table("t").fill(100), 50, tombstones=105_000)
    auditor = SimAuditor(cluster)
    auditor.wait(60)
    for report in auditor.run_cycles(4, polling=True):
        assert (get_finding_tokens(report, TOMBSTONES), get_severities(report, TOMBSTONES)) == (
            {None},
            ["critical"],
        )


def test_a_one_percent_abort_rate_is_critical_within_three_minutes_despite_concurrent_audits():
    cluster = SimCluster()
    table = cluster.table("t").fill(100).put(0, SimPartition(5, leading_tombstones=150_000))
    application = cluster.add_read_workload(table, 20, {0: 0.01})
    cli_auditor, daemon = SimAuditor(cluster), SimAuditor(cluster)
    cli_auditor.wait(600)
    cli_auditor.run_audit()
    started = cluster.clock.elapsed
    while get_severities(daemon.run_cycle(), TOMBSTONES) != ["critical"]:
        daemon.wait(900, polling=True)
    assert cluster.clock.elapsed - started <= 180
    for _ in range(5):
        cli_auditor.run_audit()
        daemon.restart()
        daemon.session.state.report = daemon.report
        assert get_severities(daemon.run_cycles(1, 60, polling=True)[0], TOMBSTONES) == ["critical"]
    cluster.update_read_counters()
    application.keys = {}
    assert get_severities(daemon.run_cycles(3, polling=True)[-1], TOMBSTONES) == ["warning"]


def test_the_auditors_own_aborted_reads_are_not_critical():
    cluster = SimCluster()
    table = cluster.table("t").fill(100).put(0, SimPartition(5, leading_tombstones=150_000))
    cluster.add_read_workload(table, 20)
    daemon = SimAuditor(cluster)
    for report in daemon.run_cycles(30, 30, polling=True):
        assert get_severities(report, TOMBSTONES) == ["warning"]
    assert cluster.aborts <= 2


def test_a_metric_change_or_a_recheck_starts_a_full_scan_early():
    cluster = SimCluster()
    table = cluster.table("t").fill(2000).put(-1, SimPartition(20, MB))
    auditor = SimAuditor(cluster)
    assert auditor.run_cycles(2)[-1].get_outcome(LARGE) == "passed"
    table.put(0, SimPartition(250_000))
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {compute_token(0)}
    table.partitions[5].leading_tombstones = 5000  # changes no table metric
    assert auditor.run_cycle().get_outcome(TOMBSTONES) == "passed"
    assert get_finding_tokens(auditor.run_cycle(recheck=["t"]), TOMBSTONES) == {compute_token(5)}


def test_a_cli_audit_rescans_and_does_not_modify_the_daemons_state(tmp_path):
    cluster = SimCluster()
    table = cluster.table("t").fill(100)
    daemon = SimAuditor(cluster, {"state_dir": tmp_path})
    daemon.run_cycle()
    stored = (tmp_path / "auditor.sqlite").read_bytes()
    table.partitions[5].leading_tombstones = 20_000
    assert get_finding_tokens(SimAuditor(cluster, {"state_dir": tmp_path}).run_audit(), TOMBSTONES) == {
        compute_token(5)
    }
    assert (tmp_path / "auditor.sqlite").read_bytes() == stored


def test_an_expired_full_scan_gives_unknown_and_keeps_complete_at():
    cluster = SimCluster()
    cluster.table("t").fill(100)
    auditor = SimAuditor(cluster)
    auditor.run_cycle()
    completed_at = cluster.clock.wall()
    auditor.session.settings = auditor.settings.model_copy(
        update={"budget": auditor.settings.budget.model_copy(update={"intensity": 0})}
    )
    assert auditor.run_cycles(4, 7 * DAY)[-1].get_outcome(LARGE) == "unknown"
    assert [r.complete_at for r in auditor.report.results if r.check == LARGE] == [
        pytest.approx(completed_at)
    ]


@pytest.mark.parametrize("step", [365 * DAY, -HOUR])
def test_a_wall_clock_step_is_recovered_from_in_one_cycle(step):
    cluster = SimCluster()
    table = cluster.table("t").fill(100)
    auditor = SimAuditor(cluster, {"budget": {"bytes_per_day": "1MB"}})
    auditor.run_cycle()
    cluster.clock.offset += max(step, 0)
    auditor.run_cycle()
    auditor.session.state.usage.scanned_bytes = {"id0": 10**9 * (step > 0)}
    cluster.clock.offset -= abs(step)
    table.partitions[5].leading_tombstones = 1500
    assert get_finding_tokens(auditor.run_cycle(), TOMBSTONES) == {compute_token(5)}


def test_growth_is_estimated_from_recent_writes():
    cluster = SimCluster()
    now = cluster.clock.wall()
    cluster.table("t").put(0, SimPartition(60_000, written=(now - 10 * DAY, now)))
    assert get_evidence_values(SimAuditor(cluster).run_cycle().get_finding(GROWING))[
        "rows_per_day"
    ] == pytest.approx(6000, rel=0.05)


def test_lower_bounds_do_not_decrease_under_a_short_time_limit():
    cluster = SimCluster()
    table, now = cluster.table("t"), cluster.clock.wall()
    auditor = SimAuditor(cluster, {"checks": {LARGE: {"max_rows": 10_000}}})
    for cycle in range(6):
        for k in (0, 1):
            table.put(k, SimPartition(120_000 + 100 * cycle, written=(now - 10 * DAY, cluster.clock.wall())))
        assert get_severities(auditor.run_cycles(1)[0], LARGE) == ["critical"] * 2
        budget = auditor.settings.budget.model_copy(update={"time_limit": 0.5 + cycle / 4})
        auditor.session.settings = auditor.settings.model_copy(update={"budget": budget})


def test_the_row_count_of_a_large_partition_resumes_in_the_next_cycle():
    cluster = SimCluster()
    cluster.table("t").put(0, SimPartition(95_000))
    reports = SimAuditor(
        cluster, {"budget": {"time_limit": "1s"}, "checks": {LARGE: {"max_rows": 10_000}}}
    ).run_cycles(12)
    counts = [
        get_evidence_values(report.get_finding(LARGE))["rows"]
        for report in reports
        if get_finding_tokens(report, LARGE) == {compute_token(0)}
    ]
    assert counts == sorted(counts) and counts[0] < counts[-1] == 95_000
    assert "growing" not in reports[-1].get_finding(LARGE)["summary"]


@pytest.mark.slow
def test_more_tombstoned_partitions_than_are_tracked_give_a_stable_set_and_a_count():
    cluster = SimCluster(warn=100)
    table = cluster.table("t").fill(3000)
    for k in range(1, 151):
        table.put(k, SimPartition(1, leading_tombstones=150))
    reports = SimAuditor(cluster, {"checks": {TOMBSTONES: {"max_tombstones": 100}}}).run_cycles(40, 4 * HOUR)
    token_sets = [get_finding_tokens(report, TOMBSTONES) - {None} for report in reports]
    assert all(earlier <= later for earlier, later in pairwise(token_sets))
    assert len(token_sets[-1]) == 100 and "more partitions" in reports[-1].get_result(TOMBSTONES)["reason"]


def test_a_table_that_is_mostly_tombstoned_gets_one_finding_and_few_warnings():
    cluster = SimCluster()
    cluster.table("t").fill(400, 20, leading_tombstones=1500)
    reports = SimAuditor(cluster).run_cycles(20)
    assert [get_finding_tokens(report, TOMBSTONES) for report in reports] == [{None}] * 20
    assert "Most of the partitions" in reports[-1].get_finding(TOMBSTONES)["summary"]
    assert cluster.warnings <= 50


def create_twins(cluster, partitions, **budget):
    source, copy = (cluster.table(name).fill(partitions, 3) for name in ("t", "copy"))
    settings = {"twins": [{"source": "app.t", "copy": "app.copy"}], "budget": budget}
    return source, copy, SimAuditor(cluster, settings)


def test_a_drifted_row_stays_open_under_sampling_until_it_is_seen_to_match():
    cluster = SimCluster()
    _, copy, auditor = create_twins(cluster, 3000)
    copy.partitions[7].absent = {1}
    assert get_evidence_values(auditor.run_cycle().get_finding(TWIN))["missing"] == 1
    budget = auditor.settings.budget.model_copy(update={"spill_limit": 1000, "time_limit": 5})
    auditor.session.settings = auditor.settings.model_copy(update={"budget": budget})
    assert all(report.get_findings(TWIN) for report in auditor.run_cycles(4, DAY))
    copy.partitions[7].absent = set()
    assert not auditor.run_cycles(2, DAY)[-1].get_findings(TWIN)


@pytest.mark.parametrize("node_attribute", ["up", "reroutes_reads"])
def test_a_replica_that_was_not_read_keeps_results_partial_until_it_is(node_attribute):
    cluster = SimCluster(3, 3)
    *_, auditor = create_twins(cluster, 100)
    node = cluster.replicas(1)[1]
    setattr(node, node_attribute, node_attribute != "up")
    for report in auditor.run_cycles(3):
        assert (
            report.get_outcome(TWIN),
            report.get_outcome(TOMBSTONES, "t"),
            report.get_outcome(LARGE, "t"),
        ) == (
            "partial",
            "partial",
            "passed",
        )
    setattr(node, node_attribute, node_attribute == "up")
    report = auditor.run_cycle()
    assert report.get_outcome(TWIN) == report.get_outcome(TOMBSTONES, "t") == "passed"


@pytest.mark.parametrize("replica", range(3))
def test_tombstones_on_one_replica_are_found_and_stay_found(replica):
    cluster = SimCluster(3, 3)
    cluster.table("t").fill(500).put(
        0, SimPartition(5, leading_tombstones=2000, tombstone_replica=cluster.replicas(0)[replica])
    )
    assert [get_finding_tokens(report, TOMBSTONES) for report in SimAuditor(cluster).run_cycles(3, DAY)] == [
        {compute_token(0)}
    ] * 3


def test_a_metric_anomaly_stays_open_while_its_node_is_down():
    cluster = SimCluster(3, 1)
    cluster.table("t").fill(100).put(0, SimPartition(2000, MB))
    auditor = SimAuditor(cluster, {"budget": {"intensity": 0}})
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {None}
    cluster.replicas(0)[0].up = False
    assert [get_finding_tokens(report, LARGE) for report in auditor.run_cycles(3)] == [{None}] * 3


def test_an_intermittent_hot_key_is_one_stable_finding_that_closes_when_its_traffic_stops():
    cluster = SimCluster()
    application = cluster.add_read_workload(cluster.table("t").fill(10), 2000)
    auditor = SimAuditor(cluster)
    for hot in (1, 0, 1, 0, 0, 1, 0):
        application.keys = {7: 0.6} if hot else {}
        assert get_finding_tokens(auditor.run_cycles(1)[0], HOT_PARTITION) == {compute_token(7)}
    assert auditor.run_cycles(4)[-1].get_outcome(HOT_PARTITION) == "passed"


@pytest.mark.parametrize(("later", "named"), [(1000, {compute_token(7)}), (180, set())])
def test_a_low_initial_request_rate_does_not_hide_a_hot_key(later, named):
    cluster = SimCluster()
    application = cluster.add_read_workload(cluster.table("t").fill(10), 180, {7: 0.5})
    update_counters, low_rate_end = cluster.update_read_counters, cluster.clock.elapsed + 2

    def update_counters_and_rate():
        update_counters()
        application.rate = later if cluster.clock.elapsed > low_rate_end else 180

    cluster.update_read_counters = update_counters_and_rate
    assert get_finding_tokens(SimAuditor(cluster).run_audit(), HOT_PARTITION) == named


def test_a_hot_key_that_rotates_is_one_steady_finding_for_the_table():
    cluster = SimCluster()
    application = cluster.add_read_workload(cluster.table("t").fill(10), 2000)
    auditor, token_sets = SimAuditor(cluster), []
    for k in range(10):
        application.keys = {k: 0.6}
        token_sets.append(get_finding_tokens(auditor.run_cycles(1)[0], HOT_PARTITION))
    assert token_sets[2:] == [{None}] * 8


@pytest.mark.parametrize(("every", "least", "most"), [("15m", 75, 90), ("30s", 15, 25), ("1s", 5, 10)])
def test_the_daemon_spreads_its_polls_of_a_busy_cluster_but_keeps_to_its_schedule(every, least, most):
    cluster = SimCluster()
    cluster.add_read_workload(cluster.table("t").fill(10), 2000)
    auditor = SimAuditor(cluster, {"schedule": {"every": every}, "checks": {HOT_PARTITION: False}})
    assert least < auditor.run_cycle().json["cost"]["seconds"] < most
    assert auditor.run_audit().json["cost"]["seconds"] < 10


def test_fixes_are_noticed_within_two_cycles():
    cluster = SimCluster()
    table = (
        cluster.table("t")
        .fill(2000)
        .put(0, SimPartition(5000))
        .put(-1, SimPartition(5, leading_tombstones=2000))
    )
    table.indexed = True
    auditor = SimAuditor(cluster, {"checks": {LARGE: {"max_rows": 1000}, INDEX: {"min_table_rows": 1000}}})
    assert {f["check"] for f in auditor.run_cycles(2)[-1].get_findings()} == {LARGE, TOMBSTONES, INDEX}
    table.put(0, SimPartition(5000, absent=set(range(10, 4990))), flush=False).put(-1, SimPartition(5))
    assert {f["check"] for f in auditor.run_cycles(2)[-1].get_findings()} == {INDEX}
    table.indexed = False
    assert not auditor.run_cycle().get_findings()
    assert [profile.rows_per_value for profile in auditor.report.tables] == [{}]


def test_latency_is_not_charged_and_a_large_partition_delays_no_other_table():
    cluster = SimCluster(latency=0.2)
    for n in range(50):
        cluster.table(f"t{n}").fill(20)
    cluster.table("uneven").put(0, SimPartition(120_000, 200, narrow_row_count=100_000))
    report = SimAuditor(cluster).run_cycle()
    assert get_finding_tokens(report, LARGE) == {compute_token(0)}
    assert get_outcomes(r for r in report.json["results"] if r["table"] != "uneven") == {"passed"}


def test_rechecking_a_large_partition_starves_no_other_table():
    cluster = SimCluster()
    large_table, other = cluster.table("giant").put(0, SimPartition(72_000)), cluster.table("other").fill(100)
    auditor = SimAuditor(cluster, {"budget": {"time_limit": "1s"}, "checks": {LARGE: {"max_rows": 10_000}}})
    auditor.run_cycles(8)
    large_table.put(0, SimPartition(72_000, absent={0}))
    other.put(0, SimPartition(1, leading_tombstones=2000))
    assert get_finding_tokens(auditor.run_cycles(2)[-1], TOMBSTONES) == {compute_token(0)}


def test_hot_keys_and_metric_anomalies_are_checked_after_full_scans_spend_the_quota():
    cluster = SimCluster()
    big, other = cluster.table("big").fill(40, 5000, width=150), cluster.table("other").fill(10)
    auditor = SimAuditor(
        cluster,
        {"budget": {"bytes_per_day": "20MB"}, "checks": {LARGE: {"max_bytes": "1GB", "max_rows": 6000}}},
    )
    assert "bytes_per_day" in auditor.run_cycles(2)[-1].get_result(LARGE, "big")["reason"]
    cluster.add_read_workload(big, 2000, {7: 0.5})
    other.put(0, SimPartition(8000, 150))
    report = auditor.run_cycles(2)[-1]
    assert (get_finding_tokens(report, HOT_PARTITION), get_finding_tokens(report, LARGE)) == (
        {compute_token(7)},
        {compute_token(0)},
    )


def test_tombstones_met_just_before_the_deadline_are_reported_with_their_range():
    cluster = SimCluster()
    cluster.table("t").fill(500).put(0, SimPartition(5, leading_tombstones=5000))

    def delay_after_warning(node, read):
        cluster.round_trip = 10 if cluster.warnings else 0

    cluster.before_read = delay_after_warning
    (finding,) = SimAuditor(cluster).run_audit(time_limit=5).get_findings(TOMBSTONES)
    start, end = map(int, finding["token_range"])
    assert finding["token"] is None and start < compute_token(0) <= end


def test_a_read_that_killed_a_node_is_quarantined_across_a_restart_until_it_expires(tmp_path):
    cluster = SimCluster(3, 3)
    cluster.table("t").fill(500)
    auditor = SimAuditor(cluster, {"state_dir": tmp_path})

    def kill_node(node, read):
        node.up, cluster.before_read = False, lambda node, read: None

    cluster.before_read = kill_node
    assert auditor.run_cycle().get_result(LARGE)["reason_code"] == "range_quarantined"
    fatal_read = cluster.received_reads[0][1]
    for node in cluster.nodes.values():
        node.up = True
    auditor.restart()
    auditor.run_cycles(2, 600)
    assert [
        read for _, read in cluster.received_reads if read.token_range.count_overlap(fatal_read.token_range)
    ] == [fatal_read]
    assert [profile.quarantined_range_count for profile in auditor.report.tables] == [1]
    assert auditor.run_cycles(3)[-1].get_outcome(LARGE) == "passed"
    assert max(read.fetch_size for _, read in cluster.received_reads[1:]) <= 100


def test_a_partition_far_over_a_threshold_is_not_read_to_its_end_and_its_cells_do_not_pass():
    cluster = SimCluster()
    cluster.table("t").fill(10).put(0, SimPartition(150_000, 100))
    report = SimAuditor(cluster, LOW_THRESHOLDS).run_audit()
    assert report.get_result("large-cell")["reason_code"] == "partition_not_read_whole"
    assert report.json["cost"]["rows_read"] < 40_000


def test_the_fetch_size_stays_small_after_large_rows_are_returned():
    cluster = SimCluster()
    cluster.table("t").fill(300, width=500_000)
    auditor = SimAuditor(cluster, {"checks": {LARGE: {"max_bytes": "10MB"}}})
    assert auditor.run_audit(full=True, time_limit=HOUR).get_outcome(LARGE) == "passed"
    fetch_sizes = [
        read.fetch_size for _, read in cluster.received_reads if "v" in [c.name for c in read.columns]
    ]
    assert len(fetch_sizes) > 10 and sum(fetch_size > 16 for fetch_size in fetch_sizes) <= 2


def test_a_range_that_kills_a_node_again_is_quarantined_for_longer():
    cluster, death_times = SimCluster(), []
    cluster.table("t").fill(500)

    def kill_node(node, read):
        if read.token_range.contains_token(compute_token(7)):
            node.up = death_times.append(cluster.clock.elapsed)

    cluster.before_read, auditor = kill_node, SimAuditor(cluster)
    for _ in range(100):
        auditor.run_cycles(1, 6 * HOUR)
        cluster.replicas(7)[0].up = True
    assert len(death_times) == 3


@pytest.mark.parametrize("thin", [0, 2, 40, 3000])
@pytest.mark.parametrize("files", [1, 10])
@pytest.mark.parametrize("small_column", [False, True])
def test_no_request_exceeds_the_memory_limit_and_both_large_partitions_are_found(thin, files, small_column):
    heap_bytes = 3 * 2**30  # 32 SSTables of 32 MB are over an eighth of it
    cluster = SimCluster(seed=thin, heap_bytes=heap_bytes)
    table = cluster.table("t", small_column=small_column, files=files).fill(60, 50)
    table.put(0, SimPartition(thin + 300, MB, narrow_row_count=thin)).put(-1, SimPartition(1300, 100_000))
    assert get_finding_tokens(SimAuditor(cluster).run_audit(full=True, time_limit=HOUR), LARGE) == {
        compute_token(0),
        compute_token(-1),
    }
    assert 0 < cluster.largest_load <= heap_bytes / 32


@pytest.mark.parametrize(("width", "outcome"), [(15 * MB, "found"), (9 * MB, "passed")])
def test_a_size_measurement_resumes_in_the_next_cycle(width, outcome):
    cluster = SimCluster()
    cluster.table("t").fill(100).put(0, SimPartition(10_010, width, narrow_row_count=10_000))
    reports = SimAuditor(cluster, {"budget": {"time_limit": "0.3s"}}).run_cycles(14)
    assert reports[1].get_outcome(LARGE) != "passed" and compute_token(0) not in get_finding_tokens(
        reports[1], LARGE
    )
    assert reports[-1].get_outcome(LARGE) == outcome
    assert get_finding_tokens(reports[-1], LARGE) == ({compute_token(0)} if outcome == "found" else set())


@pytest.mark.parametrize(("rows", "outcome"), [(1500, "found"), (900, "passed")])
def test_a_large_partition_in_more_sstables_than_compaction_allows_is_found_with_cql_only(rows, outcome):
    cluster = SimCluster()
    cluster.table("t", files=200).fill(3000, 20).put(0, SimPartition(rows, 100_000, narrow_row_count=16))
    assert SimAuditor(cluster).run_audit().get_outcome(LARGE) == outcome


@pytest.mark.parametrize(("partitions", "rows"), [(300, 100), (5000, 3)])
def test_a_large_partition_of_small_text_rows_is_counted_in_few_queries(partitions, rows):
    cluster = SimCluster()
    cluster.table("t", small_column=False).fill(partitions, rows, width=400).put(0, SimPartition(40_000, 400))
    report = SimAuditor(cluster, {"checks": {LARGE: {"max_rows": 30_000}}}).run_audit(checks=(LARGE,))
    assert get_evidence_values(report.get_finding(LARGE))["rows"] == 40_000
    assert report.json["cost"]["queries"] < 3000


AGENT = {"cassandra": {"agent": True}}


def test_sstable_sizes_pass_a_table_without_a_full_scan_and_track_its_changes():
    cluster = SimCluster(3, 3)
    table = cluster.table("t").fill(2000, 1000, width=10).put(0, SimPartition(99_000))
    auditor = SimAuditor(cluster, AGENT | {"checks": {TOMBSTONES: False, GROWING: False}})
    first, second = auditor.run_cycles(2)
    assert first.get_outcome(LARGE) == second.get_outcome(LARGE) == "passed"
    assert first.json["cost"]["rows_read"] < 110_000 and second.json["cost"]["rows_read"] == 0
    table.put(0, SimPartition(100_001))
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {compute_token(0)}
    table.put(0, SimPartition(10))
    assert auditor.run_cycles(2)[-1].get_outcome(LARGE) == "passed"


def test_small_rows_in_one_large_partition_do_not_raise_the_fetch_size_for_another():
    cluster = SimCluster()
    table = cluster.table("t", small_column=False).fill(100)
    table.put(0, SimPartition(40_000, 10_000)).put(-1, SimPartition(30, 10 * MB))
    assert get_finding_tokens(SimAuditor(cluster, AGENT).run_cycle(), LARGE) == {
        compute_token(0),
        compute_token(-1),
    }
    assert cluster.largest_load <= 64 * 2**20


def test_sstable_sizes_find_a_large_partition_at_zero_intensity_and_a_lost_agent_closes_nothing():
    cluster = SimCluster(2, 1)
    cluster.table("t").fill(100).put(0, SimPartition(1500, 100_000))
    auditor = SimAuditor(cluster, AGENT | {"budget": {"intensity": 0}})
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {compute_token(0)} and not cluster.received_reads
    cluster.replicas(0)[0].up = False
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {compute_token(0)}


def test_sstable_sizes_do_not_pass_a_table_that_was_never_flushed():
    cluster = SimCluster()
    cluster.table("t").put(0, SimPartition(100_001), flush=False)
    settings = AGENT | {"checks": {TOMBSTONES: False, GROWING: False}}
    assert (
        SimAuditor(cluster, settings | {"budget": {"intensity": 0}}).run_cycle().get_outcome(LARGE)
        == "unknown"
    )
    assert get_finding_tokens(SimAuditor(cluster, settings).run_cycle(), LARGE) == {compute_token(0)}


def test_a_lowered_threshold_is_verified_in_the_next_cycle():
    cluster = SimCluster()
    cluster.table("t").fill(100).put(0, SimPartition(4000))
    auditor = SimAuditor(cluster)
    assert auditor.run_cycles(2)[-1].get_outcome(LARGE) == "passed"
    auditor.session.settings = Settings(**LOW_THRESHOLDS)
    assert get_finding_tokens(auditor.run_cycle(), LARGE) == {compute_token(0)}


@pytest.mark.parametrize(
    ("leading_tombstones", "reason_code"), [(40_000, "warn_threshold_too_high"), (900, None)]
)
def test_tombstones_under_a_high_warn_threshold_pass_only_by_the_histogram(leading_tombstones, reason_code):
    cluster = SimCluster(warn=50_000)
    cluster.table("t").fill(100).put(0, SimPartition(5, leading_tombstones=leading_tombstones))
    result = SimAuditor(cluster).run_audit().get_result(TOMBSTONES)
    assert (result["outcome"], result["reason_code"]) == ("partial" if reason_code else "passed", reason_code)


@pytest.mark.parametrize("replica_dies", [True, False])
def test_a_timeout_opens_the_breaker_only_if_another_replica_has_died(replica_dies):
    cluster = SimCluster(3, 3)
    cluster.table("t").fill(500)

    def time_out_once(coordinator, read):
        cluster.before_read = lambda node, read: None
        next(node for node in cluster.nodes.values() if node is not coordinator).up = not replica_dies
        raise ReadError(ErrorKind.TIMEOUT)

    cluster.before_read, auditor = time_out_once, SimAuditor(cluster)
    assert auditor.run_cycle().get_result(LARGE)["reason_code"] == (
        "range_quarantined" if replica_dies else None
    )
    fatal_read = cluster.received_reads[0][1]
    assert (
        any(read.token_range.count_overlap(fatal_read.token_range) for _, read in cluster.received_reads[1:])
        != replica_dies
    )


def test_a_one_row_read_that_killed_a_node_is_repeated_only_on_request():
    cluster, death_times = SimCluster(heap_bytes=2**29), []
    cluster.table("t", has_collection=True, small_column=False).put(7, SimPartition(3))

    def kill_node(node, read):
        if read.token_range.contains_token(compute_token(7)):
            assert read.fetch_size == 1
            node.up = death_times.append(cluster.clock.elapsed)

    cluster.before_read, auditor = kill_node, SimAuditor(cluster, {"budget": {"max_row_bytes": "200MB"}})
    for _ in range(5):
        auditor.run_cycles(1, 20 * DAY)
        cluster.replicas(7)[0].up = True
    assert len(death_times) == 1
    auditor.run_cycle(recheck=["t"])
    assert len(death_times) == 2
