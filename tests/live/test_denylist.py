"""The server refuses every range that holds a denylisted partition, and does not say which it is."""

import pytest

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command, run_cli

pytestmark = pytest.mark.slow

STORAGE_PROXY = "org.apache.cassandra.db:type=StorageProxy"
REJECTED_READS_METRIC = "type=StorageProxy,scope=PartitionDenylist,name=RangeReadRejected"
LOW_THRESHOLDS = {"checks": {"large-partition": {"max_rows": 1000}, "view-drift": {"confirm_after": "0.2s"}}}


@pytest.fixture(scope="module", params=["4.1.0", "5.0"])
def cluster(request):
    settings = {"partition_denylist_enabled": True, "denylist_consistency_level": "ONE"}
    with Cluster(request.param, settings=settings) as cluster:
        cluster.create_keyspace("app")
        yield cluster


def add_to_denylist(cluster, table, key):
    assert cluster.nodes[0].call(STORAGE_PROXY, "denylistKey", "app", table, key)


def test_a_denylisted_partition_is_narrowed_to_its_token_and_the_rest_is_audited(cluster, tmp_path):
    cluster.execute("CREATE TABLE app.events (k text, c int, v text, PRIMARY KEY (k, c))")
    large_row_counts = {"hunter2": 9000, "other": 3000}
    rows = [
        *((k, c) for k, rows in large_row_counts.items() for c in range(rows)),
        *((str(k), 0) for k in range(2000)),
    ]
    cluster.load("app.events", "k, c, v", ((*row, "value") for row in rows))
    cluster.flush("app")
    add_to_denylist(cluster, "events", "hunter2")
    denied_token, settings = (
        cluster.get_token("app.events", k="hunter2"),
        LOW_THRESHOLDS | {"state_dir": tmp_path},
    )

    def audit_and_count_rejections():
        before = cluster.nodes[0].count(REJECTED_READS_METRIC)
        report = run_audit_command(cluster, "--table", "app.events", settings=settings)
        assert report.get_finding("large-partition")["key"] == {"k": "'other'"}
        result = report.get_result("tombstone-buildup")
        assert result["outcome"] == "partial" and result["coverage"] > 0.9999
        assert f"token {denied_token} is on the cluster's denylist" in result["reason"]
        assert "hunter2" not in report.stdout and b"hunter2".hex() not in report.stdout
        return cluster.nodes[0].count(REJECTED_READS_METRIC) - before

    assert 1 < audit_and_count_rejections() <= 64
    assert audit_and_count_rejections() == 1
    inspected = run_cli(cluster, "inspect", "app.events", f"--token={denied_token}")
    assert inspected.status == 3 and "denylist" in inspected.stderr
    census = run_cli(cluster, "census", "app.events")
    assert (census.status, census.json["rows"]) == (3, 5000)

    assert cluster.nodes[0].call(STORAGE_PROXY, "removeDenylistKey", "app", "events", "hunter2")
    report = run_audit_command(cluster, "--table", "app.events", settings=settings)
    assert (
        len(report.get_findings("large-partition")) == 2
        and report.get_outcome("tombstone-buildup") == "passed"
    )


def test_drift_is_found_beside_a_denylisted_partition(cluster):
    cluster.execute_ddl(
        "CREATE TABLE app.orders (k int, c int, g int, PRIMARY KEY (k, c))",
        "CREATE MATERIALIZED VIEW app.by_group AS SELECT * FROM app.orders"
        " WHERE g IS NOT NULL AND k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (g, k, c)",
    )
    cluster.wait_for_view("app", "by_group")
    cluster.load("app.orders", "k, c, g", ((k, c, c) for k in range(20) for c in range(50)))
    add_to_denylist(cluster, "orders", "0")
    arguments = "--table", "app.orders", "--check", "view-drift"
    result = run_audit_command(cluster, *arguments, settings=LOW_THRESHOLDS).get_result("view-drift")
    assert result["outcome"] == "partial" and "denylist" in result["reason"]
    cluster.import_rows("app.orders", delete=[(1, c) for c in range(50)])
    assert (
        get_evidence_values(run_audit_command(cluster, *arguments, settings=LOW_THRESHOLDS).get_finding())[
            "orphaned"
        ]
        == 50
    )
