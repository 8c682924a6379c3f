"""Many tables, many cycles, many series, and the client's cost of a row."""

import random
import sys
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

import psutil
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from auditor.client.cql_client import CqlClient
from auditor.client.requests import SystemQuery
from auditor.config.sections import CassandraSettings
from tests.bench.harness import (
    flush_and_compact,
    measure_fastest_run,
    print_measurement,
    run_auditor,
    run_timed,
)
from tests.lab import Cluster
from tests.lab.faults import load_fixture
from tests.lab.product import run_daemon, wait_until

TABLE_COUNT, CYCLE_COUNT, ROW_COUNT = 1000, 500, 500_000
ACTIVE_ROWS = 100
DRIVER_BASELINE_SCRIPT = """
import sys
from cassandra.cluster import Cluster
session = Cluster([sys.argv[1]], protocol_version=4).connect()
tables = session.cluster.metadata.keyspaces["many"].tables
print(sum(len(list(session.execute(f"SELECT * FROM many.{table}"))) for table in tables))
"""


def assert_healthy(audit):
    """Asserts that every check passed, except `compaction-debt`, which CQL alone cannot evaluate."""
    results = (result for result in audit.json["results"] if result["check"] != "compaction-debt")
    not_passed = [result for result in results if result["outcome"] != "passed"]
    assert not not_passed, not_passed[:5]


