"""Conversions of the state of the partition scan."""

from collections.abc import Mapping

from auditor.checks.partitions.coverage import CoverageEntry, CoverageMap, CoverageProof
from auditor.checks.partitions.state import FullScan, MetricAnomaly, PartitionState
from auditor.checks.partitions.stats import BoundedValue, Measure, PartitionStats
from auditor.model.tokens import TokenRangeSet
from auditor.scan.page_summary import CellSize
from auditor.scan.partition_scan import WriteHistory
from auditor.scan.range_scanner import TombstoneRange
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.state import models
from auditor.state.conversions.common import (
    dump_reason,
    dump_size_point,
    dump_token_range,
    dump_totals,
    load_reason,
    load_size_point,
    load_token_range,
    load_totals,
)

_STORED_MEASURES: Mapping[Measure, models.Measure] = {
    Measure.ROWS: "rows",
    Measure.BYTES: "bytes",
    Measure.TOMBSTONES: "tombstones",
    Measure.CELL_BYTES: "cell_bytes",
    Measure.CELL_ELEMENTS: "cell_elements",
    Measure.GROWTH: "growth",
}
_RUNTIME_MEASURES = {name: measure for measure, name in _STORED_MEASURES.items()}


def dump_partitions(state: PartitionState) -> models.StoredPartitionState:
    return {
        "partitions": {token: dump_stats(value) for token, value in state.partitions.items()},
        "coverage": dump_coverage(state.coverage),
        "full_scan": dump_full_scan(state.full_scan) if state.full_scan else None,
        "last_full_scan": dump_full_scan(state.last_full_scan) if state.last_full_scan else None,
        "lifetimes": state.lifetimes,
        "tombstone_ranges": list(map(dump_tombstone_range, state.tombstone_ranges)),
        "size_anomalies": {host_id: dump_anomaly(value) for host_id, value in state.size_anomalies.items()},
        "tombstone_anomalies": {
            host_id: dump_anomaly(value) for host_id, value in state.tombstone_anomalies.items()
        },
        "max_warned_tombstones": state.max_warned_tombstones,
        "probed_tokens": state.probed_tokens,
        "sstable_sizes": dump_sstable_sizes(state.sstable_sizes) if state.sstable_sizes else None,
    }


def load_partitions(stored: models.StoredPartitionState) -> PartitionState:
    return PartitionState(
        partitions={token: load_stats(value) for token, value in stored["partitions"].items()},
        coverage=load_coverage(stored["coverage"]),
        full_scan=load_full_scan(stored["full_scan"]) if stored["full_scan"] else None,
        last_full_scan=load_full_scan(stored["last_full_scan"]) if stored["last_full_scan"] else None,
        lifetimes=stored["lifetimes"],
        tombstone_ranges=list(map(load_tombstone_range, stored["tombstone_ranges"])),
        size_anomalies={host_id: load_anomaly(value) for host_id, value in stored["size_anomalies"].items()},
        tombstone_anomalies={
            host_id: load_anomaly(value) for host_id, value in stored["tombstone_anomalies"].items()
        },
        max_warned_tombstones=stored["max_warned_tombstones"],
        probed_tokens=stored["probed_tokens"],
        sstable_sizes=load_sstable_sizes(stored["sstable_sizes"]) if stored["sstable_sizes"] else None,
    )


def dump_stats(stats: PartitionStats) -> models.StoredPartitionStats:
    return {
        "token": stats.token,
        "values": dump_values(stats.values),
        "large_cells": {column: dump_cell_size(value) for column, value in stats.large_cells.items()},
        "stored_bytes": stats.stored_bytes,
        "writes": dump_writes(stats.writes),
        "aborts": stats.aborts,
        "tombstone_cause": stats.tombstone_cause,
        "limitation": dump_reason(stats.limitation) if stats.limitation else None,
        "scanned_at": stats.scanned_at,
        "table_totals": dump_totals(stats.table_metrics),
        "table_bytes": stats.table_bytes,
    }


def load_stats(stored: models.StoredPartitionStats) -> PartitionStats:
    return PartitionStats(
        token=stored["token"],
        values=load_values(stored["values"]),
        large_cells={column: load_cell_size(value) for column, value in stored["large_cells"].items()},
        stored_bytes=stored["stored_bytes"],
        writes=load_writes(stored["writes"]),
        aborts=stored["aborts"],
        tombstone_cause=stored["tombstone_cause"],
        limitation=load_reason(stored["limitation"]) if stored["limitation"] else None,
        scanned_at=stored["scanned_at"],
        table_metrics=load_totals(stored["table_totals"]),
        table_bytes=stored["table_bytes"],
    )


def dump_bounded_value(value: BoundedValue) -> models.StoredBoundedValue:
    return {
        "lower": value.lower,
        "upper": value.upper,
        "source": value.source,
        "measured_at": value.measured_at,
    }


def load_bounded_value(stored: models.StoredBoundedValue) -> BoundedValue:
    return BoundedValue(
        lower=stored["lower"],
        upper=stored["upper"],
        source=stored["source"],
        measured_at=stored["measured_at"],
    )


def dump_cell_size(cell: CellSize) -> models.StoredCellSize:
    return {"size_bytes": cell.size_bytes, "element_count": cell.element_count}


def load_cell_size(stored: models.StoredCellSize) -> CellSize:
    return CellSize(size_bytes=stored["size_bytes"], element_count=stored["element_count"])


def dump_writes(writes: WriteHistory) -> models.StoredWriteHistory:
    return {
        "ttl": writes.ttl,
        "first_write": writes.first_write,
        "last_write": writes.last_write,
        "written_rows_per_day": writes.written_rows_per_day,
        "clustered_rows_per_day": writes.clustered_rows_per_day,
        "grew_at": writes.grew_at,
        "sizes": list(map(dump_size_point, writes.sizes)),
    }


