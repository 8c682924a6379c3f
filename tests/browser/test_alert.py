"""From a fault in a real node, through the daemon and Prometheus, to its finding in a browser."""

import pytest
import yaml
from playwright.sync_api import expect

from tests.browser.conftest import wait_until_usable
from tests.deploy.monitoring import run_prometheus
from tests.deploy.programs import DEPLOY, wait_until
from tests.lab import Cluster
from tests.lab.product import run_daemon
from tests.lab.tools import run_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        for statement in run_command(["sh", DEPLOY / "compose/faults.sh"]).splitlines():
            cluster.execute(statement)
        yield cluster


def build_settings(**overrides):
    checks = yaml.safe_load((DEPLOY / "compose/auditor.yaml").read_text())["checks"]
    return {"checks": checks, "schedule": {"every": "1h"}, **overrides}


def test_an_alerts_link_and_description_locate_its_finding(cluster, browser, tmp_path):
    with run_daemon(cluster, build_settings()) as daemon:
        wait_until("a cycle", lambda: daemon.get_log_events("cycle_finished"), seconds=120)
        with run_prometheus(tmp_path, auditors=[daemon.address]) as prometheus:

            def get_expected_alerts():
                alerts = {
                    firing_alert["labels"].get("check"): firing_alert["annotations"]
                    for firing_alert in prometheus.list_firing_alerts()
                }
                return alerts if {"large-partition", "ttl-compaction"} <= alerts.keys() else None

            alerts = wait_until("the alerts", get_expected_alerts)
        for check in "large-partition", "ttl-compaction":
            alert, finding, page = alerts[check], daemon.report().get_finding(check), browser.new_page()
            summary = page.locator(f"#finding-{finding['id']} .lead")
            page.goto(alert["report_url"])
            expect(summary).to_be_in_viewport()

            page.goto(alert["runbook_url"])
            expect(page.locator("h1")).to_contain_text(check)
            page.get_by_role("link", name="Open the report").click()
            wait_until_usable(page)
            page.get_by_role("searchbox").fill(alert["description"])
            expect(summary).to_be_visible()
            if finding["token"]:
                expect(page.locator(".finding:visible")).to_have_count(1)


def test_a_browser_authenticates_with_the_token(cluster, browser, tmp_path):
    (tmp_path / "token").write_text("sésame:1\n", "utf-8")
    with run_daemon(cluster, build_settings(server={"token_file": tmp_path / "token"})) as daemon:
        wait_until("a cycle", lambda: daemon.get_log_events("cycle_finished"), seconds=120)
        url = f"http://{daemon.address}/"
        rejected_page, authorized_page = (
            browser.new_page(http_credentials={"username": "anyone", "password": password})
            for password in ("sesame", "sésame:1")
        )
        assert rejected_page.goto(url).status == 401
        authorized_page.goto(url)
        expect(authorized_page.locator(".finding").first).to_contain_text("shop.")
