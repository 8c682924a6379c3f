"""Any legal schema is counted correctly, and its partition keys are printed as valid CQL literals."""

import time

import pytest
from cassandra.metadata import escape_name

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command, run_cli
from tests.schema_generator import (
    REGULAR_VALUES,
    SchemaGenerator,
    bind_raw,
    format_column_names,
    format_equality_conditions,
    generate_distinct_keys,
)

pytestmark = pytest.mark.unthrottled

LOW_THRESHOLDS = {"checks": {"large-partition": {"max_rows": 20}}}


def format_where_clause(key):
    return " AND ".join(f"{escape_name(name)} = {literal}" for name, literal in key.items())


def count_partition_rows(cluster, table, key):
    return cluster.execute(f"SELECT count(*) FROM {table} WHERE {format_where_clause(key)}").one()[0]


def assert_all_checks_evaluated(cluster, report):
    """Excludes checks that need traffic, write times, or virtual tables that 3.11 and 4.0 lack."""
    excluded_checks = ["hot-partition", "growing-partition"]
    excluded_checks += ["costly-query", "compaction-debt"] * (cluster.version in ("3.11", "4.0"))
    results = [result for result in report.json["results"] if result["check"] not in excluded_checks]
    assert not {(r["check"], r["reason"]) for r in results if r["outcome"] not in ("found", "passed")}


def assert_finding_identifies_partition(cluster, table, finding, rows):
    assert count_partition_rows(cluster, table, finding["key"]) == rows
    assert cluster.execute(finding["confirm"].replace("SELECT", "SELECT JSON", 1)).one()


def fill_table(cluster, generator, name, key_types):
    """Returns the rows written under each token. The first partition is the only one of over 20 rows."""
    random, table = generator.random, f'{generator.keyspace}."{name}"'
    names = iter(generator.names(15))
    key = {next(names): generated_type for generated_type in key_types}
    clustering = {next(names): generator.generate_type() for _ in range(random.randrange(3))}
    counter = next(names)
    order = [*clustering, counter]
    values = {next(names): generator.generate_type() for _ in range(2)}
    static = next(names)
    values[static] = generator.generate_type()
    values[next(names)] = generator.generate_multi_cell_type()
    columns = key | clustering | {counter: generator.generate_native_type("int")} | values
    lines = [f"{escape_name(n)} {t.cql}{' STATIC' * (n == static)}" for n, t in columns.items()]
    directions = ", ".join(f"{escape_name(n)} {random.choice(['ASC', 'DESC'])}" for n in order)
    cluster.execute_ddl(
        *generator.definitions,
        f"CREATE TABLE {table} ({', '.join(lines)}, took duration, "
        f"PRIMARY KEY (({format_column_names(key)}), {format_column_names(order)})) WITH CLUSTERING ORDER BY ({directions})",
    )
    generator.definitions.clear()
    prepare = cluster.session.prepare
    placeholders = ", ".join("?" * len(columns))
    insert = prepare(
        f"INSERT INTO {table} ({format_column_names(columns)}, took) VALUES ({placeholders}, 1mo2d3ns)"
    )
    token = prepare(
        f"SELECT token({format_column_names(key)}) FROM {table} WHERE {format_equality_conditions(key)} LIMIT 1"
    )
    row_counts = {}
    for cells in generate_distinct_keys(key, 26):
        rows = random.randint(1, 3) if row_counts else 30
        for row in range(rows):
            generated_cells = (
                [generated_type.draw() for generated_type in clustering.values()],
                [generated_type.draw() for generated_type in values.values()],
            )
            cluster.execute(
                bind_raw(insert, [*cells, *generated_cells[0], row.to_bytes(4), *generated_cells[1]])
            )
        row_counts[str(cluster.execute(bind_raw(token, cells)).one()[0])] = rows
    return row_counts


