"""Finds the cause of a partition's tombstones, and reads its key past leading tombstones."""

from contextlib import suppress
from dataclasses import replace

from auditor.checks.partitions.stats import TombstoneCause
from auditor.client.errors import ErrorKind, ReadError
from auditor.cql.literals import format_literal
from auditor.cql.text import quote_identifier
from auditor.model.schema import format_column_names
from auditor.model.tokens import RawKey, TokenRange
from auditor.scan.clustering_codec import create_codec
from auditor.scan.partition_scan import PartitionScan
from auditor.scan.reader import Reader
from auditor.scan.request_limits import get_cheapest_selection
from auditor.scan.row_reads import build_clustering_read
from auditor.scan.scan_plan import ScanPlan

SLICE_COUNT = 64
MAX_ABORTS = 6


class KeyStatements(dict[int, str]):
    """Statements that read past leading tombstones, by token. They hold values, so they are never stored."""


async def find_tombstone_cause(reader: Reader, plan: ScanPlan, scan: PartitionScan) -> TombstoneCause:
    table, nodes = reader.table, [scan.node] if scan.node else []
    if table.default_ttl or any(sample.ttl for sample in scan.write_samples):
        return "expiry"
    if table.has_collections and not table.clustering:
        return "collections"
    if not scan.row_count:
        return "aborts" if scan.aborts else "nothing-alive"
    with suppress(ReadError):
        if (
            not scan.aborts
            and (await reader.read_page(build_clustering_read(reader, scan.token, 1), nodes)).warning
        ):
            return "collections" if table.has_collections and scan.row_count == 1 else "queue"
        if not (scan.has_nulls or table.has_collections):
            return "deletes"
        # A read of named rows meets no tombstone that lies between them.
        row_count = reader.server_thresholds.tombstone_warning + 1
        head = await reader.read_page(build_clustering_read(reader, scan.token, row_count), nodes)
        clusterings = tuple(row[: len(table.clustering)] for row in head.value)
        read = plan.build_read(TokenRange.from_token(scan.token), scan.column_groups[0])
        page = await reader.read_page(
            replace(read, clusterings=tuple(c for c in clusterings if None not in c)), nodes
        )
        if page.warning:
            return "collections" if table.has_collections else "nulls"
        if page.row_count >= min(row_count, scan.row_count):
            return "deletes"
    return "unknown"


async def read_key_past_tombstones(reader: Reader, token: int) -> tuple[RawKey, str] | None:
    """Return the key of a partition whose reads abort, and the statement that returned it.

    It tries clustering slices from the far end inwards. An empty slice is cheap, and each abort narrows the
    search to one step.
    """
    table = reader.table
    if not (reader.can_slice and (codec := create_codec(table.clustering[0]))):
        return None
    column, (selected, timed_columns) = table.clustering[0], get_cheapest_selection(table)
    low, high, abort_count = 0, codec.ordinal_count, 0
    while high - low > 1 and abort_count < MAX_ABORTS:
        step = max(1, (high - low) // SLICE_COUNT)
        ordinal = high - step
        while ordinal > low:
            start = codec.to_cell(ordinal)
            read = reader.build_partition_read(
                token,
                table.partition_key + selected,
                writetime_columns=timed_columns,
                fetch_size=1,
                slice_start=(start,),
            )
            try:
                page = await reader.read_page(read)
            except ReadError as error:
                if error.kind is ErrorKind.GUARDRAIL:
                    return None
                if error.kind is not ErrorKind.TOMBSTONES:
                    raise
                low, abort_count = ordinal, abort_count + 1
                break
            for row in page.value:
                bound = f"{quote_identifier(column.name)} {'<=' if column.descending else '>='} {format_literal(column.type, start)}"
                where = f"{table.format_range_condition(TokenRange.from_token(token))} AND {bound}"
                statement = f"SELECT {format_column_names(table.partition_key)} FROM {table.cql_name} WHERE {where} LIMIT 1 ALLOW FILTERING"
                return tuple(cell or b"" for cell in row[: len(table.partition_key)]), statement
            if page.warning:  # the far end holds only tombstones too
                return None
            high, ordinal = ordinal, ordinal - step
    return None
