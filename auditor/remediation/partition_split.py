"""How to split a partition that is too large or too busy, or will be."""

import re
from typing import NamedTuple

from auditor.cql.text import quote_identifier
from auditor.model.schema import Column, Table
from auditor.remediation.table_definition import (
    Advice,
    create_unique_column,
    describe_migration_steps,
    format_create_table,
    round_up_to_power_of_two,
)
from auditor.units import DAY, HOUR, MB, MINUTE, format_number, format_size

HEADROOM_FACTOR = 2  # a bucket should reach at most half of max_rows and max_bytes
LARGE_ROW_BYTES = MB // 2
# The coarsest that fits is chosen, so that a read spans few buckets.
BUCKET_PERIODS = {
    "year": 365 * DAY,
    "month": 31 * DAY,
    "week": 7 * DAY,
    "day": DAY,
    "6 hours": 6 * HOUR,
    "hour": HOUR,
    "10 minutes": 10 * MINUTE,
    "minute": MINUTE,
}
_BUCKET_NAME_PATTERN = re.compile(
    r"(^|_)(bucket|period|year|month|week|day|date|hour|minute)($|_)", re.IGNORECASE
)


class PartitionSize(NamedTuple):
    row_count: int
    row_bytes: float
    rows_per_day: float  # 0 if unknown


class PartitionKeySplit(NamedTuple):
    """What to add to the partition key: a time bucket, a shard, or both."""

    period: str | None = None
    shard_count: int = 0
    rows_per_day: float = 0


def build_size_advice(table: Table, partition: PartitionSize, max_rows: int, max_bytes: int) -> Advice:
    split = plan_split_for_size(table, partition, max_rows, max_bytes)
    return build_split_advice(table, split) if split else _build_chunk_table_advice(table, partition)


def plan_split_for_size(
    table: Table, partition: PartitionSize, max_rows: int, max_bytes: int
) -> PartitionKeySplit | None:
    """Return the split, or None if the rows are too large or the table has no clustering columns."""
    if partition.row_bytes >= LARGE_ROW_BYTES or not table.clustering:
        return None
    capacity = _compute_target_row_count(partition, max_rows, max_bytes)
    rate = partition.rows_per_day
    # A bucket that would not split the existing rows does not fix the partition.
    period = next((p for p, seconds in BUCKET_PERIODS.items() if 0 < rate * seconds / DAY <= capacity), None)
    return (
        PartitionKeySplit(period, 0, rate)
        if period
        else PartitionKeySplit(shard_count=compute_shard_count_for_size(partition, max_rows, max_bytes))
    )


def compute_shard_count_for_size(partition: PartitionSize, max_rows: int, max_bytes: int) -> int:
    return round_up_to_power_of_two(
        partition.row_count / _compute_target_row_count(partition, max_rows, max_bytes)
    )


def build_split_advice(table: Table, split: PartitionKeySplit) -> Advice:
    old = find_time_bucket_column(table) if split.period else None
    key, sentences = [column for column in table.partition_key if column != old], []
    if split.period:
        key.append(create_unique_column(table, "bucket", "timestamp"))
        change = (
            f"Replace {quote_identifier(old.name)} in the partition key with a finer time bucket"
            if old
            else "Add a time bucket to the partition key"
        )
        unit = split.period if split.period[0].isdigit() else f"whole {split.period}"
        sentences.append(
            f"{change}: {quote_identifier(key[-1].name)} holds the row's time, rounded down to {'a multiple of' if split.period[0].isdigit() else 'a'} {unit}."
        )
    if split.shard_count:
        key.append(create_unique_column(table, "shard", "int"))
        how = "a hash of the row's clustering key, modulo" if table.clustering else "a random number below"
        sentences.append(
            f"Add a shard to the partition key: {quote_identifier(key[-1].name)} holds {how} {split.shard_count}, and a reader asks every shard."
        )
    if split.period and split.rows_per_day:
        per_bucket = split.rows_per_day * BUCKET_PERIODS[split.period] / DAY / max(1, split.shard_count)
        daily, rows = (format_number(float(f"{count:.2g}")) for count in (split.rows_per_day, per_bucket))
        sentences.append(f"At {daily} rows a day, each partition ends at about {rows} rows.")
    elif not split.period and not find_time_bucket_column(table):
        sentences.append("That fits today's load; allow more shards if it will grow.")
    suffix = " ".join(
        filter(None, [split.period and f"by {split.period}", "sharded" * bool(split.shard_count)])
    )
    return Advice(
        " ".join([*sentences, describe_migration_steps(table)]),
        (format_create_table(table, suffix, key, table.clustering, table.value_columns),),
    )


def find_time_bucket_column(table: Table) -> Column | None:
    """Return the key's time bucket column. The first of several is skipped, as it usually is an entity id."""
    columns = table.partition_key[1:] or table.partition_key
    return next(
        (c for c in columns if c.type.name in ("date", "timestamp") or _BUCKET_NAME_PATTERN.search(c.name)),
        None,
    )


def _compute_target_row_count(partition: PartitionSize, max_rows: int, max_bytes: int) -> float:
    """Return the target row count of a new partition."""
    return min(max_rows, max_bytes / max(1, partition.row_bytes)) / HEADROOM_FACTOR


def _build_chunk_table_advice(table: Table, partition: PartitionSize) -> Advice:
    chunk, data = create_unique_column(table, "chunk", "int"), create_unique_column(table, "data", "blob")
    text = (
        f"Its rows are about {format_size(partition.row_bytes)} each. Move the large values out: into object "
        f"storage, or in chunks of 100 kB into a table where each chunk is a partition. {describe_migration_steps(table, False)} "
        "Then drop the old column."
    )
    return Advice(text, (format_create_table(table, "chunks", [*table.primary_key, chunk], [], [data]),))
