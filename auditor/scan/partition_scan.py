"""The running counts of one partition on one replica."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from auditor.cql import cells
from auditor.cql.cells import Row
from auditor.model.ring import Node
from auditor.model.schema import Column, Table
from auditor.model.storage import estimate_extra_write_time_bytes, estimate_partition_overhead
from auditor.model.tokens import RawKey
from auditor.report.models import SizePoint
from auditor.scan.page_summary import LAST_CLUSTERINGS, CellSize, PartitionDetails, WriteSample
from auditor.scan.row_reads import parse_write_time
from auditor.units import DAY, HOUR

MAX_KEPT_SAMPLES = 2048
MIN_GROWTH_PERIOD = HOUR  # rows written in less time are a bulk load, which predicts nothing
RECENT_PERIOD = 7 * DAY  # the growth rate is computed over this period before the last write

ColumnGroups = tuple[tuple[Column, ...], ...]


@dataclass(frozen=True)
class WriteHistory:
    """When a partition was written, and its size at earlier scans."""

    ttl: int = 0
    first_write: float | None = None
    last_write: float | None = None
    written_rows_per_day: float | None = None  # from recent write times
    clustered_rows_per_day: float | None = None  # from a clustering column that is a time
    grew_at: float | None = None
    sizes: tuple[SizePoint, ...] = ()


@dataclass
class PartitionScan:
    """A partition's scan progress. It holds keys, so it is never stored. It resumes from `paging_state`."""

    token: int
    started_at: float
    column_groups: ColumnGroups
    key: RawKey | None = None
    node: Node | None = None  # the coordinator of its last page
    group_index: int = 0  # the column group that is being read; the first one counts the rows
    paging_state: bytes | None = None
    row_count: int = 0
    row_bytes: int = 0
    large_cells: dict[str, CellSize] = field(default_factory=dict)
    write_samples: list[WriteSample] = field(default_factory=list)
    clusterings: list[Row] = field(default_factory=list)  # of the first row, and then of the last few
    has_nulls: bool = False
    warned_tombstones: dict[int, int] = field(default_factory=dict)  # by column group
    unwarned_page_count: int = 0  # pages with no warning, whose tombstones only a histogram bounds
    is_resumed: bool = False  # its earlier pages are no longer in the node's histogram
    aborts: bool = False

    @property
    def is_complete(self) -> bool:
        return self.group_index == len(self.column_groups)

    @property
    def has_exact_rows(self) -> bool:
        return self.group_index > 0

    @property
    def min_tombstones(self) -> int:
        """The maximum over the column groups, not the sum, as each reads the same row tombstones."""
        return max(self.warned_tombstones.values(), default=0)

    def get_max_tombstones(self, per_unwarned_page: int) -> int:
        return sum(self.warned_tombstones.values()) + self.unwarned_page_count * per_unwarned_page

    def add_rows(self, key: RawKey, row_count: int, details: PartitionDetails) -> None:
        """Add one page of the first column group."""
        self.key = self.key or key or None
        self.row_count += row_count
        self.clusterings = [*(self.clusterings or details.clusterings[:1]), *details.clusterings[1:]]
        del self.clusterings[1:-LAST_CLUSTERINGS]
        self.write_samples += details.write_samples
        if len(self.write_samples) > MAX_KEPT_SAMPLES:
            self.write_samples = _merge_adjacent_samples(self.write_samples)
        self.add_values(details)

    def add_values(self, details: PartitionDetails) -> None:
        self.row_bytes += details.size_bytes
        self.has_nulls |= details.has_nulls
        for name, cell in details.large_cells.items():
            self.large_cells[name] = CellSize(*map(max, cell, self.large_cells.get(name, cell)))

    def get_size_bytes(self, writes: WriteHistory) -> int:
        """Return the size of its live data in the uncompressed SSTable format."""
        if not self.row_count:
            return 0
        write_period = (writes.last_write or 0) - (writes.first_write or 0)
        write_time_bytes = (
            self.row_count * estimate_extra_write_time_bytes(write_period) if writes.last_write else 0
        )
        return self.row_bytes + write_time_bytes + estimate_partition_overhead(self.key or ())

    def get_write_history(self, table: Table, now: float) -> WriteHistory:
        dated = [
            (time, sample)
            for sample in self.write_samples
            if (time := parse_write_time(sample.write_times, now)) is not None
        ]
        clustered_rate = self._get_clustered_rate(table)
        if not dated:
            return WriteHistory(clustered_rows_per_day=clustered_rate)
        first_write, last_write = min(time for time, _ in dated), max(time for time, _ in dated)
        lifetimes = [sample.ttl and sample.ttl + now - time for time, sample in dated if sample.row_count]
        recent = [(time, sample.row_count) for time, sample in dated if last_write - time <= RECENT_PERIOD]
        recent_period = last_write - min(time for time, _ in recent)
        written_rate = None
        if recent_period >= MIN_GROWTH_PERIOD and (dated_rows := sum(s.row_count for _, s in dated)):
            written_rate = self.row_count * sum(rows for _, rows in recent) / dated_rows * DAY / recent_period
        return WriteHistory(
            round(max(lifetimes)) if lifetimes and all(lifetimes) else 0,
            first_write,
            last_write,
            written_rate,
            clustered_rate,
            grew_at=self.started_at if table.clustering and last_write > self.started_at else None,
        )

    def _get_clustered_rate(self, table: Table) -> float | None:
        if not (self.clusterings and table.clustering):
            return None
        first, last = (_parse_clustering_time(table, self.clusterings[index]) for index in (0, -1))
        if first is None or last is None or first == last:
            return None
        return self.row_count * DAY / abs(last - first)


def _merge_adjacent_samples(samples: Sequence[WriteSample]) -> list[WriteSample]:
    """Merge neighbouring samples, and keep those of the earliest and the latest write."""
    weighted = [sample for sample in samples if sample.row_count]
    merged = [
        weighted[index]._replace(row_count=sum(sample.row_count for sample in weighted[index : index + 2]))
        for index in range(0, len(weighted), 2)
    ]
    times = [time for sample in samples for time in sample.write_times if time]
    return merged + [WriteSample((time,), 0, 0) for time in ((min(times), max(times)) if times else ())]


def _parse_clustering_time(table: Table, clustering: Row) -> float | None:
    if not (clustering and clustering[0]):
        return None
    match table.clustering[0].type.name:
        case "timestamp":
            return cells.decode_integer(clustering[0]) / 1000
        case "timeuuid":
            return UUID(bytes=clustering[0]).time / 1e7
        case "date":
            return int.from_bytes(clustering[0]) * DAY
    return None
