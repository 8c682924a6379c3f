"""Benchmarks the state, the HTML report and a scrape, for 1,000 simulated tables with a year of history."""

import random
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import urllib3
from playwright.sync_api import sync_playwright
from prometheus_client import CollectorRegistry, generate_latest

from auditor.outputs.json_report import render_json
from auditor.report.models import ResolvedFinding
from auditor.report.trend import Trend, build_trend_point
from auditor.runtime import audit, daemon
from auditor.runtime.http_server import ReportServer
from auditor.runtime.settings import Settings
from auditor.units import DAY, GB, HOUR, MB
from tests.bench.harness import print_measurement
from tests.bench.scale import StaticCollector, measure_seconds
from tests.browser.conftest import find_chromium, wait_until_usable
from tests.lab.product import COMMAND
from tests.sim import SimAuditor, SimCluster, SimPartition

TABLE_COUNT, LARGE_PARTITION_COUNT, NODE_COUNT = 1000, 100, 12
# A year's 35,000 cycles would take days. Downsampling keeps one point per period, so these ages suffice.
AGES = [*range(400 * DAY, 14 * DAY, -7 * DAY), *range(14 * DAY, 2 * DAY, -DAY // 2)]
AGES += [*range(2 * DAY, 6 * HOUR, -HOUR), *range(6 * HOUR, 0, -900)]


def simulate_year(auditor, rng):
    """Adds a year of history to the state. Values are random, which is the worst case for compression."""
    report, state = auditor.report, auditor.session.state
    (ring_start, ring_end), finding = report.cluster.tokens, report.findings[0]
    for table in report.tables:
        trend, size = Trend(), rng.uniform(1, 500) * GB
        for age in AGES:
            size *= rng.uniform(0.98, 1.03)
            past_profile = replace(
                table,
                disk_bytes=int(size),
                partition_count=int(size / rng.uniform(900, 1100)),
                max_partition_bytes=int(size / rng.uniform(900, 1100)),
                scanned_ranges=((ring_start, rng.randrange(ring_start, ring_end)),),
            )
            hot_finding = replace(finding, check="hot-partition", token=rng.randrange(ring_start, ring_end))
            trend.add_point(
                build_trend_point(
                    report.time - age,
                    (ring_start, ring_end),
                    past_profile,
                    [hot_finding] * (rng.random() < 0.05),
                )
            )
        state.tables[table.id][Trend] = trend
    resolved = (ResolvedFinding(replace(finding, token=n), report.time - n * HOUR) for n in range(700))
    state.report = replace(report, resolved=tuple(resolved), history_since=report.time - AGES[0])


def measure_state_update(auditor):
    """Runs a cycle. Returns the CPU seconds to build the report, add it to the history and save the state."""
    cpu_seconds_by_step, session = {}, auditor.session

    def patch_with_timer(owner, name):
        function = getattr(owner, name)

        def call_timed(*arguments):
            started = time.process_time()
            value = function(*arguments)
            cpu_seconds_by_step[name] = time.process_time() - started  # the cycle's last call counts
            return value

        return patch.object(owner, name, call_timed)

    auditor.wait(900)
    with (
        patch_with_timer(audit, "_build_report"),
        patch_with_timer(session.state, "record_report"),
        patch_with_timer(session, "save_state"),
    ):
        auditor.run_cycle()
    return cpu_seconds_by_step


def measure_page_and_scrape(state_directory):
    settings = Settings.model_validate({"state_dir": state_directory, "server": {"listen": "127.0.0.1:0"}})
    report_daemon = daemon.Daemon(lambda: settings, None)  # serves the stored report; runs no cycle
    url = f"http://{ReportServer(settings.server, report_daemon).start()}"

    def fetch_path(path):
        return urllib3.request("GET", url + path, timeout=120).data

    registry = CollectorRegistry()
    registry.register(StaticCollector(fetch_path("/metrics").decode()))
    library_seconds, publish_times, scrape_times = (
        median(measure_seconds(lambda: generate_latest(registry)) for _ in range(9)),
        [],
        [],
    )
    for _ in range(9):
        publish_times.append(measure_seconds(report_daemon._publish_snapshot))
        scrape_times.append(measure_seconds(lambda: fetch_path("/metrics")))
    print_measurement("building the metrics, once a cycle", f"{median(publish_times):.2f} s")
    text = f"median {1000 * median(scrape_times):.0f} ms, worst {1000 * max(scrape_times):.0f} ms; prometheus_client alone {1000 * library_seconds:.0f} ms"
    print_measurement("the first scrape after a cycle", text, "2x", max(scrape_times) <= 2 * library_seconds)
    print_measurement("the first GET / after a cycle", f"{measure_seconds(lambda: fetch_path('/')):.2f} s")
    size = len(fetch_path("/"))
    print_measurement("HTML report size", f"{size / MB:.2f} MB", "2 MB", size < 2 * MB)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"]).new_page()
        load_times = [measure_seconds(lambda: (page.goto(url), wait_until_usable(page))) for _ in range(5)]
        print_measurement(
            "until the page is usable", f"median {median(load_times):.2f} s", "1 s", median(load_times) < 1
        )
        search = page.get_by_role("searchbox")
        print_measurement(
            "first search in the page", f"{measure_seconds(lambda: search.fill('app.t777')):.2f} s"
        )


def measure_diff(report, state_directory):
    file = Path(state_directory, "report.json")
    for name, saved in (
        ("1,000 tables", report),
        ("10 findings", replace(report, results=(), tables=(), resolved=(), findings=report.findings[:10])),
    ):
        file.write_text(render_json(saved))
        command = [COMMAND, "diff", file, file]
        runs = [
            measure_seconds(lambda command=command: subprocess.run(command, check=True, capture_output=True))
            for _ in range(5)
        ]
        print_measurement(f"diff, {name}", f"{min(runs):.2f} s")


def main():
    # One replica, as the simulator takes minutes to verify three replicas of 1,000 tables.
    cluster = SimCluster(NODE_COUNT, 1, vnodes=1)
    for n in range(TABLE_COUNT):
        table = cluster.table(f"t{n}").fill(5)
        if n < LARGE_PARTITION_COUNT:
            table.put(0, SimPartition(200))
    with tempfile.TemporaryDirectory() as state_directory:
        auditor = SimAuditor(
            cluster,
            {
                "state_dir": state_directory,
                "owners": {f"app.t{n}*": f"team-{n}" for n in range(20)},
                "checks": {"large-partition": {"max_rows": 100}},
            },
        )
        auditor.run_cycle()
        simulate_year(auditor, random.Random(0))
        cpu_seconds_by_step = min(
            (measure_state_update(auditor) for _ in range(3)), key=lambda steps: sum(steps.values())
        )
        report, total = auditor.report, sum(cpu_seconds_by_step.values())
        counts = (
            len(report.findings),
            len(report.resolved),
            sum(len(profile.trend) for profile in report.tables),
        )
        print_measurement("the report", "{} open findings, {} resolved, {:,} trend points".format(*counts))
        parts = ", ".join(f"{name.strip('_')} {seconds:.2f}" for name, seconds in cpu_seconds_by_step.items())
        print_measurement("state update per cycle", f"{total:.2f} s of CPU ({parts})", "1 s", total < 1)
        size = sum(file.stat().st_size for file in Path(state_directory).iterdir())
        print_measurement("state size", f"{size / MB:.1f} MB", "100 MB", size < 100 * MB)
        measure_page_and_scrape(state_directory)
        measure_diff(report, state_directory)