def check_generated_schemas(cluster, keyspace, seed):
    generator = SchemaGenerator(keyspace, seed, vectors=cluster.version == "5.0")
    key_type_lists = [
        [generator.generate_native_type() for _ in range(6)] for _ in range(len(REGULAR_VALUES) // 6)
    ]
    key_type_lists += [[generator.generate_compound_type() for _ in range(3)] for _ in range(2)] + [
        [generator.generate_type()]
    ]
    tables = {
        f"T{n}": fill_table(cluster, generator, f"T{n}", key_types)
        for n, key_types in enumerate(key_type_lists)
    }
    if seed % 2:
        cluster.flush(keyspace)
        cluster.refresh_estimates()
    # Without its histograms, a table with collections is not read.
    sources = {"cassandra": {"jolokia": {}}} if cluster.version == "3.11" else {}
    report = run_audit_command(cluster, "--keyspace", keyspace, "--full", settings=LOW_THRESHOLDS | sources)
    assert_all_checks_evaluated(cluster, report)
    for name, row_counts in tables.items():
        table = f'{keyspace}."{name}"'
        census = run_cli(
            cluster, "census", table, "--top", 100, *["--bytes"] * (seed % 2), settings=sources
        ).json
        assert (census["partitions"], census["rows"]) == (len(row_counts), sum(row_counts.values()))
        assert {entry["token"]: entry["rows"] for entry in census["top"]} == row_counts
        for entry in census["top"]:
            cql = f"SELECT token({format_column_names(entry['key'])}) FROM {table} WHERE {format_where_clause(entry['key'])}"
            assert [str(row[0]) for row in cluster.execute(cql)] == [entry["token"]] * entry["rows"], cql
        finding = report.get_finding("large-partition", name)
        assert finding["token"] == next(iter(row_counts))
        assert count_partition_rows(cluster, table, finding["key"]) == 30
        for statement in finding["statements"]:
            cluster.execute(statement)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_generated_schemas(node, keyspace, seed):
    check_generated_schemas(node, keyspace, seed)


def test_names_that_differ_only_in_case_are_distinguished(node):
    tables = {'"Bazaar"."Cart"': 30, "bazaar.cart": 25}
    try:
        for table, rows in tables.items():
            node.create_keyspace(table.split(".")[0].strip('"'))
            node.execute(
                f'CREATE TABLE {table} ("select" text, "a""b" int, "a b" int, PRIMARY KEY (("select", "a""b"), "a b"))'
            )
            node.load(table, '"select", "a""b", "a b"', [("it's", 1, n) for n in range(rows)])
        report = run_audit_command(node, "--full", settings=LOW_THRESHOLDS | {"include": list(tables)})
        for table, rows in tables.items():
            finding = report.get_finding("large-partition", table.split(".")[1].strip('"'))
            assert finding["key"] == {"select": "'it''s'", 'a"b': "1"}
            assert_finding_identifies_partition(node, table, finding, rows)
            node.execute(finding["statements"][0])
        settings = LOW_THRESHOLDS | {"include": ["?azaar.?art"], "exclude": ["Bazaar"]}
        assert [
            f["keyspace"] for f in run_audit_command(node, "--full", settings=settings).get_findings()
        ] == ["bazaar"]
    finally:
        node.execute_ddl('DROP KEYSPACE IF EXISTS "Bazaar"', "DROP KEYSPACE IF EXISTS bazaar")


def test_unusual_tables_are_audited_before_any_flush(node, keyspace):
    k = keyspace
    node.execute_ddl(
        f'CREATE TYPE {k}.place ("class" text, "2nd" int)',
        f"CREATE TABLE {k}.counters (k int, c int, n counter, s counter STATIC, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.keys_only (k int, c int, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.collections (k int, c int, tags set<int>, p place, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.by_place (k frozen<place>, c int, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.vectors (k vector<float, 2>, c int, v vector<float, 300>, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.statics (k int, c int, s text STATIC, PRIMARY KEY (k, c))",
        f"CREATE TABLE {k}.lone (k int PRIMARY KEY)",
        f"CREATE TABLE {k}.vacant (k int PRIMARY KEY, v text)",
    )
    rows = [(n,) for n in range(30)]
    for cql in (
        f"UPDATE {k}.counters SET n = n + 1, s = s + 1 WHERE k = 1 AND c = ?",
        f"INSERT INTO {k}.keys_only (k, c) VALUES (1, ?)",
        f"""UPDATE {k}.collections SET tags = tags + {{1, 2}}, p."2nd" = 2 WHERE k = 1 AND c = ?""",
        f"""INSERT INTO {k}.by_place (k, c) VALUES ({{"class": 'a', "2nd": 2}}, ?)""",
        f"INSERT INTO {k}.vectors (k, c, v) VALUES ([0.1, -2], ?, {[0.5] * 300})",
        f"INSERT INTO {k}.statics (k, s) VALUES (?, 'no rows')",
        f"INSERT INTO {k}.lone (k) VALUES (?)",
    ):
        node.run_many(cql, rows)
    report = run_audit_command(node, "--keyspace", k, "--full", settings=LOW_THRESHOLDS)
    assert_all_checks_evaluated(node, report)
    findings = {finding["table"]: finding for finding in report.get_findings()}
    assert findings.keys() == {"counters", "keys_only", "collections", "by_place", "vectors"}
    assert findings["by_place"]["key"] == {"k": """{class: 'a', "2nd": 2}"""}
    assert findings["vectors"]["key"] == {"k": "[0.1, -2.0]"}
    sizes = get_evidence_values(findings["vectors"])
    assert 1200 <= sizes["bytes"] / sizes["rows"] <= 1300
    for table, finding in findings.items():
        assert_finding_identifies_partition(node, f"{k}.{table}", finding, 30)
        node.execute(finding["statements"][0])
    assert run_cli(node, "census", f"{k}.statics", "--bytes").json["partitions"] == 30


def test_no_growth_is_inferred_from_implausible_write_times(node, keyspace):
    """Each partition is near the limit, and in microseconds its write times show it about to cross."""
    now = time.time()
    scales = {"micros": 10**6, "seconds": 1, "millis": 10**3, "nanos": 10**9}
    columns = "(k timestamp, c timestamp, v int, PRIMARY KEY (k, c))"
    node.execute_ddl(*(f"CREATE TABLE {keyspace}.{name} {columns}" for name in [*scales, "ends"]))
    timestamps = [now - 600 * age for age in range(900)]
    for name, scale in scales.items():
        rows = [(2**62, int(timestamp * 10**6), 1, int(timestamp * scale)) for timestamp in timestamps]
        node.load(f"{keyspace}.{name}", "k, c, v", rows, using="TIMESTAMP ?")
    extreme_rows = [(2**63 - 1, c, 1, c) for n in range(1, 600) for c in (n - 2**63, 2**63 - n)]
    node.load(f"{keyspace}.ends", "k, c, v", extreme_rows, using="TIMESTAMP ?")
    report = run_audit_command(
        node, "--keyspace", keyspace, "--full", settings={"checks": {"large-partition": {"max_rows": 1000}}}
    )
    outcomes = [report.get_outcome("growing-partition", name) for name in scales]
    assert outcomes == ["found", "partial", "partial", "partial"]
    findings = {(finding["check"], finding["table"]) for finding in report.get_findings()}
    assert findings == {("growing-partition", "micros"), ("large-partition", "ends")}
    large = report.get_finding("large-partition")
    assert count_partition_rows(node, f"{keyspace}.ends", large["key"]) == len(extreme_rows)
    inspected = run_cli(node, "inspect", f"{keyspace}.ends", "--token", large["token"]).json
    assert (inspected["growing"], inspected["last_write"]) == (False, None)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "4.1"])
