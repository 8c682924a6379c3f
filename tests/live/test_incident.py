"""Costly statements, `top`, `inspect` by key and mitigations, on real nodes."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
from functools import partial

import pytest
from cassandra import ConsistencyLevel, InvalidRequest, ReadFailure
from cassandra.query import SimpleStatement

from tests.lab import Cluster, query_patterns
from tests.lab.product import COMMAND, get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until
from tests.lab.query_patterns import ANTI_PATTERN_BY_TABLE, CONTROL_TABLES, MARKER, run_repeatedly
from tests.lab.traffic import run_traffic

CHECK, TOMBSTONES = "costly-query", "tombstone-buildup"
JOLOKIA = {"cassandra": {"jolokia": {}}}
NORMALIZED_STATEMENTS = {
    "filtered": "SELECT * FROM habits.filtered WHERE v = ? ALLOW FILTERING",
    "scanned": "SELECT count(*) FROM habits.scanned",
    "batched": "BEGIN BATCH INSERT INTO habits.batched (k, c, v) VALUES (?, ?, ?); ... APPLY BATCH",
    "wide": "SELECT count(v) FROM habits.wide WHERE k = ?",
}


@pytest.fixture(scope="module")
def app(node):
    yield query_patterns.create_tables(node, node.create_keyspace("habits"))
    node.execute("DROP KEYSPACE habits")


def get_anti_patterns(top):
    return {(t["table"], s["habit"]) for t in top.json["tables"] for s in t["statements"] if s["habit"]}


def get_top_keys(top, by):
    return [key for table in top.json["tables"] for key in table["keys"] if key["by"] == by]


def run_mitigation_commands(cluster, commands):
    for command in commands:
        if not command.startswith("nodetool "):
            cluster.execute(SimpleStatement(command, consistency_level=ConsistencyLevel.ONE))  # as cqlsh
        for node in cluster.nodes if command.startswith("nodetool ") else ():
            node.run_nodetool(*shlex.split(command)[1:])


def load_tombstone_queue(cluster, keyspace, key, tombstone_count=101_000):
    """Loads a queue partition whose reads abort. Returns the table name and such a read."""
    table = f"{keyspace}.jobs"
    cluster.execute(
        f"CREATE TABLE {table} (q text, n int, id int, v text, PRIMARY KEY ((q, n), id)) WITH gc_grace_seconds = 7200"
    )
    cluster.run_many(
        f"DELETE FROM {table} WHERE q = ? AND n = ? AND id = ?", ((*key, n) for n in range(tombstone_count))
    )
    cluster.load(table, "q, n, id, v", [(*key, tombstone_count, "x"), ("other", 1, 1, "x")])
    read = cluster.session.prepare(f"SELECT * FROM {table} WHERE q = ? AND n = ? LIMIT 1").bind(key)
    with pytest.raises(ReadFailure):
        cluster.execute(read)
    return table, read


@pytest.mark.parametrize("prepared", [True, False])
def test_each_anti_pattern_is_found_with_its_statement_and_control_tables_pass(node, app, prepared):
    with query_patterns.run_workload(node, app, prepared):
        report = run_audit_command(node, "--keyspace", app, "--check", CHECK)
    warnings = {f["table"]: f for f in report.get_findings(CHECK) if f["severity"] == "warning"}
    assert {table: finding["kind"] for table, finding in warnings.items()} == ANTI_PATTERN_BY_TABLE, (
        report.json["results"]
    )
    assert {table: warnings[table]["statement"] for table in NORMALIZED_STATEMENTS} == NORMALIZED_STATEMENTS
    assert [report.get_outcome(CHECK, table) for table in CONTROL_TABLES] == ["passed"] * 5
    assert {finding["activity"]["state"] for finding in warnings.values()} == {"hit"}
    assert prepared or get_evidence_values(warnings["listed"])["partitions"] == 500
    assert MARKER not in report.stdout + report.stderr


def test_top_reports_the_anti_patterns_and_no_control_table(node, app):
    with query_patterns.run_workload(node, app):
        top = run_cli(node, "top", "--for", "5s")
    assert get_anti_patterns(top) == set(ANTI_PATTERN_BY_TABLE.items())
    (sliced,) = (table for table in top.json["tables"] if table["table"] == "sliced")
    assert sliced["reads_per_second"] > 0 == sliced["writes_per_second"]
    assert [node_stats["node"] for node_stats in sliced["nodes"]] == node.hosts
    assert "set cassandra.jolokia" in top.json["unseen"][-1]


def test_an_anti_pattern_that_is_only_prepared_has_info_severity(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text, tags set<text>)")
    assert run_audit_command(node, "--keyspace", keyspace, "--check", CHECK).get_outcome(CHECK) == "passed"
    node.session.prepare(f"SELECT k FROM {keyspace}.t WHERE v = '{MARKER}' ALLOW FILTERING")
    node.session.prepare(f"UPDATE {keyspace}.t SET tags = ? WHERE k = ?")
    report = run_audit_command(node, "--keyspace", keyspace, "--check", CHECK)
    findings = {(f["kind"], f["severity"], f["activity"]["state"]) for f in report.get_findings()}
    assert findings == {("filtering", "info", "idle"), ("collection-overwrite", "info", "idle")}
    assert report.status == 0 and MARKER not in report.stdout


@pytest.mark.slow
def test_top_ranks_keys_by_every_measure_through_jolokia(node, keyspace):
    table = f"{keyspace}.t"
    node.execute(f"CREATE TABLE {table} (k text, c int, v text, PRIMARY KEY (k, c))")
    node.load(
        table, "k, c, v", [*(("long", c, "x") for c in range(300)), ("hot", 0, "x"), ("dead", 999, "x")]
    )
    node.run_many(f"DELETE FROM {table} WHERE k = ? AND c = ?", (("dead", c) for c in range(800)))
    build_large_write = partial(
        node.session.prepare(f"INSERT INTO {table} (k, c, v) VALUES (?, 0, ?)").bind, ("heavy", "x" * 5000)
    )
    with (
        run_traffic(
            node,
            f"SELECT * FROM {table} WHERE k = ?",
            ["long", "dead"],
            hot_key="hot",
            hot_share=0.8,
            rate=300,
        ),
        run_repeatedly(node, build_large_write),
    ):
        top, hidden = (
            run_cli(node, "top", table, "--for", "2s", *options, settings=JOLOKIA)
            for options in ([], ["--hide-keys"])
        )
    first = {
        by: get_top_keys(top, by)[0]["key"]["k"]
        for by in ("reads", "writes", "rows", "tombstones", "write-bytes")
    }
    assert first == {
        "reads": "'hot'",
        "writes": "'heavy'",
        "rows": "'long'",
        "tombstones": "'dead'",
        "write-bytes": "'heavy'",
    }
    assert (get_top_keys(top, "tombstones")[0]["value"], get_top_keys(top, "reads")[0]["source"]) == (
        800,
        "Jolokia",
    )
    assert (
        get_top_keys(hidden, "reads")[0]["token"] == str(node.get_token(table, k="hot"))
        and "hot" not in hidden.stdout
    )


@pytest.mark.slow
def test_inspect_finds_a_partition_whose_reads_abort_and_its_mitigation_ends_the_outage(node, keyspace):
    key = "it's: a queue", -3
    table, read = load_tombstone_queue(node, keyspace, key)
    by_key = run_cli(node, "inspect", table, "--key", key[0], "--key", "-3")
    by_log_text = run_cli(node, "inspect", f"{keyspace}/jobs:it's\\: a queue:-3")
    assert by_key.json["token"] == by_log_text.json["token"] == str(node.get_token(table, q=key[0], n=-3))
    finding = by_key.get_finding(TOMBSTONES)
    assert finding["key"] == {"q": "'it''s: a queue'", "n": "-3"}
    assert "comes back" in finding["first_aid"] and node.hosts[0] in finding["first_aid"]
    run_mitigation_commands(node, finding["first_aid_commands"])
    assert node.execute(read).one().id == 101_000
    assert not run_cli(node, "inspect", table, "--token", by_key.json["token"]).get_findings()


@pytest.mark.unthrottled
def test_one_remediation_keeps_every_option_and_fixes_a_large_hot_partition(node, keyspace):
    table, options = (
        f"{keyspace}.t",
        (
            "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS'} AND gc_grace_seconds = 7200 "
            "AND compression = {'enabled': false} AND comment = 'it''s' AND speculative_retry = '50ms' AND bloom_filter_fp_chance = 0.1"
        ),
    )
    node.execute(
        f"CREATE TABLE {table} (day date, id int, v text, PRIMARY KEY (day, id)) WITH CLUSTERING ORDER BY (id DESC) AND {options}"
    )
    rows = [("2027-01-04", n, "x") for n in range(3000)] + [("2027-01-03", 0, "x")]
    node.load(table, "day, id, v", rows)
    settings = JOLOKIA | {"checks": {"large-partition": {"max_rows": 1000}, "hot-partition": {"min_rate": 5}}}
    checks = "--check", "large-partition", "--check", "hot-partition"
    with run_traffic(node, f"UPDATE {table} SET v = 'y' WHERE day = ? AND id = 1", ["2027-01-04"], rate=100):
        large, hot = (
            (report := run_audit_command(node, "--table", table, *checks, settings=settings)).get_finding(
                "large-partition"
            ),
            report.get_finding("hot-partition"),
        )
    assert large["statements"] == hot["statements"] and large["activity"]["state"] == "hit"
    run_mitigation_commands(node, large["statements"])
    old, new = (
        {k: v for k, v in row._asdict().items() if k not in ("id", "table_name")}
        for row in node.execute(f"SELECT * FROM system_schema.tables WHERE keyspace_name = '{keyspace}'")
    )
    assert old == new
    shards = int(re.search(r"modulo (\d+)", large["remedy"])[1])
    node.load(f"{table}_sharded", "day, id, v, shard", ((*row, row[1] % shards) for row in rows))
    node.execute(f"DROP TABLE {table}")
    with run_traffic(
        node,
        f"UPDATE {table}_sharded SET v = 'y' WHERE day = '2027-01-04' AND shard = ? AND id = 1",
        range(shards),
        rate=300,
    ):
        assert not run_audit_command(node, "--keyspace", keyspace, *checks, settings=settings).get_findings()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, JOLOKIA], ids=["polls", "Jolokia"])
def test_contended_conditional_writes_are_not_hot_reads(node, keyspace, settings):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, owner int)")
    node.load(f"{keyspace}.t", "k, owner", ((k, 1) for k in range(200)))
    settings = settings | {"checks": {"hot-partition": {"min_rate": 5, "sample_for": "2m"}}}
    with run_traffic(
        node,
        f"UPDATE {keyspace}.t SET owner = 1 WHERE k = ? IF owner = 1",
        range(200),
        hot_key=7,
        hot_share=0.7,
        rate=300,
    ):
        report = run_audit_command(node, "--keyspace", keyspace, settings=settings)
    finding = report.get_finding("hot-partition")
    assert (finding["key"], finding["operation"]) == ({"k": "7"}, "conditional-write")
    assert "Cache this" not in finding["remedy"] and not report.get_result("hot-partition")["reason"]


@pytest.mark.slow
def test_a_large_partition_with_reads_is_listed_first_with_its_statement(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c", [*((1, c) for c in range(40_000)), *((2, c) for c in range(20_000))])
    cql, settings = (
        f"SELECT count(*) FROM {keyspace}.t WHERE k = ?",
        {"checks": {"large-partition": {"max_rows": 10_000}}},
    )
    with run_repeatedly(node, partial(node.session.prepare(cql).bind, [2]), 0.02):
        findings = run_audit_command(node, "--keyspace", keyspace, settings=settings).get_findings(
            "large-partition"
        )
    assert [(f["key"]["k"], f["activity"]["state"], f["statement"]) for f in findings] == [
        ("2", "hit", cql),
        ("1", "not-seen", None),
    ]


@pytest.mark.slow
def test_the_daemon_shows_no_literal_and_closes_an_anti_pattern_after_its_mitigation(node, app, tmp_path):
    settings = {"include": [app], "state_dir": tmp_path}
    with query_patterns.run_workload(node, app, prepared=False), run_daemon(node, settings) as daemon:
        wait_until(
            lambda: (
                len([f for f in daemon.wait_for_cycles().get_findings(CHECK) if f["severity"] == "warning"])
                == 5
            )
        )
        finding = daemon.report().get_finding(CHECK, "filtered")
        outputs = [daemon.get(path).data.decode() for path in ("/", "/metrics", "/api/v1/report")]
        outputs += [run_cli(node, "top", "--for", "2s", form=form).stdout for form in ("text", "json")]
        outputs += [
            run_cli(node, "inspect", finding["id"], settings=settings, form=form).stdout
            for form in ("text", "json", "markdown")
        ]
        assert all("ALLOW FILTERING" in text for text in outputs)
        outputs += [daemon.log, *(file.read_text("latin-1") for file in tmp_path.iterdir())]
        assert not [text for text in outputs if MARKER in text]
    run_mitigation_commands(node, finding["statements"] + finding["first_aid_commands"])
    build_statement = query_patterns.build_statement_factories(node, app, prepared=False)["filtered"]
    with run_repeatedly(node, build_statement) as errors, run_daemon(node, settings) as daemon:
        wait_until(lambda: not daemon.wait_for_cycles().get_findings(CHECK, "filtered"), 180)
        errors.clear()
        daemon.wait_for_cycles()
        assert not errors
    node.execute_ddl(f"DROP INDEX {app}.filtered_v_idx", f"DROP TABLE {app}.filtered_by_v")


@pytest.mark.slow
@pytest.mark.timeout(90, func_only=True)
def test_watch_refreshes_the_terminal_until_it_is_interrupted(node, app, request):
    (master_fd, slave_fd), output = pty.openpty(), b""
    child = subprocess.Popen(
        [COMMAND, "top", "--watch", "--host", node.hosts[0]],
        stdout=slave_fd,
        stderr=slave_fd,
        env=os.environ | {"TERM": "xterm", "LINES": "60"},
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    request.addfinalizer(child.kill)
    with query_patterns.run_workload(node, app):
        while output.count(b"ALLOW FILTERING") < 3:
            output += os.read(master_fd, 65_536)
            assert b"Error" not in output and b"failed" not in output, output
    child.send_signal(signal.SIGINT)
    while b"\x1b[?1049l" not in output:  # it leaves the alternate screen
        output += os.read(master_fd, 65_536)
    assert child.wait() == 0


@pytest.mark.slow
def test_inspect_resolves_a_finding_id_without_state(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k text, c int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c", (("big", c) for c in range(2000)))
    settings = {"include": [keyspace], "checks": {"large-partition": {"max_rows": 1000}}}
    finding_id = run_audit_command(node, "--hide-keys", settings=settings).get_finding("large-partition")[
        "id"
    ]
    assert run_cli(node, "inspect", finding_id, settings=settings).json["key"] == {"k": "'big'"}
    assert run_cli(node, "inspect", "0" * 12, settings=settings).status == 2


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "4.1", "5.0"])
def test_mitigation_by_token_ends_an_outage_and_restores_gc_grace_seconds(version):
    with Cluster(version) as cluster:
        table, read = load_tombstone_queue(cluster, cluster.create_keyspace("app"), ("q", 1))
        finding = run_audit_command(cluster, "--table", table, "--hide-keys").get_finding(TOMBSTONES)
        run_mitigation_commands(cluster, finding["first_aid_commands"])
        assert cluster.execute(read).one() and not run_audit_command(cluster, "--table", table).get_findings(
            TOMBSTONES
        )
        assert cluster.execute(
            "SELECT gc_grace_seconds FROM system_schema.tables WHERE keyspace_name = 'app'"
        ).one() == (7200,)


@pytest.mark.slow
def test_denylisting_a_hot_key_clears_the_finding():
    with Cluster(jolokia=True, settings={"denylist_consistency_level": "ONE"}) as cluster:
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.t (a text, b int, v int, PRIMARY KEY ((a, b)))")
        keys = [("x", n) for n in range(100)]
        cluster.load("app.t", "a, b", keys)
        settings = JOLOKIA | {"checks": {"hot-partition": {"min_rate": 5}}}
        run_audit = partial(run_audit_command, cluster, "--check", "hot-partition", settings=settings)
        with run_traffic(
            cluster,
            "SELECT * FROM app.t WHERE a = ? AND b = ?",
            keys,
            hot_key=("x", 7),
            hot_share=0.5,
            rate=1000,
        ):
            run_mitigation_commands(cluster, run_audit().get_finding()["first_aid_commands"])
            assert run_audit().get_outcome("hot-partition") == "passed"
        with pytest.raises(InvalidRequest, match="denylisted"):
            cluster.execute("SELECT * FROM app.t WHERE a = 'x' AND b = 7")


@pytest.mark.slow
def test_top_says_what_an_old_cassandra_does_not_show():
    with Cluster("4.0") as cluster:
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.t (k int PRIMARY KEY)")
        with run_traffic(cluster, "SELECT * FROM app.t WHERE k = ?", [1], rate=200):
            top, report = run_cli(cluster, "top", "--for", "2s"), run_audit_command(cluster, "--check", CHECK)
        assert 0 < top.json["tables"][0]["nodes"][0]["read_p50_ms"] < 100
        assert "does not show running requests" in json.dumps(top.json["unseen"])
        assert report.get_outcome(CHECK) == "partial"
