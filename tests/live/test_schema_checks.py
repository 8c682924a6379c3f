"""`ttl-compaction`, `replication` and ring placement, with every remedy run on the server."""

import re
from contextlib import closing

import pytest

from auditor.client.cql_client import CqlClient
from auditor.client.schema_reader import read_schema
from auditor.config.sections import CassandraSettings
from auditor.units import DAY, HOUR
from tests.lab import Cluster
from tests.lab.node import STORAGE_SERVICE
from tests.lab.product import get_evidence_values, run_audit_command

SIZE_TIERED = {"class": "SizeTieredCompactionStrategy"}


def build_twcs_options(unit="DAYS", size=1, **extra_options):
    options = {"compaction_window_unit": unit, "compaction_window_size": size}
    return {"class": "TimeWindowCompactionStrategy", **options, **extra_options}


def define_tables(cluster, keyspace, tables):
    cluster.execute_ddl(
        *(
            f'CREATE TABLE {keyspace}."{name}" (k int, c {clustering}, PRIMARY KEY (k, c)) '
            f"WITH default_time_to_live = {ttl} AND compaction = {compaction}"
            for name, (clustering, ttl, compaction) in tables.items()
        )
    )


def apply_remediations(cluster, report):
    cluster.execute_ddl(
        *(statement for finding in report.get_findings() for statement in finding["statements"])
    )


def test_ttl_compaction(node, keyspace):
    tables = {
        "Hourly": ("timestamp", 30 * DAY, build_twcs_options("HOURS", tombstone_threshold="0.3")),
        "just_over": ("int", 100 * HOUR + 1, build_twcs_options("MINUTES", 60)),
        "default_window": ("date", 365 * DAY, {"class": "TimeWindowCompactionStrategy"}),
        "size_tiered": ("timeuuid", 10, SIZE_TIERED),
        "at_limit": ("timestamp", 100 * HOUR, build_twcs_options("HOURS")),
        "no_series": ("text", DAY, SIZE_TIERED),
        "leveled": ("timestamp", DAY, {"class": "LeveledCompactionStrategy"}),
        "no_expiry": ("timestamp", 0, SIZE_TIERED),
    }
    define_tables(node, keyspace, tables)
    arguments = "--keyspace", keyspace, "--check", "ttl-compaction"
    report = run_audit_command(node, *arguments)
    assert {
        f["table"]: (f["severity"], get_evidence_values(f).get("windows")) for f in report.get_findings()
    } == {
        "Hourly": ("warning", 720),
        "just_over": ("warning", 101),
        "default_window": ("warning", 365),
        "size_tiered": ("info", None),
    }
    apply_remediations(node, report)
    report_after_fix = run_audit_command(node, *arguments)
    assert {r["table"]: r["outcome"] for r in report_after_fix.json["results"]} == dict.fromkeys(
        list(tables)[:-1], "passed"
    )
    cql = "SELECT compaction FROM system_schema.tables WHERE keyspace_name = %s AND table_name = 'Hourly'"
    options = node.execute(cql, (keyspace,)).one()[0]
    assert (options["compaction_window_unit"], options["tombstone_threshold"]) == ("DAYS", "0.3")


def test_overrides_filters_and_silences_apply_to_the_report(node, keyspace):
    names = ["plain", "raised", "off", "scratch_1", "silenced", "expired"]
    define_tables(node, keyspace, dict.fromkeys(names, ("timestamp", 30 * DAY, build_twcs_options("HOURS"))))
    settings = {
        "include": keyspace,
        "exclude": ["*.scratch_*"],
        "tables": {
            f"{keyspace}.raised": {"ttl-compaction": {"max_windows": "1k"}},
            f"{keyspace}.off": {"ttl-compaction": False},
        },
        "silences": [
            {"check": "ttl-compaction", "table": f"{keyspace}.{name}", "until": until}
            for name, until in (("silenced", "2999-01-01"), ("expired", "2020-01-01"))
        ],
    }
    report = run_audit_command(node, settings=settings)
    assert {finding["table"] for finding in report.get_findings()} == {"plain", "expired"}
    outcomes = {r["table"]: r["outcome"] for r in report.json["results"] if r["check"] == "ttl-compaction"}
    assert outcomes == {"plain": "found", "raised": "passed", "silenced": "found", "expired": "found"}
    assert report.status == 1
    assert run_audit_command(node, "--table", f"{keyspace}.silenced", settings=settings).status == 0


def build_simple_replication(replication_factor):
    return {"class": "SimpleStrategy", "replication_factor": replication_factor}


def build_datacenter_replication(**replication_factors):
    return {"class": "NetworkTopologyStrategy", **replication_factors}


def define_keyspaces(cluster, keyspaces):
    cluster.execute_ddl(
        *(
            f'CREATE KEYSPACE "{name}" WITH replication = {replication}'
            for name, replication in keyspaces.items()
        )
    )


