"""Index cardinality, from samples and from whole tables."""

import re

import pytest

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command

pytestmark = pytest.mark.unthrottled

HIGH_CARDINALITY, LOW_CARDINALITY = "index-high-cardinality", "index-low-cardinality"
SASI = "USING 'org.apache.cassandra.index.sasi.SASIIndex'"
OTHER_CLASS = "org.apache.cassandra.index.internal.composites.RegularColumnIndex"


def run_index_audit(cluster, keyspace, *arguments, **limits):
    checks = {HIGH_CARDINALITY: limits.get("high", {}), LOW_CARDINALITY: limits.get("low", {})}
    check_arguments = "--check", HIGH_CARDINALITY, "--check", LOW_CARDINALITY
    return run_audit_command(
        cluster, "--keyspace", keyspace, *check_arguments, *arguments, settings={"checks": checks}
    )


def get_findings_by_index(report, check):
    return {finding["index"]: finding for finding in report.get_findings(check)}


def apply_remediation(cluster, finding):
    """Runs the remediation, and returns the primary key of the table that it created."""
    (create,) = finding["statements"]
    drop = re.search("DROP INDEX [^;]*", finding["remedy"])[0]  # kept out of `statements` for safe pasting
    cluster.execute(create)
    cluster.execute(drop)
    assert finding["first_aid_commands"] == ([f"{drop};"] if finding["check"] == LOW_CARDINALITY else [])
    assert finding["confirm"] is None
    name = create.split()[2]
    _, table = cluster.session.prepare(f"SELECT * FROM {name}").result_metadata[0][:2]
    created_table = cluster.session.cluster.metadata.keyspaces[finding["keyspace"]].tables[table]
    cluster.execute(f"DROP TABLE {name}")
    return [c.name for c in created_table.partition_key], [c.name for c in created_table.clustering_key]


def test_a_unique_column_is_found_from_a_sample_but_not_in_a_small_table(node, keyspace):
    for name, rows in (("big", 80_000), ("small", 20), ("empty", 0)):
        node.execute(f"CREATE TABLE {keyspace}.{name} (k int PRIMARY KEY, at timestamp, shop int)")
        node.load(f"{keyspace}.{name}", "k, at, shop", ((k, k, k % 400) for k in range(rows)))
        node.execute_ddl(*(f"CREATE INDEX {name}_{c} ON {keyspace}.{name} ({c})" for c in ("at", "shop")))
    report = run_index_audit(node, keyspace)
    finding = report.get_finding()
    assert (finding["check"], finding["index"], finding["severity"]) == (
        HIGH_CARDINALITY,
        "big_at",
        "warning",
    )
    assert (
        get_evidence_values(finding)["rows_sampled"] < 80_000
        and get_evidence_values(finding)["nodes_to_ask"] == 1
    )
    distinct = finding["evidence"]["distinct_values"]
    assert distinct["basis"] == "estimated" and distinct["value"] == pytest.approx(80_000, rel=0.1)
    assert distinct["interval"][0] <= distinct["value"] <= distinct["interval"][1]
    assert [report.get_outcome(HIGH_CARDINALITY, name) for name in ("small", "empty")] == ["passed", "passed"]
    assert report.get_outcome(LOW_CARDINALITY, "big") == "passed"
    full_scan_evidence = get_evidence_values(run_index_audit(node, keyspace, "--full").get_finding())
    assert full_scan_evidence["rows_sampled"] == 80_000 and full_scan_evidence[
        "distinct_values"
    ] == pytest.approx(80_000, rel=0.03)
    assert apply_remediation(node, finding) == (["at"], ["k"])