def load_writes(stored: models.StoredWriteHistory) -> WriteHistory:
    return WriteHistory(
        ttl=stored["ttl"],
        first_write=stored["first_write"],
        last_write=stored["last_write"],
        written_rows_per_day=stored["written_rows_per_day"],
        clustered_rows_per_day=stored["clustered_rows_per_day"],
        grew_at=stored["grew_at"],
        sizes=tuple(map(load_size_point, stored["sizes"])),
    )


def dump_full_scan(scan: FullScan) -> models.StoredFullScan:
    return {
        "started_at": scan.started_at,
        "start_token": scan.start_token,
        "table_totals": dump_totals(scan.table_metrics),
        "ended_at": scan.ended_at,
        "scanned_bytes": scan.scanned_bytes,
        "visited": dump_range_set(scan.visited),
        "partitions_by_rows": scan.partitions_by_rows,
        "row_count": scan.row_count,
        "live_bytes": scan.live_bytes,
        "max_partition_bytes": scan.max_partition_bytes,
        "row_counts": scan.row_counts,
        "stop_reason": dump_reason(scan.stop_reason) if scan.stop_reason else None,
    }


def load_full_scan(stored: models.StoredFullScan) -> FullScan:
    return FullScan(
        started_at=stored["started_at"],
        start_token=stored["start_token"],
        table_metrics=load_totals(stored["table_totals"]),
        ended_at=stored["ended_at"],
        scanned_bytes=stored["scanned_bytes"],
        visited=load_range_set(stored["visited"]),
        partitions_by_rows=stored["partitions_by_rows"],
        row_count=stored["row_count"],
        live_bytes=stored["live_bytes"],
        max_partition_bytes=stored["max_partition_bytes"],
        row_counts=stored["row_counts"],
        stop_reason=load_reason(stored["stop_reason"]) if stored["stop_reason"] else None,
    )


def dump_tombstone_range(entry: TombstoneRange) -> models.StoredTombstoneRange:
    return {"token_range": dump_token_range(entry.token_range), "tombstone_count": entry.tombstone_count}


def load_tombstone_range(stored: models.StoredTombstoneRange) -> TombstoneRange:
    return TombstoneRange(
        token_range=load_token_range(stored["token_range"]), tombstone_count=stored["tombstone_count"]
    )


def dump_anomaly(anomaly: MetricAnomaly) -> models.StoredMetricAnomaly:
    return {"value": anomaly.value, "seen_at": anomaly.seen_at}


def load_anomaly(stored: models.StoredMetricAnomaly) -> MetricAnomaly:
    return MetricAnomaly(value=stored["value"], seen_at=stored["seen_at"])


def dump_sstable_sizes(sizes: SSTablePartitionSizes) -> models.StoredSSTableSizes:
    return {
        "read_at": sizes.measured_at,
        "complete_above_bytes": sizes.complete_above_bytes,
        "table_totals": dump_totals(sizes.totals),
        "sizes": sizes.sizes,
        "covered": dump_range_set(sizes.covered_ranges),
        "scanned_bytes": sizes.scanned_bytes,
    }


def load_sstable_sizes(stored: models.StoredSSTableSizes) -> SSTablePartitionSizes:
    return SSTablePartitionSizes(
        measured_at=stored["read_at"],
        complete_above_bytes=stored["complete_above_bytes"],
        totals=load_totals(stored["table_totals"]),
        sizes=stored["sizes"],
        covered_ranges=load_range_set(stored["covered"]),
        scanned_bytes=stored["scanned_bytes"],
    )


def dump_values(values: Mapping[Measure, BoundedValue]) -> dict[models.Measure, models.StoredBoundedValue]:
    return {_STORED_MEASURES[measure]: dump_bounded_value(value) for measure, value in values.items()}


def load_values(stored: Mapping[models.Measure, models.StoredBoundedValue]) -> dict[Measure, BoundedValue]:
    return {_RUNTIME_MEASURES[name]: load_bounded_value(value) for name, value in stored.items()}


def dump_coverage(coverage: CoverageMap) -> dict[models.Measure, list[models.CoverageEntry]]:
    return {
        _STORED_MEASURES[measure]: list(map(dump_coverage_entry, entries))
        for measure, entries in coverage.entries.items()
    }


def load_coverage(stored: Mapping[models.Measure, list[models.CoverageEntry]]) -> CoverageMap:
    return CoverageMap(
        {_RUNTIME_MEASURES[name]: list(map(load_coverage_entry, entries)) for name, entries in stored.items()}
    )


def dump_coverage_entry(entry: CoverageEntry) -> models.CoverageEntry:
    token_range, proof = dump_token_range(entry.token_range), entry.proof
    limitation = dump_reason(proof.limitation) if proof.limitation else None
    return token_range, proof.scanned_at, proof.verified_at, proof.threshold, proof.source, limitation


def load_coverage_entry(stored: models.CoverageEntry) -> CoverageEntry:
    token_range, scanned_at, verified_at, threshold, source, limitation = stored
    proof = CoverageProof(
        scanned_at=scanned_at,
        verified_at=verified_at,
        threshold=threshold,
        source=source,
        limitation=load_reason(limitation) if limitation else None,
    )
    return CoverageEntry(token_range=load_token_range(token_range), proof=proof)


def dump_range_set(ranges: TokenRangeSet) -> list[models.TokenRange]:
    return list(map(dump_token_range, ranges.ranges))


def load_range_set(stored: list[models.TokenRange]) -> TokenRangeSet:
    return TokenRangeSet(list(map(load_token_range, stored)))
