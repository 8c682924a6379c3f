"""Measures the accuracy of the index checks: on samples of real and simulated tables, and on a full scan."""

import random
from collections import Counter

from tests.bench.harness import flush_and_compact, print_measurement, run_auditor
from tests.lab import Cluster
from tests.lab.columns import build_distributions, estimate_cardinality, evaluate_cardinality
from tests.lab.product import get_evidence_values

HIGH_CARDINALITY, LOW_CARDINALITY = "index-high-cardinality", "index-low-cardinality"
ROW_COUNT, BILLION = 2_000_000, 10**9
ROWS_PER_PARTITION = build_distributions(ROW_COUNT)["constant per partition"].width
COLUMNS = {
    "unique": "a",
    "uniform": "b",
    "zipf": "z",
    "two-valued": "t",
    "constant per partition": "p",
}


def generate_rows(counts):
    rng, generators = random.Random(1), [build_distributions(ROW_COUNT)[name].draw for name in COLUMNS][:-1]
    for n in range(ROW_COUNT):
        values = (*(int(generate_value(rng)) for generate_value in generators), n // ROWS_PER_PARTITION)
        for counter, value in zip(counts, values, strict=True):
            counter[value] += 1
        yield n // ROWS_PER_PARTITION, n, *values


def run_index_audit(cluster, *arguments, settings=None):
    checks = "--check", HIGH_CARDINALITY, "--check", LOW_CARDINALITY
    return run_auditor(cluster, "audit", "--table", "bench.indexed", *checks, *arguments, settings=settings)


def measure_real_table():
    counts, columns = [Counter() for _ in COLUMNS], list(COLUMNS.values())
    with Cluster(heap="3G", optimized=True) as cluster:
        cluster.create_keyspace("bench")
        column_definitions = ", ".join(f"{column} bigint" for column in columns)
        cluster.execute(
            f"CREATE TABLE bench.indexed (k int, c int, {column_definitions}, PRIMARY KEY (k, c))"
        )
        cluster.load("bench.indexed", ["k", "c", *columns], generate_rows(counts))
        flush_and_compact(cluster, "bench")
        # The indexes are never read, so their builds are stopped and not waited for.
        cluster.execute_ddl(*(f"CREATE INDEX by_{column} ON bench.indexed ({column})" for column in columns))
        for _ in columns:
            cluster.nodes[0].call(
                "org.apache.cassandra.db:type=CompactionManager", "stopCompaction", "INDEX_BUILD"
            )
        audit = run_index_audit(cluster)
        reported_indexes = {(finding["check"], finding["index"]) for finding in audit.get_findings()}
        is_incomplete = any(result["reason"] for result in audit.json["results"])
        share = audit.json["cost"]["rows_read"] / ROW_COUNT
        print_measurement("share of 2 million rows read", f"{share:.2%}; {audit}", "2%", share <= 0.02)
        for (name, column), counter in zip(COLUMNS.items(), counts, strict=True):
            actual = (
                (HIGH_CARDINALITY, f"by_{column}") in reported_indexes,
                (LOW_CARDINALITY, f"by_{column}") in reported_indexes,
            )
            expected = ROW_COUNT / len(counter) < 10, max(counter.values()) > 100_000
            print_measurement(
                f"real, {name}",
                format_result(actual),
                format_result(expected),
                actual == expected and not is_incomplete,
            )
        # With this limit every index has a finding, and so reports its `distinct_values`.
        audit = run_index_audit(
            cluster, "--full", settings={"checks": {HIGH_CARDINALITY: {"min_rows_per_value": 10 * ROW_COUNT}}}
        )
        distinct = {
            finding["index"]: get_evidence_values(finding)["distinct_values"]
            for finding in audit.get_findings(HIGH_CARDINALITY)
        }
        error = max(abs(distinct[f"by_{c}"] / len(n) - 1) for c, n in zip(columns, counts, strict=True))
        print_measurement(
            "--full, worst error in distinct values", f"{error:.2%}; {audit}", "3%", error <= 0.03
        )


def format_result(result):
    labels = (
        label if is_flagged else f"maybe {label}"
        for label, is_flagged in zip(("high", "low"), result, strict=True)
        if is_flagged is not False
    )
    return " and ".join(labels) or "quiet"


def main():
    measure_real_table()
    for name, distribution in build_distributions(BILLION).items():
        cardinality = estimate_cardinality(distribution, BILLION, 0.001)
        actual, expected = (
            evaluate_cardinality(cardinality),
            (BILLION / distribution.distinct < 10, distribution.top_value_rows > 100_000),
        )
        result_text = f"{format_result(actual)}, {cardinality.distinct_values.value / distribution.distinct:.2f} of the true distinct values"
        print_measurement(
            f"0.1% of a simulated billion, {name}", result_text, format_result(expected), actual == expected
        )
