import random
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from cassandra.metadata import Murmur3Token

from tests.lab.node import STORAGE_SERVICE
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until

pytestmark = pytest.mark.unthrottled

CHECK = "large-partition"
NO_COMPACTION = "WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"


def run_large_partition_audit(cluster, keyspace, *arguments, **options):
    return run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, *arguments, **options)


def build_threshold_settings(**values):
    return {"checks": {CHECK: values}}


def create_table(cluster, keyspace, rows, columns="k int, c int, v blob", key="k, c", options=""):
    cluster.execute(f"CREATE TABLE {keyspace}.t ({columns}, PRIMARY KEY ({key})) {options}")
    load_and_flush(cluster, keyspace, rows, columns)


def load_and_flush(cluster, keyspace, rows, columns="k, c, v"):
    cluster.load(f"{keyspace}.t", [column.split()[0] for column in columns.split(", ")], rows)
    cluster.flush(keyspace)


def build_small_rows(partitions, rows=1):
    return [(k, c, b"x") for k in range(partitions) for c in range(rows)]


def generate_wide_rows(key, rows, size, start=0):
    return ((key, c, bytes(size)) for c in range(start, start + rows))


def test_small_rows_are_found_by_count_and_the_threshold_itself_is_allowed(node, keyspace):
    rows = [
        *build_small_rows(20_000),
        *generate_wide_rows(-1, 100_001, 1),
        *generate_wide_rows(-2, 100_000, 1),
    ]
    create_table(node, keyspace, rows, options="WITH default_time_to_live = 86400")
    finding = run_large_partition_audit(node, keyspace).get_finding()
    assert (finding["key"], finding["severity"]) == ({"k": "-1"}, "warning")
    assert finding["evidence"]["rows"] == {"value": 100_001, "basis": "measured", "limit": 100_000}
    assert node.execute(finding["confirm"]).one().k == -1
    node.execute(finding["statements"][0])


def test_an_unflushed_large_partition_is_found(node, keyspace):
    create_table(node, keyspace, build_small_rows(10))
    node.load(f"{keyspace}.t", "k, c, v", generate_wide_rows(-1, 6000, 1))
    assert run_large_partition_audit(
        node, keyspace, settings=build_threshold_settings(max_rows=5000)
    ).get_finding()["key"] == {"k": "-1"}


@pytest.mark.slow
def test_a_partition_spread_over_sstables_is_found_though_no_node_reports_it(node, keyspace):
    create_table(
        node,
        keyspace,
        build_small_rows(500, 10),
        options=NO_COMPACTION,
    )
    for sstable_index in range(4):
        load_and_flush(node, keyspace, generate_wide_rows(-1, 325, 100_000, 325 * sstable_index))
    assert get_evidence_values(run_large_partition_audit(node, keyspace).get_finding())[
        "bytes"
    ] == pytest.approx(130e6, rel=0.02)


def test_a_small_first_row_does_not_hide_a_partition_spread_over_sstables(node, keyspace):
    create_table(node, keyspace, [*build_small_rows(500, 10), (-1, -1, b"header")], options=NO_COMPACTION)
    for sstable_index in range(3):
        load_and_flush(node, keyspace, generate_wide_rows(-1, 60, 100_000, 60 * sstable_index))
    finding = run_large_partition_audit(
        node, keyspace, settings=build_threshold_settings(max_bytes="15MB")
    ).get_finding()
    assert get_evidence_values(finding)["bytes"] == pytest.approx(
        18e6, rel=0.04
    )  # the header may be one of 32 samples


@pytest.mark.slow
def test_large_partitions_are_found_although_their_first_rows_are_unrepresentative(node, keyspace):
    """The first clustering keys of partition -3 are far apart, so its row count is underestimated."""
    bursty = [(-3, c * 10**6 if c < 16 else 15 * 10**6 + c, bytes(100_000)) for c in range(150)]
    sparse = [
        (k, c if c < 99 else 9000, b"x") for k in range(200) for c in range(100)
    ]  # each looks 9,000 long
    create_table(
        node,
        keyspace,
        [*sparse, *generate_wide_rows(-1, 110_000, 1), *generate_wide_rows(-2, 150, 100_000), *bursty],
    )
    settings = build_threshold_settings(max_bytes="10MB")
    assert sorted(
        f["key"]["k"] for f in run_large_partition_audit(node, keyspace, settings=settings).get_findings()
    ) == [
        "-1",
        "-2",
        "-3",
    ]


