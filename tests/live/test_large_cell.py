"""`large-cell`, on a node that logs every read over 64 MiB."""

import random

import pytest

from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, run_daemon, wait_until
from tests.lab.read_sizes import READ_THRESHOLDS, get_oversized_reads

CHECK = "large-cell"
LOW_THRESHOLDS = {"checks": {CHECK: {"max_bytes": "100kB", "max_elements": 100}}}
JOLOKIA, AGENT = {"cassandra": {"jolokia": {}}}, {"cassandra": {"agent": True}}
# By column: its type, a value just over a limit, and one at it.
COLUMN_CASES = {
    "Body": ("text", "x" * 100_001, "x" * 100_000),
    "tags": ("set<int>", set(range(101)), set(range(100))),
    "log": ("list<text>", ["a"] * 101, ["a"] * 100),
    "item": ("map<int, frozen<map<int, text>>>", {n: {1: "a"} for n in range(101)}, {1: {2: "a"}}),
    "packed": ("frozen<list<tuple<int, int>>>", [(1, 2)] * 101, [(1, 2)] * 100),
    "shared": ("set<int> STATIC", set(range(101)), set(range(100))),
}


def run_large_cell_audit(cluster, keyspace, settings=None):
    return run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, settings=settings)


def append_elements(cluster, table, batches):
    cluster.run_many(f"UPDATE {table} SET v = v + ? WHERE k = -1", ((batch,) for batch in batches))


@pytest.mark.unthrottled
def test_each_kind_of_cell_is_named_with_its_column_and_one_at_the_limit_is_not(node, keyspace):
    columns = ", ".join(f'"{name}" {kind}' for name, (kind, _, _) in COLUMN_CASES.items())
    for table, value_index in ("over", 1), ("at_limit", 2):
        node.execute(f"CREATE TABLE {keyspace}.{table} (k int, c int, {columns}, PRIMARY KEY (k, c))")
        node.load(f"{keyspace}.{table}", "k, c, tags", ((k, c, {1}) for k in range(20) for c in range(40)))
        for k, (name, column_case) in enumerate(COLUMN_CASES.items()):
            node.load(f"{keyspace}.{table}", ["k", "c", f'"{name}"'], [(k, 30, column_case[value_index])])
    report = run_large_cell_audit(node, keyspace, LOW_THRESHOLDS)
    assert {(f["table"], f["column"], f["key"]["k"], f["token"]) for f in report.get_findings()} == {
        ("over", name, str(k), str(node.get_token(f"{keyspace}.over", k=k)))
        for k, name in enumerate(COLUMN_CASES)
    }
    sizes = {f["column"]: get_evidence_values(f) for f in report.get_findings()}
    assert (sizes["Body"], sizes["item"]["elements"]) == ({"bytes": 100_001}, 101)
    assert (report.get_outcome(CHECK, "at_limit"), report.get_result(CHECK, "over")["reason"]) == (
        "passed",
        None,
    )
    node.execute_ddl(*(statement for finding in report.get_findings() for statement in finding["statements"]))


@pytest.mark.unthrottled
def test_a_large_value_is_found_at_default_thresholds_and_node_metrics_pass_small_ones(node, keyspace):
    for table, size in ("over", 11_000_000), ("near", 9_500_000), ("small", 1000), ("unflushed", 1):
        node.execute(f"CREATE TABLE {keyspace}.{table} (k int PRIMARY KEY, name text, v blob)")
        node.load(f"{keyspace}.{table}", "k, v", ((k, bytes(1 if k else size)) for k in range(100)))
    node.load(f"{keyspace}.small", "k, v", ((k, random.randbytes(30_000)) for k in range(100)))
    node.flush(keyspace)
    node.load(f"{keyspace}.unflushed", "k, v", [(7, bytes(11_000_000))])
    report = run_large_cell_audit(node, keyspace)
    findings = {
        (finding["table"], finding["column"], finding["key"]["k"]) for finding in report.get_findings()
    }
    assert findings == {("over", "v", "0"), ("unflushed", "v", "7")}
    assert report.get_outcome(CHECK, "near") == "passed"
    small = run_audit_command(node, "--table", f"{keyspace}.small", "--check", CHECK, settings=JOLOKIA)
    assert (small.get_outcome(CHECK), small.json["cost"]["rows_read"], small.status) == ("passed", 0, 0)


@pytest.mark.unthrottled
def test_a_large_value_in_the_memtable_of_a_flushed_table_is_found(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v blob)")
    node.load(f"{keyspace}.t", "k, v", ((k, random.randbytes(30_000)) for k in range(100)))
    node.flush(keyspace)
    node.load(f"{keyspace}.t", "k, v", [(7, bytes(12_000_000))])
    for settings in None, JOLOKIA:
        assert run_large_cell_audit(node, keyspace, settings).get_finding()["key"] == {"k": "7"}


