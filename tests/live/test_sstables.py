"""The index reader on files that real nodes wrote, against Cassandra's own SSTablePartitions."""

import random
import threading
from types import SimpleNamespace

import pytest

from auditor.config.sections import AgentSettings
from auditor.sources.agent_client import AgentClient, AgentError
from tests.lab import Cluster
from tests.lab.node import STORAGE_SERVICE
from tests.lab.offline import list_sstables, run_node_agent
from tests.lab.sstables import find_table_directory

RANDOM = {"partitioner": "RandomPartitioner"}
BTI = {"sstable_format": "bti", "settings": {"flush_compression": "table"}}  # or every flush would use LZ4
SERVERS = {
    "3.11": ("me", {"version": "3.11"}),
    "4.0-random": ("nb", {"version": "4.0", **RANDOM}),
    "4.1-uuid": ("nb", {"version": "4.1", "settings": {"uuid_sstable_identifiers_enabled": True}}),
    "5.0-oa": ("oa", {"settings": {"storage_compatibility_mode": "NONE"}}),
    "5.0-bti": ("da", BTI),
    "5.0-bti-random": ("da", BTI | RANDOM),
    "6.0": ("pa", {"version": "6.0", "settings": {"storage_compatibility_mode": "NONE"}}),
    "6.0-bti": ("ea", {"version": "6.0", **BTI}),
}
UNCOMPACTED = "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
MIN_SIZE_BYTES = 400_000


@pytest.fixture(
    scope="module", params=["5.0", *(pytest.param(name, marks=pytest.mark.slow) for name in SERVERS)]
)
def lab(request):
    if request.param == "5.0":
        yield from load_sstables(request.getfixturevalue("node"), "nb")
    else:
        version, options = SERVERS[request.param]
        with Cluster(**options) as cluster:
            yield from load_sstables(cluster, version)


def load_sstables(cluster, version):
    """Writes four SSTables, each with a different compression, with large partitions among small ones."""
    (node,), rng = cluster.nodes, random.Random(1)
    cluster.create_keyspace("disk")
    cluster.execute(f"CREATE TABLE disk.t (k text, c int, v blob, PRIMARY KEY (k, c)) WITH {UNCOMPACTED}")
    last_compressor = "DeflateCompressor" if cluster.version in ("3.11", "6.0") else "ZstdCompressor"
    compressions = [
        {"enabled": "false"},
        *({"class": c} for c in ("LZ4Compressor", "SnappyCompressor", last_compressor)),
    ]
    for n, compression in enumerate(compressions):
        cluster.execute(f"ALTER TABLE disk.t WITH compression = {compression}")
        rows = [
            (f"é{k}" * (1 + k % 9), n, bytes(rng.randrange(300))) for k in range(1000 * n, 1000 * n + 2500)
        ]
        rows += [("spread", 1000 * n + c, bytes(100)) for c in range(1000)]
        rows += [(f"one row {n}", 0, bytes(500_000 + 100 * n)), ("near miss", n, bytes(90_000))]
        cluster.load("disk.t", "k, c, v", rows)
        cluster.flush("disk")
    table_directory = find_table_directory(node, "disk", "t")
    assert [file.name[:2] for file in table_directory.glob("*-Data.db")] == [version] * 4
    sizes = {token: partition.bytes for token, partition in node.read_sstable_partitions("disk", "t").items()}
    yield SimpleNamespace(
        cluster=cluster, node=node, home=table_directory, id=table_directory.name[-32:], sizes=sizes
    )
    cluster.execute("DROP KEYSPACE disk")


def get_sizes_by_token(result):
    (table,) = result.json["tables"]
    return {int(partition["token"]): partition["bytes"] for partition in table["partitions"]}


def test_large_partitions_are_listed_with_exact_sizes(lab):
    result = list_sstables(lab.home, "--min-size", MIN_SIZE_BYTES)
    (table,) = result.json["tables"]
    assert (result.status, result.json["complete"], table["keyspace"], table["table"]) == (
        0,
        True,
        "disk",
        "t",
    )
    assert (table["sstables"], table["bytes"], table["more"]) == (4, sum(lab.sizes.values()), False)
    assert get_sizes_by_token(result) == {
        token: size for token, size in lab.sizes.items() if size >= MIN_SIZE_BYTES
    }
    keys = [
        (bytes.fromhex(partition["key_hex"]).decode(), partition["sstables"])
        for partition in table["partitions"]
    ]
    assert keys == [*((f"one row {n}", 1) for n in (3, 2, 1, 0)), ("spread", 4)]


