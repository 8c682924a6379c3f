"""The daemon: its cycles, signals, reloads and state, behind a proxy that can drop connections."""

import json
import signal
import threading
import time

import psutil
import pytest

from auditor.checks.partitions.state import PartitionState
from auditor.state import StateStore
from tests.lab.product import run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.proxy import DROP_REQUEST, OVERLOAD

KEYSPACE = "daemon_tests"
TABLE, PLAIN = f"{KEYSPACE}.events", f"{KEYSPACE}.plain"
CHECK_SETTINGS = {"large-partition": {"max_rows": 1000}}
BUDGET = {"sweep_every": "1s", "concurrency": 1, "intensity": 1}  # keeps cycles short
LARGE_PARTITION_LABELS = {"check": "large-partition", "table": "events"}


@pytest.fixture(scope="module", autouse=True)
def tables(node):
    node.create_keyspace(KEYSPACE)
    create_table(node, TABLE)
    create_table(node, PLAIN, largest=0)
    yield
    node.execute(f"DROP KEYSPACE {KEYSPACE}")


def create_table(node, table, largest=2000):
    node.execute(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c))")
    node.load(table, "k, c", [*((-1, n) for n in range(largest)), *((n, 0) for n in range(20_000))])


@pytest.fixture
def settings(proxy):
    return {"cassandra": proxy.cassandra, "include": [TABLE], "checks": CHECK_SETTINGS, "budget": BUDGET}


def on_request(proxy, table, number, action):
    """Runs `action` before the `number`th next request for `table`. Returns an event that is then set."""
    done, first = threading.Event(), threading.Lock()
    number += len(proxy.find_statements(table))

    def rule(cql):
        if table in cql and len(proxy.find_statements(table)) >= number and first.acquire(blocking=False):
            action()
            done.set()

    proxy.rule = rule
    return done


def stop_daemon(daemon):
    daemon.process.terminate()
    assert daemon.process.wait(10) == 0


def test_cycles_never_overlap_and_the_report_waits_for_the_first(node, proxy, settings):
    release = threading.Event()
    proxy.rule = lambda cql: release.wait(60) if TABLE in cql else None
    with run_daemon(node, settings | {"cassandra": proxy.cassandra | {"request_timeout": "1m"}}) as daemon:
        wait_until(lambda: proxy.find_statements(TABLE))
        time.sleep(3)  # the schedule comes due three times
        assert len(proxy.find_statements("system_schema.keyspaces")) == 1
        paths = "/api/v1/report", "/healthz", "/readyz", "/metrics", "/", "/nothing"
        assert [daemon.get(path).status for path in paths] == [503, 200, 200, 200, 200, 404]
        release.set()
        assert daemon.wait_for_cycles(2).get_finding("large-partition")["token"] == str(
            node.get_token(TABLE, k=-1)
        )
        stop_daemon(daemon)
        events = [json.loads(line)["event"] for line in daemon.log.splitlines()]
        assert (events[0], events[-1]) == ("started", "stopped")
        assert [event["check"] for event in daemon.get_log_events("finding")].count("large-partition") == 1


def test_the_daemon_survives_a_cluster_that_is_down_at_startup_and_mid_cycle(node, proxy, settings):
    proxy.drop_connections()
    with run_daemon(node, settings) as daemon:
        wait_until(lambda: daemon.get_log_events("cycle_failed"))
        assert (daemon.get_metric("up"), daemon.get("/healthz").status) == (0, 200)
        assert "cannot connect" in daemon.get("/api/v1/report").json()["error"]
        proxy.is_down = False
        daemon.wait_for_cycles()
        assert (daemon.get_metric("up"), daemon.get_metric("findings", **LARGE_PARTITION_LABELS)) == (1, 1)

        assert on_request(proxy, TABLE, 1, proxy.drop_connections).wait(60)
        succeeded = daemon.get_metric("cycles_total", outcome="ok")
        wait_until(lambda: daemon.get_metric("up") == 0)
        assert daemon.get_metric("cycles_total", outcome="ok") == succeeded
        assert (
            daemon.get_metric("findings", **LARGE_PARTITION_LABELS),
            daemon.get_metric("check_unknown", **LARGE_PARTITION_LABELS),
        ) == (1, 1)
        proxy.is_down = False
        assert daemon.wait_for_cycles().get_outcome("large-partition") == "found"


