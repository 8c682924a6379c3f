"""Node limits, the verification of the agent and the limits on polls, on files and on the simulator."""

from dataclasses import replace
from http import HTTPStatus
from threading import Thread
from uuid import uuid4

import pytest

from auditor.checks.traffic.poll_limits import SUSPENSION_SECONDS
from auditor.checks.traffic.statement_resolver import MAX_PREPARED_STATEMENTS
from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import RangeRead
from auditor.config.sections import AgentSettings
from auditor.outputs.listener import HttpListener, HttpResponse
from auditor.sources.agent_client import AgentClient, AgentOutdatedError, AgentUnreachableError
from auditor.sources.agent_verification import matches_disk_usage
from auditor.sources.sstable_metrics import SSTableMetricsReader
from auditor.sstable.disk_usage import DiskUsage, find_host_id, measure_directories
from auditor.units import MB, MIB
from tests.sim import SimAuditor, SimCluster

GIB = 2**30
AGENT = {"cassandra": {"agent": True}}
COSTLY_QUERY = "costly-query"


def override_system_rows(cluster, pattern, rows):
    """Answer the statements that contain `pattern` with `rows`, or raise it if it is an exception."""
    system_rows = cluster.iter_system_rows

    def read_rows(node, cql):
        if pattern not in cql:
            return system_rows(node, cql)
        if isinstance(rows, Exception):
            raise rows
        return iter(rows)

    cluster.iter_system_rows = read_rows


def connect_session(cluster, settings=None):
    session = SimAuditor(cluster, settings).session
    session.run_coroutine(session.connect(60))
    return session


@pytest.mark.parametrize("setting", ["memtable_heap_space", "repair_session_space"])
def test_a_raised_setting_does_not_inflate_the_heap(setting):
    cluster = SimCluster(heap_bytes=GIB, max_mutation_bytes=64 * MIB)
    override_system_rows(cluster, f"'{setting}'", [("2GiB",)])
    (limits,) = connect_session(cluster).poller.node_limits.values()
    assert limits == (pytest.approx(GIB, abs=10), 64 * MIB)


def test_denied_settings_leave_the_limits_unknown_and_name_the_grant():
    cluster = SimCluster()
    cluster.table("t")
    assert connect_session(cluster).poller.get_table_metrics(("app", "t")).thresholds_reason is None
    override_system_rows(cluster, "system_views.settings", ReadError(ErrorKind.DENIED))
    metrics = connect_session(cluster).poller.get_table_metrics(("app", "t"))
    assert list(metrics.node_limits.values()) == [(None, None)] and metrics.stats
    assert metrics.thresholds_reason.code == "missing_system_grant"


def test_the_host_id_is_found_only_in_that_nodes_system_local(tmp_path):
    host_id = uuid4()
    assert find_host_id([tmp_path], host_id) is None
    (tmp_path / "nb-1-big-Data.db").write_bytes(b"local" + host_id.bytes + b"rack1")
    assert (find_host_id([tmp_path], host_id), find_host_id([tmp_path], uuid4())) == (True, False)
    (tmp_path / "nb-1-big-CompressionInfo.db").write_bytes(b"damaged")
    assert find_host_id([tmp_path], host_id) is None


def test_an_unfinished_sstable_counts_only_towards_the_total_bytes(tmp_path):
    transaction_log = f"ADD:[{tmp_path}/nb-2-big-,0,8][1]\n"
    (tmp_path / "nb_txn_compaction_1.log").write_text(transaction_log)
    (tmp_path / "snapshots").mkdir()
    sizes = {"nb-1-big-Data.db": 100, "nb-1-big-Index.db": 10, "nb-2-big-Data.db": 50}
    for name, size in (sizes | {"snapshots/nb-1-big-Data.db": 100}).items():
        (tmp_path / name).write_bytes(bytes(size))
    assert measure_directories([tmp_path]) == (110, 160 + len(transaction_log))


@pytest.mark.parametrize(
    ("live_bytes", "total_bytes", "node_bytes", "expected"),
    [
        (0, 0, [0], True),
        (5000, 5000, [MIB], True),
        (0, 0, [MIB], False),
        (100 * MIB, 180 * MIB, [100 * MIB], True),
        (80 * MIB, 180 * MIB, [180 * MIB], True),
        (120 * MIB, 120 * MIB, [100 * MIB, 140 * MIB], True),
        (95 * MIB, 95 * MIB, [100 * MIB], False),
        (105 * MIB, 105 * MIB, [100 * MIB], False),
    ],
    ids=["empty", "rounded", "no files", "compacting", "obsolete", "flushing", "missing", "extra"],
)
def test_the_agents_bytes_are_compared_with_the_disk_usage(live_bytes, total_bytes, node_bytes, expected):
    assert matches_disk_usage(DiskUsage(True, 1, live_bytes, total_bytes), *node_bytes) == expected


def test_an_agent_without_the_disk_usage_path_is_outdated():
    response = HttpResponse(
        HTTPStatus.NOT_FOUND, {}, b'{"error": "the agent answers only GET /api/v1/measurement"}'
    )
    with HttpListener("127.0.0.1", 0, None, lambda request: response) as listener:
        Thread(target=listener.serve_forever, args=[0.01]).start()
        client = AgentClient(AgentSettings(port=listener.server_address[1]))
        try:
            with pytest.raises(AgentOutdatedError):
                client.read_disk_usage("127.0.0.1", "app", uuid4(), str(uuid4()))
        finally:
            listener.shutdown()


