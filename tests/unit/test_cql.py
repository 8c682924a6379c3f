"""Literals, types and the parsers of text that the server prints."""

import struct
from contextlib import suppress

import pytest
from cassandra.marshal import uvint_pack
from hypothesis import given
from hypothesis import strategies as st

from auditor.checks.traffic.running_tasks import PartitionRequest, parse_task
from auditor.client.cql_client import parse_tombstone_warning
from auditor.cql import cells, scalars
from auditor.cql.literals import format_literal
from auditor.cql.parsing import parse_key_string, read_literal
from auditor.cql.text import CqlLexer, quote_identifier, quote_string, unquote_word
from auditor.cql.types import CqlType, parse_type
from auditor.model.schema import Column, Replication, Table
from tests.schema_generator import REGULAR_VALUES, SchemaGenerator, deterministic_settings

seeds = st.integers(0, 2**32)
FRAGMENTS = [
    "'",
    '"',
    ":",
    "\\",
    "@",
    "!",
    " AND ",
    " FROM ",
    " WHERE ",
    "ks.t",
    "a",
    "b",
    " = ",
    "null",
    "\n",
]
FRAGMENTS += [*"{}[](),", "-1", "1e999", "9" * 30, "0x", "2027-01-01", "T10:00Z", "NaN", "é"]
ambiguous_texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


def build_tables(**key):
    columns = tuple(Column(name, parse_type(text, {}), text, "partition_key") for name, text in key.items())
    return {("ks", "t"): Table("id", "ks", "t", columns, Replication("SimpleStrategy", ()))}


def generate_typed_values(seed, odd):
    generator = SchemaGenerator("ks", seed, odd=odd)
    generated_types = [generator.generate_compound_type(3) for _ in range(6)]
    return [
        (parse_type(generated.cql, generator.user_types), generated.draw()) for generated in generated_types
    ]


@deterministic_settings
@given(seeds)
def test_a_literal_reads_back_as_its_bytes(seed):
    for cql_type, cell in generate_typed_values(seed, odd=False):
        text = format_literal(cql_type, cell)
        assert text.isprintable()
        assert cells.pack_elements(cql_type, cells.unpack_elements(cql_type, cell)) == cell
        assert "blobAs" in text or read_literal(cql_type, CqlLexer(text)) == cell


@deterministic_settings
@given(st.sampled_from(list(REGULAR_VALUES)), st.sampled_from([0, 1, 2, 4, 5, 8, 16]), st.binary(min_size=16))
def test_any_bytes_print_as_themselves(name, size, noise):
    cell = noise[:size]
    text = format_literal(CqlType(name), cell)
    assert text.endswith(f"(0x{cell.hex()})") or read_literal(CqlType(name), CqlLexer(text)) == cell


@pytest.mark.parametrize("size", [0, 127, 128, 16383, 16384, 2**21])
def test_vector_items_of_any_length(size):
    vector, cell = parse_type("vector<text, 2>", {}), (uvint_pack(size) + b"x" * size) * 2
    assert cells.unpack_elements(vector, cell) == [b"x" * size] * 2
    assert cells.pack_elements(vector, [b"x" * size] * 2) == cell


@pytest.mark.parametrize(
    ("name", "cell", "text"),
    [
        ("float", struct.pack(">f", 0.1), "0.1"),
        ("timestamp", struct.pack(">q", 1798761600123), "'2027-01-01 00:00:00.123+0000'"),
        ("timestamp", struct.pack(">q", 1798761600123456), "1798761600123456"),
        ("text", b"", "''"),
        ("text", b"12", "'12'"),
        ("text", b"\x1b[2J", "blobAsText(0x1b5b324a)"),
        ("int", b"", "blobAsInt(0x)"),
        ("'com.example.Custom'", b"", "0x"),
    ],
)
def test_literals(name, cell, text):
    assert format_literal(CqlType(name), cell) == text


@pytest.mark.parametrize(
    "text", ["2027-01-01T00:00:00.000Z", "2027-01-01 01:00+0100", "2026-12-31 19:00:00 -05", "2027-01-01Z"]
)
def test_timestamps_in_any_zone(text):
    assert scalars.from_text("timestamp", text) == struct.pack(">q", 1798761600000)


