"""What scanning and sampling cost a node and its application, at default settings and under dsbulk."""

import random
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import quantiles

from tests.bench.harness import (
    flush_and_compact,
    get_server_cpu_seconds,
    print_measurement,
    run_auditor,
    run_dsbulk,
)
from tests.lab import Cluster
from tests.lab.product import run_audit_command, run_daemon, wait_until
from tests.lab.traffic import TrafficStats, run_traffic

READ, KEYS, RATE = "SELECT * FROM bench.app WHERE k = ?", range(10_000), 1000
# The application's p99 varies by 10% between minutes, so intervals with and without the auditor alternate.
INTERVAL_COUNT, INTERVAL_SECONDS = 16, 2.5
RESAMPLES = 200
CATCH_UP_SECONDS = 0.2  # for the daemon to run the work that became due while it was suspended
WARM_UP_SECONDS = 20  # for the node to compile the application's reads
# The default intensity, with a time limit that is longer than all intervals together.
SETTINGS = {"budget": {"intensity": 0.1, "time_limit": "30m"}, "schedule": {"every": "1h"}}
# name: (rows, rows in a partition)
TABLE_PROFILES = {"narrow": (1_000_000, 3), "medium": (1_000_000, 100), "wide": (1_000_000, 5000)}
# check: settings that keep it sampling. None of them changes its request rate.
SAMPLERS = {
    # Ruling out this `min_share` takes more samples than the intervals provide.
    "hot-partition": {
        "include": ["bench.app"],
        "checks": {"hot-partition": {"min_rate": 1, "min_share": 0.001}},
    },
    "costly-query": {"include": ["bench.app"], "checks": {"costly-query": {"sample_for": "30s"}}},
    # This `spill_limit` is too small for a full comparison.
    "view-drift": {"include": ["bench.orders"], "budget": {"spill_limit": "1kB"}},
}
RAMP_UP_SECONDS = 4  # for the daemon to connect and to measure the node's load


@dataclass
class LoadImpact:
    """The node's CPU use and the application's latencies during the recorded intervals."""

    application: TrafficStats
    intervals: list = field(default_factory=list)
    cpu_seconds: float = 0  # the node's

    @contextmanager
    def record_interval(self, cluster):
        cpu_before, started = get_server_cpu_seconds(cluster), time.monotonic()
        yield
        self.intervals.append((started, time.monotonic()))
        self.cpu_seconds += get_server_cpu_seconds(cluster) - cpu_before

    @property
    def seconds(self):
        return sum(end - start for start, end in self.intervals)

    @property
    def cpu_cores(self):
        return self.cpu_seconds / self.seconds

    @cached_property
    def latencies(self):
        """The sorted latencies of each interval. Available only after the application has stopped."""
        samples = self.application.latencies
        return [
            sorted(seconds for started_at, seconds in samples if start <= started_at < end)
            for start, end in self.intervals
        ]

    def get_latency_ms(self, percentile, interval_indexes=None):
        latencies = sorted(
            chain.from_iterable(self.latencies[n] for n in interval_indexes or range(len(self.intervals)))
        )
        return 1000 * latencies[int(len(latencies) * percentile / 100)]


def run_application(cluster):
    return run_traffic(cluster, READ, KEYS, rate=RATE, latencies=True)


def suspend_daemon(daemon):
    """Sends SIGSTOP between two requests. An interrupted request would look slow, and cause a backoff."""
    clock = ~daemon.process.pid << 3 | 2  # Linux's id for the CPU time of a process
    while True:
        before = time.clock_gettime_ns(clock)
        time.sleep(0.03)
        if time.clock_gettime_ns(clock) == before:
            return daemon.process.send_signal(signal.SIGSTOP)


