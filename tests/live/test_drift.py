"""Views and denormalized tables. Importing SSTables bypasses a view, which creates persistent drift."""

import itertools
import random
import shlex
from decimal import Decimal
from functools import partial

import pytest

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command, run_daemon, wait_until
from tests.lab.traffic import run_traffic

pytestmark = pytest.mark.unthrottled

VIEW, TWIN = "view-drift", "twin-drift"
KINDS = "missing", "orphaned", "stale", "diverged"
FAST_CONFIRM_SETTINGS = {"checks": {VIEW: {"confirm_after": "0.2s"}, TWIN: {"confirm_after": "0.2s"}}}
# spill_limit is too low for a full comparison. A sample's thousands of lookups take minutes when throttled.
SAMPLED = FAST_CONFIRM_SETTINGS | {"budget": {"spill_limit": "1kB", "intensity": 1}}


def create_orders_table(cluster, keyspace, rows, groups=50):
    cluster.execute_ddl(
        f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, g int, v text)",
        f"CREATE MATERIALIZED VIEW {keyspace}.mv AS SELECT * FROM {keyspace}.t "
        "WHERE g IS NOT NULL AND k IS NOT NULL PRIMARY KEY (g, k)",
    )
    cluster.wait_for_view(keyspace.strip('"'), "mv")
    cluster.load(f"{keyspace}.t", "k, g, v", ((k, k % groups, "old") for k in range(rows)))
    return f"{keyspace}.t"


def run_drift_audit(cluster, keyspace, *arguments, settings=FAST_CONFIRM_SETTINGS):
    checks = "--check", VIEW, "--check", TWIN
    return run_audit_command(cluster, "--keyspace", keyspace, *checks, *arguments, settings=settings)


def get_drift_counts(finding):
    return tuple(get_evidence_values(finding)[kind] for kind in KINDS)


def run_confirm_statements(cluster, finding):
    for statement in (finding["confirm"], *(example["confirm"] for example in finding["examples"])):
        cluster.execute(statement)
    assert finding["examples"] and not finding["statements"]


def build_twin_settings(keyspace, *copies, source="t", **options):
    pairs = [{"source": f"{keyspace}.{source}", "copy": f"{keyspace}.{copy}", **options} for copy in copies]
    return FAST_CONFIRM_SETTINGS | {"twins": pairs}


def generate_updates(rows):
    return ((random.randrange(50), random.randrange(rows)) for _ in itertools.count())


def generate_numbers():
    return ((n,) for n in itertools.count())


def test_counts_each_kind_exactly_with_examples(node, keyspace):
    table = create_orders_table(node, keyspace, 5000)
    healthy = run_drift_audit(node, keyspace).get_result(VIEW, "mv")
    assert (healthy["outcome"], healthy["coverage"]) == ("passed", 1)
    # As many rows are added as deleted, so that the row counts still agree.
    node.import_rows(table, "k, g, v", [(9000, 1, "new"), (3, 3, "new"), (4, 99, "old")], delete=[(5,)])
    finding = run_drift_audit(node, keyspace, "--full").get_finding(VIEW, "mv")
    assert get_drift_counts(finding) == (2, 2, 1, 0) and get_evidence_values(finding)["rows_checked"] == 5000
    assert {measured_value["basis"] for measured_value in finding["evidence"].values()} == {"measured"}
    assert finding["severity"] == "warning" and "Rebuild" in finding["remedy"]
    assert (
        "mv lacks rows, has rows that should not be there and has rows with other values"
        in finding["summary"]
    )
    assert not finding["first_aid"]  # there is no other replica to repair from
    examples = {(e["kind"], *sorted(e["key"].items())) for e in finding["examples"]}
    assert examples == {
        ("missing", ("k", "9000")),
        ("missing", ("k", "4")),
        ("orphaned", ("g", "4"), ("k", "4")),
        ("orphaned", ("g", "5"), ("k", "5")),
        ("stale", ("k", "3")),
    }
    assert all(node.execute(example["confirm"]).one() for example in finding["examples"])
    run_confirm_statements(node, finding)
    hidden = run_drift_audit(node, keyspace, "--hide-keys").get_finding(VIEW)
    assert [example["key"] for example in hidden["examples"]] == [None] * 5