@pytest.mark.slow
def test_a_throttled_daemon_detects_a_fix_without_counting_in_every_cycle(node, keyspace):
    create_table(node, keyspace, generate_wide_rows(1, 20_000, 1))
    settings = {"include": [keyspace], "budget": {"intensity": 0.9}} | build_threshold_settings(max_rows=5000)
    with run_daemon(node, settings) as daemon:
        assert daemon.wait_for_cycles(2).json["cost"]["rows_read"] < 10
        assert daemon.get_metric("partition_rows") == 20_000
        node.execute(f"DELETE FROM {keyspace}.t WHERE k = 1 AND c < 19000")
        wait_until(lambda: not daemon.get_metric("findings", check=CHECK))


@pytest.mark.slow
def test_a_metric_anomaly_is_a_finding_until_a_later_cycle_finds_its_token_and_closes_when_fixed(
    node, keyspace
):
    create_table(node, keyspace, [*build_small_rows(5000), *generate_wide_rows(-1, 1500, 100_000)])
    settings = {"include": [keyspace]}
    with run_daemon(node, settings | {"budget": {"intensity": 0}}) as daemon:
        report = daemon.wait_for_cycles()
        unnamed = report.get_finding(CHECK)
        assert (unnamed["token"], unnamed["severity"], unnamed["evidence"]["bytes"]["basis"]) == (
            None,
            "warning",
            "at-least",
        )
        assert (report.get_outcome(CHECK), report.get_outcome("tombstone-buildup")) == ("found", "unknown")
        assert daemon.get_metric("queries_total") == 0

        daemon.configure(settings)
        token = str(node.get_token(f"{keyspace}.t", k=-1))
        wait_until(lambda: daemon.get_metric("partition_size_bytes", token=token))
        assert daemon.wait_for_cycles().get_finding(CHECK)["token"] == token

        node.execute(f"DELETE FROM {keyspace}.t WHERE k = -1")
        wait_until(lambda: not daemon.get_metric("findings", check=CHECK, severity="warning"))
        assert "on disk but deleted" in daemon.report().get_finding(CHECK)["summary"]
        daemon.wait_for_cycles()
        rows_read_when_idle = daemon.get_metric("rows_read_total")
        daemon.wait_for_cycles(2)
        assert daemon.get_metric("rows_read_total") == rows_read_when_idle


def test_partitions_under_the_threshold_or_deleted_raise_no_warning(node, keyspace):
    create_table(
        node, keyspace, [*build_small_rows(100), *generate_wide_rows(-1, 910, 100_000)], options=NO_COMPACTION
    )
    assert run_large_partition_audit(node, keyspace, "--full").get_outcome(CHECK) == "passed"
    load_and_flush(node, keyspace, generate_wide_rows(-2, 1500, 100_000))
    node.execute(f"DELETE FROM {keyspace}.t WHERE k = -2")
    report = run_large_partition_audit(node, keyspace)
    assert (report.status, report.get_finding()["severity"], report.get_finding()["token"]) == (
        0,
        "info",
        None,
    )


@pytest.mark.slow
def test_a_few_large_rows_among_small_ones_are_found_by_measuring_bytes(node, keyspace):
    rows = [(-1, c, bytes(1_500_000 if c % 4000 == 7 else 1)) for c in range(40_000)]
    create_table(node, keyspace, build_small_rows(100) + rows)
    finding = run_large_partition_audit(
        node, keyspace, settings=build_threshold_settings(max_bytes="10MB")
    ).get_finding()
    assert finding["key"] == {"k": "-1"}
    assert get_evidence_values(finding)["bytes"] > 10e6


