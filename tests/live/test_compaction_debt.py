"""`compaction-debt` from each source, with its mitigation run on the server."""

import shlex
import time

import pytest

from tests.lab import Cluster
from tests.lab.offline import run_node_agent
from tests.lab.product import get_evidence_values, run_audit_command, wait_until
from tests.lab.traffic import run_traffic

CHECK = "compaction-debt"
JOLOKIA, AGENT = {"cassandra": {"jolokia": {}}}, {"cassandra": {"agent": True}}
HOUR = 3600
WINDOWS = (
    "WITH default_time_to_live = 86400 AND gc_grace_seconds = 0 AND compaction = {'class': "
    "'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS', 'compaction_window_size': 1, "
    "'expired_sstable_check_frequency_seconds': 0}"
)


def run_compaction_audit(cluster, keyspace, settings=None):
    return run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, settings=settings)


def get_table_mbean(keyspace, table, kind="Tables"):
    return f"org.apache.cassandra.db:type={kind},keyspace={keyspace},table={table}"


def apply_mitigation(cluster, finding):
    for command in finding["first_aid_commands"]:
        cluster.nodes[0].run_nodetool(*shlex.split(command)[1:])
    cluster.refresh_estimates()


def load_overlapping_sstables(cluster, keyspace, keys):
    """Writes 12 uncompacted SSTables per table. Each key of `scattered` is in all, and of `apart` in one."""
    for name in ("scattered", "apart"):
        cluster.execute(f"CREATE TABLE {keyspace}.{name} (k int, c int, v int, PRIMARY KEY (k, c))")
    for node in cluster.nodes:
        node.run_nodetool("disableautocompaction", keyspace)
    for sstable_index in range(12):
        cluster.load(f"{keyspace}.scattered", "k, c, v", ((k, sstable_index, 1) for k in range(keys)))
        cluster.load(f"{keyspace}.apart", "k, c, v", ((12 * k + sstable_index, 0, 1) for k in range(300)))
        cluster.flush(keyspace)
    cluster.refresh_estimates()


def assert_sstable_overlap_found(report, source):
    finding = report.get_finding()
    assert (finding["check"], finding["table"], finding["kind"]) == (CHECK, "scattered", "sstables")
    shows_expiry = source in ("Jolokia", "the agent")
    assert (finding["source"], report.get_outcome(CHECK, "apart")) == (
        source,
        "passed" if shows_expiry else "partial",
    )
    assert next(iter(get_evidence_values(finding).values())) == pytest.approx(12, rel=0.1)
    return finding


@pytest.mark.unthrottled
def test_partitions_in_many_sstables_are_a_backlog_and_not_tombstones(node, keyspace):
    load_overlapping_sstables(node, keyspace, 3000)
    finding = assert_sstable_overlap_found(
        run_audit_command(node, "--keyspace", keyspace, "--check", CHECK, "--check", "tombstone-buildup"),
        "size estimates",
    )
    assert (
        "enableautocompaction"
        in assert_sstable_overlap_found(run_compaction_audit(node, keyspace, JOLOKIA), "Jolokia")["remedy"]
    )
    with run_node_agent(node.nodes[0]):
        assert_sstable_overlap_found(run_compaction_audit(node, keyspace, AGENT), "the agent")
    apply_mitigation(node, finding)
    assert not run_compaction_audit(node, keyspace).get_findings()
    assert run_compaction_audit(node, keyspace, JOLOKIA).get_outcome(CHECK, "scattered") == "passed"