def test_expected_differences_are_not_drift_and_hide_none(node, keyspace):
    table = f"{keyspace}.t"
    node.execute(
        f"CREATE TABLE {table} (k int, c int, d decimal, g text, v int, tags set<text>, m map<int, text>, "
        "l list<int>, PRIMARY KEY (k, c, d)) WITH CLUSTERING ORDER BY (c DESC, d ASC)"
    )
    views = {
        "by_g": ("g, k, c, d", "", "*"),
        "narrow": ("c, k, d", "", "k, c, d"),
        "composite": ("(g, c), k, d", "", "k, c, d, g, tags"),
        "sliced": ("c, k, d", "c > 1 AND c <= 3", "*"),
        "listed": ("g, k, c, d", "k IN (1, 2, 900) AND c = 2 AND d = 1.00", "*"),
    }
    for name, (key, where, columns) in views.items():
        present = [column for column in ("g", "k", "c", "d") if column in key and f"{column} " not in where]
        clauses = " AND ".join([*(f"{column} IS NOT NULL" for column in present), *filter(None, [where])])
        node.execute(
            f"CREATE MATERIALIZED VIEW {keyspace}.{name} AS SELECT {columns} FROM {table} "
            f"WHERE {clauses} PRIMARY KEY ({key})"
        )
    for name in views:
        node.wait_for_view(keyspace, name)
    one, groups = Decimal("1.0"), ["a", None, "", "o'b"]
    rows = [(k, c, one, groups[(k + c) % 4], k, {"x"}, {1: "y"}, [c, c]) for k in range(60) for c in range(5)]
    node.load(table, "k, c, d, g, v, tags, m, l", rows)
    # These live only by a column that some views leave out.
    node.run_many(
        f"UPDATE {table} SET v = 1 WHERE k = ? AND c = 2 AND d = 1.0", ((k,) for k in range(100, 120))
    )
    node.run_many(f"DELETE v FROM {table} WHERE k = ? AND c = 2 AND d = 1.0", ((k,) for k in range(110, 120)))
    node.run_many(f"DELETE g FROM {table} WHERE k = ? AND c = 0 AND d = 1.0", ((k,) for k in range(20)))
    report = run_drift_audit(node, keyspace, "--full")
    results = {
        result["table"]: (result["outcome"], result["reason_code"]) for result in report.json["results"]
    }
    with_empty_key = {"by_g": ("partial", "empty_view_key")}  # the filter of `listed` excludes those rows
    assert results == dict.fromkeys(views, ("passed", None)) | with_empty_key

    node.import_rows(table, "k, c, d, g, tags", [(900, 2, one, "a", {"x"}), (0, 4, one, "a", {"z"})])
    report = run_drift_audit(node, keyspace, "--full")
    stale = {"by_g", "composite"}
    assert {name: get_drift_counts(report.get_finding(VIEW, name)) for name in views} == {
        name: (1, 0, int(name in stale), 0) for name in views
    }
    for finding in report.get_findings():
        run_confirm_statements(node, finding)


def test_rows_with_an_empty_view_key_are_counted_and_do_not_pass(node, keyspace, tmp_path):
    table, settings = f"{keyspace}.t", FAST_CONFIRM_SETTINGS | {"state_dir": tmp_path}
    node.execute_ddl(
        f"CREATE TABLE {table} (k int PRIMARY KEY, g text)",
        f"CREATE MATERIALIZED VIEW {keyspace}.mv AS SELECT * FROM {table} "
        "WHERE g IS NOT NULL AND k IS NOT NULL PRIMARY KEY (g, k)",
    )
    node.wait_for_view(keyspace, "mv")
    node.load(table, "k, g", ((k, "a" if k < 500 else None) for k in range(900)))
    assert run_drift_audit(node, keyspace).get_outcome(VIEW) == "passed"
    node.import_rows(table, "k, g", ((k, "") for k in range(500, 900)))
    result = run_drift_audit(node, keyspace).get_result(VIEW)
    assert (result["outcome"], result["reason_code"]) == ("partial", "empty_view_key")
    assert "400 base rows" in result["reason"]
    assert (
        run_drift_audit(node, keyspace, settings=SAMPLED).get_result(VIEW)["reason_code"] == "empty_view_key"
    )

    node.import_rows(table, "k, g", [(9000, "a")])
    assert get_drift_counts(run_drift_audit(node, keyspace, settings=settings).get_finding(VIEW)) == (
        1,
        0,
        0,
        0,
    )
    node.execute(f"DELETE FROM {table} WHERE k = 9000")
    assert not run_drift_audit(node, keyspace, settings=settings).get_findings()