def test_a_status_column_is_found_unless_its_index_is_sai(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, status text, copy text, PRIMARY KEY (k, c))")
    rows = ((n // 10, n, *["done" if n % 100 else "open"] * 2) for n in range(130_000))
    node.load(f"{keyspace}.t", "k, c, status, copy", rows)
    node.execute(f"CREATE INDEX legacy ON {keyspace}.t (status)")
    node.execute(f"CREATE INDEX attached ON {keyspace}.t (copy) USING 'sai'")
    report = run_index_audit(node, keyspace)
    finding = report.get_finding()
    assert (finding["check"], finding["index"], report.get_outcome(HIGH_CARDINALITY)) == (
        LOW_CARDINALITY,
        "legacy",
        "passed",
    )
    assert get_evidence_values(finding)["share"] == pytest.approx(0.99, abs=0.01)
    assert get_evidence_values(finding)["rows"] == pytest.approx(128_700, rel=0.2)
    assert (
        run_index_audit(node, keyspace, "--full", low={"max_rows": 129_000}).get_outcome(LOW_CARDINALITY)
        == "passed"
    )
    assert apply_remediation(node, finding) == (["status", "bucket"], ["k", "c"])


def test_a_value_that_fills_each_wide_partition_is_not_taken_for_unique(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, owner int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c, owner", ((n // 200, n, n // 200) for n in range(60_000)))
    node.execute(f"CREATE INDEX ON {keyspace}.t (owner)")
    report = run_index_audit(node, keyspace)
    assert (report.get_outcome(HIGH_CARDINALITY), report.get_outcome(LOW_CARDINALITY)) == ("passed", "passed")
    finding = run_index_audit(node, keyspace, high={"min_rows_per_value": 1000}).get_finding(HIGH_CARDINALITY)
    assert get_evidence_values(finding)["rows_per_value"] == pytest.approx(200, rel=0.05)


@pytest.mark.slow
def test_a_value_in_four_long_partitions_is_found_wherever_the_sample_starts(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, v int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c, v", ((n // 10, n, n % 1000) for n in range(200_000)))
    node.load(f"{keyspace}.t", "k, c, v", ((-1 - n % 4, n, -1) for n in range(120_000)))
    node.execute(f"CREATE INDEX ON {keyspace}.t (v)")
    assert [run_index_audit(node, keyspace).get_outcome(LOW_CARDINALITY) for _ in range(4)] == ["found"] * 4
    assert run_index_audit(node, keyspace, low={"max_rows": 120_000}).get_outcome(LOW_CARDINALITY) == "passed"


def test_each_kind_of_index_and_column_is_measured_and_advised(node, keyspace):
    table, rows = f'{keyspace}."T"', 1200
    node.execute(
        f'CREATE TABLE {table} (a int, b int, c int, s int STATIC, "select" text, x text, y text, '
        "m map<int, text>, l list<int>, tags set<frozen<tuple<int, text>>>, f frozen<list<int>>, "
        "PRIMARY KEY ((a, b), c)) WITH CLUSTERING ORDER BY (c DESC)"
    )
    values = (
        (n // 3, 0, n, n // 3, *[f"v{n}"] * 3, {n % 200: f"v{n % 300}"}, [n, n], {(n, "p"), (n, "q")}, [n])
        for n in range(rows)
    )
    node.load(table, 'a, b, c, s, "select", x, y, m, l, tags, f', values)
    expected = {  # the target, its distinct values, and the partition key of the table that replaces it
        "regular": ('("select")', 1200, ["select"]),
        "component": ("(a)", 400, ["a"]),
        "clustering_column": ("(c)", 1200, ["c"]),
        "static_column": ("(s)", 400, ["s"]),
        "map_keys": ("(keys(m))", 200, ["m_key"]),
        "map_values": ("(values(m))", 300, ["m_value"]),
        "map_entries": ("(entries(m))", 600, ["m_key", "m_value"]),
        "list_values": ("(l)", 1200, ["l_value"]),
        "set_values": ("(tags)", 2400, ["tags_value"]),
        "whole": ("(full(f))", 1200, ["f"]),
        "attached": ("(x) USING 'sai'", 1200, ["x"]),
        "sasi": (f"(y) {SASI}", 1200, ["y"]),
    }
    node.execute_ddl(
        *(
            f"CREATE {'CUSTOM' * ('USING' in target)} INDEX {name} ON {table} {target}"
            for name, (target, *_) in expected.items()
        )
    )
    findings = get_findings_by_index(
        run_index_audit(node, keyspace, high={"min_table_rows": 1000}), HIGH_CARDINALITY
    )
    distinct = {name: get_evidence_values(finding)["distinct_values"] for name, finding in findings.items()}
    assert distinct == {name: count for name, (_, count, _) in expected.items()}
    assert {name for name in findings if findings[name]["severity"] == "info"} == {"attached"}
    assert "SAI" in findings["attached"]["summary"] and "SASI" in findings["sasi"]["summary"]
    assert len({finding["statements"][0].split()[2] for finding in findings.values()}) == len(findings)
    keys = {name: apply_remediation(node, finding) for name, finding in findings.items()}
    assert {name: key[0] for name, key in keys.items()} == {name: e[2] for name, e in expected.items()}
    assert keys["static_column"][1] == ["a", "b"]


def test_an_index_whose_terms_are_not_the_values_is_partial(node, keyspace):
    analyzer = (
        "{'mode': 'CONTAINS', 'analyzer_class': 'org.apache.cassandra.index.sasi.analyzer.StandardAnalyzer'}"
    )
    node.execute_ddl(
        f"CREATE TABLE {keyspace}.words (k int PRIMARY KEY, v text)",
        f"CREATE CUSTOM INDEX ON {keyspace}.words (v) {SASI} WITH OPTIONS = {analyzer}",
        f"CREATE TABLE {keyspace}.custom (k int PRIMARY KEY, v text)",
        f"CREATE CUSTOM INDEX ON {keyspace}.custom (v) USING '{OTHER_CLASS}'",
        f"CREATE TABLE {keyspace}.vectors (k int PRIMARY KEY, v vector<float, 2>)",
        f"CREATE INDEX ON {keyspace}.vectors (v) USING 'sai'",
    )
    report = run_index_audit(node, keyspace)
    assert {r["table"]: r["outcome"] for r in report.json["results"]} == {
        "words": "partial",
        "custom": "partial",
    }
    assert "analyzed" in report.get_result(HIGH_CARDINALITY, "words")["reason"]
    assert "custom index" in report.get_result(HIGH_CARDINALITY, "custom")["reason"]


def test_a_name_that_is_used_again_for_another_column_is_measured_again(node, keyspace, tmp_path):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, a int, b int)")
    node.load(f"{keyspace}.t", "k, a, b", ((k, k, k % 5) for k in range(500)))
    settings = {"state_dir": tmp_path, "checks": {HIGH_CARDINALITY: {"min_table_rows": 100}}}
    for column, outcome in (("a", "found"), ("b", "passed")):
        node.execute_ddl(f"DROP INDEX IF EXISTS {keyspace}.i", f"CREATE INDEX i ON {keyspace}.t ({column})")
        assert (
            run_audit_command(
                node, "--keyspace", keyspace, "--check", HIGH_CARDINALITY, settings=settings
            ).get_outcome(HIGH_CARDINALITY)
            == outcome
        )


@pytest.mark.slow
def test_says_how_many_nodes_a_query_must_ask(three_node_cluster):
    keyspace = three_node_cluster.create_keyspace("spread")
    three_node_cluster.execute_ddl(
        "CREATE TABLE spread.t (k int PRIMARY KEY, v int)", "CREATE INDEX ON spread.t (v)"
    )
    three_node_cluster.load("spread.t", "k, v", ((k, k // 2) for k in range(1000)))
    # Two rows a value satisfy this limit, but are fewer than the nodes to ask.
    finding = run_index_audit(
        three_node_cluster, keyspace, high={"min_table_rows": 100, "min_rows_per_value": 2}
    ).get_finding(HIGH_CARDINALITY)
    three_node_cluster.execute("DROP KEYSPACE spread")
    assert get_evidence_values(finding)["nodes_to_ask"] == 3 and "at least 3 nodes" in finding["summary"]


@pytest.mark.slow
def test_unique_timestamps_and_a_status_in_half_a_million_rows():
    with Cluster(heap="2G") as cluster:
        keyspace = cluster.create_keyspace("large")
        cluster.execute("CREATE TABLE large.t (k int PRIMARY KEY, at timestamp, status text)")
        cluster.load(
            "large.t", "k, at, status", ((k, k, "done" if k % 100 else "open") for k in range(500_000))
        )
        cluster.execute_ddl(
            "CREATE INDEX by_at ON large.t (at)", "CREATE INDEX by_status ON large.t (status)"
        )
        report = run_index_audit(cluster, keyspace)
        assert (
            report.get_finding(HIGH_CARDINALITY)["index"],
            report.get_finding(LOW_CARDINALITY)["index"],
        ) == (
            "by_at",
            "by_status",
        )
        assert report.get_result(HIGH_CARDINALITY)["coverage"] < 0.2
