"""A normalized statement keeps the structure of the original and none of its literals."""

import asyncio
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.checks.traffic.statement_resolver import StatementResolver
from auditor.cql.text import quote_string
from auditor.cql.types import parse_type
from auditor.model.normalized_statement import StatementNormalizer
from auditor.model.schema import Column, Index, Replication, Table

KINDS = {"a": "partition_key", "b": "partition_key", "c": "clustering"}
TYPES = {
    "a": "text",
    "b": "int",
    "c": "int",
    "v": "text",
    "key": "text",
    "Mixed up": "int",
    "tags": "set<text>",
    "m": "map<text, int>",
    "seen": "int",
}
COLUMNS = tuple(Column(n, parse_type(t, {}), t, KINDS.get(n, "regular")) for n, t in TYPES.items())
TABLE = Table(
    "", "ks", "t", COLUMNS, Replication("", ()), indexes=(Index("by_seen", "sai", COLUMNS[-1], "full"),)
)
NORMALIZER = StatementNormalizer({TABLE.full_name: TABLE})
MARKER = "zq97"


def normalize_cql(cql):
    (statement,) = NORMALIZER.normalize(cql)
    return statement


@pytest.mark.parametrize(
    ("cql", "text"),
    [
        (
            "select v from ks.t where v = 'x' allow filtering;",
            "SELECT v FROM ks.t WHERE v = ? ALLOW FILTERING",
        ),
        (
            'SELECT "Mixed up", COUNT(*) FROM "ks"."t" WHERE a=:who AND b IN (1,-2,3) LIMIT 7',
            'SELECT "Mixed up", count(*) FROM ks.t WHERE a = ? AND b IN (?, ...) LIMIT ?',
        ),
        (
            "INSERT INTO t (a, tags) VALUES ($$it's$$, {'x', 'y'}) USING TTL 60",
            "INSERT INTO ks.t (a, tags) VALUES (?, ?) USING TTL ?",
        ),
        ('INSERT INTO ks.t JSON \'{"a": "x"}\'', "INSERT INTO ks.t JSON ?"),
        (
            "UPDATE ks.t SET m['k'] = -1.5e-3, seen = seen - 1 WHERE a = \"typo\" IF key = null",
            'UPDATE ks.t SET m[?] = ?, seen = seen - ? WHERE a = ? IF "key" = ?',
        ),
        (
            "DELETE FROM ks.t -- it's\n WHERE a = f47ac10b-58cc-4372-a567-0e02b2c3d479 // \"\n AND b = P0001-02-03T04:05:06",
            "DELETE FROM ks.t WHERE a = ? AND b = ?",
        ),
        (
            "SELECT * FROM ks.t WHERE m CONTAINS KEY 0xcafe AND (c) > (true)",
            "SELECT * FROM ks.t WHERE m CONTAINS KEY ? AND (c) > (?)",
        ),
        (
            "BEGIN UNLOGGED BATCH DELETE FROM t WHERE a = 'x'; DELETE FROM t WHERE a = 'y' APPLY BATCH",
            "BEGIN BATCH DELETE FROM ks.t WHERE a = ?; ... APPLY BATCH",
        ),
    ],
)
def test_normalization_keeps_the_structure(cql, text):
    assert normalize_cql(cql).text == text


@pytest.mark.parametrize(
    ("rest", "habit", "partitions"),
    [
        ("WHERE v = ? ALLOW FILTERING", "filtering", 1),
        ("WHERE a = ? LIMIT 1 ALLOW FILTERING", "filtering", 1),
        ("WHERE a = ? AND b = ? AND v = ? ALLOW FILTERING", None, 1),
        ("WHERE seen = ? AND v = ? ALLOW FILTERING", None, 1),
        ("WHERE seen = ?", None, 1),
        ("", "scan", 1),
        ("ALLOW FILTERING", "scan", 1),
        ("LIMIT 1000000", "scan", 1),
        ("PER PARTITION LIMIT 1", "scan", 1),
        ("LIMIT 10", None, 1),
        ("WHERE token(a, b) > ? AND token(a, b) <= ? AND v = ? ALLOW FILTERING", None, 1),
        ("WHERE a IN ('x,', 'y', 'z') AND b IN (1, 2)", "large-in", 6),
        ("WHERE a = ? AND b IN ?", "large-in", None),
        ("WHERE a = ? AND b = ? AND c IN (1, 2, 3)", None, 1),
        ("WHERE a = ? AND b = ?", "wide-read", 1),
        ("WHERE a = ? AND b = ? ORDER BY c DESC LIMIT ?", None, 1),
        ("WHERE a = ? AND b = ? AND (c) > (?)", None, 1),
    ],
)
def test_the_anti_pattern_of_a_read_is_detected_from_its_text(rest, habit, partitions):
    statement = normalize_cql(f"SELECT * FROM ks.t {rest}")
    assert (statement.anti_pattern, statement.max_partition_count) == (habit, partitions)