def test_a_timestamp_without_a_zone_is_not_guessed():
    for text in ("2027-01-01 00:00:00", "2027-01-01"):
        with pytest.raises(ValueError):
            scalars.from_text("timestamp", text)


def test_user_type_fields_are_read_by_name():
    pair = parse_type("frozen<pair>", {"pair": [("a", "int"), ("b c", "text")]})
    assert (
        format_literal(pair, read_literal(pair, CqlLexer("""{"b c": 'x', a: 1}""")))
        == """{a: 1, "b c": 'x'}"""
    )


@deterministic_settings
@given(ambiguous_texts.filter(bool))
def test_quoted_text_is_one_word(text):
    lexer = CqlLexer(f"{quote_identifier(text)} {quote_string(text)} end")
    assert [unquote_word(lexer.read_word()) for _ in range(3)] == [text, text, "end"]


@deterministic_settings
@given(seeds, ambiguous_texts)
def test_parsers_raise_only_value_error_for_invalid_text(seed, text):
    for cql_type in [
        *map(CqlType, REGULAR_VALUES),
        *(compound_type for compound_type, _ in generate_typed_values(seed, odd=True)),
    ]:
        for start in ("", cql_type.brackets[0]):
            with suppress(ValueError):
                read_literal(cql_type, CqlLexer(start + text))
        with suppress(ValueError):
            parse_key_string([cql_type], text)


@deterministic_settings
@given(st.lists(ambiguous_texts, min_size=2, max_size=4))
def test_a_composite_key_string_splits_where_the_server_joined_it(parts):
    escaped = (part.replace(":", "\\:") + "!" * part.endswith(("\\", "!")) for part in parts)
    key = parse_key_string([CqlType("text")] * len(parts), ":".join(escaped))
    assert key == tuple(part.encode() for part in parts)


@deterministic_settings
@given(ambiguous_texts, ambiguous_texts, ambiguous_texts)
def test_no_value_in_a_read_is_parsed_as_its_table_or_key(first, second, value):
    where = f"a = {quote_string(first)} AND b = {quote_string(second)} AND v = {quote_string(value)}"
    task = f"SELECT m[{quote_string(value)}], {quote_identifier(value or 'v')} FROM ks.t WHERE {where} LIMIT 5000"
    request = parse_task(build_tables(a="text", b="text"), task.encode())
    assert request == PartitionRequest(("ks", "t"), "read", (first.encode(), second.encode()))


@deterministic_settings
@given(st.binary(min_size=1), ambiguous_texts)
def test_no_cell_of_a_write_is_parsed_as_its_table_or_key(key, value):
    def format_mutation(table, key, cell):
        return (
            f"Mutation(keyspace='ks', key='{key.hex()}', modifications=[\n  [ks.{table}] key=x\n v={cell}\n])"
        )

    tables, decoy = build_tables(a="blob"), value + format_mutation("t", b"decoy", "")
    assert parse_task(tables, format_mutation("t", key, decoy).encode()) == PartitionRequest(
        ("ks", "t"), "write", (key,)
    )
    assert parse_task(tables, format_mutation("other", key, decoy).encode()) is None
    assert parse_task(tables, f"QUERY INSERT INTO ks.t (v) VALUES ({quote_string(decoy)})".encode()) is None


@pytest.mark.parametrize("where", ["token(a, b) > 5", "a = 1 LIMIT 5", "a = 1 AND v = 2", "a = 1 AND b > 2"])
def test_a_range_read_has_no_key(where):
    assert parse_task(build_tables(a="int", b="int"), f"SELECT * FROM ks.t WHERE {where}".encode()) is None


@deterministic_settings
@given(ambiguous_texts)
def test_no_key_is_parsed_as_a_tombstone_count_or_token(noise):
    format_suffix = "; token {} (see tombstone_warn_threshold)".format
    format_prefix = "Read 1 live rows and {} tombstone cells for query ".format
    warning = parse_tombstone_warning(
        [
            f"{format_prefix(2000)}k = {quote_string(noise + format_prefix(9) + format_suffix(9))}{format_suffix(-5)}"
        ]
    )
    assert (warning.count, warning.token) == (2000, -5)
