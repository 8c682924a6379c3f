"""Data on which a check result is easily wrong, at the default intensity and with lowered thresholds."""

import random
import time
from datetime import UTC, datetime

import pytest
import urllib3

from tests.lab import Cluster
from tests.lab.node import STORAGE_SERVICE
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.traffic import run_traffic

LARGE, TOMBSTONES, GROWING = "large-partition", "tombstone-buildup", "growing-partition"
DAY, MB = 86400, 1_000_000
UNCOMPACTED = "WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
slow = pytest.mark.slow


def build_table_definition(table, values="v int", options=""):
    return f"CREATE TABLE {table} (k int, c bigint, {values}, PRIMARY KEY (k, c)) {options}"


def create_table(cluster, table, values="v int", options="", ordinary=200):
    """Creates `table` with `ordinary` healthy partitions, whose keys are negative. Faults go in key 1."""
    cluster.execute(build_table_definition(table, values, options))
    cluster.load(table, "k, c", ((-k, 0) for k in range(1, ordinary + 1)))
    return table


def delete_rows(cluster, table, clusterings):
    cluster.run_many(f"DELETE FROM {table} WHERE k = ? AND c = ?", ((1, c) for c in clusterings))


def append_rows(cluster, table, k, clusterings, began, ended=0):
    """Writes rows with write times evenly spaced from `began` to `ended` days ago."""
    now, step = time.time(), (began - ended) / len(clusterings)
    rows = ((k, c, 1, int((now - DAY * (began - step * n)) * 1e6)) for n, c in enumerate(clusterings, 1))
    cluster.load(table, "k, c, v", rows, "TIMESTAMP ?")


def flush_and_refresh_estimates(cluster, keyspace):
    cluster.flush(keyspace)
    cluster.refresh_estimates()


def get_flagged_token(cluster, table):
    return str(cluster.get_token(table, k=1))


def build_threshold_settings(**large):
    return {"checks": {LARGE: large}}


def parse_as_of(result):
    return datetime.fromisoformat(result["as_of"])


def wait_for_report(daemon, count, condition):
    """Returns the first of the next `count` + 1 reports that meets `condition`, or else the last."""
    for _ in range(count + 1):
        if condition(report := daemon.wait_for_cycles()):
            break
    return report


def request_recheck(daemon, table):
    url = f"http://{daemon.address}/api/v1/recheck?table={table}"
    assert urllib3.request("POST", url, retries=False, timeout=10).status in (200, 202)


# Faults that are easy to miss


@slow
def test_a_large_partition_with_a_tombstone_warning_on_every_page_is_fully_counted(node, keyspace):
    table = create_table(node, f"{keyspace}.t")
    node.load(table, "k, c, v", ((1, c, None) for c in range(33_000)))
    flush_and_refresh_estimates(node, keyspace)
    report = run_audit_command(node, "--table", table, settings=build_threshold_settings(max_rows=30_000))
    assert (
        report.get_finding(LARGE)["token"]
        == report.get_finding(TOMBSTONES)["token"]
        == get_flagged_token(node, table)
    )


@pytest.mark.slow
def test_tombstones_among_rows_too_large_for_a_full_page_do_not_pass(node, keyspace):
    for name in ("buried", "clean"):
        table = create_table(node, f"{keyspace}.{name}", "v blob")
        node.load(table, "k, c, v", ((1, c, bytes(10_000)) for c in range(0, 4800, 2)))
    delete_rows(node, f"{keyspace}.buried", range(1, 4800, 2))
    flush_and_refresh_estimates(node, keyspace)
    report = run_audit_command(node, "--keyspace", keyspace, "--check", TOMBSTONES)
    assert report.get_outcome(TOMBSTONES, "buried") in ("found", "partial")
    assert report.get_outcome(TOMBSTONES, "clean") == "passed"


def test_tombstones_below_the_warn_threshold_on_every_page_do_not_pass(node, keyspace):
    table = create_table(node, f"{keyspace}.t")
    node.load(table, "k, c, v", ((1, c, 1) for c in range(14_000) if c % 7))
    delete_rows(node, table, range(0, 14_000, 7))
    flush_and_refresh_estimates(node, keyspace)
    assert run_audit_command(node, "--table", table, "--check", TOMBSTONES).get_outcome(TOMBSTONES) in (
        "found",
        "partial",
    )


