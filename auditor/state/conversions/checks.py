"""Conversions of a table's trend, and of the state of its traffic, drift and index checks."""

from auditor.checks.drift.state import ComparisonResult, DriftExample, DriftState
from auditor.checks.indexes.cardinality import CardinalityEstimate, IndexState
from auditor.checks.statistics import ConfidenceInterval
from auditor.checks.traffic.state import HotKeyState, HysteresisState, TrafficState
from auditor.report.models import TrendPoint
from auditor.report.trend import Trend
from auditor.state import models
from auditor.state.conversions.common import dump_reason, dump_totals, load_reason, load_totals


def dump_trend(trend: Trend) -> models.StoredTrend:
    return {"points": list(map(dump_trend_point, trend.points))}


def load_trend(stored: models.StoredTrend) -> Trend:
    return Trend(points=tuple(map(load_trend_point, stored["points"])))


def dump_trend_point(point: TrendPoint) -> models.TrendPoint:
    return (
        point.time,
        point.disk_bytes,
        point.partition_count,
        point.max_partition_bytes,
        point.scanned,
        point.large,
        point.hot,
        point.tombstones,
        point.other,
    )


def load_trend_point(stored: models.TrendPoint) -> TrendPoint:
    time, disk_bytes, partition_count, max_partition_size, scanned, large, hot, tombstones, other = stored
    return TrendPoint(
        time=time,
        disk_bytes=disk_bytes,
        partition_count=partition_count,
        max_partition_bytes=max_partition_size,
        scanned=scanned,
        large=large,
        hot=hot,
        tombstones=tombstones,
        other=other,
    )


def dump_traffic(traffic: TrafficState) -> models.StoredTrafficState:
    return {
        "hot_keys": {operation: dump_hot_key_history(value) for operation, value in traffic.hot_keys.items()},
        "anti_patterns": {name: dump_hysteresis(value) for name, value in traffic.anti_patterns.items()},
    }


def load_traffic(stored: models.StoredTrafficState) -> TrafficState:
    return TrafficState(
        hot_keys={operation: load_hot_key_history(value) for operation, value in stored["hot_keys"].items()},
        anti_patterns={name: load_hysteresis(value) for name, value in stored["anti_patterns"].items()},
    )


def dump_hot_key_history(history: HotKeyState) -> models.StoredHotKeyHistory:
    return {
        "tokens": {token: dump_hysteresis(value) for token, value in history.tokens.items()},
        "is_moving": history.is_moving,
    }


def load_hot_key_history(stored: models.StoredHotKeyHistory) -> HotKeyState:
    return HotKeyState(
        tokens={token: load_hysteresis(value) for token, value in stored["tokens"].items()},
        is_moving=stored["is_moving"],
    )


def dump_hysteresis(hysteresis: HysteresisState) -> models.StoredHysteresis:
    return {"last_seen_at": hysteresis.last_seen_at, "miss_count": hysteresis.miss_count}


def load_hysteresis(stored: models.StoredHysteresis) -> HysteresisState:
    return HysteresisState(last_seen_at=stored["last_seen_at"], miss_count=stored["miss_count"])


def dump_drift(drift: DriftState) -> models.StoredDriftState:
    return {
        "comparisons": list(map(dump_comparison, drift.comparisons)),
        "full_comparison_started_at": drift.full_comparison_started_at,
        "table_totals": dump_totals(drift.table_totals),
    }


def load_drift(stored: models.StoredDriftState) -> DriftState:
    return DriftState(
        comparisons=list(map(load_comparison, stored["comparisons"])),
        full_comparison_started_at=stored["full_comparison_started_at"],
        table_totals=load_totals(stored["table_totals"]),
    )


