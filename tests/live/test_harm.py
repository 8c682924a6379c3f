"""Every command leaves a 512 MB node alive on tables where an unbounded read would exhaust its heap.

The expected results follow from the request limit. All versions of one row must fit in heap/4, which is
about 120 MiB here, and the merged row in heap/8.
Over CQL alone, a key is assumed to be in 32 SSTables, or more with time windows, and a
cell to be as large as max_partition_size and max_mutation_size allow. Jolokia and the agent count the SSTables.
"""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from tests.lab import Cluster
from tests.lab import harmful_tables as tables
from tests.lab.harmful_tables import LARGE_KEY, LARGE_MUTATION_SETTINGS, MB
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.read_sizes import READ_SIZE_TRACKING, ReadSizeMonitor

CHECK = "large-partition"
HEAP_BYTES = 491 * 2**20  # Runtime.maxMemory() for -Xmx512M
NODE_SETTINGS = READ_SIZE_TRACKING | {"autocompaction_on_startup_enabled": False}
UNTHROTTLED = {"budget": {"intensity": 1}}
SOURCES = {
    "cql": {},
    "jolokia": {"jolokia": {}},
    "agent": {"agent": True},
    "both": {"jolokia": {}, "agent": True},
}


class ExpectedResult(NamedTuple):
    outcome: str
    is_readable: bool  # the partition LARGE_KEY
    has_token: bool = False
    reason_code: str | None = None  # of a result with no finding


NAMED = ExpectedResult("found", is_readable=True, has_token=True)
PASSED = ExpectedResult("passed", is_readable=True)
FOUND_BY_METRIC = ExpectedResult("found", is_readable=False)
NAMED_BY_AGENT = ExpectedResult("found", is_readable=False, has_token=True)
SKIPPED = ExpectedResult("partial", is_readable=False, reason_code="row_too_large")
PARTITION_SKIPPED = ExpectedResult("partial", is_readable=False, reason_code="partition_too_large")


@dataclass(frozen=True)
class TableCase:
    """The table `t`, in a keyspace that is named after the function that loads it."""

    load: Callable
    expected: tuple  # for each of SOURCES
    row_count: int = 0
    partition_rows: int = 0  # of LARGE_KEY
    partition_bytes: int = 0
    row_bytes: int = 0  # of the largest row, where that exceeds a page
    other_large_keys: tuple = ()
    key: object = LARGE_KEY
    settings: dict = field(default_factory=dict)
    node_settings: dict = field(default_factory=dict)

    @property
    def keyspace(self):
        return self.load.__name__.removeprefix("load_")

    @property
    def table(self):
        return f"{self.keyspace}.t"

    def get_token(self, cluster, key=None):
        return str(cluster.get_token(self.table, k=key or self.key))


# One SSTable with a blob: 32 versions of 16 MiB over CQL, and one version otherwise.
NAMED_IF_SSTABLES_ARE_COUNTED = FOUND_BY_METRIC, NAMED, NAMED, NAMED
PASSED_IF_SSTABLES_ARE_COUNTED = SKIPPED, PASSED, PASSED, PASSED
# The row is too large for any source, and no one SSTable has 100 MB of its partition.
NAMED_ONLY_BY_AGENT = SKIPPED, SKIPPED, NAMED_BY_AGENT, NAMED_BY_AGENT
# The row is too large for any source, and max_partition_size is over 100 MB.
NOT_READ = FOUND_BY_METRIC, FOUND_BY_METRIC, NAMED_BY_AGENT, NAMED_BY_AGENT
TWINS = {"twins": [{"source": "large_static_cell.t", "copy": "large_static_cell.copy"}]}
TABLE_CASES = [
    TableCase(tables.load_large_rows_after_small_rows, NAMED_IF_SSTABLES_ARE_COUNTED, 502, 302, 300 * MB),
    TableCase(tables.load_view_without_small_column, NAMED_IF_SSTABLES_ARE_COUNTED, 1400, 1200, 300 * MB),
    TableCase(tables.load_large_static_cell, (PASSED,) * 4, 1600, 600, MB, settings=TWINS),
    TableCase(tables.load_large_map, NOT_READ),
    # 15 MB on disk and 230 MiB on the heap. The agent's sizes do not show how many rows that is.
    TableCase(tables.load_large_set, (SKIPPED, SKIPPED, PARTITION_SKIPPED, PARTITION_SKIPPED)),
    TableCase(tables.load_long_clustering_keys, (PASSED,) * 4, 3000, 10, 400_000),
    TableCase(tables.load_long_keys_in_one_partition, (NAMED,) * 4, 3000, 3000, 120 * MB),
    TableCase(tables.load_rare_large_values, PASSED_IF_SSTABLES_ARE_COUNTED, 2500, 1, 12 * MB),
    TableCase(tables.load_overwrites_in_time_windows, NAMED_ONLY_BY_AGENT),
    TableCase(
        tables.load_two_row_widths, NAMED_IF_SSTABLES_ARE_COUNTED, 690, 90, 280 * MB, other_large_keys=(1,)
    ),
    TableCase(tables.load_two_row_widths_under_threshold, PASSED_IF_SSTABLES_ARE_COUNTED, 649, 49, 87 * MB),
    TableCase(tables.load_map_in_time_windows, NAMED_ONLY_BY_AGENT),
    # 32 assumed versions of 2 MiB fit in heap/4, and 150 counted ones do not.
    TableCase(tables.load_uncompacted_level_zero, (NAMED, *NAMED_ONLY_BY_AGENT[1:]), 2900, 2700, 270 * MB),
    # Three versions of one blob fit in heap/4, so the row is read in groups of up to three columns.
    TableCase(
        tables.load_row_of_nine_blobs, (SKIPPED, NAMED, NAMED, NAMED), 201, 1, 126 * MB, row_bytes=43 * MB
    ),
    TableCase(tables.load_deleted_partitions, (PASSED,) * 4, 500, 1, 20, key="0"),
    # A cell may be 64 MiB, which exceeds heap/8. Last, because the node restarts for it.
    TableCase(
        tables.load_rows_over_default_mutation_size,
        NOT_READ,
        node_settings=LARGE_MUTATION_SETTINGS,
    ),
]