def test_every_partition_has_its_exact_size(lab):
    assert len(lab.sizes) > 5000
    assert (
        get_sizes_by_token(list_sstables(lab.home, "--min-size", 1, "--top", 10_000, "--hide-keys"))
        == lab.sizes
    )


def test_the_agent_gives_sizes_and_valid_upper_bounds(lab):
    requested_tokens = [*sorted(lab.sizes)[::40], max(lab.sizes), 12345]
    with run_node_agent(lab.node):
        measured = AgentClient(AgentSettings()).measure_partitions(
            lab.node.address, "disk", lab.id, MIN_SIZE_BYTES, requested_tokens, with_ranges=True
        )
    assert measured.complete and measured.floor == MIN_SIZE_BYTES
    expected = {
        token: size
        for token, size in lab.sizes.items()
        if size >= MIN_SIZE_BYTES or token in requested_tokens
    }
    assert {entry.token: entry.bytes for entry in measured.partitions} == expected | {12345: 0}
    assert len(measured.ranges) > 20
    for start, end, bound in measured.ranges:
        assert sum(size for token, size in lab.sizes.items() if start < token <= end) <= bound
    assert sum(entry.bytes for entry in measured.ranges) < 2 * measured.bytes


def test_a_whole_data_directory_with_an_index_a_snapshot_and_a_dropped_table(lab):
    cluster, create = lab.cluster, "CREATE TABLE disk.again (k int PRIMARY KEY, v int)"
    cluster.execute(create)
    dropped = find_table_directory(lab.node, "disk", "again")
    cluster.load("disk.again", "k, v", [(k, k) for k in range(100)])
    lab.node.run_nodetool("snapshot", "-t", "monday", "disk")
    cluster.execute_ddl("DROP TABLE disk.again", create, "CREATE INDEX ON disk.again (v)")
    cluster.load("disk.again", "k, v", [(1, 1)])
    cluster.flush("disk")
    table_directory = find_table_directory(lab.node, "disk", "again")
    result = list_sstables(lab.node.directory / "data", "--min-size", 1, "--top", 5)
    assert result.json["skipped"] == []
    (live,) = (entry for entry in result.json["tables"] if entry["id"] == table_directory.name[-32:])
    assert [entry["key_hex"] for entry in live["partitions"]] == ["00000001"]
    (copy,) = list_sstables(dropped / "snapshots/monday", "--min-size", 1).json["tables"]
    assert (copy["table"], copy["copy"], len(copy["partitions"])) == ("again", "snapshots/monday", 100)
    with run_node_agent(lab.node):
        client = AgentClient(AgentSettings())
        assert len(client.measure_partitions(lab.node.address, "disk", live["id"], 1).partitions) == 1
        with pytest.raises(AgentError, match="no such table"):
            client.measure_partitions(lab.node.address, "disk", "0" * 32, 1)


def test_concurrent_compaction_changes_no_size(lab):
    """One SSTable is rewritten repeatedly, so counting it twice or missing it would change the size."""
    cluster, stop, rewrites = lab.cluster, threading.Event(), []
    cluster.execute(f"CREATE TABLE disk.busy (k int, c int, v blob, PRIMARY KEY (k, c)) WITH {UNCOMPACTED}")
    cluster.load("disk.busy", "k, c, v", ((k, 0, bytes(900_000 if k == 7 else 200)) for k in range(5000)))
    cluster.flush("disk")
    table_directory = find_table_directory(lab.node, "disk", "busy")

    def rewrite():
        while not stop.is_set() and len(rewrites) < 15:
            operation = "forceKeyspaceCompaction(boolean,java.lang.String,[Ljava.lang.String;)"
            rewrites.append(lab.node.call(STORAGE_SERVICE, operation, False, "disk", ["busy"]))

    with run_node_agent(lab.node, arguments=["--intensity", 1]):
        client, responses = AgentClient(AgentSettings()), set()
        files = set(table_directory.glob("*-Data.db"))
        compactor = threading.Thread(target=rewrite)
        responses.add(
            client.measure_partitions(lab.node.address, "disk", table_directory.name[-32:], MIN_SIZE_BYTES)[
                :5
            ]
        )
        compactor.start()
        try:
            while compactor.is_alive():
                responses.add(
                    client.measure_partitions(
                        lab.node.address, "disk", table_directory.name[-32:], MIN_SIZE_BYTES
                    )[:5]
                )
        finally:
            stop.set()
    assert len(rewrites) == 15 and files.isdisjoint(table_directory.glob("*-Data.db"))
    ((complete, _, sstables, _, (large_partition,)),) = responses
    assert (complete, sstables, large_partition.token) == (True, 1, cluster.get_token("disk.busy", k=7))