@pytest.mark.unthrottled
def test_a_backlog_that_cql_does_not_show_is_partial_and_a_table_without_sstables_passes(node, keyspace):
    names = "expiring", "few_keys", "unflushed", "empty"
    node.execute_ddl(
        *(f"CREATE TABLE {keyspace}.{name} (k int, c int, PRIMARY KEY (k, c))" for name in names)
    )
    node.nodes[0].run_nodetool("disableautocompaction", keyspace)
    node.load(f"{keyspace}.expiring", "k, c", ((k, 0) for k in range(500)), using="TTL 1")
    for c in range(16):
        node.load(f"{keyspace}.few_keys", "k, c", ((k, c) for k in range(50)))
        node.flush(keyspace)
    node.load(f"{keyspace}.unflushed", "k, c", [(1, 1)])
    node.refresh_estimates()
    report = run_compaction_audit(node, keyspace)
    assert [report.get_outcome(CHECK, name) for name in names] == ["partial", "partial", "passed", "passed"]
    assert report.get_result(CHECK, "few_keys")["reason_code"] == "compaction_source_required"
    assert run_compaction_audit(node, keyspace, JOLOKIA).get_outcome(CHECK, "few_keys") == "found"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "options", "source"),
    [
        ("3.11", {}, "size estimates"),
        ("5.0", {"sstable_format": "bti"}, "size estimates"),
        ("6.0", {}, "system_metrics"),
    ],
)
def test_every_source_on_other_versions_and_formats(version, options, source):
    with Cluster(version, jolokia=True, **options) as cluster:
        keyspace = cluster.create_keyspace("app")
        load_overlapping_sstables(cluster, keyspace, 8000)
        assert_sstable_overlap_found(run_audit_command(cluster, "--keyspace", keyspace), source)
        assert_sstable_overlap_found(run_compaction_audit(cluster, keyspace, JOLOKIA), "Jolokia")
        move_jobs(cluster, cluster.create_keyspace("jobs"))
        with run_node_agent(cluster.nodes[0]):
            # On 3.11 only Jolokia gives the disk usage that verifies the agent.
            settings = {"cassandra": {"agent": True, "jolokia": {}}} if version == "3.11" else AGENT
            assert (
                get_evidence_values(run_compaction_audit(cluster, "jobs", settings).get_finding())[
                    "tombstones"
                ]
                == 5000
            )


@pytest.mark.slow
def test_one_replica_that_does_not_compact_is_named(three_node_cluster):
    keyspace, lagging = three_node_cluster.create_keyspace("lagging", rf=3), three_node_cluster.nodes[1]
    try:
        load_overlapping_sstables(three_node_cluster, keyspace, 8000)
        for node in three_node_cluster.nodes:
            if node is not lagging:
                node.run_nodetool("compact", keyspace)
        three_node_cluster.refresh_estimates()
        for settings in None, JOLOKIA:
            assert run_compaction_audit(three_node_cluster, keyspace, settings).get_finding()["replicas"] == [
                lagging.address
            ]
    finally:
        three_node_cluster.execute(f"DROP KEYSPACE {keyspace}")


@pytest.mark.slow
def test_reads_of_forty_sstables_are_found_and_a_bulk_load_is_not(node, keyspace):
    table = f"{keyspace}.t"
    compaction_disabled = "WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
    node.execute(f"CREATE TABLE {table} (k int, c int, v int, PRIMARY KEY (k, c)) {compaction_disabled}")
    for sstable_index in range(40):
        node.load(table, "k, c, v", ((k, sstable_index, 1) for k in range(50)))
        node.flush(keyspace)
    node.refresh_estimates()
    with run_traffic(node, f"INSERT INTO {table} (k, c, v) VALUES (?, 0, 1)", range(50), rate=200):
        assert "bulk load" in run_compaction_audit(node, keyspace, JOLOKIA).get_result(CHECK)["reason"]
    assert run_compaction_audit(node, keyspace).get_finding()["source"] == "size estimates"
    with run_traffic(node, f"SELECT * FROM {table} WHERE k = ?", range(50), rate=200):
        finding = run_compaction_audit(node, keyspace, JOLOKIA).get_finding()
    assert get_evidence_values(finding) == {"sstables_per_read": 40, "sstables": 40}
    apply_mitigation(node, finding)
    node.execute_ddl(*finding["statements"])
    assert run_compaction_audit(node, keyspace, JOLOKIA).get_outcome(CHECK) == "passed"