def test_an_overloaded_node_gets_few_requests_and_nothing_passes(node, proxy, settings):
    proxy.rule = lambda cql: OVERLOAD if TABLE in cql else None
    report = run_audit_command(node, "--time-limit", "4s", settings=settings)
    assert report.status == 3
    assert report.get_outcome("large-partition") == report.get_outcome("tombstone-buildup") == "unknown"
    assert len(proxy.find_statements(TABLE)) < 20


def test_a_node_that_stops_responding_mid_scan_gives_a_partial_report(node, proxy, settings):
    proxy.rule = lambda cql: DROP_REQUEST if len(proxy.find_statements(PLAIN)) > 3 else None
    cassandra = proxy.cassandra | {"request_timeout": "4s"}
    report = run_audit_command(node, "--table", PLAIN, "--full", settings=settings | {"cassandra": cassandra})
    assert (report.status, report.json["cluster"]["nodes_reached"]) == (3, 0)
    assert 0 < report.get_result("large-partition")["coverage"] < 1
    assert report.get_outcome("large-partition") == "partial"
    assert len(proxy.find_statements(PLAIN)) == 4


@pytest.mark.slow
def test_valid_settings_are_reloaded_and_invalid_ones_are_rejected(node, settings, tmp_path):
    with run_daemon(node, settings) as daemon:
        assert daemon.wait_for_cycles().get_findings("large-partition")
        daemon.configure(settings | {"budgte": {}})
        wait_until(lambda: daemon.get_log_events("settings_refused"))
        assert "did you mean budget" in daemon.get_log_events("settings_refused")[0]["cause"]
        assert daemon.get_metric("settings_valid") == 0
        assert daemon.wait_for_cycles(2).get_finding("large-partition")["key"] is None

        daemon.configure(settings | {"server": {"show_keys": True}, "state_dir": tmp_path})
        wait_until(lambda: daemon.get_log_events("settings_reloaded"))
        assert daemon.get_metric("settings_valid") == 1
        wait_until(lambda: daemon.report().get_finding("large-partition")["key"] == {"k": "-1"})
        assert daemon.get_log_events("settings_reloaded")[0]["needs_restart"] == ["state_dir"]

        daemon.configure(settings | {"schedule": {"cron": "0 3 * * sun"}})
        wait_until(lambda: len(daemon.get_log_events("settings_reloaded")) == 2)
        assert daemon.report().get_finding("large-partition")["key"] is None
        assert daemon.get_metric("schedule_interval_seconds") == 7 * 86400
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(daemon.get_log_events("settings_reloaded")) == 3)


def test_intensity_zero_stops_a_running_scan(node, proxy, settings):
    with run_daemon(node, settings | {"budget": BUDGET | {"intensity": 0.5}}) as daemon:

        def pause_reading():
            daemon.configure(settings | {"budget": {"intensity": 0}})
            wait_until(lambda: daemon.get_log_events("settings_reloaded"))

        assert on_request(proxy, TABLE, 2, pause_reading).wait(60)
        sent_count = len(proxy.find_statements(TABLE))
        assert "intensity is 0" in daemon.wait_for_cycles(2).get_result("tombstone-buildup")["reason"]
        assert len(proxy.find_statements(TABLE)) == sent_count