def test_compact_storage(version):
    definitions = {
        "dense": "k text, c int, v text, PRIMARY KEY (k, c)",
        "composite": "k text, c int, d int, v text, PRIMARY KEY (k, c, d)",
        "valueless": "k text, c int, PRIMARY KEY (k, c)",
        "tallies": "k text, c int, n counter, PRIMARY KEY (k, c)",
        "plain": "k int PRIMARY KEY, a text, b int",
    }
    with Cluster(version, jolokia=True) as cluster:
        cluster.create_keyspace("old")
        cluster.execute_ddl(
            *(f"CREATE TABLE old.{n} ({s}) WITH COMPACT STORAGE" for n, s in definitions.items())
        )
        cluster.execute("CREATE INDEX ON old.plain (b)")
        for cql in (
            "INSERT INTO old.dense (k, c, v) VALUES ('a', ?, 'x')",
            "INSERT INTO old.composite (k, c, v) VALUES ('a', ?, 'half a clustering key')",
            "INSERT INTO old.valueless (k, c) VALUES ('a', ?)",
            "UPDATE old.tallies SET n = n + 1 WHERE k = 'a' AND c = ?",
            "INSERT INTO old.plain (k, a, b) VALUES (?, 'x', 1)",
        ):
            cluster.run_many(cql, [(n,) for n in range(30)])
        report = run_audit_command(cluster, "--keyspace", "old", "--full", settings=LOW_THRESHOLDS)
        assert_all_checks_evaluated(cluster, report)
        findings = {finding["table"]: finding for finding in report.get_findings()}
        assert findings.keys() == {"dense", "composite", "valueless", "tallies"}
        for table, finding in findings.items():
            assert_finding_identifies_partition(cluster, f"old.{table}", finding, 30)
            cluster.execute(finding["statements"][0])
        for table in ("composite", "valueless", "plain"):
            assert run_cli(cluster, "census", f"old.{table}", "--bytes").json["rows"] == 30
        check_generated_schemas(cluster, cluster.create_keyspace("generated"), seed=5)