@pytest.mark.unthrottled
def test_a_collection_inside_a_user_type_is_counted(node, keyspace):
    node.execute(f"CREATE TYPE {keyspace}.box (name text, items frozen<list<int>>)")
    for table, count in ("over", 10_001), ("at_limit", 10_000):
        node.execute(f"CREATE TABLE {keyspace}.{table} (k int PRIMARY KEY, v frozen<box>)")
        node.load(f"{keyspace}.{table}", "k, v", [(1, ("a", [1] * count))])
    report = run_large_cell_audit(node, keyspace)
    assert (
        get_evidence_values(report.get_finding(CHECK, "over"))["elements"],
        report.get_outcome(CHECK, "at_limit"),
    ) == (
        10_001,
        "passed",
    )


@pytest.mark.slow
def test_the_daemon_closes_a_finding_only_when_the_cell_has_gone(node, keyspace):
    table = f"{keyspace}.t"
    node.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v set<int>)")
    append_elements(node, table, [set(range(10_001))])
    with run_daemon(node, {"include": [keyspace]}) as daemon:
        assert daemon.wait_for_cycles().get_finding(CHECK)["key"] is None
        node.load(table, "k, v", [(1, {1})])
        assert get_evidence_values(daemon.wait_for_cycles(2).get_finding(CHECK))["elements"] == 10_001
        node.execute(f"UPDATE {table} SET v = v - {{0}} WHERE k = -1")
        wait_until(lambda: daemon.report().get_outcome(CHECK) == "passed")


@pytest.fixture(scope="module")
def watched():
    with Cluster(heap="2G", jolokia=True, settings=READ_THRESHOLDS) as cluster:
        yield cluster


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["int", "text"])
def test_a_set_that_is_not_safe_to_read_is_reported_as_far_as_each_source_shows(watched, kind):
    keyspace, element = watched.create_keyspace(f"huge_{kind}"), {"int": int, "text": "user{}".format}[kind]
    table = f"{keyspace}.t"
    watched.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v set<{kind}>)")
    watched.load(table, "k, v", ((k, set(map(element, range(3)))) for k in range(20_000)))
    append_elements(
        watched, table, (set(map(element, range(n, n + 10_000))) for n in range(0, 400_000, 10_000))
    )
    watched.flush(keyspace)
    token = str(watched.get_token(table, k=-1))
    with run_node_agent(watched.nodes[0]):
        reports = [run_large_cell_audit(watched, keyspace, settings) for settings in (None, JOLOKIA, AGENT)]
    over_cql, with_jolokia, with_agent = findings = [report.get_finding() for report in reports]
    assert [(f["severity"], f["column"], f["token"]) for f in findings] == [
        ("warning", "v", None),
        ("warning", "v", None),
        ("warning", "v", token),
    ]
    assert "cassandra.agent" in over_cql["remedy"] and all(
        r.json["cost"]["bytes_read"] < 2e6 for r in reports
    )
    assert all(
        330_000 < get_evidence_values(finding)["elements"] <= 400_000
        for finding in (with_jolokia, with_agent)
    )
    assert reports[2].get_result(CHECK)["coverage"] > 0.99
    read_finding = run_large_cell_audit(
        watched, keyspace, {"budget": {"max_row_bytes": "1500MB", "intensity": 1}}
    ).get_finding()
    assert (read_finding["token"], get_evidence_values(read_finding)["elements"]) == (token, 400_000)


@pytest.mark.slow
def test_the_densest_set_under_a_small_max_partition_size_is_not_read(watched):
    """With one write time, an element takes six bytes on disk."""
    keyspace = watched.create_keyspace("dense")
    watched.execute("CREATE TABLE dense.t (k int PRIMARY KEY, v set<int>)")
    watched.load("dense.t", "k, v", [(-1, set(range(460_000)))])
    watched.flush(keyspace)
    for settings in None, JOLOKIA:
        assert (
            run_audit_command(watched, "--keyspace", keyspace, settings=settings).get_finding(CHECK)["column"]
            == "v"
        )
    assert not get_oversized_reads(watched, keyspace)
    watched.execute("SELECT k FROM dense.t")
    assert get_oversized_reads(watched, keyspace)


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 12])
def test_cell_counts_allow_reading_a_few_large_elements_unless_there_are_many_sstables(watched, files):
    keyspace = watched.create_keyspace(f"sparse_{files}")
    table = f"{keyspace}.t"
    watched.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v map<int, blob>)")
    watched.nodes[0].run_nodetool("disableautocompaction", keyspace)
    watched.load(table, "k, v", ((k, {1: b"x"}) for k in range(200)))
    for sstable_index in range(files):
        append_elements(watched, table, ({12 * sstable_index + n: bytes(10**6)} for n in range(12)))
        watched.flush(keyspace)
    finding = run_audit_command(watched, "--keyspace", keyspace, settings=JOLOKIA).get_finding(CHECK)
    assert (finding["column"], finding["key"]) == ("v", {"k": "-1"} if files == 1 else None)
    assert run_large_cell_audit(watched, keyspace).get_finding()["token"] is None
    assert not get_oversized_reads(watched, keyspace)
