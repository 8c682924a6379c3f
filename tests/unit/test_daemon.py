"""The daemon's handling of reports and HTTP requests, with a fake audit cycle that the test controls."""

import queue
import re
import time
from dataclasses import replace

import pytest
import urllib3
from structlog.testing import capture_logs

from auditor.client.errors import AuditStoppedError, ClusterError
from auditor.runtime import daemon, scheduler
from auditor.runtime.http_server import ReportServer
from auditor.runtime.scope import UnknownNameError
from auditor.runtime.settings import Settings
from auditor.state import StateError
from tests.lab.product import wait_until
from tests.unit import reports


class DaemonHarness:
    def __init__(self, monkeypatch, token_file):
        self._started_cycles, self._cycle_results = queue.Queue(), queue.Queue()
        monkeypatch.setattr(daemon, "run_audit", self._run_fake_audit)
        monkeypatch.setattr(scheduler, "COOLDOWN_SECONDS", 0)
        server = {"listen": "127.0.0.1:0", "token_file": token_file}
        settings = Settings.model_validate({"schedule": {"every": "1d"}, "server": server})
        self.daemon = daemon.Daemon(lambda: settings, None)
        self.address = ReportServer(settings.server, self.daemon).start()
        self.daemon._worker.start()

    def _run_fake_audit(self, session, scope, on_report):
        self._started_cycles.put((scope, on_report))
        if isinstance(cycle_result := self._cycle_results.get(), Exception):
            raise cycle_result
        return cycle_result

    def wait_for_cycle_start(self):
        """Wait for a cycle to start, and return its `recheck_tables`."""
        scope, self.interim = self._started_cycles.get(timeout=60)
        return scope.recheck_tables

    def end(self, cycle_result):
        cycle_counts = self.daemon.get_status().cycle_counts
        initial_count = cycle_counts.total()
        self._cycle_results.put(cycle_result)
        wait_until(lambda: cycle_counts.total() > initial_count)

    def stop(self):
        self._cycle_results.put(AuditStoppedError())
        self.daemon._stop()

    def send_request(self, method, path, token="secret"):
        headers = {"Authorization": f"Bearer {token}"}
        return urllib3.request(method, f"http://{self.address}{path}", headers=headers, retries=False)

    def request_recheck(self, query, **options):
        return self.send_request("POST", f"/api/v1/recheck?{query}", **options)

    def get_metric(self, name):
        pattern = rf"(?m)^cassandra_auditor_{name}(?:{{.*}})? (\S+)$"
        return list(map(float, re.findall(pattern, self.send_request("GET", "/metrics").data.decode())))


@pytest.fixture
def harness(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("secret")
    with capture_logs() as logged:
        harness = DaemonHarness(monkeypatch, tmp_path / "token")
        harness.get_logged_ids = lambda event: [line["id"] for line in list(logged) if line["event"] == event]
        assert harness.wait_for_cycle_start() == set()
        yield harness
        harness.stop()


def test_interim_findings_are_published_and_count_as_no_cycle(harness):
    finding = reports.build_large_partition_finding()
    harness.interim(reports.build_healthy_report())
    assert harness.send_request("GET", "/api/v1/report").status == 503
    harness.interim(reports.build_sample_report(finding))
    (published,) = harness.send_request("GET", "/api/v1/report").json()["findings"]
    assert (published["id"], published["key"]) == (finding.id, None)
    assert (harness.get_metric("findings"), harness.get_metric("cycles_total")) == ([1], [0, 0])
    assert harness.get_metric("last_success_timestamp_seconds") == []

    harness.end(reports.build_sample_report(finding))
    harness.request_recheck("table=shop.readings")
    harness.wait_for_cycle_start()
    harness.interim(reports.build_sample_report(finding, time=reports.NOW + 500))
    harness.end(ClusterError("gone"))
    assert (harness.get_metric("findings"), harness.get_metric("last_success_timestamp_seconds")) == (
        [1],
        [reports.NOW],
    )
    assert harness.get_logged_ids("finding") == [finding.id]


@pytest.mark.parametrize("error_type", [StateError, UnknownNameError])
def test_a_refused_cycle_gives_its_cause_and_keeps_findings_open(harness, error_type):
    harness.end(reports.build_sample_report(reports.build_large_partition_finding()))
    harness.request_recheck("table=shop.readings")
    harness.wait_for_cycle_start()
    harness.end(error_type("the cause"))
    assert (harness.get_metric("up"), harness.get_metric("findings")) == ([0], [1])
    assert harness.send_request("GET", "/api/v1/report").json()["error"] == "the cause"


def test_a_finding_is_logged_as_it_opens_worsens_and_closes_but_not_as_it_is_silenced(harness):
    finding = reports.build_large_partition_finding()
    for findings in [replace(finding, severity="warning")], [finding], [finding]:
        harness.interim(reports.build_sample_report(*findings))
    harness.interim(reports.build_sample_report(silenced=(finding,)))
    assert (harness.get_logged_ids("finding"), harness.get_logged_ids("finding_closed")) == (
        [finding.id] * 2,
        [],
    )
    harness.end(reports.build_healthy_report())
    assert harness.get_logged_ids("finding_closed") == [finding.id]


def test_rechecks_start_a_cycle_merge_and_persist_after_a_failure(harness):
    harness.end(reports.build_stale_report())
    assert harness.request_recheck("table=shop.carts").json() == {"table": "shop.carts", "status": "queued"}
    assert harness.wait_for_cycle_start() == {("shop", "carts")}
    assert {harness.request_recheck("table=shop.%22readings%22").status for _ in range(20)} == {202}
    harness.end(ClusterError("gone"))
    assert harness.wait_for_cycle_start() == {("shop", "carts"), ("shop", "readings")}
    harness.end(ClusterError("gone"))
    harness.wait_for_cycle_start()
    harness.end(reports.build_stale_report())
    harness.request_recheck("table=shop.carts")
    assert harness.wait_for_cycle_start() == {("shop", "carts")}


def test_a_bad_recheck_is_refused_with_its_cause(harness):
    assert harness.request_recheck("table=shop.carts").status == 503
    harness.end(reports.build_stale_report())
    assert harness.request_recheck("table=shop.carts", token="wrong").status == 401
    for query in "", "table=", "table=carts", "table=shop.*", "table=a.b&table=a.c", "table=a." + "b" * 9000:
        assert harness.request_recheck(query).status == 400, query
    not_found_response = harness.request_recheck("table=shop.Carts")
    assert (
        not_found_response.status == 404 and "did you mean shop.carts?" in not_found_response.json()["error"]
    )
    get_response = harness.send_request("GET", "/api/v1/recheck?table=shop.carts")
    assert (get_response.status, get_response.headers["Allow"]) == (405, "POST")
    assert (
        harness.send_request("POST", "/metrics").status,
        harness.send_request("POST", "/nothing").status,
    ) == (405, 404)
    harness.request_recheck("table=shop.readings")
    assert harness.wait_for_cycle_start() == {("shop", "readings")}


def test_health_follows_the_cycles_and_not_the_wall_clock(harness, monkeypatch):
    wall_time, monotonic = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall_time() + 365 * 86400)
    assert harness.send_request("GET", "/healthz").status == 200
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600)  # in the same cycle
    assert harness.send_request("GET", "/healthz").status == 503