def test_a_coarse_bucket_gets_a_finer_one(node, keyspace):
    hour = datetime(2026, 5, 1, 9, tzinfo=UTC)
    rows = (("a", hour, hour + timedelta(milliseconds=180 * n), bytes(700)) for n in range(20_000))
    create_table(
        node,
        keyspace,
        rows,
        "source text, hour timestamp, at timestamp, v blob",
        "(source, hour), at",
        "WITH CLUSTERING ORDER BY (at DESC)",
    )
    finding = run_large_partition_audit(
        node, keyspace, settings=build_threshold_settings(max_rows=10_000)
    ).get_finding()
    assert "Replace hour in the partition key with a finer time bucket" in finding["remedy"]
    assert "10 minutes" in finding["remedy"]
    node.execute(finding["statements"][0])
    assert "CLUSTERING ORDER BY (at DESC)" in finding["statements"][0]


@pytest.mark.parametrize("growing", [False, True])
def test_only_a_large_partition_that_still_grows_is_critical(node, keyspace, growing):
    create_table(node, keyspace, [])
    end = time.time() - (0 if growing else 10 * 86400)
    node.load(
        f"{keyspace}.t",
        "k, c, v",
        ((1, c, b"x", int((end - (20_000 - c) * 60) * 1e6)) for c in range(20_000)),
        "TIMESTAMP ?",
    )
    finding = run_large_partition_audit(
        node, keyspace, settings=build_threshold_settings(max_rows=1000)
    ).get_finding()
    assert finding["severity"] == ("critical" if growing else "warning")
    assert finding["evidence"]["rows"]["basis"] == "at-least"


CLUSTERINGS = {
    "bursty": ("bigint", lambda n, is_large: n if is_large else n * n * n),
    "text": ("text", lambda n, is_large: f"item-{n}"),
    "uuid": ("uuid", lambda n, is_large: uuid.UUID(int=random.getrandbits(128), version=4)),
}


@pytest.mark.parametrize(
    "kind", ["bursty", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("text", "uuid"))]
)
def test_full_finds_every_large_partition_and_no_other(node, keyspace, kind):
    cql_type, build_clustering = CLUSTERINGS[kind]
    row_counts = dict.fromkeys(range(60), 400) | {100: 5001, 101: 9000, 102: 30_000, 103: 4999}
    rows = (
        (f"k{k}", k % 3, build_clustering(n, k >= 100), bytes(40))
        for k, row_count in row_counts.items()
        for n in range(row_count)
    )
    create_table(node, keyspace, rows, f"a text, b int, c {cql_type}, v blob", "(a, b), c")
    expected = {"'k100'": 5001, "'k101'": 9000, "'k102'": 30_000}
    report = run_large_partition_audit(
        node, keyspace, "--full", settings=build_threshold_settings(max_rows=5000)
    )
    assert {f["key"]["a"]: get_evidence_values(f)["rows"] for f in report.get_findings()} == expected
    assert report.get_result(CHECK)["coverage"] == 1
    first_pass = run_large_partition_audit(node, keyspace, settings=build_threshold_settings(max_rows=5000))
    assert {f["key"]["a"] for f in first_pass.get_findings()} == set(expected)


TABLE_CASES = {
    "thin": ("k int, c bigint", "k, c", lambda c: (1, c)),
    "text": ("k int, c text, v text, n int", "k, c", lambda c: (1, f"row-{c}", "x" * (c * 7919 % 300), c)),
    "static": (
        "k int, c int, d timestamp, s blob static, v double",
        "k, c, d",
        lambda c: (1, c, c, bytes(5000), 1.5),
    ),
    "collections": (
        "k int, c int, l list<int>, s set<text>",
        "k, c",
        lambda c: (1, c, [1, 2, 3], {"a", f"tag{c}"}),
    ),
    "frozen": (
        "k int, c uuid, v frozen<list<text>>",
        "k, c",
        lambda c: (1, uuid.UUID(int=c), ["ab"] * (c % 9)),
    ),
    "one_row": ("k int, v blob", "k", lambda c: (c + 1, bytes(50_000 if c == 0 else 1))),
}