def test_a_missing_row_does_not_pass_while_its_value_or_its_key_in_the_copy_keeps_changing(node, keyspace):
    node.execute_ddl(
        f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, g int, v int)",
        f"CREATE TABLE {keyspace}.copy (k int, g int, v int, PRIMARY KEY (g, k))",
    )
    for name in ("t", "copy"):
        node.load(f"{keyspace}.{name}", "k, g, v", ((k, k % 5, 0) for k in range(1, 100)))
    node.load(f"{keyspace}.t", "k, g, v", [(0, 0, 0)])

    def compare_while_updating(column):
        with run_traffic(
            node, f"UPDATE {keyspace}.t SET {column} = ? WHERE k = 0", params=generate_numbers, rate=50
        ):
            return run_drift_audit(node, keyspace, "--full", settings=build_twin_settings(keyspace, "copy"))

    assert get_drift_counts(compare_while_updating("v").get_finding(TWIN)) == (1, 0, 0, 0)
    result = compare_while_updating("g").get_result(TWIN)
    assert (result["outcome"], result["reason_code"]) == ("partial", "drift_candidates_unconfirmed")


@pytest.mark.slow
def test_constant_updates_and_expiry_are_not_drift_and_hide_none(node, keyspace):
    table = create_orders_table(node, keyspace, 2000)
    expiring = ((k, k % 50, "brief", 1 + k % 10) for k in range(5000, 6000))
    node.load(table, "k, g, v", expiring, using="TTL ?")
    with run_traffic(
        node, f"UPDATE {table} SET g = ? WHERE k = ?", params=partial(generate_updates, 1000), rate=500
    ) as traffic_stats:
        assert run_drift_audit(node, keyspace, "--full", settings={}).get_outcome(VIEW) == "passed"
        node.import_rows(table, "k, g, v", [(9000, 1, "new")])
        assert get_drift_counts(run_drift_audit(node, keyspace, "--full", settings={}).get_finding(VIEW)) == (
            1,
            0,
            0,
            0,
        )
    assert traffic_stats.succeeded


@pytest.mark.slow
def test_a_sample_finds_drift_deep_in_wide_partitions_and_gives_its_rate(node, keyspace):
    table = create_orders_table(node, keyspace, 4000, groups=2)
    node.import_rows(table, delete=[(k,) for k in range(1000, 1400)])
    finding = run_drift_audit(node, keyspace, settings=SAMPLED).get_finding(VIEW)
    missing, orphaned, stale, _ = get_drift_counts(finding)
    assert (missing, stale) == (0, 0) and 0 < orphaned <= 400
    assert finding["evidence"]["orphaned"]["basis"] == "at-least"
    low, high = finding["evidence"]["share"]["interval"]
    assert 0 < low < get_evidence_values(finding)["share"] < high < 0.3
    run_confirm_statements(node, finding)


@pytest.mark.parametrize("order", ["day ASC, c ASC", "day DESC, c DESC", "day DESC, c ASC"])
@pytest.mark.slow
def test_a_sample_finds_an_outage_in_the_middle_of_wide_partitions(node, keyspace, order):
    """No row of the copy leads into the gap, and no partition starts or ends in it."""
    columns = "k int, day int, c int"
    node.execute_ddl(
        f"CREATE TABLE {keyspace}.t ({columns}, PRIMARY KEY (k, day, c)) WITH CLUSTERING ORDER BY ({order})",
        f"CREATE TABLE {keyspace}.copy ({columns}, PRIMARY KEY ((c, k), day))",
    )
    rows = [(k, 1, c) for k in range(5) for c in range(3000)]
    node.load(f"{keyspace}.t", "k, day, c", rows)
    node.load(f"{keyspace}.copy", "k, day, c", (row for row in rows if not 1000 <= row[2] < 1900))
    finding = run_drift_audit(
        node, keyspace, settings=build_twin_settings(keyspace, "copy") | SAMPLED
    ).get_finding(TWIN)
    missing, *others = get_drift_counts(finding)
    assert missing > 100 and not any(others)
    assert 0.15 < get_evidence_values(finding)["share"] < 0.45
    low, high = finding["evidence"]["share"]["interval"]
    assert high - low > 0.1  # 3,000 independent rows would give 0.04