def assert_replicas_match_server(cluster, keyspaces, **settings):
    with closing(CqlClient(CassandraSettings(hosts=cluster.hosts[:1], **settings))) as client:
        schema = read_schema(client, client.ring.nodes, False)
    for name in keyspaces:
        placement = client.ring.get_placement(schema.keyspaces[name])
        ranges = cluster.nodes[0].call(STORAGE_SERVICE, "getRangeToEndpointMap", name)
        assert len(ranges) == cluster.num_tokens * len(cluster.nodes)
        for token_range, replicas in ranges.items():
            start, end = map(int, token_range.strip("[]").split(","))
            for token in (start + 1, end):
                assert sorted(node.address for node in placement.get_replicas(token)) == sorted(replicas)


@pytest.mark.slow
def test_replication_on_one_rack(three_node_cluster):
    keyspaces = {
        "Too_many": build_datacenter_replication(dc1=4),
        "simple_4": build_simple_replication(4),
        "simple_2": build_simple_replication(2),
    }
    keyspaces["as_many"] = build_datacenter_replication(dc1=3)
    arguments = ["--check", "replication", *(f"--keyspace={name}" for name in keyspaces)]
    define_keyspaces(three_node_cluster, keyspaces)
    try:
        assert_replicas_match_server(three_node_cluster, keyspaces)
        report = run_audit_command(three_node_cluster, *arguments)
        assert {(f["keyspace"], f["table"]) for f in report.get_findings()} == {
            ("Too_many", None),
            ("simple_4", None),
        }
        apply_remediations(three_node_cluster, report)
        report_after_fix = run_audit_command(three_node_cluster, *arguments)
        assert [result["outcome"] for result in report_after_fix.json["results"]] == ["passed"] * 4
        assert report_after_fix.status == 0
    finally:
        three_node_cluster.execute_ddl(*(f'DROP KEYSPACE "{name}"' for name in keyspaces))


@pytest.mark.slow
def test_one_replica_is_found_and_the_procedure_loses_no_row(three_node_cluster):
    define_keyspaces(
        three_node_cluster,
        {"lone": build_datacenter_replication(dc1=1), "pair": build_datacenter_replication(dc1=2)},
    )
    try:
        three_node_cluster.execute("CREATE TABLE lone.t (k int PRIMARY KEY)")
        three_node_cluster.load("lone.t", "k", ((k,) for k in range(100)))
        arguments = "--check", "replication", "--keyspace", "lone", "--keyspace", "pair"
        finding = run_audit_command(three_node_cluster, *arguments).get_finding()
        assert (finding["keyspace"], finding["statements"]) == ("lone", [])
        target_replication = re.search("reach is ({.*?})", finding["remedy"])[1]
        three_node_cluster.execute_ddl(f"ALTER KEYSPACE lone WITH replication = {target_replication}")
        assert all(
            three_node_cluster.execute(f"SELECT k FROM lone.t WHERE k = {k}").one() for k in range(100)
        )
        assert run_audit_command(three_node_cluster, *arguments).status == 0
    finally:
        three_node_cluster.execute_ddl("DROP KEYSPACE lone", "DROP KEYSPACE pair")


@pytest.mark.slow
def test_replication_on_racks_and_datacenters():
    """On 3.11, since later versions refuse to name a datacenter that does not exist."""
    faulty = {
        "simple": build_simple_replication(2),
        "typo": build_datacenter_replication(dc1=2, DC2=1),
        "crowded": build_datacenter_replication(dc1=3, dc2=2),
        "remote": build_datacenter_replication(dc2=1),
    }
    valid = {"both": build_datacenter_replication(dc1=2, dc2=1), "one": build_datacenter_replication(dc1=2)}
    with Cluster("3.11", {"dc1": 3, "dc2": 1}, racks=2, auth=True, heap="512M") as cluster:
        login = {"username": cluster.username, "password": cluster.password}
        cluster.execute("CREATE ROLE reader WITH LOGIN = true AND SUPERUSER = true AND PASSWORD = 'x'")
        define_keyspaces(cluster, faulty | valid)
        assert_replicas_match_server(cluster, faulty | valid, **login)
        cluster.execute(
            f"ALTER KEYSPACE system_auth WITH replication = {build_datacenter_replication(dc1=1)}"
        )
        settings = {"cassandra": {"username": "reader", "password": "x"}}
        report = run_audit_command(cluster, "--check", "replication", settings=settings)
        assert {finding["keyspace"] for finding in report.get_findings()} == {*faulty, "system_auth"}
        apply_remediations(cluster, report)
        for finding in report.get_findings():
            # Where replicas move, the remedy names a setting to reach and a repair.
            if target_replication := re.search("reach is ({.*?})", finding["remedy"]):
                cluster.execute_ddl(
                    f"ALTER KEYSPACE {finding['keyspace']} WITH replication = {target_replication[1]}"
                )
        cluster.nodes[0].run_nodetool("repair", "--full", "system_auth")
        report_after_fix = run_audit_command(cluster, "--check", "replication", settings=settings)
        assert [result["outcome"] for result in report_after_fix.json["results"]] == ["passed"] * 7
