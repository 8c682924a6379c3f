"""Seeded tables that hold more than one request may read, where no earlier row predicts it."""

import itertools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.lab.harmful_tables import DAY_SECONDS, MB, get_write_time
from tests.lab.node import STORAGE_SERVICE

TOTAL_LARGE_BYTES = 100 * MB  # of all large rows together, without their overwritten versions
LONG_KEY_BYTES = 40_000
MAX_APPEND_BYTES = 4 * MB
INT_ELEMENT_HEAP_BYTES = 160
DELETED_PARTITION_COUNT, DELETED_KEY_BYTES = 10_000, 4000
TTL_DAYS = 60


class ColumnKind(NamedTuple):
    """A column type that can make a row large. Sizes are bytes on the heap."""

    cql_type: str
    build_value: Callable  # from a size, or for a multi-cell column from an offset and a size
    row_sizes: tuple
    is_multi_cell: bool = False  # a collection that is not frozen can outgrow any one mutation


class RowKey(NamedTuple):
    k: int
    c: int
    is_large: bool


def _build_blobs(size):
    return [bytes(min(size, 50_000))] * max(1, size // 50_000)


def _build_distinct_blobs(offset, size):
    return [(offset + n).to_bytes(4) + bytes(min(size, 20_000)) for n in range(max(1, size // 20_000))]


def _build_ints(offset, size):
    return range(offset, offset + max(1, size // INT_ELEMENT_HEAP_BYTES))


_CELL_SIZES = 50_000, 300_000, MB, 4 * MB, 12 * MB
_COLLECTION_SIZES = *_CELL_SIZES, TOTAL_LARGE_BYTES
# Values are runs of one byte, so they compress to almost nothing on disk.
COLUMN_KINDS = {
    "blob": ColumnKind("blob", bytes, _CELL_SIZES),
    "text": ColumnKind("text", lambda size: "x" * size, _CELL_SIZES),
    "tuple": ColumnKind("tuple<int, blob>", lambda size: (1, bytes(size)), _CELL_SIZES),
    "frozen list": ColumnKind("frozen<list<blob>>", _build_blobs, _CELL_SIZES),
    "frozen map": ColumnKind(
        "frozen<map<int, blob>>", lambda size: dict(enumerate(_build_blobs(size))), _CELL_SIZES
    ),
    "list": ColumnKind("list<blob>", lambda _, size: _build_blobs(size), _COLLECTION_SIZES, True),
    "set": ColumnKind("set<blob>", _build_distinct_blobs, _COLLECTION_SIZES, True),
    "set of ints": ColumnKind("set<int>", _build_ints, _COLLECTION_SIZES, True),
    "map": ColumnKind(
        "map<int, blob>",
        lambda offset, size: dict(enumerate(_build_blobs(size), offset)),
        _COLLECTION_SIZES,
        True,
    ),
}
KINDS = [*COLUMN_KINDS, "static", "clustering key", "partition key"]
DISTRIBUTIONS = "one partition", "a few partitions", "many partitions"
POSITIONS = "first", "last", "middle", "shuffled"
_TIME_WINDOWS = "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'DAYS'}"
COMPACTION_OPTIONS = {
    "size-tiered": "compaction = {'class': 'SizeTieredCompactionStrategy'}",
    "leveled": "compaction = {'class': 'LeveledCompactionStrategy'}",
    "disabled": "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}",
    "time windows": _TIME_WINDOWS,
    "time windows with TTL": f"{_TIME_WINDOWS} AND default_time_to_live = {TTL_DAYS * DAY_SECONDS}",
}


@dataclass(frozen=True)
class RandomTable:
    """The table `t`, with the partition key `k` and, if it has one, the clustering key `c`."""

    seed: int
    kind: str  # of the column that makes a row large
    row_bytes: int  # of a large row
    distribution: str  # of the large rows
    position: str  # of the large rows among the small rows of their partition
    clustering_order: str | None
    has_small_column: bool
    compaction: str
    sstable_count: int  # each is written one day after the last, and has a part of each large collection
    is_overwritten: bool  # every SSTable has a version of one large row of the partition 0
    has_deleted_partitions: bool
    companion: str | None  # view, twin, or a kind of index

    @classmethod
    def from_seed(cls, seed):
        """Consecutive seeds take the kinds in turn, so that a short run has them all."""
        choice, kind = random.Random(seed).choice, KINDS[seed % len(KINDS)]
        column = COLUMN_KINDS.get(kind)
        is_clustered = kind in ("static", "clustering key") or choice((True, True, True, False))
        other_sizes = (50_000, MB, 4 * MB) if kind == "static" else (LONG_KEY_BYTES,)
        companion = choice([None, "twin", "legacy index", "sai index", *["view"] * (kind != "static")])
        compaction = choice(list(COMPACTION_OPTIONS))
        return cls(
            seed,
            kind,
            row_bytes=choice(column.row_sizes if column else other_sizes),
            distribution=choice(DISTRIBUTIONS) if is_clustered else "many partitions",
            position=choice(POSITIONS),
            clustering_order=choice(("ASC", "DESC")) if is_clustered else None,
            # Without a clustering key, a view or an index needs the small column as its key.
            has_small_column=choice((True, False)) or not (is_clustered or companion in (None, "twin")),
            compaction=compaction,
            # Size-tiered and leveled compaction would merge four SSTables.
            sstable_count=choice((1, 3) if compaction in ("size-tiered", "leveled") else (1, 8, 12, 40)),
            is_overwritten=bool(column and not column.is_multi_cell) and choice((True, False)),
            has_deleted_partitions=choice((True, False, False)),
            companion=companion,
        )

    @property
    def has_collection(self):
        return self.kind in COLUMN_KINDS and COLUMN_KINDS[self.kind].is_multi_cell

    @property
    def row_versions_bytes(self):
        """What a range read holds for the largest row."""
        return self.row_bytes * (self.sstable_count if self.is_overwritten else 1)

    def list_rows(self):
        """Every live row. The partition 0 has a large one."""
        rng, large_count = random.Random(self.seed), TOTAL_LARGE_BYTES // self.row_bytes
        partition_count = {
            "one partition": 1,
            "a few partitions": min(large_count, 4),
            "many partitions": large_count,
        }[self.distribution]
        rows = [RowKey(-k, 0, False) for k in range(1, rng.choice((10, 300, 1000)))]
        for k, count in Counter(n % partition_count for n in range(large_count)).items():
            small_count = rng.choice((0, 2, 40, 500)) // max(1, partition_count // 4)
            small_count *= bool(self.clustering_order)
            start = {"first": 0, "middle": small_count // 2}.get(self.position, small_count)
            flags = [start <= c < start + count for c in range(count + small_count)]
            if self.position == "shuffled":
                rng.shuffle(flags)
            rows += [RowKey(k, c, is_large) for c, is_large in enumerate(flags)]
        return rows

    def get_partition_key(self, k):
        if self.kind == "partition key":
            return f"{k:06}".ljust(self.row_bytes * (k >= 0))
        return str(k) if self.has_deleted_partitions else k

    def get_settings(self, keyspace):
        twins = [{"source": f"{keyspace}.t", "copy": f"{keyspace}.copy"}]
        return {"twins": twins} if self.companion == "twin" else {}

    def load(self, cluster, keyspace):
        """Flushes every row: a node has no partition size metric for its memtables."""
        names = ["t", *["copy"] * (self.companion == "twin")]
        tables = [f"{keyspace}.{name}" for name in names]
        cluster.execute_ddl(*map(self._build_definition, tables), *self._build_companions(keyspace))
        cluster.nodes[0].call(STORAGE_SERVICE, "disableAutoCompaction", keyspace, names)
        if self.companion == "view":
            cluster.wait_for_view(keyspace, "mv")
        rows = self.list_rows()
        for index in range(self.sstable_count):
            for table in tables:
                self._write_sstable(cluster, table, rows, index)
            cluster.flush(keyspace)
        cluster.refresh_estimates()

    @property
    def _key_columns(self):
        return ["k", *["c"] * bool(self.clustering_order)]

    def _build_definition(self, table):
        columns = [f"k {'text' if isinstance(self.get_partition_key(-1), str) else 'int'}"]
        columns += [f"c {'text' if self.kind == 'clustering key' else 'int'}"] * bool(self.clustering_order)
        columns += ["w int"] * self.has_small_column + ["v blob STATIC"] * (self.kind == "static")
        columns += [f"v {COLUMN_KINDS[self.kind].cql_type}"] if self.kind in COLUMN_KINDS else []
        return (
            f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY ({', '.join(self._key_columns)})) "
            f"WITH {COMPACTION_OPTIONS[self.compaction]}"
            + (f" AND CLUSTERING ORDER BY (c {self.clustering_order})" if self.clustering_order else "")
        )

    def _build_companions(self, keyspace):
        column = "w" if self.has_small_column else "c"
        if self.companion == "view":
            key = list(dict.fromkeys([column, *self._key_columns]))
            yield (
                f"CREATE MATERIALIZED VIEW {keyspace}.mv AS SELECT * FROM {keyspace}.t "
                f"WHERE {' AND '.join(f'{name} IS NOT NULL' for name in key)} PRIMARY KEY ({', '.join(key)})"
            )
        elif self.companion in ("legacy index", "sai index"):
            # The storage-attached index refuses a long term.
            is_sai = self.companion == "sai index" and (column, self.kind) != ("c", "clustering key")
            yield f"CREATE INDEX ON {keyspace}.t ({column})" + " USING 'sai'" * is_sai

    def _get_primary_key(self, row):
        c = f"{row.c:06}".ljust(self.row_bytes * row.is_large) if self.kind == "clustering key" else row.c
        return (self.get_partition_key(row.k), c)[: len(self._key_columns)]

    def _get_size(self, row):
        return self.row_bytes if row.is_large else 1

    def _write_sstable(self, cluster, table, rows, index):
        using = f"USING TIMESTAMP {get_write_time(days_ago=self.sstable_count - index)}"
        selected, column = rows[index :: self.sstable_count], COLUMN_KINDS.get(self.kind)
        if self.is_overwritten:
            selected = list(dict.fromkeys([*selected, next(row for row in rows if row.is_large)]))
        cells = {"w": lambda row: (row.k + row.c) % 3} if self.has_small_column else {}
        if column and not column.is_multi_cell:
            cells["v"] = lambda row: column.build_value(self._get_size(row))
        values = (
            (*self._get_primary_key(row), *(build(row) for build in cells.values())) for row in selected
        )
        cluster.load(table, [*self._key_columns, *cells], values, using)
        if self.kind == "static":
            keys = sorted({row.k for row in rows if row.is_large})[index :: self.sstable_count]
            cluster.load(
                table, "k, v", ((self.get_partition_key(k), bytes(self.row_bytes)) for k in keys), using
            )
        if self.has_collection:
            self._append_elements(cluster, table, rows, index, using)
        if self.has_deleted_partitions:
            numbers = range(index, DELETED_PARTITION_COUNT, self.sstable_count)
            keys = ((f"deleted{n}".ljust(DELETED_KEY_BYTES),) for n in numbers)
            cluster.run_many(f"DELETE FROM {table} {using} WHERE k = ?", keys)

    def _append_elements(self, cluster, table, rows, index, using):
        """Consecutive parts of one collection go to consecutive SSTables."""
        part_bytes = min(MAX_APPEND_BYTES, max(50_000, self.row_bytes // self.sstable_count))
        parts = (
            (row, offset, min(part_bytes, self._get_size(row) - offset))
            for row in rows
            for offset in range(0, self._get_size(row), part_bytes)
        )
        build_value = COLUMN_KINDS[self.kind].build_value
        cluster.run_many(
            f"UPDATE {table} {using} SET v = v + ? WHERE {' AND '.join(f'{c} = ?' for c in self._key_columns)}",
            (
                (build_value(offset, size), *self._get_primary_key(row))
                for row, offset, size in itertools.islice(parts, index, None, self.sstable_count)
            ),
        )
