"""Tables of the shape (k int, c int, n int, v blob, s set<int>), whose rows are described and not stored."""

import math
import struct
import uuid
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

from auditor.client.cql_client import PARTITIONERS

MURMUR3 = PARTITIONERS["Murmur3Partitioner"]
ROW_OVERHEAD = 14
TOMBSTONE_BYTES = 16
ELEMENT_BYTES, ELEMENT_HEAP_BYTES = 9, 160  # one element of a set<int>, in an SSTable and on the heap
DEFAULT_OPTIONS = {"default_time_to_live": 0, "gc_grace_seconds": 864_000, "compaction": {}}

_pack_int, _pack_bigint = struct.Struct(">i").pack, struct.Struct(">q").pack


def encode_int(number, size=4):
    return number.to_bytes(size, signed=True)


@lru_cache(maxsize=2**17)
def compute_token(k):
    return MURMUR3.compute_token((encode_int(k),))


@dataclass
class SimPartition:
    """One partition. Its clusterings run from 0."""

    count: int = 1
    width: int = 10  # bytes in column v
    narrow_row_count: int = 0  # leading rows in which v is one byte
    leading_tombstones: int = 0  # row tombstones before the first live row
    nulls: float = 0  # cell tombstones per row, in column v. Above 1, v stands for several columns
    written: tuple | None = None  # write times of the first and last row; by default the table's creation
    absent: set = field(default_factory=set)  # clusterings
    tombstone_replica: object = None  # the one replica that has the tombstones
    versions: int = 1  # SSTables that each hold a version of every row
    elements: int = 0  # in column s of the last row
    purgeable: int = 0  # row tombstones past gc_grace_seconds, which a read skips without counting them

    @property
    def live_bytes(self):
        clusterings = range(self.count)
        return self.count * ROW_OVERHEAD + self.sum_widths(clusterings) + self.elements * ELEMENT_BYTES

    @property
    def tombstone_count(self):
        """The tombstones that the server counts in a read of every column."""
        return int(self.leading_tombstones + self.nulls * self.count)

    @property
    def bytes(self):
        """The size summed over all SSTables."""
        return self.live_bytes * self.versions + (self.tombstone_count + self.purgeable) * TOMBSTONE_BYTES

    def get_value_size(self, c):
        return 0 if self.is_null(c) else 1 if c < self.narrow_row_count else self.width

    def is_null(self, c):
        return int((c + 1) * self.nulls) > int(c * self.nulls)

    def sum_widths(self, clusterings):
        if self.nulls:
            return sum(map(self.get_value_size, clusterings))
        narrow_count = bisect_left(clusterings, self.narrow_row_count)
        return narrow_count + (len(clusterings) - narrow_count) * self.width


class StoredPartition(NamedTuple):
    """What the SSTables hold of one partition."""

    bytes: int
    row_bytes: int  # of its widest row, which one SSTable holds whole
    versions: int
    cell_count: int
    tombstone_count: int
    purgeable: int


class DeletedPartitions(NamedTuple):
    """Partition tombstones, spread evenly over the ring."""

    count: int = 0
    key_bytes: int = 4
    is_purgeable: bool = False

    @property
    def partition_bytes(self):
        return self.key_bytes + TOMBSTONE_BYTES


