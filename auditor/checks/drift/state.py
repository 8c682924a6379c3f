"""Stored results of comparing a view or denormalized table with its source."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from auditor.checks.statistics import ConfidenceInterval, estimate_proportion
from auditor.cql.cells import Row
from auditor.reasons.base import Reason
from auditor.reasons.drift import EMPTY_VIEW_KEY
from auditor.sources.metrics import TableMetricTotals

COLLECTOR_NAME = "drift"
DriftKind = Literal["missing", "orphaned", "stale", "diverged"]
DRIFT_KINDS: tuple[DriftKind, ...] = ("missing", "orphaned", "stale", "diverged")
TARGET_SAMPLE_ROWS = 3000  # a clean sample of this many bounds the drift below 0.1%, with 95% confidence


class DriftExample(NamedTuple):
    kind: DriftKind
    in_copy: bool  # the token is the copy's, and not the source's
    token: int
    # Enough bits of the key's hash to find the row again, and too few to reveal the key.
    key_hash_bits: int | None = None


@dataclass
class ComparisonResult:
    time: float
    source_rows_checked: int = 0  # of the source
    counts: dict[DriftKind, int] = field(default_factory=dict)
    examples: list[DriftExample] = field(default_factory=list)
    is_sample: bool = False
    coverage: float = 0
    scanned_bytes: int = 0  # bytes that it cost
    previous_drifted_rows: int = 0  # drifted rows in the previous full comparison
    copy_rows_checked: int = 0  # kept for samples only
    limitation: Reason | None = None  # why some rows, or some replica, could not have been compared
    # For a sample: the mean number of mismatched rows in the draw of a mismatched row.
    design_effect: float = 1

    @property
    def drifted_row_count(self) -> int:
        return sum(self.counts.values())

    @property
    def has_transient_limitation(self) -> bool:
        """True if a later comparison may verify rows that this one could not."""
        return bool(self.limitation and not self.limitation.type.is_permanent)

    @property
    def is_exact(self) -> bool:
        """True if every row that CQL can read was compared, on every local replica."""
        return self.coverage == 1 and (not self.limitation or self.limitation.type == EMPTY_VIEW_KEY)

    def add_limitation(self, reason: Reason | None) -> None:
        """Only one reason is kept. A transient one takes precedence, since it makes the comparison due again."""
        if reason and not (self.has_transient_limitation or (self.limitation and reason.type.is_permanent)):
            self.limitation = reason


@dataclass
class DriftState:
    comparisons: list[ComparisonResult] = field(default_factory=list)
    full_comparison_started_at: float = 0  # start of an unfinished full comparison, else 0
    table_totals: TableMetricTotals | None = None  # the source's, at the last comparison


class DriftedKeys(dict[DriftExample, Row]):
    """The keys of drifted rows. They are user data, so they are kept only if `show_keys` is set."""


def merge_comparisons(comparisons: list[ComparisonResult]) -> ComparisonResult:
    """Merges `comparisons`. Samples may contain the same row, so each kind takes its largest count."""
    if len(comparisons) == 1:
        return comparisons[0]
    return ComparisonResult(
        comparisons[-1].time,
        sum(c.source_rows_checked for c in comparisons),
        {kind: max(c.counts.get(kind, 0) for c in comparisons) for kind in DRIFT_KINDS},
        list(dict.fromkeys(example for c in reversed(comparisons) for example in c.examples)),
        is_sample=True,
        coverage=min(0.999, sum(c.coverage for c in comparisons)),
        limitation=comparisons[-1].limitation
        or next((c.limitation for c in comparisons if c.limitation and not c.has_transient_limitation), None),
    )


def estimate_drift_rate(comparisons: list[ComparisonResult]) -> ConfidenceInterval:
    """The share of all rows, of either side, that have drifted."""
    drifted = sum(c.drifted_row_count for c in comparisons)
    orphaned = sum(c.counts.get("orphaned", 0) for c in comparisons)
    rows = sum(c.source_rows_checked for c in comparisons)
    if not all(c.is_sample for c in comparisons):
        return estimate_proportion(drifted, max(drifted, rows + orphaned))
    # Each side is a sample of its own size. The smaller one sets the width of the interval.
    copy_rows = sum(c.copy_rows_checked for c in comparisons)
    share = min(1, (drifted - orphaned) / max(1, rows) + orphaned / max(1, copy_rows))
    trials = min(filter(None, (rows, copy_rows)), default=0) / max(c.design_effect for c in comparisons)
    return estimate_proportion(share * trials, trials)
