"""`schema-design` on empty tables, as a review in CI runs it, with every remedy run on the server."""

import pytest

from tests.lab.product import run_audit_command

CHECK = "schema-design"
MINUTES = (
    "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'MINUTES', "
    "'compaction_window_size': 1}"
)
PLAIN = "(k int PRIMARY KEY, v int)"
FAULTY_TABLES = {
    "Tickets": (
        '("isOpen" boolean, day timestamp, PRIMARY KEY ("isOpen", day))',
        {"few-partitions": "warning"},
    ),
    "flags": (
        "(a boolean, b frozen<tuple<boolean>>, c text, PRIMARY KEY ((a, b), c))",
        {"few-partitions": "warning"},
    ),
    "versions": ("(ok boolean, version int, PRIMARY KEY (ok, version))", {"few-partitions": "info"}),
    "series": ("(k text, at timeuuid, PRIMARY KEY (k, at))", {"unbounded-series": "info"}),
    "grace": (f"{PLAIN} WITH gc_grace_seconds = 10799", {"short-grace": "warning"}),
    "both": (
        f"{PLAIN} WITH gc_grace_seconds = 0 AND {MINUTES}",
        {"short-grace": "warning", "endless-windows": "warning"},
    ),
}
VALID_TABLES = {
    "switches": "(k boolean PRIMARY KEY, v text)",
    "short_list": "(k boolean, c smallint, PRIMARY KEY (k, c))",
    "composite": "(a boolean, b uuid, c text, PRIMARY KEY ((a, b), c))",
    "bucketed": "(k text, time_bucket int, at timestamp, PRIMARY KEY ((k, time_bucket), at))",
    "expiring": f"(k text, at timestamp, PRIMARY KEY (k, at)) WITH default_time_to_live = 1800 AND gc_grace_seconds = 0 AND {MINUTES}",
    "long_enough": f"{PLAIN} WITH gc_grace_seconds = 10800",
}


@pytest.fixture
def replicated_keyspace(node):
    yield node.create_keyspace("review", 2)
    node.execute("DROP KEYSPACE review")


def test_faults_fail_the_review_and_their_remedies_pass_it(node, replicated_keyspace, keyspace):
    tables = {name: body for name, (body, _) in FAULTY_TABLES.items()} | VALID_TABLES
    node.execute_ddl(
        *(f'CREATE TABLE {replicated_keyspace}."{name}" {body}' for name, body in tables.items()),
        f"CREATE TABLE {keyspace}.one_copy {PLAIN} WITH gc_grace_seconds = 0",
    )
    arguments = "--keyspace", replicated_keyspace, "--keyspace", keyspace
    report = run_audit_command(node, *arguments, "--check", CHECK)
    assert {(f["table"], f["kind"]): f["severity"] for f in report.get_findings()} == {
        (name, kind): severity
        for name, (_, kinds) in FAULTY_TABLES.items()
        for kind, severity in kinds.items()
    }
    assert report.status == 1

    statements = [(f["table"], statement) for f in report.get_findings() for statement in f["statements"]]
    replaced = (
        f'DROP TABLE {replicated_keyspace}."{name}"'
        for name, statement in statements
        if statement.startswith("CREATE")
    )
    node.execute_ddl(*(statement for _, statement in statements), *replaced)
    report_after_fix = run_audit_command(node, *arguments)
    assert (report_after_fix.status, report_after_fix.get_findings()) == (0, [])


def test_data_checks_report_that_a_table_is_empty(node, keyspace):
    for name in ("empty", "one_row"):
        node.execute_ddl(
            f"CREATE TABLE {keyspace}.{name} (k int, c int, v text, s set<int>, PRIMARY KEY (k, c))",
            f"CREATE INDEX ON {keyspace}.{name} (v)",
        )
    node.execute(f"INSERT INTO {keyspace}.one_row (k, c, v) VALUES (1, 1, 'a')")
    report = run_audit_command(node, "--keyspace", keyspace)
    data_checks = {
        r["check"] for r in report.json["results"] if r["table"] == "one_row" and r["coverage"] == 1
    }
    assert data_checks >= {
        "large-partition",
        "tombstone-buildup",
        "growing-partition",
        "index-high-cardinality",
    }
    for check in data_checks:
        result = report.get_result(check, "empty")
        assert (result["outcome"], result["coverage"]) == ("passed", None), check
        assert result["reason_code"] == "table_empty"
    assert run_audit_command(node, "--table", f"{keyspace}.empty").status == 0