@pytest.mark.slow
def test_bytes_agree_with_the_sstable(node, keyspace):
    for name, (columns, key, _) in TABLE_CASES.items():
        node.execute(f"CREATE TABLE {keyspace}.{name}_t ({columns}, PRIMARY KEY ({key}))")
    node.execute(f"CREATE TABLE {keyspace}.counters (k int, c int, n counter, PRIMARY KEY (k, c))")
    node.execute(
        f"CREATE MATERIALIZED VIEW {keyspace}.by_n AS SELECT * FROM {keyspace}.text_t WHERE k IS NOT NULL AND c IS NOT NULL AND n IS NOT NULL PRIMARY KEY (k, n, c)"
    )
    for name, (columns, _, row) in TABLE_CASES.items():
        node.load(f"{keyspace}.{name}_t", [c.split()[0] for c in columns.split(", ")], map(row, range(2000)))
    for c in range(300):
        node.execute(f"UPDATE {keyspace}.counters SET n = n + 1 WHERE k = 1 AND c = {c}")
    node.flush(keyspace)
    report = run_large_partition_audit(
        node, keyspace, "--full", settings=build_threshold_settings(max_bytes="10kB")
    )
    token = node.get_token(f"{keyspace}.counters", k=1)
    assert len(report.get_findings()) == len(TABLE_CASES) + 2
    ratios = {}
    for finding in report.get_findings():
        sstable_bytes = node.nodes[0].read_sstable_partitions(keyspace, finding["table"])[token].bytes
        ratios[finding["table"]] = round(get_evidence_values(finding)["bytes"] / sstable_bytes, 2)
    assert all(0.85 <= ratio <= 1.15 for ratio in ratios.values()), ratios


@pytest.mark.slow
def test_a_finding_names_the_replicas_of_its_partition(three_node_cluster):
    keyspace = three_node_cluster.create_keyspace("ranked", rf=2)
    create_table(
        three_node_cluster, keyspace, [*build_small_rows(30_000), *generate_wide_rows(-1, 300, 100_000)]
    )
    token = three_node_cluster.get_token("ranked.t", k=-1)
    replicas = three_node_cluster.session.cluster.metadata.token_map.get_replicas(
        keyspace, Murmur3Token(token)
    )
    finding = run_large_partition_audit(
        three_node_cluster, keyspace, settings=build_threshold_settings(max_bytes="10MB")
    ).get_finding()
    assert (finding["token"], finding["replicas"]) == (str(token), sorted(node.address for node in replicas))


def test_rows_of_a_megabyte_are_advised_to_be_stored_in_chunks(node, keyspace):
    create_table(node, keyspace, [*build_small_rows(100), *generate_wide_rows(-1, 110, 1_000_000)])
    finding = run_large_partition_audit(node, keyspace).get_finding()
    assert get_evidence_values(finding)["bytes"] == pytest.approx(1.1e8, rel=0.02)
    assert "chunks" in finding["remedy"]
    node.execute(finding["statements"][0])


@pytest.mark.slow
@pytest.mark.parametrize("settings", [None, {"cassandra": {"jolokia": {}}}], ids=["cql", "jolokia"])
def test_a_partition_in_many_leveled_sstables_is_found_with_or_without_jolokia(node, keyspace, settings):
    create_table(
        node,
        keyspace,
        build_small_rows(500, 10),
        options="WITH compaction = {'class': 'LeveledCompactionStrategy'}",
    )
    node.nodes[0].call(STORAGE_SERVICE, "disableAutoCompaction", keyspace, [])
    for sstable_index in range(71):
        load_and_flush(node, keyspace, generate_wide_rows(-1, 18, 100_000, 18 * sstable_index))
    assert run_large_partition_audit(node, keyspace, settings=settings).get_finding()["key"] == {"k": "-1"}


@pytest.mark.slow
def test_counting_stops_at_ten_times_the_threshold_but_a_census_does_not(node, keyspace):
    rows = (("box", f"item-{n}") for n in range(1_200_000))
    create_table(node, keyspace, rows, "box text, item text", "box, item")
    finding = run_large_partition_audit(node, keyspace).get_finding()
    assert finding["key"] == {"box": "'box'"}
    assert {measured_value["basis"] for measured_value in finding["evidence"].values()} == {"at-least"}
    assert run_cli(node, "census", f"{keyspace}.t").json["rows"] == 1_200_000