def measure_alternating_intervals(cluster, name, settings):
    with run_application(cluster) as traffic_stats, run_daemon(cluster, settings) as daemon:
        baseline, impact, counters = (
            LoadImpact(traffic_stats),
            LoadImpact(traffic_stats),
            ("rows_read_total", "queries_total"),
        )
        wait_until(lambda: daemon.get_metric("queries_total"))
        time.sleep(RAMP_UP_SECONDS)
        before, started = list(map(daemon.get_metric, counters)), time.monotonic()
        for _ in range(INTERVAL_COUNT):
            time.sleep(CATCH_UP_SECONDS)
            with impact.record_interval(cluster):
                time.sleep(INTERVAL_SECONDS)
            suspend_daemon(daemon)
            with baseline.record_interval(cluster):
                time.sleep(INTERVAL_SECONDS)
            daemon.process.send_signal(signal.SIGCONT)
        running_seconds = time.monotonic() - started - baseline.seconds
        rows, requests = (
            (daemon.get_metric(c) - n) / running_seconds for c, n in zip(counters, before, strict=True)
        )
        assert not daemon.get_log_events("cycle_finished"), "the cycle finished before the last interval"
    print_measurement(
        f"{name}, auditor's throughput", f"{rows:,.0f} rows in {requests:.0f} requests a second"
    )
    print_impact(name, impact, baseline)


def load_tables(cluster):
    cluster.create_keyspace("bench")
    value = random.randbytes(100)
    for name, (rows, rows_per_partition) in {"app": (100_000, 10), **TABLE_PROFILES}.items():
        cluster.execute(f"CREATE TABLE bench.{name} (k int, c int, v blob, PRIMARY KEY (k, c))")
        cluster.load(f"bench.{name}", "k, c, v", ((n // rows_per_partition, n, value) for n in range(rows)))
    cluster.execute_ddl(
        "CREATE TABLE bench.orders (k int PRIMARY KEY, g int, v blob)",
        "CREATE MATERIALIZED VIEW bench.by_group AS SELECT * FROM bench.orders "
        "WHERE g IS NOT NULL AND k IS NOT NULL PRIMARY KEY (g, k)",
    )
    cluster.wait_for_view("bench", "by_group")
    cluster.load("bench.orders", "k, g, v", ((k, k % 1000, value) for k in range(50_000)))
    flush_and_compact(cluster, "bench")


def print_impact(name, impact, baseline):
    increases = {n: impact.get_latency_ms(n) / baseline.get_latency_ms(n) - 1 for n in (50, 99, 99.9)}
    text = ", ".join(
        f"p{n} {baseline.get_latency_ms(n):.3f} ms {increase:+.1%}" for n, increase in increases.items()
    )
    if (interval_count := len(impact.intervals)) > 1:
        resamples = (random.choices(range(interval_count), k=interval_count) for _ in range(RESAMPLES))
        ratios = [
            impact.get_latency_ms(99, resample) / baseline.get_latency_ms(99, resample)
            for resample in resamples
        ]
        low, *_, high = quantiles(ratios, n=20)
        text += f"; 90% interval of p99 {low - 1:+.0%} to {high - 1:+.0%}"
    added_cores = impact.cpu_cores - baseline.cpu_cores
    print_measurement(f"{name}, CPU added", f"{added_cores:.1%} of a core", "15%", added_cores <= 0.15)
    print_measurement(f"{name}, latency", text, "p99 +10%", increases[99] <= 0.1)


def measure_dsbulk_impact(cluster):
    with run_application(cluster) as traffic_stats:
        time.sleep(WARM_UP_SECONDS)
        with (baseline := LoadImpact(traffic_stats)).record_interval(cluster):
            time.sleep(5)
        with (dsbulk_impact := LoadImpact(traffic_stats)).record_interval(cluster):
            run_dsbulk(cluster, "count", "bench.medium", "--stats.modes", "partitions")
    print_impact("dsbulk", dsbulk_impact, baseline)


def measure_impact(cluster):
    # A request costs a node several times as much until its code is compiled, as it is on a node in use.
    for _ in range(2):
        run_auditor(cluster, "audit", "--keyspace", "bench", settings={"budget": {"spill_limit": "1kB"}})
    measure_dsbulk_impact(cluster)
    disabled_checks = {
        result["check"]: False for result in run_audit_command(cluster, "--intensity", "0").json["results"]
    }
    for name in TABLE_PROFILES:
        measure_alternating_intervals(
            cluster, f"full scan, {name}", SETTINGS | {"include": [f"bench.{name}"]}
        )
    for check, settings in SAMPLERS.items():
        checks = disabled_checks | {check: True} | settings.get("checks", {})
        budget = SETTINGS["budget"] | settings.get("budget", {})
        measure_alternating_intervals(
            cluster, f"sampling for {check}", SETTINGS | settings | {"checks": checks, "budget": budget}
        )


def main():
    with Cluster(heap="4G", optimized=True) as cluster:
        load_tables(cluster)
        measure_impact(cluster)