def test_only_replacing_a_collection_is_an_overwrite():
    assert normalize_cql(
        "UPDATE t SET tags = {'a'}, m = m + ? WHERE a = ? AND b = ? AND c = ?"
    ).overwritten_collections == ("tags",)
    assert normalize_cql("INSERT INTO t (a, b, c, m) VALUES (?, ?, ?, ?)").overwritten_collections == ("m",)
    assert normalize_cql("UPDATE t SET m['x'] = 1, tags = tags - ? WHERE a = ?").overwritten_collections == ()


@pytest.mark.parametrize("cql", ["CREATE ROLE r WITH PASSWORD = 'x'", "SELECT * FROM other.t", "", "USE ks"])
def test_other_statements_are_not_normalized(cql):
    assert NORMALIZER.normalize(cql) == []


@pytest.mark.parametrize(
    "rest",
    ["v = 'cut sho", "v = $$cut", "v = 1 /* open", 'v = "open', "v = \u2018x\u2019", "v = " + "1" * 300_000],
)
def test_ambiguous_or_oversized_text_is_rejected(rest):
    with pytest.raises(ValueError):
        NORMALIZER.normalize(f"SELECT * FROM ks.t WHERE {rest}")


def test_a_table_that_two_keyspaces_have_needs_its_keyspace():
    normalizer = StatementNormalizer({TABLE.full_name: TABLE}, [("other", "t")])
    with pytest.raises(ValueError):
        normalizer.normalize("SELECT * FROM t")
    assert normalizer.normalize("SELECT * FROM t", "other") == []
    assert normalizer.normalize("SELECT * FROM t", "ks")[0].anti_pattern == "scan"


def test_a_batch_is_split_outside_its_strings():
    part = "INSERT INTO ks.t (a) VALUES (' with 0 values, ') with 0 values"
    task = f"BATCH of [{part}, {part}] at consistency ONE"
    (statement,) = asyncio.run(StatementResolver(NORMALIZER, None).resolve_task(None, task))
    assert (statement.anti_pattern, statement.max_partition_count) == ("multi-partition-batch", 2)


ambiguous_texts = st.lists(
    st.sampled_from([MARKER, "'", '"', "$$", "--", "//", "/*", "*/", "\n", " ", ";", "\\", "FROM", "é"])
).map("".join)
scalars = st.one_of(
    ambiguous_texts.map(quote_string),
    ambiguous_texts.map(lambda text: "$$" + text.replace("$", "") + "$$"),
    st.sampled_from(
        [
            "97",
            "-97.97e97",
            "0x97",
            "97h97m",
            "P97Y",
            "a9797979-9797-9797-9797-979797979797",
            MARKER,
            f":{MARKER}",
            "true",
            "-NaN",
        ]
    ),
)
values = st.recursive(
    scalars,
    lambda inner: st.tuples(
        st.sampled_from(["[{}]", "{{{}}}", "({})", f"{{{{{MARKER}: {{}}}}}}", f"{MARKER}({{}})"]),
        st.lists(inner, min_size=1, max_size=3),
    ).map(lambda pair: pair[0].format(", ".join(pair[1]))),
    max_leaves=5,
)
comments = st.one_of(
    st.just(" "),
    ambiguous_texts.map(lambda text: f"/* {text.replace('*/', '* /')} */"),
    ambiguous_texts.map(lambda text: f"-- {text.replace(chr(10), '')}\n"),
)
STATEMENT_TEMPLATES = [
    "SELECT * {1}FROM ks.t WHERE v = {0} {1}AND b IN ({0}, {2}) ALLOW FILTERING",
    "INSERT INTO ks.t (a, tags) {1}VALUES ({0}, {2}) USING TIMESTAMP 97",
    "BEGIN BATCH UPDATE t SET m[{0}] = {2} {1}WHERE a = {0}; DELETE FROM t WHERE a = {2} IF v = {0} APPLY BATCH",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(STATEMENT_TEMPLATES), values, comments, values, st.floats(0, 1), ambiguous_texts)
def test_no_literal_survives_normalization_of_quoted_truncated_or_corrupt_text(
    form, first, comment, second, place, noise
):
    cql = form.format(first, comment, second)
    statements, offset = [normalize_cql(cql)], int(place * len(cql))
    for damaged in (cql[:offset], cql[:offset] + noise + cql[offset:]):
        with suppress(ValueError):
            statements += NORMALIZER.normalize(damaged)
    for statement in statements:
        assert not re.search(r"zq|\d|['$é]|true|nan", statement.text, re.IGNORECASE), statement.text