def test_the_report_can_be_filtered_and_a_misspelled_filter_returns_404(harness):
    harness.end(reports.build_history_report())

    def get_table_names(query):
        report = harness.send_request("GET", f"/api/v1/report?{query}").json()
        return {
            entry["table"] for part in ("findings", "results", "tables", "resolved") for entry in report[part]
        }

    assert get_table_names("owner=catalog") == get_table_names("table=products&owner=") == {"products"}
    assert get_table_names("table=shop.products&table=shop.jobs") == {"products", "jobs"}
    assert (
        get_table_names("keyspace=shop") == get_table_names("") == {"products", "readings", "jobs", "users"}
    )
    page = harness.send_request("GET", "/?owner=catalog").data.decode()
    assert "Only owner catalog" in page and "shop.products" in page and "shop.readings" not in page
    for query in "owner=katalog", "keyspace=<b>", "owner=catalog&table=readings", "table=" + "x" * 9000:
        assert harness.send_request("GET", f"/api/v1/report?{query}").status == 404
        response = harness.send_request("GET", f"/?{query}")
        assert (response.status, response.headers["Content-Type"]) == (404, "text/plain; charset=utf-8")
    assert (
        "did you mean catalog?" in harness.send_request("GET", "/api/v1/report?owner=katalog").json()["error"]
    )
    assert "trend" not in harness.send_request("GET", "/api/v1/report").json()["tables"][0]
    (table,) = harness.send_request("GET", "/api/v1/report?table=readings&trend=true").json()["tables"]
    assert table["trend"][-1]["disk_bytes"] == 9 * 10**9


def test_the_token_serves_as_a_password_only_for_reading(harness):
    def send_request(method, path, authorization):
        url = f"http://{harness.address}{path}"
        return urllib3.request(method, url, headers={"Authorization": authorization}, retries=False)

    valid_header, wrong_header = (
        urllib3.make_headers(basic_auth=f"me:{password}")["authorization"] for password in ("secret", "x")
    )
    harness.end(reports.build_stale_report())
    for path in "/", "/docs/checks/large-partition.md":
        assert send_request("GET", path, valid_header).status == 200
        for invalid_header in wrong_header, "Basic secret", "Basic é", "Basic", "":
            assert (
                send_request("GET", path, invalid_header)
                .headers["WWW-Authenticate"]
                .startswith("Basic realm=")
            )
    assert send_request("POST", "/api/v1/recheck?table=shop.carts", valid_header).status == 401
    assert send_request("GET", "/metrics", wrong_header).headers["WWW-Authenticate"] == "Bearer"
    assert send_request("GET", "/docs/../pyproject.toml", valid_header).status == 404
