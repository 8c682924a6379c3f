"""Conversions of the state that limits reads: the daily quota, the circuit breaker and suspended polls."""

from collections.abc import Mapping

from auditor.scan.circuit_breaker import CircuitBreakerState, QuarantinedRange
from auditor.scan.quota import QuotaUsage, WorkloadClass
from auditor.sources.poller import OversizedPollResponse
from auditor.state import models
from auditor.state.conversions.common import dump_reason, dump_token_range, load_reason, load_token_range

_STORED_CLASSES: Mapping[WorkloadClass, models.WorkloadClass] = {
    WorkloadClass.HOT_KEYS: "hot_keys",
    WorkloadClass.METRIC_ANOMALIES: "metric_anomalies",
    WorkloadClass.RECHECKS: "rechecks",
    WorkloadClass.FULL_SCANS: "full_scans",
    WorkloadClass.SAMPLES: "samples",
}
_RUNTIME_CLASSES = {name: workload_class for workload_class, name in _STORED_CLASSES.items()}


def dump_usage(usage: QuotaUsage) -> models.StoredUsage:
    return {
        "day": usage.day,
        "scanned_bytes": usage.scanned_bytes,
        "scanned_bytes_by_class": {
            host_id: dump_class_bytes(value) for host_id, value in usage.bytes_by_class.items()
        },
    }


def load_usage(stored: models.StoredUsage) -> QuotaUsage:
    return QuotaUsage(
        day=stored["day"],
        scanned_bytes=stored["scanned_bytes"],
        bytes_by_class={
            host_id: load_class_bytes(value) for host_id, value in stored["scanned_bytes_by_class"].items()
        },
    )


def dump_class_bytes(counts: Mapping[WorkloadClass, int]) -> dict[models.WorkloadClass, int]:
    return {_STORED_CLASSES[workload_class]: count for workload_class, count in counts.items()}


def load_class_bytes(stored: Mapping[models.WorkloadClass, int]) -> dict[WorkloadClass, int]:
    return {_RUNTIME_CLASSES[name]: count for name, count in stored.items()}


def dump_circuit_breaker(safety: CircuitBreakerState) -> models.StoredCircuitBreakerState:
    return {
        "quarantines": list(map(dump_quarantine, safety.quarantined_ranges)),
        "max_fetch_size": safety.max_fetch_size,
        "max_fetch_size_since": safety.max_fetch_size_set_at,
        "row_bytes": safety.scanned_bytes_per_row,
        "denylisted_ranges": list(map(dump_token_range, safety.denylisted_ranges)),
    }


def load_circuit_breaker(stored: models.StoredCircuitBreakerState) -> CircuitBreakerState:
    return CircuitBreakerState(
        quarantined_ranges=list(map(load_quarantine, stored["quarantines"])),
        max_fetch_size=stored["max_fetch_size"],
        max_fetch_size_set_at=stored["max_fetch_size_since"],
        scanned_bytes_per_row=stored["row_bytes"],
        denylisted_ranges=list(map(load_token_range, stored["denylisted_ranges"])),
    )


def dump_quarantine(quarantine: QuarantinedRange) -> models.StoredQuarantine:
    return {
        "token_range": dump_token_range(quarantine.token_range),
        "started_at": quarantine.started_at,
        "duration_seconds": quarantine.duration_seconds,
        "cause": dump_reason(quarantine.cause),
        "trip_count": quarantine.trip_count,
        "max_partition_size": quarantine.max_partition_size,
    }


def load_quarantine(stored: models.StoredQuarantine) -> QuarantinedRange:
    return QuarantinedRange(
        token_range=load_token_range(stored["token_range"]),
        started_at=stored["started_at"],
        duration_seconds=stored["duration_seconds"],
        cause=load_reason(stored["cause"]),
        trip_count=stored["trip_count"],
        max_partition_size=stored.get("max_partition_size"),
    )


def dump_oversized_poll(poll: OversizedPollResponse) -> models.StoredOversizedPoll:
    return {"time": poll.time, "size_bytes": poll.size_bytes}


def load_oversized_poll(stored: models.StoredOversizedPoll) -> OversizedPollResponse:
    return OversizedPollResponse(time=stored["time"], size_bytes=stored["size_bytes"])