@pytest.mark.slow
def test_a_sample_is_partial_when_rows_exceed_the_sampling_depth(node, keyspace):
    for table in ("t", "copy"):
        node.execute(f"CREATE TABLE {keyspace}.{table} (k int, c int, PRIMARY KEY (k, c))")
        node.load(f"{keyspace}.{table}", "k, c", ((k, 0) for k in range(1, 40_000)))
    node.load(f"{keyspace}.t", "k, c", ((0, c) for c in range(400_000)))
    node.load(f"{keyspace}.copy", "k, c", ((0, c) for c in range(390_000)))
    node.flush(keyspace)
    settings = build_twin_settings(keyspace, "copy") | SAMPLED
    for check_arguments in ((), ("--check", TWIN)):
        result = run_audit_command(
            node, "--keyspace", keyspace, *check_arguments, settings=settings
        ).get_result(TWIN)
        assert (result["outcome"], result["reason_code"]) == ("partial", "drift_sample_depth_exceeded")


def test_a_full_comparison_respects_the_spill_limit(node, keyspace):
    create_orders_table(node, keyspace, 300)
    result = run_drift_audit(node, keyspace, "--full", settings=SAMPLED).get_result(VIEW)
    assert result["outcome"] == "unknown" and "budget.spill_limit" in result["reason"]


@pytest.mark.slow
def test_samples_are_pooled_until_they_pass(node, keyspace):
    create_orders_table(node, keyspace, 1600)
    with run_daemon(node, SAMPLED | {"include": [keyspace]}) as daemon:
        assert daemon.wait_for_cycles().get_outcome(VIEW) == "partial"
        wait_until(lambda: daemon.wait_for_cycles().get_outcome(VIEW) == "passed", 240)


def test_the_daemon_shows_no_keys_and_closes_drift_that_is_fixed(node, keyspace):
    node.execute_ddl(
        *(f"CREATE TABLE {keyspace}.{name} (k int PRIMARY KEY, v int)" for name in ("t", "copy"))
    )
    node.load(f"{keyspace}.t", "k, v", ((k, k) for k in range(5001)))
    node.load(f"{keyspace}.copy", "k, v", ((k, k) for k in range(5000)))
    settings = build_twin_settings(keyspace, "copy") | {"include": [f"{keyspace}.copy"]}
    with run_daemon(node, settings) as daemon:
        finding = daemon.wait_for_cycles().get_finding(TWIN)
        assert finding["severity"] == "warning" and finding["examples"][0]["key"] is None
        assert daemon.get_metric("drift_rows", kind="missing") == 1
        node.load(f"{keyspace}.copy", "k, v", [(5000, 5000)])
        wait_until(lambda: daemon.wait_for_cycles().get_outcome(TWIN) == "passed")


@pytest.mark.slow
def test_rising_or_widespread_drift_is_critical(node, keyspace, tmp_path):
    table, settings = (
        create_orders_table(node, keyspace, 3000),
        FAST_CONFIRM_SETTINGS | {"state_dir": tmp_path},
    )

    def get_severity(missing):
        node.import_rows(table, "k, g, v", ((-k, 1, "new") for k in range(1, missing + 1)))
        return run_drift_audit(node, keyspace, settings=settings).get_finding(VIEW)["severity"]

    assert [get_severity(rows) for rows in (2, 20, 21)] == ["warning", "critical", "warning"]
    settings = FAST_CONFIRM_SETTINGS
    assert get_severity(40) == "critical"


def test_denormalized_tables_with_renamed_columns_and_other_keys(node, keyspace):
    node.execute_ddl(
        f'CREATE TABLE {keyspace}.t (id int PRIMARY KEY, "Who" text, total int, note text)',
        f'CREATE TABLE {keyspace}."Copy" ("select" text, id int, total int, own int, PRIMARY KEY ("select", id))',
    )
    rows = [(n, f"c{n % 20}", n) for n in range(1000)]
    node.load(f"{keyspace}.t", 'id, "Who", total', [*rows, (2000, None, 1), (2001, "", 1)])
    node.load(f'{keyspace}."Copy"', 'id, "select", total', rows)
    settings = build_twin_settings(keyspace, "Copy", rename={"Who": "select"})
    assert run_drift_audit(node, keyspace, settings=settings).get_outcome(TWIN, "Copy") == "passed"
    node.load(f"{keyspace}.t", 'id, "Who", total', [(3000, "c1", 1), (1, "c1", -1), (2, "c2", -1)])
    node.run_many(f"DELETE FROM {keyspace}.t WHERE id = ?", [(10,), (11,), (12,)])
    finding = run_drift_audit(node, keyspace, settings=settings).get_finding(TWIN, "Copy")
    assert get_drift_counts(finding) == (1, 3, 2, 0)
    assert (
        "Copy lacks rows that t has" in finding["remedy"]
        and "t lacks rows that Copy has" in finding["remedy"]
    )
    run_confirm_statements(node, finding)