@pytest.mark.slow
def test_dropping_a_table_mid_scan_removes_its_series_and_state(node, proxy, settings, tmp_path):
    dropped_table = f"{KEYSPACE}.doomed"
    create_table(node, dropped_table)
    with run_daemon(node, settings | {"include": [TABLE, dropped_table], "state_dir": tmp_path}) as daemon:
        assert daemon.wait_for_cycles().get_findings("large-partition", "doomed")

        def recreate_table():
            node.execute(f"DROP TABLE {dropped_table}")
            node.execute(f"CREATE TABLE {dropped_table} (other text PRIMARY KEY)")

        assert on_request(proxy, dropped_table, 1, recreate_table).wait(60)
        report = daemon.wait_for_cycles(2)
        assert (report.get_outcome("large-partition", "doomed"), report.get_findings(table="doomed")) == (
            "passed",
            [],
        )
        node.execute(f"DROP TABLE {dropped_table}")
        assert daemon.wait_for_cycles(2).get_findings("large-partition", "events")
        assert b"doomed" not in daemon.get("/metrics").data
        stop_daemon(daemon)
        assert "_failed" not in daemon.log
    assert len(StateStore(tmp_path).load().tables) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["DROP TABLE {}", "ALTER TABLE {} DROP v", "ALTER TABLE {} RENAME k TO id"]
)
def test_a_table_that_changes_between_pages_never_passes(node, keyspace, proxy, settings, change):
    table = f"{keyspace}.changing"
    create_table(node, table)
    changed = on_request(proxy, table, 2, lambda: node.execute(change.format(table)))
    report = run_audit_command(node, "--table", table, "--table", TABLE, "--full", settings=settings)
    assert changed.is_set()
    assert report.get_outcome("large-partition", "changing") != "passed"
    assert report.get_outcome("large-partition", "events") == "found"


@pytest.mark.slow
def test_a_restart_resumes_the_full_scan_and_keeps_findings_open(node, proxy, settings, tmp_path):
    def load_full_scan():
        store = StateStore(tmp_path)
        (table_state,) = store.load().tables.values()
        store.release_lock()
        return table_state[PartitionState].full_scan

    settings |= {"state_dir": tmp_path, "include": [PLAIN], "budget": {}}
    proxy.rule = lambda cql: DROP_REQUEST if len(proxy.find_statements(PLAIN)) > 3 else None
    with run_daemon(node, settings) as daemon:
        wait_until(lambda: len(proxy.find_statements(PLAIN)) > 3)
        stop_daemon(daemon)  # with a request that will never be answered
    proxy.rule, before = lambda cql: None, load_full_scan()
    with run_daemon(node, settings) as daemon:
        assert daemon.wait_for_cycles().get_result("large-partition")["coverage"] == 1
        stop_daemon(daemon)
    assert before.visited.ranges and load_full_scan().started_at == before.started_at
    assert proxy.find_statements(PLAIN).count(proxy.find_statements(PLAIN)[0]) == 1

    settings |= {"include": [TABLE]}
    assert run_audit_command(node, settings=settings).get_findings("large-partition")
    proxy.rule = lambda cql: DROP_REQUEST if "system_schema" in cql else None
    with run_daemon(node, settings) as daemon:
        assert daemon.get_metric("findings", **LARGE_PARTITION_LABELS) == 1
        assert daemon.get("/api/v1/report").status == 503


def test_the_daily_quota_persists_across_restarts(node, proxy, settings, tmp_path):
    # PLAIN has no partition to recheck, and rechecks have a reserve that the full scan cannot spend.
    budget = {"intensity": 0.9, "bytes_per_day": "10kB"}
    settings |= {"state_dir": tmp_path, "include": [PLAIN], "budget": budget}
    day = time.time() // 86400
    run_audit_command(node, settings=settings)
    sent_count = len(proxy.find_statements(PLAIN))
    second_report = run_audit_command(node, settings=settings)
    if time.time() // 86400 == day:
        assert len(proxy.find_statements(PLAIN)) == sent_count > 0
        assert "bytes_per_day" in second_report.get_result("tombstone-buildup")["reason"]


