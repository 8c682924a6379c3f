"""Measures the time to detect a hot key under single-cell requests, and the cost of sampling to a node."""

import itertools
import os
import tempfile
import time
from pathlib import Path

from auditor.checks.partitions.state import PartitionState
from auditor.state import StateStore
from tests.bench.harness import print_measurement, run_auditor
from tests.lab import Cluster
from tests.lab.product import get_evidence_values
from tests.lab.traffic import run_traffic

CHECK, KEYS, RATE = "hot-partition", range(5000), 5000
REQUESTS = {
    "read": "SELECT * FROM bench.heat WHERE k = ?",
    "write": "UPDATE bench.heat SET v = 0x01 WHERE k = ?",
}
THROTTLE_SETTINGS = {"unpaced": {}, "default intensity": {"budget": {"intensity": 0.1}}}
JOLOKIA = {"cassandra": {"jolokia": {}}}
WARM_UP, UNIFORM_RUN_COUNT, UNIFORM_LOAD_SECONDS, LARGE_PARTITION_RUN_COUNT = 8, 20, 120, 3


def run_hot_partition_audit(cluster, settings):
    return run_auditor(cluster, "audit", "--table", "bench.heat", "--check", CHECK, settings=settings)


def measure_detection_time(cluster, label, settings, seconds):
    run = run_hot_partition_audit(cluster, settings)
    matching_findings = [finding for finding in run.get_findings() if finding["key"] == {"k": "7"}]
    outcome = run.get_outcome(CHECK)
    if matching_findings:
        outcome = "detected with {share:.0%} from {samples} samples".format_map(
            get_evidence_values(matching_findings[0])
        )
    result_text = f"{outcome}; {run.json['cost']['queries']} queries; {run}"
    print_measurement(label, result_text, f"{seconds} s", bool(matching_findings) and run.seconds <= seconds)


def measure_uniform_load(cluster, label):
    """Counts the audits that pass. Stops after UNIFORM_LOAD_SECONDS, and then misses the target."""
    runs, deadline = [], time.monotonic() + UNIFORM_LOAD_SECONDS
    while len(runs) < UNIFORM_RUN_COUNT and time.monotonic() < deadline:
        runs.append(run_hot_partition_audit(cluster, {}))
    passed_count = sum(run.get_outcome(CHECK) == "passed" for run in runs)
    result_text = (
        f"passed in {passed_count} runs of {len(runs)}, the longest {max(run.seconds for run in runs):.1f} s"
    )
    print_measurement(label, result_text, "20 of 20", passed_count == UNIFORM_RUN_COUNT)


def measure_write_detection(cluster, label, settings, share):
    """Counts the first audits in which write sampling finds the large partition.

    A full scan of this small table also finds it, so a run counts only if its token is in `probed_tokens`.
    """
    insert, token = "INSERT INTO bench.growing (k, c) VALUES (?, 0)", cluster.get_token("bench.growing", k=-1)
    detection_times = []
    with run_traffic(cluster, insert, range(20_000), hot_key=-1, hot_share=share, rate=RATE):
        for _ in range(LARGE_PARTITION_RUN_COUNT):
            with tempfile.TemporaryDirectory() as state_directory:
                run_settings = (
                    settings | THROTTLE_SETTINGS["default intensity"] | {"state_dir": state_directory}
                )
                checks = "--check", CHECK, "--check", "large-partition"
                run = run_auditor(
                    cluster, "audit", "--table", "bench.growing", *checks, settings=run_settings
                )
                (table_state,) = StateStore(Path(state_directory)).load().tables.values()
            if token in table_state[PartitionState].probed_tokens and run.get_findings("large-partition"):
                detection_times.append(run.seconds)
    result_text = f"{len(detection_times)} first audits of {LARGE_PARTITION_RUN_COUNT}, the longest {max(detection_times, default=0):.1f} s"
    print_measurement(f"a large partition with {share:.0%} of the writes, {label}", result_text)


def measure_growing_partition(cluster):
    cluster.execute("CREATE TABLE bench.growing (k int, c int, PRIMARY KEY (k, c))")
    cluster.load("bench.growing", "k, c", ((-1, c) for c in range(100_001)))
    measure_write_detection(cluster, "Jolokia", JOLOKIA, 0.01)
    for share in (0.01, 0.1):
        measure_write_detection(cluster, "CQL alone", {}, share)


def generate_large_values():
    value = os.urandom(1_000_000)
    return ((value, n % 20) for n in itertools.count())


def main():
    with Cluster(jolokia=True, heap="2G", optimized=True) as cluster:
        cluster.create_keyspace("bench")
        cluster.execute("CREATE TABLE bench.heat (k int PRIMARY KEY, v blob)")
        cluster.load("bench.heat", "k, v", ((k, b"\0") for k in KEYS))
        for operation, cql in REQUESTS.items():
            with run_traffic(cluster, cql, KEYS, hot_key=7, hot_share=0.3, rate=RATE) as traffic_stats:
                time.sleep(WARM_UP)  # a warm node's requests are shorter, so fewer are sampled
                for throttle_name, settings in THROTTLE_SETTINGS.items():
                    measure_detection_time(
                        cluster, f"30% of {operation}s, CQL alone, {throttle_name}", settings, 30
                    )
            print_measurement(f"{operation}s a second", f"{traffic_stats.rate:.0f}")
            with run_traffic(cluster, cql, KEYS, hot_key=7, hot_share=0.15, rate=RATE):
                measure_detection_time(cluster, f"15% of {operation}s, Jolokia", JOLOKIA, 5)
        with run_traffic(cluster, REQUESTS["read"], KEYS, rate=RATE):
            measure_uniform_load(cluster, "uniform reads, CQL alone")
        with run_traffic(cluster, REQUESTS["write"], KEYS, rate=RATE):
            run = run_hot_partition_audit(cluster, {})
            print_measurement(
                "uniform writes, CQL alone",
                f"{run.get_outcome(CHECK)}; {run}",
                "passed",
                run.get_outcome(CHECK) == "passed",
            )
        with run_traffic(
            cluster, "UPDATE bench.heat SET v = ? WHERE k = ?", params=generate_large_values, rate=30
        ) as traffic_stats:
            run = run_hot_partition_audit(cluster, {"checks": {CHECK: {"min_rate": 1}}})
        backed_off = "too large" in (run.get_result(CHECK)["reason"] or "")
        result_text = (
            f"{run.json['cost']['bytes_read'] / 1e6:.1f} MB read, {traffic_stats.failed} writes failed; {run}"
        )
        print_measurement(
            "1 MB writes", result_text, "backs off, no write fails", backed_off and not traffic_stats.failed
        )
        measure_growing_partition(cluster)