def dump_comparison(comparison: ComparisonResult) -> models.StoredComparison:
    return {
        "time": comparison.time,
        "source_rows_checked": comparison.source_rows_checked,
        "copy_rows_checked": comparison.copy_rows_checked,
        "counts": comparison.counts,
        "examples": list(map(dump_drifted_row, comparison.examples)),
        "is_sample": comparison.is_sample,
        "coverage": comparison.coverage,
        "scanned_bytes": comparison.scanned_bytes,
        "previous_drifted_rows": comparison.previous_drifted_rows,
        "limitation": dump_reason(comparison.limitation) if comparison.limitation else None,
        "design_effect": comparison.design_effect,
    }


def load_comparison(stored: models.StoredComparison) -> ComparisonResult:
    return ComparisonResult(
        time=stored["time"],
        source_rows_checked=stored["source_rows_checked"],
        copy_rows_checked=stored["copy_rows_checked"],
        counts=stored["counts"],
        examples=list(map(load_drifted_row, stored["examples"])),
        is_sample=stored["is_sample"],
        coverage=stored["coverage"],
        scanned_bytes=stored["scanned_bytes"],
        previous_drifted_rows=stored["previous_drifted_rows"],
        limitation=load_reason(stored["limitation"]) if stored["limitation"] else None,
        design_effect=stored["design_effect"],
    )


def dump_drifted_row(row: DriftExample) -> models.StoredDriftedRow:
    return {"kind": row.kind, "in_copy": row.in_copy, "token": row.token, "key_hash_bits": row.key_hash_bits}


def load_drifted_row(stored: models.StoredDriftedRow) -> DriftExample:
    return DriftExample(
        kind=stored["kind"],
        in_copy=stored["in_copy"],
        token=stored["token"],
        key_hash_bits=stored["key_hash_bits"],
    )


def dump_indexes(state: IndexState) -> models.StoredIndexState:
    return {
        "indexes": {name: dump_cardinality(value) for name, value in state.indexes.items()},
        "scanned_bytes": state.scanned_bytes,
        "table_totals": dump_totals(state.table_totals),
    }


def load_indexes(stored: models.StoredIndexState) -> IndexState:
    return IndexState(
        indexes={name: load_cardinality(value) for name, value in stored["indexes"].items()},
        scanned_bytes=stored["scanned_bytes"],
        table_totals=load_totals(stored["table_totals"]),
    )


def dump_cardinality(cardinality: CardinalityEstimate) -> models.StoredCardinality:
    on_node = cardinality.top_value_rows_on_node
    return {
        "time": cardinality.time,
        "coverage": cardinality.coverage,
        "rows_sampled": cardinality.rows_sampled,
        "table_rows": dump_estimate(cardinality.table_rows),
        "distinct_values": dump_estimate(cardinality.distinct_values),
        "rows_per_value": dump_estimate(cardinality.rows_per_value),
        "top_value_rows": dump_estimate(cardinality.top_value_rows),
        "top_value_share": cardinality.top_value_share,
        "target": cardinality.target,
        "top_value_rows_on_node": dump_estimate(on_node) if on_node else None,
        "is_upper_bounded": cardinality.is_upper_bounded,
    }


def load_cardinality(stored: models.StoredCardinality) -> CardinalityEstimate:
    on_node = stored.get("top_value_rows_on_node")
    return CardinalityEstimate(
        time=stored["time"],
        coverage=stored["coverage"],
        rows_sampled=stored["rows_sampled"],
        table_rows=load_estimate(stored["table_rows"]),
        distinct_values=load_estimate(stored["distinct_values"]),
        rows_per_value=load_estimate(stored["rows_per_value"]),
        top_value_rows=load_estimate(stored["top_value_rows"]),
        top_value_share=stored["top_value_share"],
        target=stored["target"],
        top_value_rows_on_node=load_estimate(on_node) if on_node else None,
        is_upper_bounded=stored.get("is_upper_bounded", False),
    )


def dump_estimate(estimate: ConfidenceInterval) -> models.Estimate:
    return estimate.value, estimate.low, estimate.high


def load_estimate(stored: models.Estimate) -> ConfidenceInterval:
    value, low, high = stored
    return ConfidenceInterval(value=value, low=low, high=high)