@pytest.mark.slow
def test_the_daemon_survives_a_full_disk_and_a_kill(node, settings, tmp_path):
    settings |= {"state_dir": tmp_path}
    with run_daemon(node, settings) as daemon:
        daemon.wait_for_cycles()
        process = psutil.Process(daemon.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))  # the log cannot grow either
        wait_until(lambda: daemon.get_metric("state_healthy") == 0)
        cycles = daemon.get_metric("cycles_total", outcome="ok")
        wait_until(lambda: daemon.get_metric("cycles_total", outcome="ok") > cycles)
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        wait_until(lambda: daemon.get_metric("state_healthy") == 1)
    with run_daemon(node, settings) as daemon:
        assert (
            daemon.get_metric("findings", **LARGE_PARTITION_LABELS),
            daemon.get_metric("state_healthy"),
        ) == (1, 1)


def test_a_damaged_state_file_is_reported_and_replaced(node, settings, tmp_path):
    (tmp_path / "auditor.sqlite").write_bytes(b"not a database" * 100)
    with run_daemon(node, settings | {"state_dir": tmp_path}) as daemon:
        assert daemon.wait_for_cycles().get_findings("large-partition")
        assert daemon.get_log_events("state_damaged")
        assert daemon.get_metric("state_healthy") == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["audit", "--table", f"{KEYSPACE}.event"], 2, f"did you mean {TABLE}?"),
        (["audit", "--keyspace", "daemon_test"], 2, f"did you mean {KEYSPACE}?"),
        (["census", f"{KEYSPACE}.Events"], 2, f"did you mean {TABLE}?"),
        (["inspect", f"{KEYSPACE}.event", "--token", 1], 2, f"did you mean {TABLE}?"),
        (["inspect", TABLE, "--token", 2**70], 2, "token"),
        (["audit", "--intensity", 0], 3, "no table could be audited"),
        (["inspect", TABLE, "--token", 1, "--intensity", 0], 3, "intensity is 0"),
    ],
)
def test_a_failing_command_prints_the_cause(node, settings, arguments, status, message):
    done = run_cli(node, *arguments, settings=settings)
    assert (done.status, done.stderr.count("\n")) == (status, 1)
    assert message in done.stderr


def test_the_exit_status_follows_fail_on(node, settings):
    levels = "warning", "critical", "never"
    assert [run_audit_command(node, "--fail-on", level, settings=settings).status for level in levels] == [
        1,
        0,
        0,
    ]
    assert run_audit_command(node, "--fail-on-unknown", "--intensity", 0, settings=settings).status == 3
    assert run_cli(node, "census", TABLE, "--intensity", 0, settings=settings).status == 3


@pytest.mark.slow
def test_reconnecting_for_each_cycle_leaks_nothing(node, proxy, settings):
    with run_daemon(node, settings | {"budget": {"intensity": 1}}) as daemon:
        process = psutil.Process(daemon.process.pid)
        daemon.wait_for_cycles(7)
        proxy.drop_connections()
        wait_until(lambda: len(daemon.get_log_events("cycle_failed")) >= 7)
        wait_until(lambda: process.num_threads() < 10 and process.num_fds() < 15, 30)


@pytest.mark.slow
def test_a_reload_with_a_misspelt_include_fails_cycles_and_keeps_the_history(node, settings):
    with run_daemon(node, settings) as daemon:
        before = daemon.wait_for_cycles().get_finding("large-partition")
        daemon.configure(settings | {"include": [f"{KEYSPACE}.evnts"]})
        wait_until(lambda: daemon.get_metric("up") == 0)
        assert f"did you mean {TABLE}?" in daemon.get_log_events("cycle_failed")[0]["cause"]
        daemon.configure(settings)
        wait_until(lambda: daemon.get_metric("up") == 1)
        after = daemon.wait_for_cycles().get_finding("large-partition")
    assert (after["id"], after["first_seen"]) == (before["id"], before["first_seen"])
