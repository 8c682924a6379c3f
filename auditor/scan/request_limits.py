"""The largest request that is safe, as a pure function of the schema and of node metrics.

CQL limits rows and not bytes, and a replica builds its whole reply in memory. No result of a scan is an
input here. docs/architecture.md states the rules.
"""

import math
from typing import Any, NamedTuple

from auditor.client.requests import RangeRead
from auditor.model.compaction import MAX_COMPACTION_SSTABLES, get_sstables_per_key
from auditor.model.schema import Column, Table
from auditor.sources.metrics import DEFAULT_HEAP_BYTES, DEFAULT_MAX_MUTATION_BYTES

ROW_HEAP_SHARE = 1 / 4  # for all versions of one row
REPLY_COPIES = 2  # a reply is built from the merged rows, which are on the heap too
PARTITION_HEAP_SHARE = ROW_HEAP_SHARE / REPLY_COPIES  # for one token that is read in full pages
PAGE_HEAP_SHARE = 1 / 32
MAX_OVERFLOW_PROBABILITY = 1e-4

MAX_KEY_BYTES = 2**16
CELL_HEAP_BYTES = 100  # for each row and cell
ELEMENT_HEAP_BYTES = 160  # LocalReadSize counts 157 bytes for an int in a set (5.0)
LZ4_MAX_RATIO = 255  # of the block format; Snappy's is lower
MIN_CHUNK_BYTES = 28  # a compressed chunk with its checksum and offset, for any compressor
# Compaction merges four SSTables of one size, so the parts of a collection that grows by appends sum to
# at most 3 * (1 + 1/4 + 1/16 + ...) times the largest part.
COLLECTION_GROWTH_FACTOR = 4


class RangeSizeInfo(NamedTuple):
    """The worst case over the replicas of a token range. None stands for a value that no source shows."""

    heap_bytes: int | None = None
    max_mutation_bytes: int | None = None
    max_partition_size: int | None = None  # in any one SSTable
    sstables_per_key: int | None = None
    partition_bytes: int | None = None  # of the largest partition, summed over the SSTables
    partition_cells: int | None = None  # likewise
    disk_bytes: int | None = None  # compressed, of the whole table on one node
    disk_bytes_per_token: float | None = None
    stored_bytes_per_token: float | None = None  # uncompressed
    partitions_per_token: float | None = None  # deleted ones included
    max_row_bytes: int | None = None  # budget.max_row_bytes


class RequestLimit(NamedTuple):
    """A request is safe with `fetch_size` over `max_width` tokens, or `full_fetch_size` over `full_page_width`."""

    row_bytes: float  # the maximum heap usage of reading one row
    max_row_bytes: int
    page_bytes: int
    fetch_size: int
    max_width: int
    full_fetch_size: int
    full_page_width: int  # 0 if no range is narrow enough
    merged_row_bytes: float  # the maximum that one row adds to a page
    partition_bytes: float  # likewise for one partition

    @property
    def is_readable(self) -> bool:
        return self.row_bytes <= self.max_row_bytes


class _WorstCase(NamedTuple):
    row_heap: float
    merged_row: float
    partition: float


