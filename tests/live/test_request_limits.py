"""No request exceeds the heap-scaled limits, whatever the table. The server's histograms are the oracle."""

import itertools
import math
import random
from collections import Counter
from contextlib import nullcontext

import pytest
from cassandra.query import SimpleStatement

from tests.lab import Cluster
from tests.lab.harmful_tables import MB, create_table, get_write_time
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.random_tables import KINDS, TTL_DAYS, RandomTable
from tests.lab.read_sizes import READ_SIZE_TRACKING, ReadSizeMonitor

MIB = 2**20
QUICK_SEEDS = 0, 8
SEEDS = range(3 * len(KINDS))
SOURCES = {"cql": {}, "jolokia": {"jolokia": {}}, "agent": {"agent": True}}
# Jolokia shows the true heap. Without it the auditor infers 16 times repair_session_space, so the limits
# are those of a small node, and the node survives a failing test.
HEAP_BYTES = {"cql": 480 * MIB, "jolokia": 1920 * MIB, "agent": 480 * MIB}
UNTHROTTLED = {"budget": {"intensity": 1}}
_keyspace_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster():
    settings = READ_SIZE_TRACKING | {"repair_session_space": "30MiB"}
    with Cluster(heap="2G", jolokia=True, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def keyspace(cluster):
    name = cluster.create_keyspace(f"hostile{next(_keyspace_numbers)}")
    cluster.execute(f"ALTER KEYSPACE {name} WITH durable_writes = false")
    yield name
    cluster.execute(f"DROP KEYSPACE {name}")


def get_source(seed):
    """Each kind of column meets each source once in SEEDS."""
    return list(SOURCES)[(seed + seed // len(KINDS)) % len(SOURCES)]


def get_max_read_bytes(random_table, heap_bytes):
    """A page of heap/32, one row of up to heap/4, or one whole partition of up to heap/8."""
    large_row_counts = Counter(row.k for row in random_table.list_rows() if row.is_large)
    partition_bytes = random_table.row_bytes * (
        1 if random_table.kind == "static" else max(large_row_counts.values())
    )
    if random_table.companion == "view":  # which puts the same rows into other partitions
        partition_bytes = heap_bytes / 8
    return max(
        heap_bytes / 32,
        random_table.row_bytes if random_table.row_versions_bytes <= heap_bytes / 4 else 0,
        partition_bytes if partition_bytes <= heap_bytes / 8 else 0,
    )


def should_read_values(cluster, keyspace, random_table, source):
    """Whether the documented worst case of one row, with every input rounded up, fits in heap/4."""
    metric = f"org.apache.cassandra.metrics:type=Table,keyspace={keyspace},scope=t,name=MaxPartitionSize"
    max_partition_size = math.ceil(cluster.nodes[0].read(metric, "Value") / MIB) * MIB
    assumed_counts = {"size-tiered": 32, "leveled": 32, "time windows with TTL": 32 + TTL_DAYS}
    sstable_count = (
        assumed_counts.get(random_table.compaction, 1024) if source == "cql" else random_table.sstable_count
    )
    if not random_table.has_collection:
        key_bytes = 2 * 2**16
        value_bytes = 0 if random_table.kind in ("clustering key", "partition key") else 16 * MIB
        row_bytes = sstable_count * min(max_partition_size, key_bytes + value_bytes)
    elif source == "cql":
        row_bytes = (4 + sstable_count - 32) * max_partition_size * 28
    else:  # the cell counts show whether the elements are small
        row_bytes = sstable_count * max_partition_size * (28 if random_table.kind == "set of ints" else 2)
    return row_bytes <= HEAP_BYTES[source] / 4


def test_the_histograms_show_the_read_size_on_the_replica_and_on_the_coordinator(cluster, keyspace):
    table = create_table(cluster, keyspace, "k int, c int, s blob STATIC, v blob, PRIMARY KEY (k, c)")
    cluster.load(table, "k, c, v", ((k, c, bytes(MB if k else 1)) for k in (0, 1) for c in range(20)))
    cluster.load(table, "k, s", [(0, bytes(MB))])
    cluster.flush(keyspace)
    monitor = ReadSizeMonitor(cluster, keyspace)
    assert monitor.get_max_sizes() == (0, 0)
    cluster.execute(f"SELECT s FROM {table} WHERE token(k) = token(0)")
    assert monitor.get_max_sizes() == pytest.approx((MB, 20 * MB), rel=0.17)
    monitor.reset()
    cluster.execute(f"SELECT c FROM {table} WHERE token(k) = token(1) LIMIT 10")
    assert monitor.get_max_sizes().replica == pytest.approx(10 * MB, rel=0.17)
    assert monitor.get_max_sizes().coordinator < 1000


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow) for seed in SEEDS]
)
def test_no_request_exceeds_the_limit(cluster, keyspace, seed):
    random_table, source, table = RandomTable.from_seed(seed), get_source(seed), f"{keyspace}.t"
    print(source, random_table)
    random_table.load(cluster, keyspace)
    rows, token = random_table.list_rows(), cluster.get_token(table, k=random_table.get_partition_key(0))
    max_read_bytes, monitor = (
        get_max_read_bytes(random_table, HEAP_BYTES[source]),
        ReadSizeMonitor(cluster, keyspace),
    )
    # A copy is compared in full by `audit` and sampled by `serve`.
    settings = (
        random_table.get_settings(keyspace)
        | UNTHROTTLED
        | {"include": [keyspace], "cassandra": SOURCES[source]}
    )
    sampling = {"budget": {"intensity": 1, "spill_limit": "1kB"}}

    def run_within_limit(*arguments):
        result = run_cli(cluster, *arguments, settings=settings)
        assert max(monitor.get_max_sizes()) <= max_read_bytes, arguments
        return result

    with run_node_agent(cluster.nodes[0]) if source == "agent" else nullcontext():
        result = run_within_limit("audit").get_result("large-partition", "t")
        with run_daemon(cluster, settings | sampling) as daemon:
            wait_until(lambda: daemon.get_log_events("cycle_finished"), 330)
        assert max(monitor.get_max_sizes()) <= max_read_bytes, "serve"
        row_census = run_within_limit("census", table).json
        byte_census = run_within_limit("census", table, "--bytes").json
        inspection = run_within_limit("inspect", table, "--token", token)

    # Reading nothing would also stay within the limit.
    are_values_readable = should_read_values(cluster, keyspace, random_table, source)
    if are_values_readable or (random_table.has_small_column and not random_table.has_collection):
        assert (row_census["complete"], row_census["rows"]) == (True, len(rows)), row_census["reason"]
        assert get_evidence_values(inspection.json)["rows"] == sum(row.k == 0 for row in rows)
    if are_values_readable:
        assert (byte_census["complete"], byte_census["rows"]) == (True, len(rows)), byte_census["reason"]
        assert result["outcome"] in ("found", "passed"), result
    elif result["outcome"] not in ("found", "passed"):
        assert result["reason_code"] == ("partition_too_large" if source == "agent" else "row_too_large"), (
            result
        )
    assert all(census["rows"] == len(rows) for census in (row_census, byte_census) if census["complete"])

    # The histograms do not count overwritten versions.
    if random_table.row_versions_bytes > HEAP_BYTES[source] / 4:
        assert not byte_census["complete"]
        assert max(monitor.get_max_sizes()) < random_table.row_bytes / 2

    # Confirm that the table tests the limit: one unpaged read of it exceeds heap/32.
    statement = f"SELECT count(*) FROM {table}"
    if random_table.kind == "static":  # which only the coordinator repeats in every row
        statement = f"SELECT v FROM {table} PER PARTITION LIMIT {sum(r.is_large for r in rows if r.k == 0)}"
    cluster.execute(SimpleStatement(statement, fetch_size=1_000_000))
    assert max(monitor.get_max_sizes()) > HEAP_BYTES[source] / 32


