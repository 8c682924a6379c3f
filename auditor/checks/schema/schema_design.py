"""The schema-design check: table definitions that cause problems whatever the data."""

import re
from collections.abc import Iterator
from math import inf, prod

from auditor.checks.base import Check, CheckConfig, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.cql.text import quote_identifier
from auditor.cql.types import CqlType
from auditor.model.compaction import SIZE_TIERED, get_window_seconds
from auditor.model.schema import Column, Table, format_column_names
from auditor.remediation.compaction import TIME_TYPES, build_alter_compaction_cql, is_time_series
from auditor.remediation.table_definition import (
    create_unique_column,
    describe_migration_steps,
    format_table_with_key_column,
)
from auditor.report.models import Finding, MeasuredValue
from auditor.units import DAY, HOUR, format_duration

LOW_PARTITION_COUNT = 16
HINT_WINDOW_SECONDS = 3 * HOUR  # Cassandra's default max_hint_window
DEFAULT_GC_GRACE_SECONDS = 10 * DAY
_TYPE_CARDINALITIES = {"boolean": 2, "tinyint": 2**8, "smallint": 2**16, "int": 2**32}
_TIME_BUCKET_PATTERN = re.compile(
    r"bucket|(^|_)(partition|period|slot|year|month|week|day|date|hour|minute)s?($|_)", re.I
)


class SchemaDesignConfig(CheckConfig):
    pass


def evaluate_check(context: CheckContext, _: CheckConfigs) -> CheckResult:
    table = context.table
    # Few partitions is the more severe form of unbounded partitions, and one new key fixes both.
    key_findings = [*_check_partition_key_cardinality(table), *_check_unbounded_time_series(table)][:1]
    # A view expires and deletes as its base table does.
    return CheckResult(
        key_findings
        if table.base_table_name
        else [*key_findings, *_check_gc_grace(table), *_check_twcs_without_ttl(table)]
    )


def _check_partition_key_cardinality(table: Table) -> Iterator[Finding]:
    partitions, rows = (
        prod(_count_possible_values(c.type) for c in key) for key in (table.partition_key, table.clustering)
    )
    if partitions > LOW_PARTITION_COUNT or rows <= _TYPE_CARDINALITIES["smallint"]:
        return
    if is_time_series(table):
        remediation, statement = _build_bucket_remediation(table)
    else:
        shard = create_unique_column(table, "shard", "int")
        remediation = f"Add a shard to the partition key: set {quote_identifier(shard.name)} to a hash of {quote_identifier(table.clustering[0].name)}, modulo 1,024 or so."
        statement = format_table_with_key_column(table, "sharded", shard)
    yield Finding(
        # One int is as likely to number a few versions as a billion rows.
        "warning" if rows > _TYPE_CARDINALITIES["int"] else "info",
        f"The partition key ({format_column_names(table.partition_key)}) has only {partitions} possible values, so every "
        "row lands in one of that many partitions, on the same few nodes however large the cluster is.",
        f"{remediation} {describe_migration_steps(table)}",
        {"partitions": MeasuredValue(partitions)},
        kind="few-partitions",
        statements=(statement,),
    )


def _check_unbounded_time_series(table: Table) -> Iterator[Finding]:
    if is_time_series(table) and not (
        table.default_ttl or table.base_table_name or any(map(_is_time_bucket, table.partition_key))
    ):
        remediation, statement = _build_bucket_remediation(table)
        yield Finding(
            "info",
            "A time series has no time bucket in its partition key and no default TTL, so a partition grows "
            "for as long as it is written.",
            f"If one key can get 100,000 rows, give the rows a TTL or split it. {remediation} {describe_migration_steps(table)}",
            {"ttl_seconds": MeasuredValue(0)},
            kind="unbounded-series",
            statements=(statement,),
        )


def _check_gc_grace(table: Table) -> Iterator[Finding]:
    # Use the declared factors, since a single development node holds one replica of everything.
    replica_count = sum(count for _, count in table.replication.factors)
    if replica_count > 1 and table.gc_grace < HINT_WINDOW_SECONDS and not table.default_ttl:
        yield Finding(
            "warning",
            f"gc_grace_seconds is shorter than the usual hint window of {format_duration(HINT_WINDOW_SECONDS)}. A replica "
            "that is down for longer than the grace misses writes and deletes, and deleted rows come back.",
            "Raise gc_grace_seconds above the time between two repairs.",
            {"grace_seconds": MeasuredValue(table.gc_grace), "replicas": MeasuredValue(replica_count)},
            kind="short-grace",
            statements=(f"ALTER TABLE {table.cql_name} WITH gc_grace_seconds = {DEFAULT_GC_GRACE_SECONDS};",),
        )


def _check_twcs_without_ttl(table: Table) -> Iterator[Finding]:
    if (window := get_window_seconds(table)) and not table.default_ttl:
        yield Finding(
            "warning",
            "It compacts by time windows and has no default TTL. Old windows are never merged, so unless "
            "every write sets a TTL, each leaves an SSTable for good.",
            "If rows should expire, set default_time_to_live to about 30 windows, widening the window to "
            "fit. If they should be kept, run this statement at a quiet time: it starts compactions on every node.",
            {"windows_per_year": MeasuredValue(max(1, round(365 * DAY / window)))},
            kind="endless-windows",
            statements=(build_alter_compaction_cql(table, {"class": SIZE_TIERED}),),
        )


def _count_possible_values(cql_type: CqlType) -> float:
    if cql_type.name in ("tuple", "udt"):
        return prod(map(_count_possible_values, cql_type.subtypes))
    return _TYPE_CARDINALITIES.get(cql_type.name, inf)


def _is_time_bucket(column: Column) -> bool:
    """Whether a key with this column seems to belong to one period or one event."""
    return column.type.name in TIME_TYPES or bool(_TIME_BUCKET_PATTERN.search(column.name))


def _build_bucket_remediation(table: Table) -> tuple[str, str]:
    day = create_unique_column(table, "day", "date")
    remediation = f"Add a time bucket to the partition key: set {quote_identifier(day.name)} to the day of {quote_identifier(table.clustering[0].name)}."
    return remediation, format_table_with_key_column(table, "by_day", day)


CHECK = Check("schema-design", SchemaDesignConfig, evaluate_check)