def get_request_limit(read: RangeRead[Any], info: RangeSizeInfo) -> RequestLimit:
    """Return the limit for `read`, whose token range has one set of replicas."""
    heap_bytes = info.heap_bytes or (
        int(info.max_row_bytes / ROW_HEAP_SHARE) if info.max_row_bytes else DEFAULT_HEAP_BYTES
    )
    page_bytes = int(heap_bytes * PAGE_HEAP_SHARE)
    worst = _get_worst_case(read, info)
    full_fetch_size = max(1, min(read.fetch_size, page_bytes // _get_repeated_bytes(read, info)))
    fetch_size = max(1, int(min(full_fetch_size, page_bytes / worst.merged_row)))
    if read.token_range.width == 1:
        max_width, full_page_width = 1, int(worst.partition <= heap_bytes * PARTITION_HEAP_SHARE)
    else:
        max_width = _get_width(
            read.token_range.width, page_bytes, _get_tombstone_bytes_per_token(read.table, info)
        )
        mean_bytes = _get_safe_mean_bytes(page_bytes, worst.partition)
        full_page_width = mean_bytes and _get_width(
            max_width, mean_bytes, _get_bytes_per_token(read.table, info)
        )
    return RequestLimit(
        worst.row_heap,
        info.max_row_bytes or int(heap_bytes * ROW_HEAP_SHARE),
        page_bytes,
        fetch_size,
        max(1, max_width),
        full_fetch_size,
        full_page_width,
        worst.merged_row,
        worst.partition,
    )


def get_loaded_columns(read: RangeRead[Any]) -> tuple[Column, ...]:
    """Return the values that a replica loads: those selected, or all if none is, and every collection."""
    selected = {
        column.name
        for column in (*read.columns, *read.writetime_columns)
        if column.kind in ("regular", "static")
    }
    return tuple(
        column
        for column in read.table.value_columns
        if column.name in selected or column.type.is_multi_cell or not selected
    )


def get_cheapest_selection(table: Table) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """Return what to select beside the key, by value and by write time, so that a replica skips other values."""
    simple = [column for column in table.value_columns if not column.type.is_multi_cell]
    best = min(simple, key=lambda c: (not c.max_value_bytes, c.masked, not c.has_write_time), default=None)
    if best and best.has_write_time and not best.masked:
        return (), (best,)
    return (best,) if best and best.max_value_bytes else (), ()


def _get_worst_case(read: RangeRead[Any], info: RangeSizeInfo) -> _WorstCase:
    table, loaded = read.table, get_loaded_columns(read)
    sstable_bytes = math.inf if info.max_partition_size is None else info.max_partition_size
    sstables = info.sstables_per_key or get_sstables_per_key(table)
    table_bytes = math.inf if info.disk_bytes is None else info.disk_bytes * _get_max_compression_ratio(table)
    partition = min(sstables * sstable_bytes, max(table_bytes, sstable_bytes))
    if info.partition_bytes is not None:
        partition = info.partition_bytes
    max_mutation_bytes = info.max_mutation_bytes or DEFAULT_MAX_MUTATION_BYTES

    key = table.clustering if read.token_range.width == 1 else table.primary_key
    key_bytes = min(sum(column.max_value_bytes or MAX_KEY_BYTES for column in key), sstable_bytes)
    fixed_bytes = key_bytes + CELL_HEAP_BYTES * (2 + len(loaded))
    cell_count = sum(map(_count_variable_cells, loaded))
    merged_row = fixed_bytes + min(partition, cell_count * min(sstable_bytes, max_mutation_bytes))
    # A range read merges every SSTable, so one version of the row from each is on the heap at once.
    row_versions = min(partition, sstables * min(sstable_bytes, key_bytes + cell_count * max_mutation_bytes))
    returned_bytes = merged_row

    if heap_factor := _get_heap_factor(table):  # a collection outgrows any one mutation
        if info.partition_bytes is None:
            unmerged = max(0, sstables - MAX_COMPACTION_SSTABLES)
            appended = min(partition, (COLLECTION_GROWTH_FACTOR + unmerged) * sstable_bytes)
            collections = max(partition, appended * heap_factor)
        else:
            cells = math.inf if info.partition_cells is None else info.partition_cells
            collections = min(partition * heap_factor, partition + cells * ELEMENT_HEAP_BYTES)
        row_versions, merged_row, returned_bytes = collections, fixed_bytes + collections, partition

    rows = read.per_partition_limit or len(read.clusterings) or (math.inf if table.clustering else 1)
    return _WorstCase(
        max(row_versions, REPLY_COPIES * returned_bytes), merged_row, min(partition, rows * merged_row)
    )


def _count_variable_cells(column: Column) -> int:
    """Count the column's cells that only max_mutation_size limits. Collections are handled apart."""
    if not column.type.is_multi_cell:
        return not column.max_value_bytes
    return sum(not part.fixed_size for part in column.type.subtypes) if column.type.name == "udt" else 0


def _get_heap_factor(table: Table) -> float:
    """Return the ratio of heap to stored bytes for the table's densest collection, or 0 if it has none."""

    def get_element_bytes(column: Column) -> int:
        path_bytes = 17 if column.type.name == "list" else 0  # a timeuuid and its length
        return 1 + path_bytes + sum(1 + (part.fixed_size or 4) for part in column.type.subtypes)

    collections = [
        column for column in table.value_columns if column.type.is_multi_cell and column.type.name != "udt"
    ]
    return max((1 + ELEMENT_HEAP_BYTES / get_element_bytes(column) for column in collections), default=0)


def _get_repeated_bytes(read: RangeRead[Any], info: RangeSizeInfo) -> int:
    """Return what each row adds to a reply beyond its stored size, such as copies of the key and static cells."""
    repeated = CELL_HEAP_BYTES * (1 + len(read.columns))
    if read.per_partition_limit == 1 or not read.table.clustering:
        return repeated
    max_cell_bytes = info.max_partition_size or info.max_mutation_bytes or DEFAULT_MAX_MUTATION_BYTES
    key_bytes = sum(c.max_value_bytes or MAX_KEY_BYTES for c in read.columns if c.kind == "partition_key")
    static_bytes = sum(c.max_value_bytes or max_cell_bytes for c in read.columns if c.kind == "static")
    return repeated + min(key_bytes, MAX_KEY_BYTES, max_cell_bytes) + static_bytes


def _get_bytes_per_token(table: Table, info: RangeSizeInfo) -> float:
    """Return an upper bound on the table's uncompressed bytes for each token that a replica owns."""
    if info.stored_bytes_per_token is not None:
        return info.stored_bytes_per_token * max(1, _get_heap_factor(table))
    if info.disk_bytes_per_token is None:
        return math.inf
    return info.disk_bytes_per_token * _get_max_compression_ratio(table)


def _get_max_compression_ratio(table: Table) -> float:
    compression = table.options.get("compression") or {}
    if compression.get("class", "LZ4Compressor").endswith(("LZ4Compressor", "SnappyCompressor")):
        return LZ4_MAX_RATIO
    return max(LZ4_MAX_RATIO, 1024 * int(compression.get("chunk_length_in_kb", 64)) / MIN_CHUNK_BYTES)


def _get_tombstone_bytes_per_token(table: Table, info: RangeSizeInfo) -> float:
    """Deleted partitions go into the reply and count towards no page, so only the range limits them."""
    if not info.partitions_per_token:
        return 0
    key_bytes = min(MAX_KEY_BYTES, sum(c.max_value_bytes or MAX_KEY_BYTES for c in table.partition_key))
    all_keys = min(info.partitions_per_token * key_bytes, _get_bytes_per_token(table, info))
    return all_keys + info.partitions_per_token * CELL_HEAP_BYTES


def _get_safe_mean_bytes(page_bytes: int, partition_bytes: float) -> int:
    """Return the bytes that a range may hold on average, and almost never exceed `page_bytes`.

    It takes n of the largest partitions to exceed it. Tokens are random, so a range that holds m of them on
    average holds n with a probability of at most m**n / n!.
    """
    if partition_bytes > page_bytes:
        return 0
    count = page_bytes // max(1, int(partition_bytes)) + 1
    mean_count = math.exp((math.log(MAX_OVERFLOW_PROBABILITY) + math.lgamma(count + 1)) / count)
    return int(mean_count * page_bytes / count)


def _get_width(max_width: int, size_bytes: int, bytes_per_token: float) -> int:
    return max_width if bytes_per_token * max_width <= size_bytes else int(size_bytes / bytes_per_token)