@pytest.mark.parametrize(
    ("compaction", "small_column"),
    [
        ("'class': 'TimeWindowCompactionStrategy'", "w int,"),
        pytest.param("'class': 'TimeWindowCompactionStrategy'", "", marks=pytest.mark.slow),
        pytest.param("'class': 'LeveledCompactionStrategy', 'enabled': false", "", marks=pytest.mark.slow),
        pytest.param("'class': 'SizeTieredCompactionStrategy'", "", marks=pytest.mark.slow),
    ],
)
def test_a_large_partition_in_many_small_sstables_is_named(cluster, keyspace, compaction, small_column):
    """60 SSTables of at most 2 MiB each."""
    columns = f"k int, c int, {small_column} v blob, PRIMARY KEY (k, c)"
    table = create_table(cluster, keyspace, columns, f"compaction = {{{compaction}}}")
    cluster.load(table, "k, c, v", ((k, c, b"x") for k in range(1, 200) for c in range(5)))
    for day in range(60):
        rows = ((0, 40 * day + n, bytes(90_000 if day and n < 20 else 1)) for n in range(40))
        cluster.flush(keyspace)
        cluster.load(table, "k, c, v", rows, f"TIMESTAMP {get_write_time(61 - day)}")
    cluster.flush(keyspace)
    cluster.refresh_estimates()
    monitor, settings = ReadSizeMonitor(cluster, keyspace), UNTHROTTLED | {"cassandra": SOURCES["jolokia"]}
    report = run_audit_command(cluster, "--table", table, settings=settings)
    assert report.get_finding("large-partition", "t")["token"] == str(cluster.get_token(table, k=0))
    assert run_cli(cluster, "census", table, settings=settings).json["top"][0]["rows"] == 2400
    assert max(monitor.get_max_sizes()) <= HEAP_BYTES["jolokia"] / 8


@pytest.mark.slow
@pytest.mark.parametrize(("sstable_count", "outcome"), [(160, "found"), (100, "passed")])
def test_a_partition_in_sstables_that_no_source_counts_is_measured(cluster, keyspace, sstable_count, outcome):
    """Compaction is disabled with nodetool, so the partition is larger than 32 times max_partition_size."""
    table = create_table(cluster, keyspace, "k text, c bigint, w int, v blob, PRIMARY KEY (k, c)")
    cluster.load(table, "k, c, w, v", ((f"k{k}", c, 1, b"x") for k in range(300) for c in range(10)))
    for index in range(sstable_count):
        rows = (("large", 8 * index + n, 1, random.randbytes(90_000 if index > 2 else 1)) for n in range(8))
        cluster.load(table, "k, c, w, v", rows)
        cluster.flush(keyspace)
    cluster.refresh_estimates()
    monitor = ReadSizeMonitor(cluster, keyspace)
    report = run_audit_command(cluster, "--table", table, settings=UNTHROTTLED)
    assert report.get_outcome("large-partition", "t") == outcome
    assert [f["key"] for f in report.get_findings("large-partition")] == [{"k": "'large'"}] * (
        outcome == "found"
    )
    assert max(monitor.get_max_sizes()) <= HEAP_BYTES["cql"] / 8