def test_a_static_cell_is_compared_but_not_sent_with_every_row(node, keyspace):
    layouts = {
        "t": "s blob STATIC, u int, PRIMARY KEY (k, c)",
        "same": "s blob STATIC, u int, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (c DESC",
        "swapped": "s blob, u int STATIC, PRIMARY KEY (k, c)",
        "split": "s blob STATIC, u int STATIC, PRIMARY KEY ((v, k), c)",
    }
    node.execute_ddl(
        *(f"CREATE TABLE {keyspace}.{name} (k int, c int, v int, {rest})" for name, rest in layouts.items())
    )
    rows = [(k, c, c % 2, k, bytes([k])) for k in range(20) for c in range(100)]
    for name in layouts:
        node.load(f"{keyspace}.{name}", "k, c, v, u, s", rows)
    copies = list(layouts)[1:]
    agreed = run_drift_audit(node, keyspace, settings=build_twin_settings(keyspace, *copies))
    assert [agreed.get_outcome(TWIN, name) for name in copies] == ["passed"] * 3

    for name in ("t", "same"):
        node.load(f"{keyspace}.{name}", "k, s", [(3, bytes(500_000))])
    large = run_drift_audit(node, keyspace, settings=build_twin_settings(keyspace, "same"))
    assert large.get_outcome(TWIN, "same") == "passed" and large.json["cost"]["bytes_read"] < 5_000_000

    node.load(f"{keyspace}.t", "k, s", [(3, bytes([3])), (4, b"")])
    node.load(f"{keyspace}.same", "k, s", [(3, bytes([3]))])
    drifted = run_drift_audit(node, keyspace, settings=build_twin_settings(keyspace, *copies))
    assert [get_drift_counts(drifted.get_finding(TWIN, name)) for name in copies] == [(0, 0, 100, 0)] * 3


def test_denormalized_tables_that_cannot_be_matched_are_unknown_with_a_reason(node, keyspace):
    node.execute_ddl(
        f"CREATE TABLE {keyspace}.t (id int PRIMARY KEY, who text, total int)",
        f"CREATE TABLE {keyspace}.summed (who text PRIMARY KEY, total int)",
        f"CREATE TABLE {keyspace}.bucketed (day int, id int, PRIMARY KEY (day, id))",
        f"CREATE TABLE {keyspace}.retyped (id int PRIMARY KEY, total bigint)",
    )
    reasons = {"summed": "key column id", "bucketed": "key column day", "retyped": "total is bigint"}
    report = run_drift_audit(node, keyspace, settings=build_twin_settings(keyspace, *reasons))
    for copy, reason in reasons.items():
        assert (
            report.get_outcome(TWIN, copy) == "unknown" and reason in report.get_result(TWIN, copy)["reason"]
        )


@pytest.fixture(scope="module")
def pair():
    """Without the dynamic snitch, which on a busy machine routes a node's reads to its peer."""
    settings = {"dynamic_snitch": False, "hinted_handoff_enabled": False}
    with Cluster(nodes=2, settings=settings) as cluster:
        yield cluster


def read_metric_counts(cluster, name):
    return [node.read(f"org.apache.cassandra.metrics:{name}", "Count") for node in cluster.nodes]


@pytest.mark.slow
def test_a_lagging_replica_is_distinguished_from_persistent_drift_and_neither_is_repaired(pair):
    keyspace = pair.create_keyspace("lag", rf=2)
    table = create_orders_table(pair, keyspace, 600)
    wait_until(lambda: run_drift_audit(pair, keyspace).get_outcome(VIEW) == "passed")
    pair.import_rows("lag.mv", delete=[(k, k) for k in range(4)], node=pair.nodes[1])
    pair.import_rows(table, "k, g, v", [(20, 20, "new")], node=pair.nodes[0])

    def read_side_effect_counts():
        writes = [f"type=Table,keyspace=lag,scope={name},name=WriteLatency" for name in ("t", "mv")]
        repairs = [f"type=ReadRepair,name={name}" for name in ("Attempted", "RepairedBlocking")]
        return [read_metric_counts(pair, name) for name in writes + repairs]

    before = read_side_effect_counts()
    finding = run_audit_command(
        pair, "--keyspace", keyspace, "--full", settings=FAST_CONFIRM_SETTINGS
    ).get_finding(VIEW)
    assert get_drift_counts(finding) == (0, 0, 0, 5)
    assert "nodetool repair" in finding["remedy"] and "Rebuild" not in finding["remedy"]
    assert get_drift_counts(run_drift_audit(pair, keyspace, settings=SAMPLED).get_finding(VIEW))[:3] == (
        0,
        0,
        0,
    )
    assert read_side_effect_counts() == before

    pair.import_rows(table, "k, g, v", [(9000, 1, "new")])
    finding = run_drift_audit(pair, keyspace).get_finding(VIEW)
    assert get_drift_counts(finding) == (1, 0, 0, 5)
    assert "nodetool repair" in finding["remedy"] and "Rebuild" in finding["remedy"]
    run_confirm_statements(pair, finding)


