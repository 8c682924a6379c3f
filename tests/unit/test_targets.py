"""Parsing of partition keys from command-line arguments and log lines."""

import pytest

from auditor.cli.commands.targets import PartitionTarget, parse_logged_partition
from auditor.cql.keys import parse_key_component
from auditor.cql.parsing import format_key_string, parse_key_string
from auditor.cql.types import parse_type
from auditor.model.schema import Column, Replication, Table
from auditor.runtime.scope import UnknownNameError

NOON = (1_799_064_000_000).to_bytes(8)


def build_table(**types):
    columns = tuple(Column(name, parse_type(text, {}), text, "partition_key") for name, text in types.items())
    return Table("", "shop", "events", columns, Replication("", ()))


@pytest.mark.parametrize(
    ("type_text", "cell", "spellings"),
    [
        ("text", b"o'x", ["o'x", "'o''x'", '"o\'x"', "blobAsText(0x6f2778)"]),
        ("text", b" 7", [" 7", "' 7'"]),
        ("int", (-7).to_bytes(4, signed=True), ["-7", " -7 ", "'-7'"]),
        ("blob", b"\xca\xfe", ["0xcafe", "CAFE"]),
        ("boolean", b"\1", ["true", "True"]),
        (
            "timestamp",
            NOON,
            [
                "1799064000000",
                "2027-01-04 12:00:00.000000+0000",
                "'2027-01-04T13:00+01:00'",
                "2027-01-04T12:00:00Z",
                "2027-01-04 12:00 UTC",
            ],
        ),
        (
            "frozen<tuple<int, text>>",
            b"\0\0\0\4\0\0\0\1\0\0\0\1x",
            ["(1, 'x')", "(1,'x')", "0x00000004000000010000000178"],
        ),
    ],
)
def test_each_spelling_gives_the_same_bytes(type_text, cell, spellings):
    assert {parse_key_component(parse_type(type_text, {}), text) for text in spellings} == {cell}


@pytest.mark.parametrize(
    ("types", "values", "message"),
    [
        ({"at": "timestamp"}, ["2027-01-04 12:00"], "with its zone"),
        ({"n": "tinyint"}, ["300"], "--key for n, of type tinyint"),
        ({"a": "text", "b": "int"}, ["x"], "in this order: a, b"),
        ({"a": "text"}, [""], "cannot be empty"),
        ({"a": "text"}, ["x" * 70_000], "longer than a key"),
        ({"l": "frozen<list<int>>"}, ["[1, 2"], "not a value"),
    ],
)
def test_an_invalid_or_ambiguous_key_is_rejected_with_the_cause(types, values, message):
    with pytest.raises(UnknownNameError, match=message):
        PartitionTarget(("shop", "events"), key_values=values).resolve_key(build_table(**types))


def test_named_values_may_come_in_any_order():
    target = PartitionTarget(("shop", "events"), key_values=["b = 2", "a='x'"])
    assert target.resolve_key(build_table(a="text", b="int")) == (b"x", b"\0\0\0\2")


@pytest.mark.parametrize(
    "line",
    [
        "shop/events:pump\\:7:12",
        "WARN  [CompactionExecutor:1] BigTableWriter.java:247 - Writing large partition shop/events:pump\\:7:12 (160.002MiB) to sstable /data/nb-1-big-Data.db\n",
        "Guardrail partition_size violated: Partition shop.events:pump\\:7:12 on sstable /data/nb-1-big-Data.db has size 1",
    ],
)
def test_a_partition_is_taken_from_the_log(line):
    target = parse_logged_partition(line)
    assert target.table == ("shop", "events")
    assert target.resolve_key(build_table(a="text", b="int")) == (b"pump:7", b"\0\0\0\x0c")


def test_a_key_string_for_nodetool_round_trips_or_is_none():
    types = [parse_type(text, {}) for text in ("text", "timestamp", "blob")]
    key = b"a:b", NOON, b"\0\xff"
    assert parse_key_string(types, format_key_string(types, key)) == key
    assert [
        format_key_string(types, (component, NOON, b"\0")) for component in (b"", b"_", b"x\\", b"x!", b"\n")
    ] == [None] * 5
