"""Bytes as Cassandra counts a partition: its uncompressed size in an SSTable."""

from collections.abc import Mapping, Sequence

from auditor.cql import cells
from auditor.cql.cells import Cell
from auditor.cql.types import CqlType
from auditor.model.schema import Column, Table
from auditor.model.tokens import RawKey

# Timestamps are stored as deltas from the SSTable's earliest. Three bytes span seconds, six span weeks.
_WRITE_TIME_BYTES = 3
_EXPIRY_BYTES = 3
_MAX_ROW_HEADER_BYTES = 24
_COUNTER_CELL_BYTES = 42  # a write time and one shard
_LIST_CELL_PATH_BYTES = 17  # a list keys each item by a timeuuid
_COLLECTION_HEADER_BYTES = 7  # the deletion that an overwrite leaves, and the item count


def estimate_partition_overhead(key: RawKey) -> int:
    return sum(map(len, key)) + 3 * len(key) + 12


def estimate_rows_bytes(cells_by_column: Mapping[Column, Sequence[Cell]], expires: bool) -> int:
    """Return the size of some rows of one partition, which stores its key and static cells only once."""
    sizes, row_count = dict.fromkeys(("clustering", "regular", "static"), 0), 0
    for column, values in cells_by_column.items():
        if column.kind in sizes:
            sizes[column.kind] += _get_column_bytes(column, values[:1] if column.kind == "static" else values)
        row_count = len(values)
    if not row_count:
        return 0
    body = sizes["regular"] + row_count * (_WRITE_TIME_BYTES + _EXPIRY_BYTES * expires)
    # One byte of flags, one of clustering header, and the lengths of this row and the one before.
    header = 1 + bool(sizes["clustering"]) + 2 * _get_vint_size(body // row_count)
    return row_count * header + sizes["clustering"] + body + sizes["static"]


def get_max_row_overhead(columns: Sequence[Column]) -> int:
    """Return the most that a row with these columns takes beyond the lengths of its values."""
    return _MAX_ROW_HEADER_BYTES + sum(
        _COUNTER_CELL_BYTES if c.type.name == "counter" else _COLLECTION_HEADER_BYTES for c in columns
    )


def estimate_extra_write_time_bytes(seconds: float) -> int:
    """Returns the bytes per row beyond `estimate_rows_bytes`, for a partition written over `seconds`."""
    return _get_vint_size(int(seconds * 1e6 / 2)) - _WRITE_TIME_BYTES


def estimate_min_row_bytes(table: Table) -> int:
    """Returns the minimum size of a row in bytes."""
    return 5 + sum(column.type.fixed_size or 2 for column in table.clustering)


def _get_column_bytes(column: Column, values: Sequence[Cell]) -> int:
    if not (count := len(values) - values.count(None)):
        return 0
    if column.type.name == "counter":
        return count * _COUNTER_CELL_BYTES
    if column.type.is_multi_cell:
        return sum(_get_collection_bytes(column.type, value) for value in values if value is not None)
    total = sum(map(len, filter(None, values)))
    length_bytes = 0 if column.type.fixed_size else _get_vint_size(total // count)
    return total + count * (length_bytes + (column.kind != "clustering"))


def _get_collection_bytes(cql_type: CqlType, cell: bytes) -> int:
    items = [item for item in cells.unpack_elements(cql_type, cell) if item is not None]
    count = len(items) // 2 if cql_type.name == "map" else len(items)
    path = {"list": _LIST_CELL_PATH_BYTES, "udt": 3}.get(cql_type.name, 0)
    return (
        _COLLECTION_HEADER_BYTES
        + count * (1 + path)
        + sum(_get_vint_size(len(item)) + len(item) for item in items)
    )


def _get_vint_size(number: int) -> int:
    return max(1, (number.bit_length() + 6) // 7)