@slow
@pytest.mark.parametrize("limit", [10 * MB, 100 * MB])
def test_a_large_partition_is_found_although_it_is_small_in_each_sstable(node, keyspace, limit):
    rows = create_table(node, f"{keyspace}.in_rows", "w int, v blob", UNCOMPACTED)
    entries = create_table(node, f"{keyspace}.in_a_map", "w int, v map<int, blob>", UNCOMPACTED)
    node.load(rows, "k, c, w, v", [(1, -1, 1, b"x")])
    for sstable_index in range(12):
        numbers = range(10 * sstable_index, 10 * sstable_index + 10)
        node.load(rows, "k, c, w, v", ((1, n, 1, bytes(limit // 75)) for n in numbers))
        update = f"UPDATE {entries} SET w = 1, v = v + ? WHERE k = 1 AND c = 0"
        node.run_many(update, [({n: bytes(limit // 100)},) for n in numbers])
        flush_and_refresh_estimates(node, keyspace)
    report = run_audit_command(
        node, "--keyspace", keyspace, "--check", LARGE, settings=build_threshold_settings(max_bytes=limit)
    )
    assert report.get_finding(LARGE, "in_rows")["token"] == get_flagged_token(node, rows)
    assert report.get_finding(LARGE, "in_a_map")["token"] in (get_flagged_token(node, entries), None)


@pytest.mark.slow
def test_tombstones_on_one_replica_alone_do_not_pass(three_node_cluster):
    keyspace, names = three_node_cluster.create_keyspace("one_replica", rf=3), ["first", "second", "third"]
    three_node_cluster.execute_ddl(
        *(build_table_definition(f"{keyspace}.{name}") for name in (*names, "clean"))
    )
    for name in (*names, "clean"):
        three_node_cluster.load(f"{keyspace}.{name}", "k, c, v", ((k, 0, 1) for k in range(200)))
    for name, replica in zip(names, three_node_cluster.nodes, strict=True):
        three_node_cluster.import_rows(
            f"{keyspace}.{name}", delete=[(1, c) for c in range(1, 2001)], node=replica
        )
    flush_and_refresh_estimates(three_node_cluster, keyspace)
    report = run_audit_command(three_node_cluster, "--keyspace", keyspace, "--check", TOMBSTONES)
    three_node_cluster.execute(f"DROP KEYSPACE {keyspace}")
    assert {result["table"] for result in report.json["results"] if result["outcome"] == "passed"} == {
        "clean"
    }


def test_evidence_from_just_before_the_time_limit_is_reported(node, keyspace, proxy):
    table = create_table(node, f"{keyspace}.t", ordinary=3000)
    delete_rows(node, table, range(2000))
    flush_and_refresh_estimates(node, keyspace)
    # From the first warning on, there is no time to narrow the range to one token.
    proxy.rule = lambda cql: time.sleep(2) if proxy.warnings and table in cql else None
    arguments = "--table", table, "--check", TOMBSTONES, "--time-limit", "4s"
    report = run_audit_command(node, *arguments, settings={"cassandra": proxy.cassandra})
    assert proxy.warnings
    finding, token = report.get_finding(TOMBSTONES), int(get_flagged_token(node, table))
    start, end = map(int, finding["token_range"] or (int(finding["token"]) - 1, finding["token"]))
    assert (report.status, start < token <= end) == (1, True)


def test_growth_is_estimated_from_the_recent_rate(node, keyspace):
    table = create_table(node, f"{keyspace}.t")
    append_rows(node, table, 1, range(100), began=375, ended=10)
    append_rows(node, table, 1, range(100, 6100), began=10)
    flush_and_refresh_estimates(node, keyspace)
    evidence = get_evidence_values(
        run_audit_command(
            node, "--table", table, "--check", GROWING, settings=build_threshold_settings(max_rows=10_000)
        ).get_finding()
    )
    assert (evidence["rows_per_day"], evidence["days_to_limit"]) == pytest.approx((600, 6.5), rel=0.25)


# Stale results


def load_faulty_partitions(cluster, table):
    """Adds a partition of 3,000 rows and one of 2,000 tombstones. Returns the time before the writes."""
    started_at = datetime.now(UTC)
    cluster.load(table, "k, c", ((2, c) for c in range(3000)))
    delete_rows(cluster, table, range(2000))
    return started_at


def assert_faults_found(cluster, table, report):
    assert report.get_finding(LARGE)["token"] == str(cluster.get_token(table, k=2))
    assert report.get_finding(TOMBSTONES)["token"] == get_flagged_token(cluster, table)


def test_an_audit_rescans_after_a_running_daemon_completed_a_full_scan(node, keyspace, tmp_path):
    table = create_table(node, f"{keyspace}.t")
    flush_and_refresh_estimates(node, keyspace)
    settings = build_threshold_settings(max_rows=2000) | {"include": [table], "state_dir": tmp_path}
    with run_daemon(node, settings | {"schedule": {"every": "1h"}}) as daemon:
        wait_until(lambda: daemon.get_log_events("cycle_finished"))
        assert daemon.report().get_outcome(LARGE) == daemon.report().get_outcome(TOMBSTONES) == "passed"
        faults_added_at = load_faulty_partitions(node, table).replace(microsecond=0)
        report = run_audit_command(node, settings=settings)
        assert daemon.get_metric("state_healthy") == 1
    assert_faults_found(node, table, report)
    assert min(parse_as_of(report.get_result(check)) for check in (LARGE, TOMBSTONES)) >= faults_added_at


@pytest.mark.slow
def test_a_stale_pass_shows_its_age_until_a_recheck_finds_the_faults(node, keyspace):
    table = create_table(node, f"{keyspace}.t", "v blob")
    node.load(table, "k, c, v", ((0, c, bytes(20_000)) for c in range(100)))
    flush_and_refresh_estimates(node, keyspace)
    with run_daemon(node, build_threshold_settings(max_rows=2000) | {"include": [table]}) as daemon:
        assert daemon.wait_for_cycles().get_outcome(LARGE) == "passed"
        load_faulty_partitions(node, table)
        flush_and_refresh_estimates(node, keyspace)
        faults_added_at, report = datetime.now(UTC), daemon.wait_for_cycles(3)
        for result in (report.get_result(LARGE), report.get_result(TOMBSTONES)):
            assert result["outcome"] != "passed" or parse_as_of(result) <= faults_added_at
        request_recheck(daemon, table)
        assert_faults_found(
            node,
            table,
            wait_for_report(daemon, 1, lambda r: r.get_findings(LARGE) and r.get_findings(TOMBSTONES)),
        )


@slow
@pytest.mark.parametrize(("limit", "rows"), [(10_000, 12_000), (100_000, 250_000)])
def test_a_large_partition_written_after_the_full_scan_is_found_once_the_table_grows(
    node, keyspace, limit, rows
):
    """The node's largest partition stays the same, since an ordinary one has more bytes."""
    table = create_table(node, f"{keyspace}.t", "v blob")
    node.load(table, "k, c, v", ((0, c, bytes(20_000)) for c in range(limit // 100)))
    flush_and_refresh_estimates(node, keyspace)
    with run_daemon(node, build_threshold_settings(max_rows=limit) | {"include": [table]}) as daemon:
        assert daemon.wait_for_cycles().get_outcome(LARGE) == "passed"
        rng = random.Random(1)
        node.load(table, "k, c, v", ((1, c, rng.randbytes(limit * 150 // rows - 20)) for c in range(rows)))
        flush_and_refresh_estimates(node, keyspace)
        report = wait_for_report(daemon, 2, lambda report: report.get_findings(LARGE))
    assert report.get_finding(LARGE)["token"] == get_flagged_token(node, table)


# Finding lifecycle


@pytest.fixture
def queue(node, keyspace):
    """A table in which reads of the partition 1 abort."""
    table = create_table(node, f"{keyspace}.t")
    delete_rows(node, table, range(4000))
    flush_and_refresh_estimates(node, keyspace)
    with node.nodes[0].set_attributes_temporarily(STORAGE_SERVICE, TombstoneFailureThreshold=3000):
        yield table


def run_aborting_reads(cluster, table):
    read = f"SELECT * FROM {table} WHERE k = ?"
    return run_traffic(cluster, read, range(-200, 0), hot_key=1, hot_share=0.01, rate=500, seconds=600)


def run_table_daemon(cluster, table):
    return run_daemon(cluster, {"include": [table], "checks": {"hot-partition": False}})


def has_critical_finding(daemon):
    return bool(daemon.get_metric("findings", check=TOMBSTONES, severity="critical"))


@slow
def test_aborting_reads_stay_critical_while_other_commands_scan(node, queue):
    with run_aborting_reads(node, queue) as traffic_stats, run_table_daemon(node, queue) as daemon:
        wait_until(lambda: has_critical_finding(daemon), 180)
        for command in (("inspect", queue, "--token", get_flagged_token(node, queue)), ("census", queue)):
            run_cli(node, *command)
            for _ in range(2):
                assert daemon.wait_for_cycles().get_finding(TOMBSTONES)["severity"] == "critical"
    assert traffic_stats.failed


@slow
@pytest.mark.timeout(1200)
def test_critical_severity_starts_and_ends_with_the_applications_aborts(node, queue):
    with run_table_daemon(node, queue) as daemon:
        assert daemon.wait_for_cycles(3).get_finding(TOMBSTONES)["severity"] == "warning"
        run_cli(node, "census", queue)
        with run_aborting_reads(node, queue):
            wait_until(lambda: has_critical_finding(daemon), 180)
        wait_until(lambda: not has_critical_finding(daemon), 900)  # a node's histograms take minutes to decay
        assert daemon.report().get_finding(TOMBSTONES)["severity"] == "warning"


@slow
def test_two_growing_large_partitions_that_one_cycle_cannot_count_stay_critical(node, keyspace):
    table, rows = create_table(node, f"{keyspace}.t"), 120_000
    for k in (1, 2):
        append_rows(node, table, k, range(rows), began=10)
    flush_and_refresh_estimates(node, keyspace)
    settings = build_threshold_settings(max_rows=10_000) | {
        "include": [table],
        "budget": {"time_limit": "30s"},
    }

    def get_severities(report):
        return [finding["severity"] for finding in report.get_findings(LARGE)]

    def get_row_counts(report):
        return {
            finding["token"]: get_evidence_values(finding)["rows"] for finding in report.get_findings(LARGE)
        }

    with run_daemon(node, settings) as daemon:
        report = wait_for_report(daemon, 3, lambda report: get_severities(report) == ["critical"] * 2)
        assert get_severities(report) == ["critical"] * 2
        for first_row in range(rows, 2 * rows, rows // 3):
            for k in (1, 2):
                append_rows(node, table, k, range(first_row, first_row + rows // 3), began=0.001)
            flush_and_refresh_estimates(node, keyspace)
            before, report = get_row_counts(report), daemon.wait_for_cycles()
            assert get_severities(report) == ["critical"] * 2
            assert all(count >= before[token] for token, count in get_row_counts(report).items())


def get_open_findings(report):
    return {(finding["table"], finding["check"]) for finding in report.get_findings() if finding["table"]}


@pytest.mark.slow
def test_a_recheck_closes_what_was_fixed_and_nothing_else(node, keyspace):
    """Each table is under 1 MiB, the unit in which nodes report sizes."""
    faults = {
        "purged": TOMBSTONES,
        "unfixed": TOMBSTONES,
        "dead_range": TOMBSTONES,
        "hollowed": LARGE,
        "indexed": "index-high-cardinality",
    }
    for name in faults:
        create_table(node, f"{keyspace}.{name}", options=UNCOMPACTED)
    for name in ("purged", "unfixed"):
        delete_rows(node, f"{keyspace}.{name}", range(2000))
    node.run_many(f"DELETE FROM {keyspace}.dead_range WHERE k = ?", zip(range(20_000)))
    node.load(f"{keyspace}.hollowed", "k, c, v", ((1, c, 1) for c in range(3000)))
    node.execute(f"CREATE INDEX ON {keyspace}.indexed (v)")
    node.load(f"{keyspace}.indexed", "k, c, v", ((n, 0, n) for n in range(1500)))
    flush_and_refresh_estimates(node, keyspace)
    checks = {LARGE: {"max_rows": 2000}, GROWING: False, faults["indexed"]: {"min_table_rows": 1000}}
    with run_daemon(node, {"include": [keyspace], "checks": checks}) as daemon:
        report = wait_for_report(daemon, 2, lambda report: get_open_findings(report) == set(faults.items()))
        assert get_open_findings(report) == set(faults.items())

        node.execute(f"ALTER TABLE {keyspace}.purged WITH gc_grace_seconds = 0")
        compact = "forceKeyspaceCompaction(boolean,java.lang.String,[Ljava.lang.String;)"
        node.nodes[0].call(STORAGE_SERVICE, compact, False, keyspace, ["purged"])
        node.execute(f"TRUNCATE {keyspace}.dead_range")
        node.execute(f"TRUNCATE {keyspace}.indexed")
        node.execute(f"DELETE FROM {keyspace}.hollowed WHERE k = 1 AND c > 100 AND c < 2900")
        flush_and_refresh_estimates(node, keyspace)
        for name in faults:
            request_recheck(daemon, f"{keyspace}.{name}")
        report = wait_for_report(daemon, 2, lambda report: len(get_open_findings(report)) == 1)
    assert get_open_findings(report) == {("unfixed", TOMBSTONES)}


@pytest.mark.slow
def test_a_fix_that_node_metrics_show_is_detected_without_a_recheck(node, keyspace):
    table = create_table(node, f"{keyspace}.t", "v blob")
    node.execute(f"CREATE INDEX ON {table} (v)")
    node.load(table, "k, c, v", ((k, 0, random.Random(k).randbytes(2000)) for k in range(2, 1500)))
    delete_rows(node, table, range(2000))
    flush_and_refresh_estimates(node, keyspace)
    settings = {"include": [table], "checks": {"index-high-cardinality": {"min_table_rows": 1000}}}
    with run_daemon(node, settings) as daemon:
        report = wait_for_report(daemon, 2, lambda report: len(get_open_findings(report)) == 2)
        assert get_open_findings(report) == {("t", TOMBSTONES), ("t", "index-high-cardinality")}
        node.execute(f"TRUNCATE {table}")
        assert not get_open_findings(wait_for_report(daemon, 2, lambda report: not get_open_findings(report)))


# Diagnosis and advice


def test_keys_that_gain_a_row_in_every_sstable_are_not_reported_as_deleted(node, keyspace):
    table = create_table(node, f"{keyspace}.t", options=UNCOMPACTED, ordinary=0)
    for sstable_index in range(12):
        node.load(table, "k, c, v", ((k, sstable_index, 1) for k in range(1000)))
        flush_and_refresh_estimates(node, keyspace)
    report = run_audit_command(node, "--table", table, "--check", TOMBSTONES)
    assert report.get_outcome(TOMBSTONES) in ("passed", "partial"), report.get_findings()


def test_range_deletes_beside_an_unused_column_are_not_attributed_to_nulls(node, keyspace):
    table = create_table(node, f"{keyspace}.t", "v int, unused int")
    node.load(table, "k, c, v", ((1, 10 * n, 1) for n in range(3000)))
    ranges = ((1, 10 * n + 1, 10 * n + 5) for n in range(3000))
    node.run_many(f"DELETE FROM {table} WHERE k = ? AND c > ? AND c < ?", ranges)
    flush_and_refresh_estimates(node, keyspace)
    finding = run_audit_command(node, "--table", table, "--check", TOMBSTONES).get_finding()
    assert finding["token"] == get_flagged_token(node, table)
    assert "probably binds nulls" not in finding["summary"]
    assert "delet" in finding["summary"].lower()


@slow
def test_a_lagging_view_replica_does_not_pass_and_repair_is_advised_when_the_snitch_reroutes():
    with Cluster(nodes=2, settings={"hinted_handoff_enabled": False}) as cluster:
        cluster.create_keyspace("app", rf=2)
        cluster.execute_ddl(
            "CREATE TABLE app.t (k int PRIMARY KEY, g int)",
            "CREATE MATERIALIZED VIEW app.mv AS SELECT * FROM app.t "
            "WHERE g IS NOT NULL AND k IS NOT NULL PRIMARY KEY (g, k)",
        )
        cluster.wait_for_view("app", "mv")
        cluster.load("app.t", "k, g", ((k, k % 50) for k in range(600)))
        cluster.import_rows("app.mv", delete=[(k, k) for k in range(10)], node=cluster.nodes[1])
        flush_and_refresh_estimates(cluster, "app")
        for replica in cluster.nodes:
            with replica.simulate_snitch_rerouting():
                report = run_audit_command(cluster, "--keyspace", "app", "--check", "view-drift")
            assert report.get_outcome("view-drift") != "passed"
            for finding in report.get_findings():
                assert "nodetool repair" in finding["remedy"].partition("DROP")[0], finding["remedy"]


# High network latency


@slow
@pytest.mark.parametrize(
    ("tables", "rows", "latency", "time_limit"),
    [(10, 12_000, 0.05, "30s"), (50, 120_000, 0.2, "5m")],
)
def test_every_table_is_evaluated_in_the_first_cycle_at_high_latency(
    node, keyspace, proxy, tables, rows, latency, time_limit
):
    small = [create_table(node, f"{keyspace}.small{n}", ordinary=20) for n in range(tables)]
    table, rng = create_table(node, f"{keyspace}.uneven", "v blob"), random.Random(1)
    node.load(
        table,
        "k, c, v",
        ((1, n**3, bytes(min(int(rng.paretovariate(1) * 10), 20_000))) for n in range(rows)),
    )
    flush_and_refresh_estimates(node, keyspace)
    proxy.latency = latency
    settings = build_threshold_settings(max_rows=rows * 5 // 6) | {"cassandra": proxy.cassandra}
    report = run_audit_command(node, "--keyspace", keyspace, "--time-limit", time_limit, settings=settings)
    assert report.get_finding(LARGE)["token"] == get_flagged_token(node, table)
    outcomes = [
        report.get_outcome(check, name.split(".")[1]) for name in small for check in (LARGE, TOMBSTONES)
    ]
    assert outcomes == ["passed"] * 2 * tables
