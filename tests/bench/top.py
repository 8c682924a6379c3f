"""Measures how reliably and how fast `top` finds costly statements and hot keys, and its latency impact.

`python -m tests.bench.top 4.1` takes another version of Cassandra.
"""

import os
import pty
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.bench.harness import print_measurement, run_auditor
from tests.bench.impact import KEYS, READ, LoadImpact, print_impact, run_application
from tests.lab import Cluster, query_patterns
from tests.lab.product import COMMAND
from tests.lab.traffic import run_traffic

RUN_COUNT, TARGET_SECONDS = 20, 12
DEFAULT_THROTTLE = {"budget": {"intensity": 0.1}}
# table: (the statement's condition, requests a second, the key's true share of the partitions that are read)
HOT_KEY_WORKLOADS = {
    "slow": ("k = ?", 500, 0.3),
    "fast": ("k = ?", 5000, 0.3),
    "listed": ("k IN (7, ?, ?)", 500, 1 / 3),
}


def run_top(cluster, *arguments, **cassandra):
    return run_auditor(cluster, "top", *arguments, settings=DEFAULT_THROTTLE | {"cassandra": cassandra})


def print_success_rate(name, success_count, runs, max_seconds):
    result_text = f"{success_count} runs of {runs}, the longest {max_seconds:.1f} s"
    print_measurement(
        name,
        result_text,
        f"19 of 20, {TARGET_SECONDS} s",
        success_count >= 0.95 * runs and max_seconds <= TARGET_SECONDS,
    )


def measure_anti_pattern_detection(cluster, runs):
    with query_patterns.run_workload(
        cluster, query_patterns.create_tables(cluster, cluster.create_keyspace("habits", 3)), pause=0.3
    ):
        top_runs = [run_top(cluster) for _ in range(runs)]
    reported = [
        {(t["table"], s["habit"]) for t in run.json["tables"] for s in t["statements"] if s["habit"]}
        for run in top_runs
    ]
    expected = set(query_patterns.ANTI_PATTERN_BY_TABLE.items())
    print_success_rate(
        f"{cluster.version}, five anti-patterns on three nodes",
        reported.count(expected),
        runs,
        max(run.seconds for run in top_runs),
    )
    for difference in filter(None, (patterns ^ expected for patterns in reported)):
        print_measurement("  false negatives and false positives", difference)


def load_tables(cluster, *tables, rf=1):
    cluster.create_keyspace("bench", rf)
    cluster.execute_ddl(
        *(f"CREATE TABLE bench.{table} (k int, c int, v blob, PRIMARY KEY (k, c))" for table in tables)
    )
    for table in tables:
        cluster.load(f"bench.{table}", "k, c, v", ((k, 0, b"x" * 100) for k in KEYS))


def measure_hot_key_detection(cluster, runs):
    pairs = [(k, k + 1) for k in KEYS[10:-1]]
    with ExitStack() as stack:
        for table, (where, rate, share) in HOT_KEY_WORKLOADS.items():
            options = {"keys": pairs} if "IN" in where else {"keys": KEYS, "hot_key": 7, "hot_share": share}
            stack.enter_context(
                run_traffic(
                    cluster, f"SELECT * FROM bench.{table} WHERE {where}", rate=rate, seconds=900, **options
                )
            )
        time.sleep(10)  # a warm node's requests are shorter, so fewer are sampled
        top_runs = [run_top(cluster) for _ in range(runs)]
    for table, (where, rate, share) in HOT_KEY_WORKLOADS.items():
        top_keys = [
            key
            for run in top_runs
            for t in run.json["tables"]
            if t["table"] == table
            for key in t["keys"][:1]
        ]
        matching_keys = [key for key in top_keys if key["key"] == {"k": "7"}]
        within_interval_count = sum(
            key["interval"][0] <= share <= key["interval"][1] for key in matching_keys
        )
        print_success_rate(
            f"{cluster.version}, {where} at {rate} a second, found with the true share in its interval",
            within_interval_count,
            runs,
            max(run.seconds for run in top_runs),
        )
        print_measurement(
            "  its shares", " ".join(f"{key['share']:.0%}/{key['value']}" for key in matching_keys)
        )


def compare_with_nodetool(cluster, seconds=3):
    with run_traffic(cluster, READ, KEYS, hot_key=7, rate=1000):
        top_run, started = (
            run_top(cluster, "bench.app", "--for", f"{seconds}s", jolokia=True),
            time.perf_counter(),
        )
        nodetool_output = "".join(
            node.run_nodetool("toppartitions", "bench", "app", 1000 * seconds) for node in cluster.nodes
        )
        nodetool_seconds = time.perf_counter() - started
    assert top_run.json["tables"][0]["keys"][0]["key"] == {"k": "7"} and " 7 " in nodetool_output, (
        top_run.stdout,
        nodetool_output,
    )
    result_text = f"{top_run.seconds:.1f} s; nodetool on one node after another {nodetool_seconds:.1f} s; {nodetool_seconds / top_run.seconds:.1f}x"
    print_measurement(
        f"{cluster.version}, {seconds} s through Jolokia on three nodes",
        result_text,
        "2x",
        nodetool_seconds >= 2 * top_run.seconds,
    )


def measure_latency_impact(cluster, interval_count=6, seconds=3):
    command = [COMMAND, "top", "--watch", "--format", "json", "--host", cluster.hosts[0]]
    with run_application(cluster) as traffic_stats:
        baseline, impact = LoadImpact(traffic_stats), LoadImpact(traffic_stats)
        for _ in range(interval_count):
            with baseline.record_interval(cluster):
                time.sleep(seconds)
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                child.stdout.readline()  # it has started
                with impact.record_interval(cluster):
                    time.sleep(seconds)
                child.kill()
    print_impact(f"{cluster.version}, while top runs", impact, baseline)


def measure_first_finding(cluster):
    compaction = "{'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'MINUTES'}"
    cluster.execute(
        f"CREATE TABLE bench.expiring (k int PRIMARY KEY) WITH compaction = {compaction} AND default_time_to_live = 864000"
    )
    (master_fd, terminal_fd), output, started = pty.openpty(), b"", time.perf_counter()
    with subprocess.Popen(
        [COMMAND, "audit", "--host", cluster.hosts[0]], stdout=terminal_fd, stderr=terminal_fd
    ) as child:
        while b"ttl-compaction" not in output:
            output += os.read(master_fd, 65_536)
        seconds = time.perf_counter() - started
        child.kill()
    print_measurement(
        f"{cluster.version}, the first finding that needs no rows", f"{seconds:.2f} s", "2 s", seconds <= 2
    )


def run_single_node_benchmarks(version, runs):
    with Cluster(version, heap="2G", optimized=True) as cluster:
        load_tables(cluster, "app", *HOT_KEY_WORKLOADS)
        measure_hot_key_detection(cluster, runs)
        measure_latency_impact(cluster)
        measure_first_finding(cluster)


def run_three_node_benchmarks(version, runs):
    with Cluster(version, nodes=3, jolokia=True) as cluster:
        measure_anti_pattern_detection(cluster, runs)
        load_tables(cluster, "app", rf=3)
        compare_with_nodetool(cluster)


def main(version="5.0"):
    run_single_node_benchmarks(version, RUN_COUNT)
    run_three_node_benchmarks(version, RUN_COUNT)


if __name__ == "__main__":
    main(*sys.argv[1:])
