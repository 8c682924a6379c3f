"""On a heap of production size, ordinary tables get a complete result over CQL alone."""

import random
import uuid

import pytest

from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_cli

CHECKS = "large-partition", "tombstone-buildup", "large-cell"
UNTHROTTLED = {"budget": {"intensity": 1}}


def load_workflow_shards(cluster, table):
    """16 partitions of 3 MB, whose rows have a few blobs and several collections of at most one element."""
    cluster.execute(
        f"CREATE TABLE {table} (k int, row_type int, workflow text, run uuid, state blob, state_format text, "
        "summary blob, checksum blob, version bigint, steps map<bigint, blob>, timers map<text, blob>, "
        "signals set<uuid>, events list<blob>, PRIMARY KEY (k, row_type, workflow, run)) "
        "WITH compaction = {'class': 'LeveledCompactionStrategy'}"
    )
    rng = random.Random(0)
    cluster.run_many(
        f"UPDATE {table} SET state = ?, state_format = 'proto3', summary = ?, version = 1, steps[1] = ?, "
        "timers['retry'] = ? WHERE k = ? AND row_type = 1 AND workflow = ? AND run = ?",
        (
            (*map(rng.randbytes, (9000, 300, 600, 100)), shard, f"order-{n}", uuid.UUID(int=n))
            for shard in range(16)
            for n in range(300)
        ),
    )
    return 16 * 300, 300


def load_small_set_beside_large_partition(cluster, table):
    """One partition of 2.2 MB."""
    cluster.execute(f"CREATE TABLE {table} (k int, c int, body text, tags set<text>, PRIMARY KEY (k, c))")
    rng = random.Random(0)
    keys = [(0, c) for c in range(1100)] + [(k, c) for k in range(1, 301) for c in range(3)]
    cluster.run_many(
        f"UPDATE {table} SET body = ?, tags = tags + {{'new', 'paid'}} WHERE k = ? AND c = ?",
        ((rng.randbytes(1000).hex(), *key) for key in keys),
    )
    return len(keys), 1100


def load_text_columns(cluster, table):
    """60,000 rows, of which 15,000 make one partition of 15 MB."""
    cluster.execute(
        f"CREATE TABLE {table} (k int, c int, author text, title text, body text, PRIMARY KEY (k, c))"
    )
    rng = random.Random(0)
    keys = [(0, c) for c in range(15_000)] + [(k, c) for k in range(1, 4501) for c in range(10)]
    rows = ((k, c, f"user{c}", f"title {c}", rng.randbytes(50 if k else 480).hex()) for k, c in keys)
    return cluster.load(table, "k, c, author, title, body", rows), 15_000


@pytest.fixture(scope="module")
def cluster():
    with Cluster(heap="8G") as cluster:
        yield cluster


@pytest.fixture(
    scope="module", params=[load_workflow_shards, load_small_set_beside_large_partition, load_text_columns]
)
def loaded_table(request, cluster):
    """The table's name, its row count, and the row count of the partition 0."""
    keyspace = cluster.create_keyspace(request.param.__name__.removeprefix("load_"))
    counts = request.param(cluster, f"{keyspace}.t")
    cluster.flush(keyspace)
    cluster.refresh_estimates()
    return f"{keyspace}.t", *counts


@pytest.mark.unthrottled
def test_a_healthy_table_passes(cluster, loaded_table):
    table, _, _ = loaded_table
    report = run_audit_command(
        cluster, "--table", table, *(word for check in CHECKS for word in ("--check", check))
    )
    assert {check: report.get_outcome(check) for check in CHECKS} == dict.fromkeys(CHECKS, "passed"), (
        report.json["results"]
    )
    assert (report.get_findings(), report.status) == ([], 0)


def test_census_counts_every_row(cluster, loaded_table):
    table, row_count, partition_rows = loaded_table
    census = run_cli(cluster, "census", table, settings=UNTHROTTLED).json
    assert (census["complete"], census["rows"], census["top"][0]["rows"]) == (True, row_count, partition_rows)


def test_inspect_reads_the_largest_partition_with_and_without_the_agent(cluster, loaded_table):
    table, _, partition_rows = loaded_table
    with run_node_agent(cluster.nodes[0]):
        for sources in {}, {"agent": True}:
            settings = UNTHROTTLED | {"cassandra": sources}
            inspection = run_cli(
                cluster, "inspect", table, "--token", cluster.get_token(table, k=0), settings=settings
            )
            assert (inspection.json["key"], get_evidence_values(inspection.json)["rows"]) == (
                {"k": "0"},
                partition_rows,
            )


@pytest.mark.slow
def test_each_replica_is_scanned_about_once_under_the_dynamic_snitch():
    with Cluster(nodes=3, heap="8G") as cluster:
        for keyspace, rf in ("single", 1), ("triple", 3):
            cluster.create_keyspace(keyspace, rf=rf)
            cluster.execute(f"CREATE TABLE {keyspace}.t (k int, c int, v text, PRIMARY KEY (k, c))")
            cluster.load(f"{keyspace}.t", "k, c, v", ((n // 30, n, f"value {n}") for n in range(150_000)))
            cluster.flush(keyspace)
        cluster.refresh_estimates()
        report = run_audit_command(cluster, "--full", settings=UNTHROTTLED)
    assert {result["outcome"] for result in report.json["results"] if result["check"] in CHECKS} == {"passed"}
    assert report.json["cost"]["rows_read"] < 1.5 * (1 + 3) * 150_000