@pytest.mark.slow
def test_the_mitigation_repairs_replicas_that_disagree(pair):
    keyspace = pair.create_keyspace("Aided", rf=2)
    create_orders_table(pair, '"Aided"', 100)
    wait_until(lambda: run_drift_audit(pair, keyspace).get_outcome(VIEW) == "passed")
    pair.import_rows('"Aided".t', "k, g, v", [(20, 20, "new")], node=pair.nodes[0])
    for command in run_drift_audit(pair, keyspace).get_finding(VIEW)["first_aid_commands"]:
        for node in pair.nodes:
            node.run_nodetool(*shlex.split(command)[1:])
    assert run_drift_audit(pair, keyspace).get_outcome(VIEW) == "passed"


@pytest.mark.slow
def test_a_view_that_is_still_being_built_has_not_drifted(pair):
    """A real build finishes too quickly, so the test deletes its row in system.built_views."""
    keyspace = pair.create_keyspace("building", rf=2)
    table = create_orders_table(pair, keyspace, 100)
    pair.import_rows(table, "k, g, v", [(9000, 1, "new")])
    pair.execute("DELETE FROM system.built_views WHERE keyspace_name = 'building'")
    report = run_drift_audit(pair, keyspace)
    assert report.get_outcome(VIEW) == "unknown" and "being built" in report.get_result(VIEW)["reason"]
    assert not report.get_findings()


@pytest.mark.slow
def test_looks_rows_up_although_a_guardrail_forbids_filtering():
    with Cluster(auth=True, settings={"allow_filtering_enabled": False}) as cluster:
        keyspace = cluster.create_keyspace("guarded")
        cluster.execute("CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'reader'")
        cluster.execute("GRANT SELECT ON KEYSPACE guarded TO reader")
        table = create_orders_table(cluster, keyspace, 100)
        cluster.import_rows(table, delete=[(1,)])
        settings = FAST_CONFIRM_SETTINGS | {"cassandra": {"username": "reader", "password": "reader"}}
        assert get_drift_counts(run_drift_audit(cluster, keyspace, settings=settings).get_finding(VIEW)) == (
            0,
            1,
            0,
            0,
        )
        # Without a grant to see the build, missing rows prove nothing.
        cluster.import_rows(table, "k, g, v", [(9000, 1, "new")])
        result = run_drift_audit(cluster, keyspace, settings=settings).get_result(VIEW)
        assert (
            result["outcome"] == "unknown" and "GRANT SELECT ON TABLE system.built_views" in result["reason"]
        )


@pytest.mark.slow
def test_no_view_of_a_mostly_empty_schema_is_left_without_a_result(node, keyspace):
    """Throttled, and with every check on, so that the views compete with the other checks for the time."""
    for n in range(30):
        node.execute_ddl(
            f"CREATE TABLE {keyspace}.t{n} (k int PRIMARY KEY, g int, h int, i int)",
            *(
                f"CREATE MATERIALIZED VIEW {keyspace}.{column}{n} AS SELECT * FROM {keyspace}.t{n} "
                f"WHERE {column} IS NOT NULL AND k IS NOT NULL PRIMARY KEY ({column}, k)"
                for column in "ghi"
            ),
        )
    for n in range(0, 30, 6):
        node.load(f"{keyspace}.t{n}", "k, g, h, i", ((k, k % 7, k, k % 100) for k in range(1000)))
        for column in "ghi":
            node.wait_for_view(keyspace, f"{column}{n}")
    report = run_audit_command(
        node, "--keyspace", keyspace, settings={"budget": {"intensity": 0.1, "time_limit": "60s"}}
    )
    assert [result["outcome"] for result in report.json["results"] if result["check"] == VIEW] == [
        "passed"
    ] * 90