def measure_many_tables(cluster):
    cluster.create_keyspace("many")
    cluster.execute_ddl(
        *(f"CREATE TABLE many.t{n} (k int, c int, v text, PRIMARY KEY (k, c))" for n in range(TABLE_COUNT))
    )
    for n in range(TABLE_COUNT):
        cluster.load(f"many.t{n}", "k, c, v", ((row // 5, row, f"value {row}") for row in range(50)))
    cluster.flush("many")
    cluster.refresh_estimates()
    baseline = measure_fastest_run(
        lambda: run_timed(cluster, [sys.executable, "-c", DRIVER_BASELINE_SCRIPT, cluster.hosts[0]]), 3
    )
    audit = measure_fastest_run(lambda: run_auditor(cluster, "audit", "--keyspace", "many"), 3)
    assert int(baseline.stdout) == 50 * TABLE_COUNT
    assert_healthy(audit)
    ratio = audit.seconds / baseline.seconds
    print_measurement("bare driver, 1,000 tables", baseline)
    print_measurement(
        "audit, 1,000 tables",
        f"{audit}; {ratio:.1f}x",
        "3x and 250 MB",
        ratio <= 3 and audit.peak_memory_mb < 250,
    )
    print_measurement(
        "audit --format html, 1,000 tables", run_auditor(cluster, "audit", "--keyspace", "many", form="html")
    )
    print_measurement(
        "audit as text, 1,000 tables", run_auditor(cluster, "audit", "--keyspace", "many", form="text")
    )
    for arguments in (["audit", "--dry-run"], ["doctor"], ["top"], ["inspect", "many.t7", "--key", "3"]):
        print_measurement(
            f"{' '.join(arguments)}, 1,000 tables", run_auditor(cluster, *arguments, form="text")
        )


def measure_first_audit(cluster):
    cluster.create_keyspace("sixty")
    cluster.execute_ddl(
        *(f"CREATE TABLE sixty.t{n} (k int, c int, n int, v text, PRIMARY KEY (k, c))" for n in range(60))
    )
    for n in range(60):
        cluster.load(
            f"sixty.t{n}", "k, c, n, v", ((row // 25, row, n, f"value {row}") for row in range(25_000))
        )
    flush_and_compact(cluster, "sixty")
    audit = run_auditor(cluster, "audit", "--keyspace", "sixty", settings={"budget": {"intensity": 0.1}})
    assert_healthy(audit)
    print_measurement(
        "a first default audit, 60 tables and 1.5 million rows", audit, "30 s", audit.seconds <= 30
    )
    cluster.execute("DROP KEYSPACE sixty")


def measure_active_partitions(cluster):
    """Measures the daemon's peak memory when every partition is active and large enough for growth checks."""
    cluster.create_keyspace("active")
    for count in (1000, 10_000):
        table, now = f"active.t{count}", time.time()
        cluster.execute(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c))")
        rows = (
            (k, c, 1, int((now - 3600 * (ACTIVE_ROWS - c)) * 1e6))
            for k in range(count)
            for c in range(ACTIVE_ROWS)
        )
        cluster.load(table, "k, c, v", rows, "TIMESTAMP ?")
        flush_and_compact(cluster, "active")
        checks = {"large-partition": {"max_rows": 15 * ACTIVE_ROWS}}
        with run_daemon(
            cluster, {"include": [table], "checks": checks, "budget": {"intensity": 1}}
        ) as daemon:
            assert daemon.wait_for_cycles().get_result("growing-partition")["coverage"] == 1
            status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        megabytes = int(status.partition("VmHWM:")[2].split()[0]) / 1000
        print_measurement(
            f"the daemon's peak with {count:,} active partitions",
            f"{megabytes:.0f} MB",
            "200 MB",
            megabytes < 200,
        )
    cluster.execute("DROP KEYSPACE active")


class StaticCollector:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))

    def collect(self):
        return self.families


def measure_seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_max_series_scrape(cluster):
    with run_daemon(
        cluster, {"include": ["many", "rows"], "budget": {"sweep_every": "1s", "intensity": 1}}
    ) as daemon:
        daemon.wait_for_cycles()
        assert daemon.get_metric("series_dropped") > 0
        registry = CollectorRegistry()
        registry.register(StaticCollector(daemon.get("/metrics").data.decode()))
        paths = {path: [] for path in ("/metrics", "/api/v1/report", "/")}
        for _ in range(100):
            time.sleep(0.15)
            for path, times in paths.items():
                times.append(measure_seconds(lambda path=path: daemon.get(path)))
    library_seconds, scrapes = (
        median(measure_seconds(lambda: generate_latest(registry)) for _ in range(20)),
        paths["/metrics"],
    )
    text = f"median {1000 * median(scrapes):.1f} ms, worst {1000 * max(scrapes):.0f} ms; prometheus_client alone {1000 * library_seconds:.0f} ms"
    print_measurement(
        "scrape at the series limit, during scans", text, "2x", median(scrapes) <= 2 * library_seconds
    )
    for path in ("/api/v1/report", "/"):
        print_measurement(
            f"GET {path}, 1,000 tables",
            f"median {1000 * median(paths[path]):.1f} ms, worst {1000 * max(paths[path]):.0f} ms",
        )


def measure_raw_scan(cluster):
    cluster.create_keyspace("rows")
    cluster.execute(
        "CREATE TABLE rows.t (k bigint, c uuid, at timestamp, name text, x double, v blob, PRIMARY KEY (k, c))"
    )
    value = random.randbytes(100)
    rows = (
        (n // 100, uuid.UUID(int=n), 1_750_000_000_000 + n, f"name {n}", n / 7, value)
        for n in range(ROW_COUNT)
    )
    cluster.load("rows.t", "k, c, at, name, x, v", rows)
    flush_and_compact(cluster, "rows")
    client = CqlClient(CassandraSettings(hosts=cluster.hosts))

    def scan_undecoded():
        response = client.send(
            client.ring.nodes[0], SystemQuery("SELECT * FROM rows.t", len, fetch_size=5000)
        )
        while response.paging_state:
            response = client.send(
                response.node,
                SystemQuery("SELECT * FROM rows.t", len, fetch_size=5000, paging_state=response.paging_state),
            )

    def scan_with_driver():
        result = cluster.session.execute("SELECT * FROM rows.t")
        while result.has_more_pages:
            result.fetch_next_page()

    def measure_cpu_seconds(scan):
        started = time.process_time()
        scan()
        return time.process_time() - started

    undecoded_seconds, decoded_seconds = (
        min(measure_cpu_seconds(scan) for _ in range(3)) for scan in (scan_undecoded, scan_with_driver)
    )
    client.close()
    text = f"{ROW_COUNT / undecoded_seconds:,.0f} against {ROW_COUNT / decoded_seconds:,.0f} rows a CPU second; {decoded_seconds / undecoded_seconds:.1f}x"
    print_measurement("undecoded scan", text, "3x", decoded_seconds >= 3 * undecoded_seconds)


def measure_many_cycles(cluster):
    load_fixture(cluster)
    # Every collector runs in every cycle. The checks that wait on the clock are given a short wait or none.
    checks = {
        "view-drift": {"confirm_after": "1ms"},
        "hot-partition": {"enabled": False},
        "costly-query": {"enabled": False},
        "tombstone-buildup": {"enabled": False},
    }
    tables = ["shop.orders", "shop.job_queue", "shop.scheduled_jobs", "shop.reviews"]
    with tempfile.TemporaryDirectory() as state_directory:
        settings = {
            "include": tables,
            "checks": checks,
            "budget": {"sweep_every": "1ms", "intensity": 1},
            "schedule": {"every": "50ms"},
            "state_dir": state_directory,
        }
        with run_daemon(cluster, settings) as daemon:
            process = psutil.Process(daemon.process.pid)
            for cycles in (50, CYCLE_COUNT // 2, CYCLE_COUNT):
                wait_until(
                    lambda cycles=cycles: daemon.get_metric("cycles_total", outcome="ok") >= cycles, 600
                )
                samples = [(process.num_threads(), process.num_fds(), time.sleep(0.02)) for _ in range(50)]
                threads, descriptors = (max(sample[n] for sample in samples) for n in (0, 1))
                size = sum(file.stat().st_size for file in Path(state_directory).glob("*.sqlite"))
                print_measurement(
                    f"after {cycles} cycles",
                    f"{process.memory_info().rss / 1e6:.0f} MB, {threads} threads, {descriptors} descriptors, state {size:,} bytes",
                )


def main():
    with Cluster(heap="8G", optimized=True) as cluster:
        measure_many_cycles(cluster)
        measure_first_audit(cluster)
        measure_active_partitions(cluster)
        measure_raw_scan(cluster)
        measure_many_tables(cluster)
        measure_max_series_scrape(cluster)
