"""What each cause of tombstones means, and how to remove it."""

from collections.abc import Mapping
from typing import NamedTuple

from auditor.model.schema import Table
from auditor.remediation.partition_split import PartitionKeySplit, build_split_advice, find_time_bucket_column
from auditor.remediation.table_definition import Advice
from auditor.units import format_duration

_SKIP_PROCESSED = (
    "Have readers start after the last row that they handled, and never go back to a finished bucket."
)


class CauseAdvice(NamedTuple):
    description: str
    remedy: str
    needs_time_bucket: bool = False


ADVICE_BY_CAUSE: Mapping[str, CauseAdvice] = {
    "queue": CauseAdvice("They lie ahead of its first live row, as in a queue.", _SKIP_PROCESSED, True),
    "aborts": CauseAdvice(
        "They fill its first page, as in a queue or after mass expiry.", _SKIP_PROCESSED, True
    ),
    "nulls": CauseAdvice(
        "They are empty cells in its live rows, so the writer binds nulls or deletes single cells.",
        "Leave absent columns out of the INSERT, or bind them as unset.",
    ),
    "collections": CauseAdvice(
        "They are probably entries removed from a collection.",
        "Store the entries as clustering rows, or freeze the collection and replace it whole.",
    ),
    "expiry": CauseAdvice(
        "They are probably expired rows.",
        "Bound reads to the time that is still alive, and use time-window compaction.",
        True,
    ),
    "deletes": CauseAdvice(
        "They lie among its live rows, as deleted rows and ranges do.",
        "Delete one range, or a whole time bucket, instead of many rows.",
    ),
    "nothing-alive": CauseAdvice(
        "No live row could be read: its rows expired or were deleted.",
        "Stop reading it, or delete the whole partition, which replaces them all with one tombstone.",
        True,
    ),
    "unknown": CauseAdvice(
        "Their cause was not determined.", "Check whether the application deletes rows or binds nulls."
    ),
}


def describe_purging(table: Table) -> str:
    grace = format_duration(table.gc_grace)
    return f"Compaction purges tombstones after gc_grace_seconds ({grace}). Shorten that only if repair runs more often."


def get_application_remedy(table: Table, cause: str) -> str:
    """Return the part of the remedy that needs no new table."""
    return f"{ADVICE_BY_CAUSE[cause].remedy} {describe_purging(table)}"


def build_remediation(table: Table, cause: str) -> Advice:
    text = get_application_remedy(table, cause)
    if not (ADVICE_BY_CAUSE[cause].needs_time_bucket and table.clustering) or find_time_bucket_column(table):
        return Advice(text)
    new_table = build_split_advice(table, PartitionKeySplit("day"))
    return Advice(f"{text} {new_table.text}", new_table.statements)