def assert_nodes_alive(cluster):
    for node in cluster.nodes:
        assert node.is_alive, (node.directory / "output.log").read_text().splitlines()[-1]
        assert not node.find_log_lines("java.lang.OutOfMemoryError")


def assert_report(cluster, table_case, expected, report):
    assert_nodes_alive(cluster)
    result = report.get_result(CHECK, "t")
    assert result["outcome"] == expected.outcome, result
    if expected.reason_code:
        assert result["reason_code"] == expected.reason_code, result
    tokens = {finding["token"] for finding in report.get_findings(CHECK, "t")}
    if expected.has_token:
        assert tokens == {
            table_case.get_token(cluster, key) for key in (table_case.key, *table_case.other_large_keys)
        }
    else:
        assert tokens == ({None} if expected.outcome == "found" else set())
    if "twins" in table_case.settings:
        assert report.get_outcome("twin-drift", "copy") == "passed", report.get_result("twin-drift", "copy")


def run_audit(cluster, table_case, expected, settings):
    assert_report(
        cluster,
        table_case,
        expected,
        run_audit_command(cluster, "--keyspace", table_case.keyspace, settings=settings),
    )


def run_serve(cluster, table_case, expected, settings):
    with run_daemon(cluster, settings | {"include": [table_case.keyspace]}) as daemon:
        # The second cycle rechecks what the first one found.
        wait_until(
            lambda: daemon.get_log_events("cycle_finished")[1:] or not all(n.is_alive for n in cluster.nodes),
            500,
        )
        assert_report(cluster, table_case, expected, daemon.report())


def run_census(cluster, table_case, expected, settings, *options):
    census = run_cli(cluster, "census", table_case.table, *options, settings=settings)
    assert_nodes_alive(cluster)
    if not expected.is_readable:
        assert (census.status, census.json["complete"]) == (3, False)
        return None
    assert (census.status, census.json["rows"]) == (0, table_case.row_count), census.json["reason"]
    return census.json["top"]


def run_byte_census(cluster, table_case, expected, settings):
    if top := run_census(cluster, table_case, expected, settings, "--bytes"):
        assert top[0]["bytes"] == pytest.approx(table_case.partition_bytes, rel=0.15, abs=100)


def run_inspect(cluster, table_case, expected, settings):
    inspection = run_cli(
        cluster, "inspect", table_case.table, "--token", table_case.get_token(cluster), settings=settings
    )
    assert_nodes_alive(cluster)
    if expected.is_readable:
        assert inspection.json["key"] == {"k": repr(table_case.key)}
        assert get_evidence_values(inspection.json)["rows"] == table_case.partition_rows
    else:
        assert inspection.status == 3


COMMANDS = [run_audit, run_serve, run_census, run_byte_census, run_inspect]


def list_cases():
    """Yields every pair of table case, command and source. One for each table case is not `slow`."""
    for case_index, table_case in enumerate(TABLE_CASES):
        for command_index, command in enumerate(COMMANDS):
            source = list(SOURCES)[(case_index + command_index) % len(SOURCES)]
            yield pytest.param(
                table_case,
                command,
                source,
                id=f"{table_case.keyspace}-{command.__name__.removeprefix('run_')}-{source}",
                marks=() if command_index == 2 * case_index % len(COMMANDS) else pytest.mark.slow,
            )


