"""Builds the CREATE TABLE statement of a replacement table, and the migration steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from auditor.cql.text import quote_identifier, quote_string
from auditor.cql.types import CqlType
from auditor.model.compaction import LEVELED, uses_strategy
from auditor.model.schema import Column, Table, format_column_names

MAX_TABLE_NAME_LENGTH = 48
# The options that a statement may leave out, with the values that it then gets on some version.
_DEFAULT_TABLE_OPTIONS: Mapping[str, tuple[object, ...]] = {
    "additional_write_policy": ("99p",),
    "allow_auto_snapshot": (True,),
    "bloom_filter_fp_chance": (),
    "caching": ({"keys": "ALL", "rows_per_partition": "NONE"},),
    "cdc": (False,),
    "comment": ("",),
    "compaction": (),  # a node's settings can change its default
    "compression": (),
    "crc_check_chance": (1,),
    "dclocal_read_repair_chance": (0,),
    "default_time_to_live": (0,),
    "gc_grace_seconds": (864_000,),
    "incremental_backups": (True,),
    "max_index_interval": (2048,),
    "memtable": ("default",),
    "memtable_flush_period_in_ms": (0,),
    "min_index_interval": (128,),
    "read_repair": ("BLOCKING",),
    "read_repair_chance": (0,),
    "speculative_retry": ("99p", "99PERCENTILE"),
    "transactional_mode": ("off",),
}


class Advice(NamedTuple):
    text: str
    statements: tuple[str, ...] = ()


def create_unique_column(table: Table, name: str, type_name: str) -> Column:
    while table.find_column(name):
        name += "_"
    return Column(name, CqlType(type_name), type_name, "partition_key")


def format_create_table(
    table: Table,
    suffix: str,
    partition_key: Sequence[Column],
    clustering: Sequence[Column],
    values: Sequence[Column],
) -> str:
    """Return a CREATE TABLE statement with the options of `table`, and its name followed by `suffix`."""
    suffix = (
        "_"
        + "".join(c if c.isascii() and c.isalnum() else "_" for c in suffix.lower())[
            : MAX_TABLE_NAME_LENGTH // 2
        ]
    )
    name = table.name[: MAX_TABLE_NAME_LENGTH - len(suffix)] + suffix
    if not clustering:
        values = [replace(column, kind="regular") for column in values]
    lines = [f"{quote_identifier(c.name)} {c.type_text}" for c in (*partition_key, *clustering)]
    lines += [f"{quote_identifier(c.name)} {c.type_text}{' STATIC' * (c.kind == 'static')}" for c in values]
    key = ", ".join(
        [
            f"({format_column_names(tuple(partition_key))})",
            *(quote_identifier(column.name) for column in clustering),
        ]
    )
    options = list(_iter_table_options(table))
    if any(column.descending for column in clustering):
        order = ", ".join(
            f"{quote_identifier(c.name)} {'DESC' if c.descending else 'ASC'}" for c in clustering
        )
        options.insert(0, f"CLUSTERING ORDER BY ({order})")
    body = ",\n".join(f"  {line}" for line in [*lines, f"PRIMARY KEY ({key})"])
    ending = " WITH " + "\n  AND ".join(options) if options else ""
    return f"CREATE TABLE {quote_identifier(table.keyspace)}.{quote_identifier(name)} (\n{body}\n){ending};"


def format_table_with_key_column(table: Table, suffix: str, added: Column) -> str:
    return format_create_table(
        table, suffix, [*table.partition_key, added], table.clustering, table.value_columns
    )


def describe_migration_steps(table: Table, replaces: bool = True) -> str:
    """Return the numbered migration steps. With `replaces`, the last one drops the old table."""
    has_counters = any(column.type.name == "counter" for column in table.columns)
    copy = (
        "add the old counts to it, as they stood when step 2 began"
        if has_counters
        else "copy the old rows with their write times and TTLs, so that none overwrites a newer one"
    )
    extras = "grants, masks, views and indexes" if table.indexes else "grants, masks and views"
    steps = [
        f"create the new table, and give it any {extras} that it needs",
        "write to both tables"
        + ", which the application must do, since a view cannot add a key column"
        * bool(table.base_table_name),
        copy,
        "move the reads to it",
        *[f"stop writing to the old {'view' if table.base_table_name else 'table'}, and drop it"] * replaces,
    ]
    return "Steps: " + "; ".join(f"({n}) {step}" for n, step in enumerate(steps, 1)) + "."


def round_up_to_power_of_two(minimum: float) -> int:
    return 1 << max(1, (int(minimum + 0.999) - 1).bit_length())


def _iter_table_options(table: Table) -> Iterator[str]:
    options = {"default_time_to_live": table.default_ttl, "gc_grace_seconds": table.gc_grace, **table.options}
    defaults = {
        **_DEFAULT_TABLE_OPTIONS,
        "bloom_filter_fp_chance": (0.1 if uses_strategy(table, LEVELED) else 0.01,),
    }
    for name, default_values in defaults.items():
        if options.get(name) not in (None, {}, *default_values):
            yield f"{name} = {_format_option_value(options[name])}"


def _format_option_value(value: object) -> str:
    if isinstance(value, Mapping):
        # Cassandra finds its own classes by their short names.
        short = {
            k: v.rpartition(".")[2] if v.startswith("org.apache.cassandra.") and k == "class" else v
            for k, v in value.items()
        }
        return (
            "{"
            + ", ".join(f"{quote_string(name)}: {quote_string(text)}" for name, text in short.items())
            + "}"
        )
    return quote_string(value) if isinstance(value, str) else str(value).lower()
