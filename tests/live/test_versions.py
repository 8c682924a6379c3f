"""The five faults on each supported server, and what each version can show."""

import itertools
from contextlib import closing
from types import SimpleNamespace

import pytest
from cassandra import ReadFailure

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ReadError
from auditor.client.requests import SystemQuery
from auditor.config.sections import CassandraSettings
from tests.lab import Cluster
from tests.lab.faults import load_fixture
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, wait_until
from tests.lab.tools import EARLY_RELEASES, get_release_series

JOLOKIA = {"cassandra": {"jolokia": {"port": 8778}}}
SERVERS = [
    pytest.param({"version": "4.1"}, id="4.1", marks=pytest.mark.slow),
    pytest.param({"version": "4.0", "partitioner": "RandomPartitioner"}, id="4.0", marks=pytest.mark.slow),
    pytest.param({"version": "3.11"}, id="3.11", marks=pytest.mark.slow),
    pytest.param({"sstable_format": "bti"}, id="5.0-bti", marks=pytest.mark.slow),
    pytest.param({"version": "6.0"}, id="6.0", marks=pytest.mark.slow),
    *(pytest.param({"version": version}, id=version, marks=pytest.mark.slow) for version in EARLY_RELEASES),
]


@pytest.fixture(scope="module", params=SERVERS)
def lab(request):
    # The injected queue stays under this threshold, and the one that must abort is quick to load.
    with Cluster(jolokia=True, settings={"tombstone_failure_threshold": 8000}, **request.param) as cluster:
        yield SimpleNamespace(
            cluster=cluster,
            faults=load_fixture(cluster),
            has_histograms=cluster.version != "3.11",
            shows_requests=cluster.version not in ("3.11", "4.0") and cluster.release != "4.1.0",
        )


def get_token_and_key(finding):
    return finding["token"], finding["key"]


def get_expected_token_and_key(fault):
    return str(fault.token), fault.key


def assert_each_fault_is_reported(faults, report):
    assert report.status == 1
    assert get_token_and_key(report.get_finding("large-partition")) == get_expected_token_and_key(
        faults.large
    )
    assert get_token_and_key(report.get_finding("tombstone-buildup")) == get_expected_token_and_key(
        faults.tombstones
    )
    assert (
        get_evidence_values(report.get_finding("tombstone-buildup"))["tombstones"]
        == faults.tombstones.tombstones
    )
    assert report.get_finding("index-high-cardinality")["index"] == faults.index.index
    drift = get_evidence_values(report.get_finding("view-drift", faults.drift.table))
    assert (drift["missing"], drift["orphaned"], drift["stale"]) == (7, 5, 3)
    assert [finding for finding in report.get_findings() if finding["table"] in faults.twins] == []
    assert report.get_outcome("large-partition", faults.large.control_table) == "passed"
    assert report.get_outcome("tombstone-buildup", faults.tombstones.control_table) == "passed"
    assert report.get_outcome("view-drift", faults.drift.control_table) == "passed"


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(("old", "new"), [("3.11", "4.0"), ("4.1", "5.0")])
def test_three_nodes_before_and_during_an_upgrade(old, new):
    with Cluster(old, nodes=3, jolokia=True, settings={"dynamic_snitch": False}) as cluster:
        faults = load_fixture(cluster, rf=2)

        def assert_complete_audit_through(node):
            settings = {"cassandra": JOLOKIA["cassandra"] | {"hosts": [node.address]}}
            report = run_audit_command(
                cluster, "--keyspace", "shop", "--full", "--intensity", 1, settings=settings
            )
            assert report.json["cluster"]["nodes_reached"] == 3
            assert_each_fault_is_reported(faults, report)

        assert_complete_audit_through(cluster.nodes[0])
        cluster.nodes[0].upgrade(new)
        assert [get_release_series(node["version"]) for node in run_cli(cluster, "doctor").json["nodes"]] == [
            new,
            old,
            old,
        ]
        for node in cluster.nodes[:2]:
            assert_complete_audit_through(node)


def test_each_stored_fault_is_found_with_the_fewest_sources(lab):
    """CQL alone, but for 3.11, where only Jolokia gives the metrics that make text safe to read."""
    arguments = "--keyspace", "shop", "--full", "--intensity", 1
    if not lab.has_histograms:
        over_cql = run_audit_command(lab.cluster, *arguments)
        assert get_token_and_key(over_cql.get_finding("large-partition")) == get_expected_token_and_key(
            lab.faults.large
        )
        assert over_cql.get_result("tombstone-buildup", "job_queue")["reason_code"] == "node_metrics_absent"
    report = run_audit_command(lab.cluster, *arguments, settings=None if lab.has_histograms else JOLOKIA)
    assert_each_fault_is_reported(lab.faults, report)
    for finding in filter(lambda finding: finding["confirm"], report.get_findings()):
        lab.cluster.execute(finding["confirm"])


