"""Node limits, SSTable metrics and the verification of the agent, on a node with two data directories."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace
from uuid import uuid4

import pytest

from auditor.config.sections import AgentSettings
from auditor.runtime.session import AuditSession
from auditor.runtime.settings import Settings
from auditor.sources.agent_client import DISK_USAGE_TIMEOUT_SECONDS, AgentClient
from auditor.sources.sstable_metrics import SSTableMetricsReader
from auditor.units import MIB
from tests.lab import Cluster, configuration
from tests.lab.node import STORAGE_SERVICE
from tests.lab.offline import run_agent
from tests.lab.product import build_cluster_settings, run_audit_command, run_cli

SOURCES = {"cassandra": {"agent": True, "jolokia": {}}}
COMPACT = "forceKeyspaceCompaction(boolean,java.lang.String,[Ljava.lang.String;)"
LEVELED = "{'class': 'LeveledCompactionStrategy', 'sstable_size_in_mb': 1, 'enabled': false}"
KEY_COUNT = 2000


@pytest.fixture(
    scope="module",
    params=["5.0", *(pytest.param(each, marks=pytest.mark.slow) for each in ("3.11", "4.0", "4.1", "6.0"))],
)
def server(request, tmp_path_factory):
    """Its memtable_heap_space implies a heap of 800 MiB, and the real one is 512 MiB."""
    directories = [tmp_path_factory.mktemp("data") for _ in range(2)]
    settings = {"data_file_directories": list(map(str, directories)), "memtable_heap_space_in_mb": 200}
    with ExitStack() as stack:
        with (
            pytest.MonkeyPatch.context() as patch
        ):  # so that the node flushes system.local itself, as by default
            patch.delitem(configuration._PROPERTIES, "cassandra.unsafesystem")
            cluster = stack.enter_context(
                Cluster(request.param, heap="512M", jolokia=True, settings=settings)
            )
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.t (k int PRIMARY KEY, v blob)")
        load_random_values(cluster, "app.t")
        yield SimpleNamespace(
            cluster=cluster,
            directories=directories,
            # Before 4.0 only Jolokia shows the disk usage.
            settings=SOURCES if request.param == "3.11" else {"cassandra": {"agent": True}},
            start_agent=lambda *paths: run_agent(*paths, listen=f"{cluster.hosts[0]}:10143"),
        )


def load_random_values(cluster, table):
    cluster.load(table, "k, v", ((k, os.urandom(4000)) for k in range(KEY_COUNT)))
    cluster.flush("app")


def read_sources(server, table_name="t", settings=None):
    """Run one cycle's reads of a table's sources."""

    async def read_metrics():
        await session.connect(60)
        reader, table = SSTableMetricsReader(session.poller), session.schema.tables["app", table_name]
        (node,) = session.client.ring.nodes
        store, sizes = (
            await reader.read_sstable_metrics(table, node),
            await reader.read_partition_sizes(table, node, 4000),
        )
        reason = reader.get_agent_reason(table, node)
        return SimpleNamespace(store=store, sizes=sizes, code=reason and reason.code)

    with closing(
        AuditSession(Settings(**build_cluster_settings(server.cluster, settings or server.settings)))
    ) as session:
        return session.run_coroutine(read_metrics())


def test_doctor_shows_a_heap_that_a_raised_memtable_heap_space_does_not_inflate(server):
    version = server.cluster.version
    over_cql = run_cli(server.cluster, "doctor").json
    (node,) = over_cql["nodes"]
    if version == "3.11":
        assert (node["heap_bytes"], node["max_mutation_bytes"]) == (None, None)
    else:
        assert 450 * MIB < node["heap_bytes"] <= 512 * MIB and node["max_mutation_bytes"] == 16 * MIB
    is_recommended = any("local_read_size_fail_threshold" in line for line in over_cql["advice"])
    assert is_recommended == (version not in ("3.11", "4.0"))
    max_heap = server.cluster.nodes[0].read("java.lang:type=Memory", "HeapMemoryUsage")["max"]
    with_jolokia = run_cli(server.cluster, "doctor", settings={"cassandra": {"jolokia": {}}}).json
    assert with_jolokia["nodes"][0]["heap_bytes"] == pytest.approx(max_heap, rel=0.05)


def test_doctor_does_not_recommend_a_read_size_threshold_that_is_set(server):
    if server.cluster.version in ("3.11", "4.0"):
        pytest.skip("the threshold was added in 4.1")
    attributes = {"ReadThresholdsEnabled": True, "LocalReadTooLargeAbortThreshold": "100MiB"}
    node = server.cluster.nodes[0]
    try:
        for name, value in attributes.items():
            node.write(STORAGE_SERVICE, name, value)
        report = run_cli(server.cluster, "doctor").json
    finally:
        node.write(STORAGE_SERVICE, "ReadThresholdsEnabled", False)
    assert report["nodes"][0]["local_read_size_fail_threshold"] == 100 * MIB
    assert not any("local_read_size_fail_threshold" in line for line in report["advice"])


def test_leveled_overlap_counts_level_zero_and_one_sstable_of_each_other_level(server):
    cluster, jolokia = server.cluster, {"cassandra": {"jolokia": {}}}
    cluster.execute(f"CREATE TABLE app.leveled (k int PRIMARY KEY, v blob) WITH compaction = {LEVELED}")
    load_random_values(cluster, "app.leveled")
    cluster.nodes[0].call(STORAGE_SERVICE, COMPACT, False, "app", ["leveled"])
    compacted = read_sources(server, "leveled", jolokia).store.metrics
    assert compacted.sstable_stats.sstables > 5 and compacted.overlapping_sstables == 1
    for _ in range(3):
        cluster.execute("DELETE FROM app.leveled WHERE k = 1")
        cluster.flush("app")
    flushed = read_sources(server, "leveled", jolokia).store.metrics
    assert flushed.overlapping_sstables == 4 and flushed.partition_count == pytest.approx(KEY_COUNT, rel=0.05)
    assert read_sources(server, "t", jolokia).store.metrics.overlapping_sstables is None


def test_an_agent_with_every_data_directory_is_trusted(server):
    with server.start_agent(*server.directories):
        result = read_sources(server)
        doctor = run_cli(server.cluster, "doctor", settings=server.settings).json
    assert result.code is None and result.sizes.complete and len(result.sizes.partitions) > 0
    assert (
        0
        < result.store.sstable_stats.max_partition_count
        < sum(result.store.sstable_stats.sizes)
        == KEY_COUNT
    )
    assert doctor["nodes"][0]["sources"]["agent"] == "ok"


def test_the_agent_confirms_only_its_own_nodes_host_id(server):
    host_id = server.cluster.execute("SELECT host_id FROM system.local").one().host_id
    client, address = AgentClient(AgentSettings()), server.cluster.hosts[0]
    with server.start_agent(*server.directories):
        usages = [
            client.read_disk_usage(address, "app", uuid4(), str(candidate_id))
            for candidate_id in (host_id, uuid4())
        ]
    assert usages == [(True, 0, 0, 0), (False, 0, 0, 0)]


def test_an_agent_with_one_of_two_data_directories_is_not_trusted(server):
    for directory in server.directories:
        with server.start_agent(directory):
            result = read_sources(server)
            doctor = run_cli(server.cluster, "doctor", settings=server.settings).json
        assert result.code in ("agent_directory_missing", "agent_host_id_unknown")
        assert result.sizes is None and result.store.contents is None
        assert not doctor["ready"] and "--data-dir" in doctor["nodes"][0]["sources"]["agent"]


@pytest.mark.parametrize("has_extra_files", [False, True], ids=["empty mount", "stale copy"])
def test_an_agent_whose_bytes_differ_from_the_disk_usage_is_not_trusted(server, tmp_path, has_extra_files):
    (table_directory,) = server.directories[1].glob("app/t-*")
    copy = tmp_path / "app" / table_directory.name
    shutil.copytree(table_directory, copy, ignore=None if has_extra_files else shutil.ignore_patterns("*"))
    directories = server.directories if has_extra_files else server.directories[:1]
    for system_directory in server.directories[1].glob("system"):  # 3.11 spreads it over all directories
        (tmp_path / "system").symlink_to(system_directory)
    with server.start_agent(*directories, tmp_path):
        assert read_sources(server).code == "agent_disk_usage_mismatch"


def test_indexes_and_snapshots_do_not_fail_the_comparison_of_bytes(server):
    cluster = server.cluster
    cluster.execute("CREATE TABLE app.indexed (k int PRIMARY KEY, a text, b text)")
    cluster.execute("CREATE INDEX ON app.indexed (a)")
    if cluster.version in ("5.0", "6.0"):
        cluster.execute("CREATE INDEX ON app.indexed (b) USING 'sai'")
    rows = ((k, os.urandom(400).hex(), os.urandom(400).hex()) for k in range(10_000))
    cluster.load("app.indexed", "k, a, b", rows)
    cluster.nodes[0].run_nodetool("snapshot", "app")
    with server.start_agent(*server.directories):
        result = read_sources(server, "indexed")
    assert result.code is None and result.sizes.complete


def test_the_agent_stays_trusted_during_flushes_and_compactions(server):
    cluster = server.cluster
    cluster.execute("CREATE TABLE app.busy (k int PRIMARY KEY, v blob)")

    def rewrite_sstables():
        for _ in range(6):
            load_random_values(cluster, "app.busy")
            cluster.nodes[0].call(STORAGE_SERVICE, COMPACT, False, "app", ["busy"])

    codes = []
    with server.start_agent(*server.directories), ThreadPoolExecutor() as pool:
        rewriting = pool.submit(rewrite_sstables)
        while not rewriting.done():
            codes.append(read_sources(server, "busy").code)
        rewriting.result()
    assert set(codes) == {None}


def test_a_frozen_agent_costs_one_timeout_for_all_tables(server):
    server.cluster.create_keyspace("many")
    server.cluster.execute_ddl(*(f"CREATE TABLE many.t{n} (k int PRIMARY KEY)" for n in range(5)))
    arguments = "--full", "--keyspace", "many", "--check", "compaction-debt"
    with server.start_agent(*server.directories) as process:
        process.send_signal(signal.SIGSTOP)
        started = time.monotonic()
        report = run_audit_command(server.cluster, *arguments, settings=server.settings)
    assert time.monotonic() - started < 3 * DISK_USAGE_TIMEOUT_SECONDS
    assert report.stderr.count("agent_unusable") == 1