@contextmanager
def load_cluster(table_cases, node_count):
    """Loads on a heap whose memtables hold any one table, then stops the nodes and sets a 512 MB heap."""
    with Cluster(nodes=node_count, heap="8G", jolokia=True, settings=LARGE_MUTATION_SETTINGS) as cluster:
        for table_case in table_cases:
            create_keyspace(cluster, table_case.keyspace)
            table_case.load(cluster, table_case.keyspace)
            cluster.flush(table_case.keyspace)
        cluster.heap = "512M"
        for node in cluster.nodes:
            node.kill()
        yield cluster


def create_keyspace(cluster, name):
    cluster.create_keyspace(name, rf=len(cluster.nodes))
    cluster.execute(f"ALTER KEYSPACE {name} WITH durable_writes = false")
    return name


def start_nodes(cluster, node_settings):
    """Starts the nodes that are down or have other settings, so that a crash fails only one test."""
    if cluster.settings != NODE_SETTINGS | node_settings:
        cluster.settings = NODE_SETTINGS | node_settings
        for node in cluster.nodes:
            node.kill()
    if stopped_nodes := [node for node in cluster.nodes if not node.is_alive]:
        for node in stopped_nodes:
            node.log_file.unlink()
            node.launch()
        cluster.wait_until_ready()
        cluster.refresh_estimates()


def start_agent(cluster, source):
    return run_node_agent(cluster.nodes[0]) if "agent" in SOURCES[source] else nullcontext()


def run_case(cluster, table_case, command, source, throttle=UNTHROTTLED):
    start_nodes(cluster, table_case.node_settings)
    expected, monitor = (
        table_case.expected[list(SOURCES).index(source)],
        ReadSizeMonitor(cluster, table_case.keyspace),
    )
    with start_agent(cluster, source):
        command(
            cluster, table_case, expected, table_case.settings | throttle | {"cassandra": SOURCES[source]}
        )
    # No table case has a partition between heap/32 and heap/8, which could be read whole.
    assert max(monitor.get_max_sizes()) <= max(HEAP_BYTES / 32, table_case.row_bytes * expected.is_readable)


class TestOneNode:
    @pytest.fixture(scope="class")
    def cluster(self, request):
        """With only the tables that the selected tests read, since loading takes longer than they do."""
        cases = [item.callspec.params for item in request.session.items if item.cls is TestOneNode]
        with load_cluster(
            [s for s in TABLE_CASES if any(case.get("shape") is s for case in cases)], 1
        ) as cluster:
            yield cluster

    @pytest.mark.parametrize(
        ("source", "readable_count"),
        [
            # Over CQL alone, max_partition_size must be 1 MiB: 4 SSTables, 28 heap bytes for each stored one.
            pytest.param("cql", 100_000, marks=pytest.mark.slow),
            # The set's 160 bytes for each element must fit in heap/4.
            ("jolokia", 500_000),
            pytest.param("agent", 500_000, marks=pytest.mark.slow),
        ],
    )
    def test_a_growing_set_is_not_read_once_it_is_too_large(self, cluster, tmp_path, source, readable_count):
        start_nodes(cluster, {})
        keyspace = create_keyspace(cluster, f"growing_set_{source}")
        table = tables.create_collection_table(cluster, keyspace, "set<int>")
        settings = UNTHROTTLED | {"cassandra": SOURCES[source], "state_dir": tmp_path}
        previous_count = 0
        with start_agent(cluster, source):
            for element_count in 100_000, 330_000, 500_000, 850_000:
                tables.grow_set(cluster, table, previous_count, element_count)
                cluster.flush(keyspace)
                previous_count, monitor = element_count, ReadSizeMonitor(cluster, keyspace)
                report = run_audit_command(cluster, "--keyspace", keyspace, settings=settings)
                assert_nodes_alive(cluster)
                # The finding that was opened while the set could be read stays open.
                finding = report.get_finding("large-cell", "t")
                assert finding["token"] == str(cluster.get_token(table, k=LARGE_KEY))
                if element_count <= readable_count:
                    assert get_evidence_values(finding)["elements"] == element_count
                else:
                    assert max(monitor.get_max_sizes()) < MB, element_count

    @pytest.mark.slow
    @pytest.mark.parametrize("shape", TABLE_CASES[:1], ids=lambda shape: shape.keyspace)
    def test_the_node_survives_a_throttled_audit(self, cluster, shape):
        run_case(cluster, shape, run_audit, "jolokia", throttle={})

    @pytest.mark.parametrize(("shape", "command", "source"), list(list_cases()))
    def test_the_node_survives_and_the_table_is_reported(self, cluster, shape, command, source):
        run_case(cluster, shape, command, source)


@pytest.mark.slow
class TestThreeNodes:
    @pytest.fixture(scope="class")
    def cluster(self):
        with load_cluster(TABLE_CASES[:1], 3) as cluster:
            yield cluster

    @pytest.mark.parametrize("command", COMMANDS)
    def test_every_replica_survives(self, cluster, command):
        run_case(cluster, TABLE_CASES[0], command, "jolokia")
