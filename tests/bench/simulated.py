"""Benchmarks the real scan planner and metrics code on simulated rings and reports."""

import gc
import random
import timeit
import tracemalloc
from dataclasses import replace
from functools import partial
from statistics import median

from auditor.checks.partitions.anomalies import rank_ranges
from auditor.model.tokens import sort_ranges_from_token
from auditor.outputs import metrics
from tests.bench.harness import print_measurement
from tests.sim.fleet import (
    MURMUR3,
    RF3_REPLICATION,
    build_large_report,
    build_metric_anomalies,
    build_ring,
    compute_scanned_fractions,
)


def measure_large_partition_search():
    rng = random.Random()
    ring = build_ring(100, 16, rng)
    for partition_count, unreported_count in ((1, 0), (1, 1), (1, 2), (50, 0), (50, 1)):
        trials = [
            compute_scanned_fractions(
                ring, *build_metric_anomalies(ring, partition_count, rng, unreported_count)
            )
            for _ in range(200)
        ]
        first_fractions = [fractions[0] for fractions in trials]
        text = f"first found after {median(first_fractions):.2%} (median), {max(first_fractions):.2%} (worst of 200)"
        if partition_count > 1:
            text += f"; half after {median(s[partition_count // 2] for s in trials):.0%}, all after {median(s[-1] for s in trials):.0%}"
        target = ("1%", max(first_fractions) < 0.01) if (partition_count, unreported_count) == (1, 0) else ()
        print_measurement(
            f"{partition_count} large partitions, unreported by {unreported_count} of 3 replicas",
            text,
            *target,
        )


def plan_scans(nodes, vnodes, tables):
    """Builds a ring, ranks token ranges and finds each table's first split. 5% of tables have an anomaly."""
    rng = random.Random(1)
    ring = build_ring(nodes, vnodes, rng)
    for n in range(tables):
        placement = ring.get_placement(RF3_REPLICATION)
        rank_ranges(placement, build_metric_anomalies(ring, n % 20 == 0, rng)[0])
        placement.truncate_to_replica_set(
            sort_ranges_from_token(rng.randrange(*MURMUR3.full_range), [MURMUR3.full_range])[0]
        )


def measure_planning():
    for nodes, vnodes in ((1000, 16), (100, 256)):
        costs = []
        for scale in (10, 1):
            size = nodes // scale, vnodes, 2000 // scale
            seconds = min(
                timeit.repeat(
                    partial(plan_scans, *size), number=1, repeat=5, setup="gc.enable()", globals={"gc": gc}
                )
            )
            tracemalloc.start()
            plan_scans(*size)
            costs.append((seconds, tracemalloc.get_traced_memory()[1] / 1e6))
            tracemalloc.stop()
        (small_time, small_memory), (seconds, memory) = costs
        growth = seconds / small_time, memory / small_memory
        text = (
            f"{seconds:.2f} s and {memory:.0f} MB; {growth[0]:.1f}x and {growth[1]:.1f}x a tenth of the size"
        )
        print_measurement(
            f"planning {nodes} nodes x {vnodes}, 2,000 tables", text, "about 10x", max(growth) <= 15
        )


def measure_large_cluster_series():
    """Returns a report of 120 nodes and 600 tables with sizes. Only checks that read rows have a coverage."""
    report, checks_without_coverage = (
        build_large_report(120, 600, 50),
        ("costly-query", "compaction-debt", "schema-design"),
    )
    return replace(
        report,
        results=tuple(
            replace(r, coverage=None) if r.check in checks_without_coverage else r for r in report.results
        ),
        tables=tuple(replace(table, disk_bytes=10**9, partition_count=10**6) for table in report.tables),
    )


def main():
    measure_large_partition_search()
    measure_planning()
    series = metrics.build_report_series(measure_large_cluster_series(), 10_000)
    dropped = next(metric.value for metric in series if metric.name == "series_dropped")
    print_measurement(
        "120 nodes, 600 tables, 50 with findings",
        f"{len(series):,} series, {dropped} dropped",
        "none dropped",
        not dropped,
    )