class SimTable:
    """`files` is the number of SSTables that each partition is spread over. `base` makes it a view."""

    def __init__(
        self,
        name,
        clock,
        small_column=True,
        files=1,
        has_collection=False,
        key_type="int",
        base=None,
        **options,
    ):
        self.name, self.small_column, self.files, self.id = name, small_column, files, str(uuid.uuid4())
        self.has_collection, self.key_type, self.base = has_collection, key_type, base
        self.options = DEFAULT_OPTIONS | options  # columns of system_schema.tables
        self.indexed, self.partitions, self.created = False, {}, clock.wall() - 600
        self.distinct_values = 2**31  # of column n
        self.writes, self.flushed = 0, {}  # StoredPartition by key
        self.deleted = DeletedPartitions()
        self.flushed_at, self.flush_count, self._clock = self.created, 0, clock
        self.flushed_only_on = {}  # by key, the one replica whose agent lists it
        self._unflushed_keys = set()
        self._tokens = self._keys = None

    def put(self, k, rows=None, flush=True):
        """Replace partition `k` with `rows`, or remove it without a tombstone if `rows` is None.

        `flush` writes the whole memtable and compacts.
        """
        if (k in self.partitions) != bool(rows):
            self._tokens = None
        self.partitions.pop(k, None)
        if rows:
            self.partitions[k] = rows
        self.writes += 1
        self._unflushed_keys.add(k)
        return self.flush() if flush else self

    def fill(self, partitions, rows=1, **options):
        for k in range(1, partitions + 1):
            self.put(k, SimPartition(rows, **options), flush=False)
        return self.flush() if partitions else self

    def set_deleted_partitions(self, count, key_bytes=4, is_purgeable=False):
        """Replace the table's partition tombstones. Long keys need key_type="blob"."""
        assert key_bytes == 4 or self.key_type == "blob"
        self.writes += count
        self.deleted = DeletedPartitions(count, key_bytes, is_purgeable)
        return self.flush()

    def flush(self):
        for k in self._unflushed_keys:
            self.flushed.pop(k, None)
            if rows := self.partitions.get(k):
                self.flushed[k] = StoredPartition(
                    rows.bytes,
                    ROW_OVERHEAD + rows.width * (rows.count > rows.narrow_row_count) * (rows.nulls < 1),
                    rows.versions,
                    (rows.count * (1 + self.small_column) + rows.elements) * rows.versions,
                    rows.tombstone_count,
                    rows.purgeable,
                )
        self._unflushed_keys.clear()
        self.flushed_at, self.flush_count = self._clock.wall(), self.flush_count + 1
        return self

    def list_columns(self):
        """Return (name, type, kind, clustering order, position), as in system_schema.columns."""
        values = [("n", "int")] * self.small_column + [("s", "set<int>")] * self.has_collection
        return [
            ("k", self.key_type, "partition_key", "none", 0),
            ("c", "int", "clustering", "asc", 0),
            *((name, cql_type, "regular", "none", -1) for name, cql_type in [*values, ("v", "blob")]),
        ]

    def iter_partitions(self, start_token, end_token):
        if self._tokens is None:
            ordered = sorted((compute_token(k), k) for k in self.partitions)
            self._tokens, self._keys = [token for token, _ in ordered], [k for _, k in ordered]
        for index in range(bisect_right(self._tokens, start_token), bisect_right(self._tokens, end_token)):
            yield self._tokens[index], self._keys[index], self.partitions[self._keys[index]]

    def get_indexed_values(self, k, clusterings):
        """Return column n of these rows."""
        return [(k * 7919 + c) % self.distinct_values for c in clusterings]

    def build_rows(self, selectors, k, rows, clusterings):
        """Return the reply's rows. A selector is a column name, "writetime(name)" or "ttl(name)"."""
        return zip(*[self._build_column(name, k, rows, clusterings) for name in selectors], strict=False)

    def _build_column(self, selector, k, rows, clusterings):
        row_count = len(clusterings)
        match selector:
            case "k":
                return repeat(_pack_int(k), row_count)
            case "c":
                return map(_pack_int, clusterings)
            case "n":
                return map(_pack_int, self.get_indexed_values(k, clusterings))
            case "s":
                return [_encode_set(rows.elements) if c == rows.count - 1 else None for c in clusterings]
            case "v":
                blob = _create_blob(rows.width)
                values = [blob if c >= rows.narrow_row_count else b"x" for c in clusterings]
            case "writetime(n)" | "writetime(v)":
                first, last = rows.written or (self.created, self.created)
                start, step = int(1e6 * first), int(1e6 * (last - first) / max(1, rows.count - 1))
                values = (
                    [_pack_bigint(start + step * c) for c in clusterings]
                    if step
                    else repeat(_pack_bigint(start), row_count)
                )
            case _:
                assert selector in ("ttl(n)", "ttl(v)"), f"the server would refuse {selector}"
                return repeat(None, row_count)
        if rows.nulls and selector != "writetime(n)":
            return [None if rows.is_null(c) else value for c, value in zip(clusterings, values, strict=True)]
        return values


@lru_cache(maxsize=16)
def _create_blob(size_bytes):
    return bytes(size_bytes)


@lru_cache(maxsize=8)
def _encode_set(element_count):
    if not element_count:
        return None
    return _pack_int(element_count) + b"".join(
        map(struct.Struct(">ii").pack, repeat(4), range(element_count))
    )


def _list_bucket_bounds():
    bounds = [1]
    while bounds[-1] < 2**50:
        bounds.append(max(bounds[-1] + 1, round(bounds[-1] * 1.2)))
    return bounds


_BUCKET_BOUNDS = _list_bucket_bounds()


def get_bucket_bound(value):
    """Return the upper bound of the EstimatedHistogram bucket of `value`, which Cassandra reports."""
    return _BUCKET_BOUNDS[bisect_left(_BUCKET_BOUNDS, value)]


def build_histogram(weighted_values):
    """Return the count in each bucket of an EstimatedHistogram, from (value, count) pairs."""
    counts = [0] * len(_BUCKET_BOUNDS)
    for value, count in weighted_values:
        counts[bisect_left(_BUCKET_BOUNDS, value)] += count
    return counts


def to_mebibytes(size):
    return math.ceil(size / 2**20)
