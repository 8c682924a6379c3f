import random

import pytest

from tests.lab.product import get_evidence_values, run_cli

pytestmark = pytest.mark.unthrottled


@pytest.fixture(
    scope="module",
    params=[("node", 1), pytest.param(("three_node_cluster", 2), marks=pytest.mark.slow)],
    ids=["one-node", "three-nodes"],
)
def counted(request):
    """Enough rows for both methods: the first split is paged, and the rest are grouped by the server."""
    cluster, rng = request.getfixturevalue(request.param[0]), random.Random(4)
    cluster.create_keyspace("counted", request.param[1])
    cluster.execute(
        "CREATE TABLE counted.t (a text, b int, c int, s int static, v text, PRIMARY KEY ((a, b), c))"
    )
    row_counts = {(f"k{n}", n % 7): rng.choice([1, 1, 2, 3, 40]) for n in range(8000)} | {
        ("o'x", 0): 12_345,
        ("", 1): 5000,
    }
    cluster.load(
        "counted.t",
        "a, b, c, v",
        ((*key, c, "x" * 20) for key, rows in row_counts.items() for c in range(rows)),
    )
    cluster.execute("INSERT INTO counted.t (a, b, s) VALUES ('only static', 0, 1)")
    cluster.flush("counted")
    yield cluster, row_counts | {("only static", 0): 1}
    cluster.execute("DROP KEYSPACE counted")


@pytest.mark.parametrize("bytes_option", [[], ["--bytes"]], ids=["rows", "bytes"])
def test_every_row_is_counted_once(counted, bytes_option):
    cluster, row_counts = counted
    done = run_cli(cluster, "census", "counted.t", "--top", 2, *bytes_option)
    census = done.json
    assert (done.status, census["complete"]) == (0, True)
    assert (census["partitions"], census["rows"]) == (len(row_counts), sum(row_counts.values()))
    assert [(top["key"], top["rows"]) for top in census["top"]] == [
        ({"a": "'o''x'", "b": "0"}, 12_345),
        ({"a": "''", "b": "1"}, 5000),
    ]
    assert census["top"][0]["token"] == str(cluster.get_token("counted.t", a="o'x", b=0))
    assert census["distribution"][0] == {
        "min_rows": 1,
        "max_rows": 1,
        "partitions": list(row_counts.values()).count(1),
    }
    assert census["cost"]["rows_read"] >= census["rows"]
    if bytes_option and len(cluster.nodes) == 1:
        sstable_bytes = sum(
            p.bytes for p in cluster.nodes[0].read_sstable_partitions("counted", "t").values()
        )
        assert census["bytes"] == pytest.approx(sstable_bytes, rel=0.15)


def test_inspect_describes_one_partition(counted):
    cluster, _ = counted
    token = cluster.get_token("counted.t", a="o'x", b=0)
    inspection = run_cli(cluster, "inspect", "counted.t", "--token", token).json
    assert (inspection["key"], get_evidence_values(inspection)["rows"], inspection["findings"]) == (
        {"a": "'o''x'", "b": "0"},
        12_345,
        [],
    )
    assert len(inspection["replicas"]) == min(2, len(cluster.nodes))
    assert (
        "a = 'o''x' AND b = 0"
        in run_cli(cluster, "inspect", "counted.t", "--token", token, form="text").stdout
    )
    empty = run_cli(cluster, "inspect", "counted.t", "--token", token + 1).json
    assert (empty["key"], get_evidence_values(empty)["rows"]) == (None, 0)


def test_tables_without_clustering_or_rows_are_counted(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY)")
    assert "0 rows in 0 partitions" in run_cli(node, "census", f"{keyspace}.t", form="text").stdout
    node.load(f"{keyspace}.t", "k", ((k,) for k in range(12_000)))
    assert run_cli(node, "census", f"{keyspace}.t").json["partitions"] == 12_000