def test_hot_keys_are_named_through_jolokia(lab):
    faults = lab.faults
    tables = "--table", "shop.reviews", "--table", "shop.questions", "--check", "hot-partition"
    # A busy machine may not reach the default rate.
    settings = JOLOKIA | {"checks": {"hot-partition": {"min_rate": 5}}}
    hot = {}

    def are_both_keys_found():
        report = run_audit_command(lab.cluster, *tables, settings=settings)
        assert report.get_findings(table=faults.hot_read.control_table) == []
        hot.update({f["operation"]: get_token_and_key(f) for f in report.get_findings() if f["token"]})
        return len(hot) == 2

    with faults.run_traffic(rate=1000):
        wait_until(are_both_keys_found, 120)
        if not lab.shows_requests:
            over_cql = run_audit_command(lab.cluster, *tables, settings={"checks": settings["checks"]})
            result = over_cql.get_result("hot-partition", "reviews")
            expected_code = "key_sampler_absent" if lab.has_histograms else "node_metrics_absent"
            assert (result["outcome"], result["reason_code"]) == ("partial", expected_code)
    assert hot == {
        "read": get_expected_token_and_key(faults.hot_read),
        "write": get_expected_token_and_key(faults.hot_write),
    }


@pytest.mark.slow
def test_a_hot_read_is_named_from_running_requests(lab):
    if not lab.shows_requests:
        pytest.skip("this version does not show them")
    arguments = "--table", "shop.reviews", "--check", "hot-partition"
    settings = {"checks": {"hot-partition": {"min_rate": 5, "sample_for": "10s"}}}

    def find_hot_reads():
        findings = run_audit_command(lab.cluster, *arguments, settings=settings).get_findings()
        return [get_token_and_key(f) for f in findings if f["token"] and f["operation"] == "read"]

    with lab.faults.run_traffic():
        assert wait_until(find_hot_reads, 180) == [get_expected_token_and_key(lab.faults.hot_read)]


def test_a_metric_anomaly_is_a_finding_when_no_row_may_be_read(lab):
    """Through virtual tables where there are any, and otherwise through Jolokia."""
    arguments = "--table", "shop.sensor_readings", "--check", "large-partition", "--intensity", 0
    limit = {"checks": {"large-partition": {"max_bytes": "1MB"}}}
    assert run_audit_command(lab.cluster, *arguments, settings=limit | JOLOKIA).get_finding()["token"] is None
    over_cql = run_audit_command(lab.cluster, *arguments, settings=limit)
    assert len(over_cql.get_findings()) == lab.has_histograms
    assert over_cql.get_outcome("large-partition") != "passed"


def test_a_partition_whose_reads_abort_is_named(lab):
    cluster = lab.cluster
    cluster.create_keyspace("work")
    cluster.execute("CREATE TABLE work.queue (name text, id int, PRIMARY KEY (name, id))")
    cluster.load("work.queue", "name, id", [("stuck", 9000), *((f"q{n}", 0) for n in range(300))])
    cluster.run_many("DELETE FROM work.queue WHERE name = ? AND id = ?", (("stuck", n) for n in range(9000)))
    arguments = "--keyspace", "work", "--check", "tombstone-buildup", "--full"
    report = run_audit_command(cluster, *arguments)
    assert get_token_and_key(report.get_finding()) == (
        str(cluster.get_token("work.queue", name="stuck")),
        {"name": "'stuck'"},
    )
    # Over CQL, 3.11 does not show its tombstone_warn_threshold, so no other range counts as verified.
    assert (report.get_result("tombstone-buildup")["coverage"] == 1) == (cluster.version != "3.11")
    with_jolokia = run_audit_command(cluster, *arguments, settings=JOLOKIA)
    assert with_jolokia.get_result("tombstone-buildup")["coverage"] == 1
    assert cluster.execute(report.get_finding()["confirm"]).one().name == "stuck"
    # This is all that reaches us when another replica aborts.
    with pytest.raises(ReadFailure) as abort:
        cluster.execute("SELECT * FROM work.queue WHERE name = 'stuck'")
    assert ("READ_TOO_MANY_TOMBSTONES" in str(abort.value)) == (cluster.version != "3.11")


