"""Daily quota usage by node and workload class, and the auditor's cost counters."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum


class WorkloadClass(StrEnum):
    """A fair-queuing class. Classes with queued requests share a node's time equally."""

    HOT_KEYS = "heat"
    METRIC_ANOMALIES = "leads"
    RECHECKS = "rechecks"
    FULL_SCANS = "sweeps"
    SAMPLES = "samples"  # thousands of low-priority lookups


# Shares of the daily quota that no other workload class may use.
RESERVED_QUOTA_SHARES = {
    WorkloadClass.HOT_KEYS: 0.02,
    WorkloadClass.METRIC_ANOMALIES: 0.1,
    WorkloadClass.RECHECKS: 0.08,
    WorkloadClass.FULL_SCANS: 0.3,
    WorkloadClass.SAMPLES: 0.01,
}


@dataclass
class QuotaUsage:
    """Bytes scanned on each node, by host id, during one UTC day."""

    day: int = 0
    scanned_bytes: dict[str, int] = field(default_factory=dict)
    bytes_by_class: dict[str, dict[WorkloadClass, int]] = field(default_factory=dict)

    def advance_to_day(self, day: int) -> None:
        if day != self.day:
            self.day, self.scanned_bytes, self.bytes_by_class = day, {}, {}

    def add_scanned_bytes(self, node_id: str, workload_class: WorkloadClass, scanned_bytes: int) -> None:
        self.scanned_bytes[node_id] = self.scanned_bytes.get(node_id, 0) + scanned_bytes
        class_bytes = self.bytes_by_class.setdefault(node_id, {})
        class_bytes[workload_class] = class_bytes.get(workload_class, 0) + scanned_bytes

    def merge(self, other: "QuotaUsage") -> None:
        if not self.scanned_bytes:
            self.day, self.scanned_bytes, self.bytes_by_class = (
                other.day,
                other.scanned_bytes,
                other.bytes_by_class,
            )
        elif other.day == self.day:
            for node_id, scanned_bytes in other.scanned_bytes.items():
                self.add_scanned_bytes(node_id, WorkloadClass.FULL_SCANS, scanned_bytes)

    def get_used_ratio(self, node_id: str, workload_class: WorkloadClass, quota_bytes: int) -> float:
        """Return the used fraction of `quota_bytes`, excluding the other classes' unused reserves."""
        class_bytes = self.bytes_by_class.get(node_id, {})
        # Bytes with no recorded workload class count as FULL_SCANS.
        class_bytes = class_bytes | {
            WorkloadClass.FULL_SCANS: self.scanned_bytes.get(node_id, 0)
            - sum(n for other_class, n in class_bytes.items() if other_class != WorkloadClass.FULL_SCANS)
        }
        reserved_bytes = sum(
            max(0, share * quota_bytes - class_bytes.get(other, 0))
            for other, share in RESERVED_QUOTA_SHARES.items()
            if other != workload_class
        )
        # One large page can take another class over the quota, which must not use up this class's reserve.
        return min(
            self.scanned_bytes.get(node_id, 0) / (quota_bytes - reserved_bytes),
            1
            if class_bytes.get(workload_class, 0) >= RESERVED_QUOTA_SHARES[workload_class] * quota_bytes
            else 0.999,
        )


@dataclass
class CostCounters:
    """The auditor's cumulative read cost since the process started."""

    query_count: int = 0
    row_count: int = 0
    received_bytes: int = 0
    read_seconds: float = 0
    warning_count: int = 0
    error_counts: Counter[str] = field(default_factory=Counter)