def read_agent_results(session):
    """Return each table's contents, partition sizes and reason code, from a new `SSTableMetricsReader`."""

    async def read_table(table):
        (node,) = session.client.ring.nodes
        sstable_metrics = await SSTableMetricsReader(session.poller).read_sstable_metrics(table, node)
        sizes = await SSTableMetricsReader(session.poller).read_partition_sizes(table, node, 1)
        reason = SSTableMetricsReader(session.poller).get_agent_reason(table, node)
        return sstable_metrics.contents, sizes, reason and reason.code

    return [session.run_coroutine(read_table(table)) for table in session.schema.tables.values()]


def test_another_nodes_agent_gives_neither_sizes_nor_contents():
    cluster = SimCluster()
    cluster.table("t").fill(10)
    ((contents, sizes, code),) = read_agent_results(connect_session(cluster, AGENT))
    assert contents and len(sizes.partitions) == 10 and code is None
    cluster.read_disk_usage = lambda *_: DiskUsage(False, 1, 0, GIB)
    assert read_agent_results(connect_session(cluster, AGENT)) == [(None, None, "agent_wrong_node")]


def test_sizes_from_some_of_the_sstables_are_not_returned():
    cluster = SimCluster()
    cluster.table("t").fill(10)
    measure = cluster.measure_partitions
    cluster.measure_partitions = lambda *arguments: measure(*arguments)._replace(
        complete=False, reason="damaged"
    )
    ((_, sizes, code),) = read_agent_results(connect_session(cluster, AGENT))
    assert (sizes, code) == (None, "agent_sstables_skipped")


def test_an_agent_that_does_not_respond_gets_one_request_in_each_cycle():
    cluster, requests = SimCluster(), []
    for name in "abc":
        cluster.table(name).fill(10)

    def time_out(*arguments):
        requests.append(arguments)
        raise AgentUnreachableError("the agent did not answer")

    cluster.read_disk_usage = cluster.measure_partitions = cluster.read_contents = time_out
    session = connect_session(cluster, AGENT)
    for expected_count in (1, 2):
        assert read_agent_results(session) == [(None, None, "agent_unreachable")] * 3
        assert len(requests) == expected_count
        session.run_coroutine(session.connect(60))


def build_busy_cluster(**options):
    cluster = SimCluster(**options)
    cluster.add_read_workload(cluster.table("t").fill(100), 10)
    return cluster


def record_polls(cluster, reply_bytes):
    """Give every poll's reply this size, and return the list to which the polls are appended."""
    read, polls = cluster.read, []

    async def read_and_record(node, request):
        reply = await read(node, request)
        if isinstance(request, RangeRead):
            return reply
        polls.append(request)
        return replace(reply, size_bytes=reply_bytes)

    cluster.read = read_and_record
    return polls


def test_an_oversized_reply_suspends_polls_across_cycles_and_restarts(tmp_path):
    cluster = build_busy_cluster(heap_bytes=GIB)
    polls, auditor = record_polls(cluster, MB), SimAuditor(cluster, {"state_dir": tmp_path})
    reports = auditor.run_cycles(2)
    auditor.restart()
    reports.append(auditor.run_audit())
    assert {report.get_result(COSTLY_QUERY)["reason_code"] for report in reports} == {"poll_reply_too_large"}
    assert len(polls) == 1
    auditor.wait(SUSPENSION_SECONDS)
    auditor.run_cycle()
    assert len(polls) == 2


def test_a_larger_heap_allows_a_larger_reply():
    cluster = build_busy_cluster(heap_bytes=8 * GIB)
    polls = record_polls(cluster, MB)
    assert SimAuditor(cluster).run_audit().get_outcome(COSTLY_QUERY) == "passed" and len(polls) > 1


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (MAX_PREPARED_STATEMENTS, ("passed", None)),
        (MAX_PREPARED_STATEMENTS + 1, ("partial", "prepared_statements_truncated")),
        (ReadError(ErrorKind.DENIED), ("partial", "missing_system_grant")),
    ],
    ids=["all listed", "truncated", "denied"],
)
def test_costly_query_passes_only_if_every_prepared_statement_was_read(rows, expected):
    cluster = build_busy_cluster()
    if isinstance(rows, int):
        rows = [(n.to_bytes(16), "app", f"SELECT * FROM t WHERE k = {n} LIMIT 1") for n in range(rows)]
    override_system_rows(cluster, "system.prepared_statements", rows)
    result = SimAuditor(cluster).run_audit().get_result(COSTLY_QUERY)
    assert (result["outcome"], result.get("reason_code")) == expected


def test_a_scan_that_is_sampled_once_is_partial():
    cluster = build_busy_cluster()
    read = cluster.read
    samples = [[[b"thread", (1).to_bytes(8), (200_000).to_bytes(8), b"QUERY SELECT count(*) FROM app.t"]]]

    async def add_sample(node, request):
        reply = await read(node, request)
        return (
            reply
            if isinstance(request, RangeRead) or not samples
            else replace(reply, value=request.reduce(samples.pop()))
        )

    cluster.read = add_sample
    result = SimAuditor(cluster).run_audit().get_result(COSTLY_QUERY)
    assert (result["outcome"], result["reason_code"]) == ("partial", "statement_sampled_rarely")