def test_a_large_partition_is_found_whatever_its_value_types(lab):
    """Early patch releases refuse the write time of anything like a collection."""
    cluster, pair = lab.cluster, (1, "a")
    cluster.create_keyspace("kinds")
    cluster.execute("CREATE TYPE kinds.pair (a int, b text)")
    values = {
        "frozen<list<int>>": [1],
        "frozen<map<int, text>>": {1: "a"},
        "set<int>": {1},
        "tuple<int, text>": pair,
        "frozen<pair>": pair,
        "pair": pair,
    }
    for n, (kind, value) in enumerate(values.items()):
        cluster.execute(f"CREATE TABLE kinds.t{n} (k int, c int, v {kind}, PRIMARY KEY (k, c))")
        rows = [*((-1, c) for c in range(1500)), *((k, 0) for k in range(100))]
        cluster.load(f"kinds.t{n}", "k, c, v", ((*row, value) for row in rows))
    cluster.flush("kinds")
    settings = JOLOKIA | {"checks": {"large-partition": {"max_rows": 1000}}}
    report = run_audit_command(cluster, "--keyspace", "kinds", settings=settings)
    assert [finding["key"] for finding in report.get_findings("large-partition")] == [{"k": "-1"}] * len(
        values
    )
    assert [result for result in report.json["results"] if "refused" in (result["reason"] or "")] == []


def test_a_view_is_sampled_whatever_index_is_on_the_clustering(lab):
    cluster, start = lab.cluster, 1_700_000_000_000
    cluster.create_keyspace("indexed")
    kinds = ["CREATE INDEX ON {} (at)", "CREATE INDEX ON {} (at) USING 'sai'"]
    kinds = kinds[: 2 if cluster.version in ("5.0", "6.0") else 1]
    for n, (index, clustering) in enumerate(itertools.product(kinds, ("at", "at, c"))):
        table = f"indexed.t{n}"
        cluster.execute_ddl(
            f"CREATE TABLE {table} (k int, at timestamp, c int, PRIMARY KEY (k, {clustering}))",
            index.format(table),
            f"CREATE MATERIALIZED VIEW indexed.v{n} AS SELECT * FROM {table}"
            " WHERE k IS NOT NULL AND at IS NOT NULL AND c IS NOT NULL PRIMARY KEY (c, k, at)",
        )
        cluster.wait_for_view("indexed", f"v{n}")
        rows = [(k, start + c, c) for k in range(3) for c in range(100)]
        cluster.load(table, "k, at, c", rows[::2])
        cluster.import_rows(table, "k, at, c", rows[1::2])
    sampled = {
        "budget": {"spill_limit": "1kB", "intensity": 1},
        "checks": {"view-drift": {"confirm_after": "0.2s"}},
    }
    report = run_audit_command(cluster, "--keyspace", "indexed", "--check", "view-drift", settings=sampled)
    assert [result["outcome"] for result in report.json["results"]] == ["found"] * 2 * len(kinds)
    assert all(finding["evidence"]["missing"]["basis"] == "at-least" for finding in report.get_findings())


def test_a_missing_table_is_distinguished_from_other_invalid_requests(lab):
    causes = {
        "SELECT * FROM shop.gone": "the table does not exist",
        "SELECT * FROM gone.users": "the table does not exist",
        "SELECT gone FROM shop.users": "one of its columns does not exist",
        "SELECT * FROM shop.users LIMIT 0": "a cause that the auditor does not know",
    }
    with closing(CqlClient(CassandraSettings(hosts=lab.cluster.hosts))) as client:
        for cql, cause in causes.items():
            with pytest.raises(ReadError, match=cause):
                client.send(client.ring.nodes[0], SystemQuery(cql, len))


def test_doctor_lists_the_sources_that_the_server_has(lab):
    (node,) = run_cli(lab.cluster, "doctor", settings=JOLOKIA).json["nodes"]
    assert node["version"].startswith(lab.cluster.version)
    assert node["sources"]["jolokia"] == "ok"
    assert node["sources"]["histograms"] == ("ok" if lab.has_histograms else "absent")
    assert node["sources"]["running requests"] == ("ok" if lab.shows_requests else "absent")
    over_cql = run_cli(lab.cluster, "doctor")
    assert over_cql.status == 0
    assert any("Jolokia would help" in text for text in over_cql.json["advice"]) != lab.shows_requests
