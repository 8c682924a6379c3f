"""`census` and `audit` beside `dsbulk count`, on tables without and with two large partitions."""

import random
import uuid

import psutil

from tests.bench.harness import (
    flush_and_compact,
    measure_fastest_run,
    print_measurement,
    run_auditor,
    run_dsbulk,
)
from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values

NARROW_ROW_COUNT, WIDE_ROW_COUNT, WIDE_ROW_BYTES = 150_000, 1300, 100_000
START = 1_750_000_000_000

# name: (rows, rows in a partition, key columns, clustering type, key from a number, clustering from a number)
TABLE_PROFILES = {
    "narrow": (2_100_000, 3, "k uuid", "int", lambda n: (uuid.UUID(int=n),), int),
    "medium": (2_000_000, 100, "k text", "timestamp", lambda n: (f"user-{n}",), lambda n: START + 60_000 * n),
    "wide": (
        3_000_000,
        5000,
        "k text, day int",
        "text",
        lambda n: (f"d{n // 30}", n % 30),
        "{:08}".format,
    ),
    "huge": (20_000_000, 100, "k bigint", "bigint", lambda n: (n,), int),
}
# The others have only a blob, which is the worst case: no read can keep a replica from loading it.
PROFILES_WITH_SMALL_COLUMN = {"huge"}


def create_table(cluster, name):
    _, _, key, clustering, _, _ = TABLE_PROFILES[name]
    values = "v blob, n int" if name in PROFILES_WITH_SMALL_COLUMN else "v blob"
    key_names = ", ".join(column.split()[0] for column in key.split(", "))
    cluster.execute(
        f"CREATE TABLE bench.{name} ({key}, c {clustering}, {values}, PRIMARY KEY (({key_names}), c))"
    )


def load_partitions(cluster, name, partitions):
    """Each partition is a key number, a row count and a value. Returns the tokens of the first two."""
    _, _, key, _, make_key, make_clustering = TABLE_PROFILES[name]
    key_names, has_small_column = (
        [column.split()[0] for column in key.split(", ")],
        name in PROFILES_WITH_SMALL_COLUMN,
    )
    clusterings = list(map(make_clustering, range(max(row_count for _, row_count, _ in partitions))))
    keyed = ((make_key(number), row_count, value) for number, row_count, value in partitions)
    cluster.load(
        f"bench.{name}",
        [*key_names, "c", "v", *["n"] * has_small_column],
        (
            (*k, c, value, *[1] * has_small_column)
            for k, row_count, value in keyed
            for c in clusterings[:row_count]
        ),
    )
    flush_and_compact(cluster, "bench")
    keys = (dict(zip(key_names, make_key(number), strict=True)) for number, _, _ in partitions[:2])
    return {str(cluster.get_token(f"bench.{name}", **key)) for key in keys}


def compare_census(cluster, table, label, settings=None):
    """Returns the run of dsbulk."""
    # The runs alternate, so that neither tool warms up the node's JIT compiler for the other.
    runs = [
        (
            run_auditor(cluster, "census", table, settings=settings),
            run_dsbulk(cluster, "count", table, "--stats.modes", "global,partitions"),
        )
        for _ in range(2)
    ]
    census, dsbulk = (min(tool_runs, key=lambda run: run.seconds) for tool_runs in zip(*runs, strict=True))
    assert f"\n{census.json['rows']}\n" in f"\n{dsbulk.stdout}", (census.json["rows"], dsbulk.stdout)
    print_measurement(f"dsbulk count, {label}", dsbulk)
    ratio = dsbulk.seconds / census.seconds
    print_measurement(f"census, {label}", f"{census}; {ratio:.1f}x", "2x", ratio >= 2)
    return dsbulk


def measure_agent_audit(cluster, table, expected_tokens, dsbulk):
    """Audits at the default intensity through a new agent process, whose CPU counts as the server's."""
    settings = {"cassandra": {"agent": True}, "budget": {"intensity": 0.1}}
    with run_node_agent(cluster.nodes[0]) as process:
        before = sum(psutil.Process(process.pid).cpu_times()[:2])
        audit = run_auditor(
            cluster, "audit", "--table", table, "--check", "large-partition", settings=settings
        )
        agent_cpu_seconds = sum(psutil.Process(process.pid).cpu_times()[:2]) - before
    assert {finding["token"] for finding in audit.get_findings()} == expected_tokens, audit.stdout
    errors = (
        values["live_bytes"] / values["bytes"] - 1
        for values in map(get_evidence_values, audit.get_findings())
    )
    print_measurement("estimated bytes against the SSTables", ", ".join(f"{error:+.1%}" for error in errors))
    cpu_ratio = dsbulk.server_cpu_seconds / (audit.server_cpu_seconds + agent_cpu_seconds)
    text = f"{audit}, agent's CPU {agent_cpu_seconds:.2f} s; {cpu_ratio:.0f}x CPU"
    print_measurement("through the agent", text, "10 s, 100x", audit.seconds <= 10 and cpu_ratio >= 100)


def measure_table(cluster, name):
    (row_count, partition_rows, *_), table, value = (
        TABLE_PROFILES[name],
        f"bench.{name}",
        random.randbytes(100),
    )
    print(f"\n{name}: {row_count:,} rows, {partition_rows:,} in a partition")
    create_table(cluster, name)
    load_partitions(
        cluster, name, [(number, partition_rows, value) for number in range(row_count // partition_rows)]
    )
    compare_census(cluster, table, "no large partition")

    first, second = random.sample(range(10**8, 10**9), 2)
    tokens = load_partitions(
        cluster,
        name,
        [(first, NARROW_ROW_COUNT, b"x"), (second, WIDE_ROW_COUNT, random.randbytes(WIDE_ROW_BYTES))],
    )
    with run_node_agent(cluster.nodes[0]):
        dsbulk = compare_census(
            cluster, table, "two large partitions, with the agent", {"cassandra": {"agent": True}}
        )
    measure_agent_audit(cluster, table, tokens, dsbulk)
    audit = run_auditor(
        cluster, "audit", "--table", table, "--check", "large-partition", "--time-limit", "20s"
    )
    rate = audit.json["cost"]["rows_read"] / audit.seconds
    reported_count = len(tokens & {finding["token"] for finding in audit.get_findings()})
    print_measurement(
        "audit over CQL alone, for 20 s at most",
        f"{audit}; {rate:,.0f} rows a second, {reported_count} of 2 reported",
    )
    cluster.execute(f"DROP TABLE {table}")


def main(profile_names=TABLE_PROFILES):
    with Cluster(heap="8G", optimized=True) as cluster:
        cluster.create_keyspace("bench")
        cluster.execute("CREATE TABLE bench.empty (k int, c int, PRIMARY KEY (k, c))")
        print_measurement(
            "start-up, dsbulk count of an empty table",
            measure_fastest_run(lambda: run_dsbulk(cluster, "count", "bench.empty")),
        )
        print_measurement(
            "start-up, census of an empty table",
            measure_fastest_run(lambda: run_auditor(cluster, "census", "bench.empty")),
        )
        for name in profile_names:
            measure_table(cluster, name)
