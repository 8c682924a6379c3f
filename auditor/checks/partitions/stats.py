"""The one record of a partition, and how a new scan result is merged into it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple

from auditor.reasons.base import Reason
from auditor.report.models import MeasurementBasis, SizePoint
from auditor.scan.page_summary import CellSize
from auditor.scan.partition_scan import WriteHistory
from auditor.sources.metrics import TableMetricTotals
from auditor.units import HOUR

MAX_HISTORY_POINTS = 60
HISTORY_INTERVAL = 6 * HOUR

SourceName = Literal["cql", "sstables", "metrics"]
TombstoneCause = Literal[
    "queue", "nulls", "collections", "expiry", "deletes", "nothing-alive", "aborts", "unknown"
]


class Measure(StrEnum):
    """A quantity of a partition that a check compares with a threshold."""

    ROWS = "rows"
    BYTES = "bytes"  # of live data, in the uncompressed SSTable format
    TOMBSTONES = "tombstones"
    CELL_BYTES = "cell_bytes"
    CELL_ELEMENTS = "cell_elements"
    GROWTH = "growth"  # the row count from which write times are examined; only coverage has it


MeasureThresholds = Mapping[Measure, int]


class BoundedValue(NamedTuple):
    """What one source proved about one measure."""

    lower: int
    upper: int | None  # None if the source gave no upper bound
    source: SourceName
    measured_at: float

    @property
    def is_exact(self) -> bool:
        return self.lower == self.upper

    @property
    def basis(self) -> MeasurementBasis:
        return "measured" if self.is_exact else "at-least"

    def is_within(self, threshold: int) -> bool:
        return self.upper is not None and self.upper <= threshold


UNMEASURED = BoundedValue(0, None, "cql", 0)


@dataclass(frozen=True)
class PartitionStats:
    """Everything that is known about one token. It holds no key and no cell value."""

    token: int
    values: Mapping[Measure, BoundedValue] = field(default_factory=dict)
    large_cells: Mapping[str, CellSize] = field(default_factory=dict)  # over a threshold, by column
    stored_bytes: int | None = None  # in all SSTables of one replica, dead data included
    writes: WriteHistory = field(default_factory=WriteHistory)
    aborts: bool = False  # a read exceeded tombstone_failure_threshold
    tombstone_cause: TombstoneCause | None = None
    limitation: Reason | None = None  # why the last scan left a measure undecided
    scanned_at: float = 0  # when the last finished CQL scan started
    table_metrics: TableMetricTotals | None = None  # at that scan
    table_bytes: int = 0  # the table's stored size at that scan; a smaller one means that data was purged

    def get_value(self, measure: Measure) -> BoundedValue:
        return self.values.get(measure, UNMEASURED)

    @property
    def row_count(self) -> int:
        return self.get_value(Measure.ROWS).lower

    @property
    def size_bytes(self) -> int:
        return self.get_value(Measure.BYTES).lower

    @property
    def tombstone_count(self) -> int:
        return self.get_value(Measure.TOMBSTONES).lower

    @property
    def mean_row_bytes(self) -> float:
        return self.size_bytes / max(self.row_count, 1)

    def get_exceeded(self, thresholds: MeasureThresholds) -> set[Measure]:
        """Return the measures that are proved to be over their threshold."""
        exceeded = {measure for measure, limit in thresholds.items() if self.get_value(measure).lower > limit}
        return exceeded | ({Measure.TOMBSTONES} & thresholds.keys() if self.aborts else set())

    def get_undecided(self, thresholds: MeasureThresholds) -> set[Measure]:
        """Return the measures that are proved to be neither over their threshold nor within it."""
        unproved = {
            measure for measure, limit in thresholds.items() if not self.get_value(measure).is_within(limit)
        }
        return unproved - self.get_exceeded(thresholds) - {Measure.GROWTH}


def merge_scanned(old: PartitionStats, new: PartitionStats) -> PartitionStats:
    """Merge the result of a CQL scan into the earlier record of the same token."""
    values = {measure: _merge_value(old.get_value(measure), value) for measure, value in new.values.items()}
    tombstones = new.get_value(Measure.TOMBSTONES)
    recounted = tombstones.upper is not None and not (old.aborts and tombstones.upper >= old.tombstone_count)
    saw_every_cell = new.get_value(Measure.CELL_BYTES).upper is not None
    return replace(
        new if new.scanned_at else old,
        values={**old.values, **values},
        large_cells=new.large_cells if saw_every_cell else {**old.large_cells, **new.large_cells},
        stored_bytes=old.stored_bytes,
        writes=_merge_writes(old, new) if Measure.ROWS in new.values else old.writes,
        aborts=new.aborts or (old.aborts and not recounted),
        tombstone_cause=new.tombstone_cause or old.tombstone_cause,
    )


def merge_stored(old: PartitionStats, new: PartitionStats, min_row_bytes: int) -> PartitionStats:
    """Merge sizes from the SSTables, which omit memtables and so never lower what CQL has measured.

    Every byte that the partition gained on disk raises the upper bounds.
    """
    added_bytes = max(0, (new.stored_bytes or 0) - (old.stored_bytes or new.stored_bytes or 0))
    values = dict(new.values)
    for measure, value in old.values.items():
        if value.source != "cql":
            continue
        values[measure] = value
        if added_bytes and value.upper is not None and measure in new.values:
            added = added_bytes // min_row_bytes if measure is Measure.ROWS else added_bytes
            values[measure] = value._replace(upper=value.upper + added)
    return replace(old, values=values, stored_bytes=new.stored_bytes)


def _merge_value(old: BoundedValue, new: BoundedValue) -> BoundedValue:
    """Keep the earlier lower bound unless the new upper bound refutes it."""
    if new.upper is None:
        return new if new.lower > old.lower or old is UNMEASURED else old
    return new if new.upper < old.lower else new._replace(lower=max(old.lower, new.lower))


def _merge_writes(old: PartitionStats, new: PartitionStats) -> WriteHistory:
    old_rows, new_rows = old.get_value(Measure.ROWS), new.get_value(Measure.ROWS)
    before, after, now = old.writes, new.writes, new_rows.measured_at
    if old_rows.source == "cql" and old_rows.upper is not None and new_rows.is_exact:
        has_grown = new_rows.lower > old_rows.lower
    else:
        has_grown = (after.last_write or 0) > (before.last_write or 0) > 0
    grew_at = now if has_grown else after.grew_at or before.grew_at
    grew_at = grew_at and min(grew_at, now)
    if not new_rows.is_exact and new_rows.lower <= old_rows.lower:
        last_write = max(before.last_write or 0, after.last_write or 0) or None
        return replace(before, last_write=last_write, grew_at=grew_at)
    # An earlier count that stopped short would make a complete one look like growth.
    is_comparable = old_rows.upper is not None or not new_rows.is_exact
    sizes = [size for size in before.sizes[-MAX_HISTORY_POINTS:] if is_comparable and size.time <= now]
    if len(sizes) > 1 and sizes[-1].time - sizes[-2].time < HISTORY_INTERVAL:
        sizes.pop()
    return replace(after, grew_at=grew_at, sizes=(*sizes, SizePoint(now, new.row_count, new.size_bytes)))
