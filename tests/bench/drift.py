"""Benchmarks `view-drift`.

Compares it with dsbulk on 10% of ROWS, finds one drifted row in 20%, and compares it with Spark on 100%.
`python -m tests.bench.drift ROWS` overrides the default of five million rows.
"""

import itertools
import random
import sys
from functools import partial

from tests.bench import spark
from tests.bench.harness import (
    flush_and_compact,
    measure_fastest_run,
    print_measurement,
    run_auditor,
    run_dsbulk,
)
from tests.lab import Cluster
from tests.lab.product import get_evidence_values
from tests.lab.traffic import run_traffic

CHECK, COLUMNS = "view-drift", "k, c, g, v"
ROW_COUNT, ROWS_PER_PARTITION = 5_000_000, 10


def generate_rows(start, stop):
    return (
        (n // ROWS_PER_PARTITION, n % ROWS_PER_PARTITION, n // 100, f"value {n:034}")
        for n in range(start, stop)
    )


def generate_updates(row_count):
    return (
        (
            random.randrange(row_count // 100),
            random.randrange(row_count // ROWS_PER_PARTITION),
            random.randrange(ROWS_PER_PARTITION),
        )
        for _ in itertools.count()
    )


def run_drift_audit(cluster):
    return run_auditor(cluster, "audit", "--table", "bench.base", "--check", CHECK, "--full")


def main(row_count=ROW_COUNT):
    initial_row_count = row_count // 10
    with Cluster(heap="4G", optimized=True) as cluster:
        cluster.create_keyspace("bench")
        cluster.execute_ddl(
            "CREATE TABLE bench.base (k int, c int, g int, v text, PRIMARY KEY (k, c))",
            "CREATE MATERIALIZED VIEW bench.by_g AS SELECT * FROM bench.base "
            "WHERE g IS NOT NULL AND k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (g, k, c)",
        )
        cluster.wait_for_view("bench", "by_g")
        cluster.load("bench.base", COLUMNS, generate_rows(0, initial_row_count))
        flush_and_compact(cluster, "bench")
        audit_run = measure_fastest_run(lambda: run_drift_audit(cluster), 3)
        unload_runs = [run_dsbulk(cluster, "unload", f"bench.{name}") for name in ("base", "by_g")]
        ratio = sum(run.seconds for run in unload_runs) / audit_run.seconds
        print_measurement(
            f"{initial_row_count:,} rows verified", f"{audit_run.get_outcome(CHECK)}; {audit_run}"
        )
        print_measurement("dsbulk unload of base and view", " + ".join(map(str, unload_runs)))
        print_measurement(
            "speedup over dsbulk",
            f"{ratio:.1f}",
            "4",
            ratio >= 4 and audit_run.get_outcome(CHECK) == "passed",
        )

        update = "UPDATE bench.base SET g = ? WHERE k = ? AND c = ?"
        with run_traffic(
            cluster, update, params=partial(generate_updates, initial_row_count), rate=1000
        ) as traffic_stats:
            run = run_drift_audit(cluster)
        result_text = f"{run.get_outcome(CHECK)} at {traffic_stats.rate:.0f} a second; {run}"
        print_measurement(
            "constant updates to the view's key", result_text, "passed", run.get_outcome(CHECK) == "passed"
        )

        import_rows(cluster, initial_row_count, 2 * initial_row_count)
        cluster.import_rows("bench.base", COLUMNS, [(-1, 0, 0, "unseen by the view")])
        run = run_drift_audit(cluster)
        print_measurement(
            f"one drifted row in {2 * initial_row_count:,}",
            f"{count_drifted_rows(run)} found; {run}",
            "1",
            count_drifted_rows(run) == 1,
        )

        import_rows(cluster, 2 * initial_row_count, row_count)
        flush_and_compact(cluster, "bench")
        run = measure_fastest_run(lambda: run_drift_audit(cluster))
        is_target_met = (
            run.peak_memory_mb < 200
            and count_drifted_rows(run) == 1
            and run.get_result(CHECK)["coverage"] == 1
        )
        print_measurement(
            f"{row_count:,} rows", f"{count_drifted_rows(run)} found; {run}", "under 200 MB", is_target_met
        )
        compare_with_spark(cluster, run)


def compare_with_spark(cluster, audit_run):
    """Compares the faster of two runs each. Only `audit_run` includes a delay to confirm the drifted row."""
    joins = (spark.run_spark_join(cluster, "bench", "base", "by_g", ["g", "k", "c"]) for _ in range(2))
    spark_result = min(joins, key=lambda result: result.run.seconds)
    print_measurement(
        "Spark's join of base and view",
        f"{spark_result.mismatch_count} found; {spark_result.run}; the join alone {spark_result.seconds:.2f} s",
    )
    ratio = spark_result.run.seconds / audit_run.seconds
    print_measurement(
        "speedup over Spark",
        f"{ratio:.1f}",
        "10",
        ratio >= 10 and spark_result.mismatch_count == count_drifted_rows(audit_run),
    )


def count_drifted_rows(run):
    return sum(get_evidence_values(finding)["drifted_rows"] for finding in run.get_findings())


def import_rows(cluster, start, stop):
    """Imports rows as SSTables into both the base table and the view, which is faster than writing them.

    The two tables get different write times, so never update these rows.
    """
    for table in ("bench.base", "bench.by_g"):
        cluster.import_rows(table, COLUMNS, generate_rows(start, stop))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