@pytest.mark.slow
def test_one_row_without_a_ttl_blocks_expiry_and_expiring_windows_pass(node, keyspace):
    now, server = time.time(), node.nodes[0]
    for name in ("blocked", "working"):
        node.execute(f"CREATE TABLE {keyspace}.{name} (k int, c int, v int, PRIMARY KEY (k, c)) {WINDOWS}")
    for age in range(34, -1, -1):
        write_time, ttl = int((now - age * HOUR) * 1e6), 86400 if age < 24 else 5
        for name in ("blocked", "working"):
            rows = ((k, -age, 1) for k in range(200))
            node.load(f"{keyspace}.{name}", "k, c, v", rows, using=f"TTL {ttl} AND TIMESTAMP {write_time}")
        if age == 34:
            node.load(
                f"{keyspace}.blocked", "k, c, v", [(0, 1, 1)], using=f"TTL 0 AND TIMESTAMP {write_time}"
            )
        node.flush(keyspace)
    # The server counts a cell as droppable a minute or two late, and looks for expired SSTables every minute.
    sstable_count_mbean = (
        f"org.apache.cassandra.metrics:type=Table,keyspace={keyspace},scope=working,name=LiveSSTableCount"
    )
    wait_until(
        lambda: server.read(get_table_mbean(keyspace, "blocked"), "DroppableTombstoneRatio") > 0.5, 180
    )
    wait_until(lambda: server.read(sstable_count_mbean, "Value") == 24, 360)
    node.refresh_estimates()

    with run_node_agent(server):
        by_jolokia, by_agent = reports = [
            run_compaction_audit(node, keyspace, settings) for settings in (JOLOKIA, AGENT)
        ]
        for report in reports:
            finding = report.get_finding()
            assert (finding["table"], finding["kind"]) == ("blocked", "expiry")
            assert get_evidence_values(finding)["share"] == pytest.approx(11 / 35, rel=0.2)
            assert report.get_outcome(CHECK, "working") == "passed"
        oldest = min(
            server.directory.glob(f"data/{keyspace}/blocked-*/*-Data.db"),
            key=lambda f: int(f.name.split("-")[1]),
        )
        assert oldest.name in by_agent.get_finding()["summary"]
        assert get_evidence_values(by_agent.get_finding())["expired_sstables"] == 10
        assert {
            run_compaction_audit(node, keyspace).get_outcome(CHECK, name) for name in ("blocked", "working")
        } == {"partial"}
        apply_mitigation(node, by_jolokia.get_finding())
        for settings in JOLOKIA, AGENT:
            assert run_compaction_audit(node, keyspace, settings).get_outcome(CHECK, "blocked") == "passed"


def move_jobs(cluster, keyspace):
    for name, updated_count in ("busy", 5000), ("calm", 900):
        cluster.execute_ddl(
            f"CREATE TABLE {keyspace}.{name} (k int PRIMARY KEY, state text)",
            f'CREATE INDEX "{name}_State" ON {keyspace}.{name} (state)',
        )
        cluster.load(f"{keyspace}.{name}", "k, state", ((k, "new") for k in range(5000)))
        cluster.load(f"{keyspace}.{name}", "k, state", ((k, "done") for k in range(updated_count)))
    cluster.flush(keyspace)
    cluster.refresh_estimates()


@pytest.mark.parametrize(
    "settings", [AGENT, pytest.param(JOLOKIA, marks=pytest.mark.slow)], ids=["agent", "jolokia"]
)
def test_tombstones_in_a_legacy_index(node, keyspace, settings):
    move_jobs(node, keyspace)
    if settings is JOLOKIA:
        index = get_table_mbean(keyspace, "busy.busy_State", "IndexTables")
        wait_until(lambda: node.nodes[0].read(index, "DroppableTombstoneRatio") >= 2500, 180)
    with run_node_agent(node.nodes[0]):
        finding = (report := run_compaction_audit(node, keyspace, settings)).get_finding()
        assert (finding["kind"], finding["index"]) == ("index-tombstones", "busy_State")
        assert get_evidence_values(finding) == {"tombstones_per_value": 2500, "tombstones": 5000}
        assert report.get_outcome(CHECK, "calm") == "passed"
        assert "legacy index" in run_compaction_audit(node, keyspace).get_result(CHECK, "busy")["reason"]
        apply_mitigation(node, finding)
        assert run_compaction_audit(node, keyspace, settings).get_outcome(CHECK, "busy") == "passed"
