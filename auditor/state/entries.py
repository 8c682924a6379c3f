"""Converts an `AuditorState` to the JSON entries of the file, and back."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter

from auditor.checks.drift.state import DriftState
from auditor.checks.indexes.cardinality import IndexState
from auditor.checks.partitions.state import PartitionState
from auditor.checks.traffic.state import TrafficState
from auditor.report.models import Report
from auditor.report.trend import Trend
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.scan.quota import QuotaUsage
from auditor.sources.poller import OversizedPollResponse
from auditor.state import models
from auditor.state.conversions import checks, partitions, report, scan
from auditor.state.identity import ClusterIdentity
from auditor.state.runtime import AuditorState

EntryKey = tuple[str, str]  # the kind, and a table id, a host id or ""
RuntimeT = TypeVar("RuntimeT")
StoredT = TypeVar("StoredT")


class EntryCodec(Generic[RuntimeT, StoredT]):
    """Encodes and decodes one kind of entry."""

    def __init__(
        self,
        runtime_type: type[RuntimeT],
        model: type[StoredT],
        dump: Callable[[RuntimeT], StoredT],
        load: Callable[[StoredT], RuntimeT],
    ) -> None:
        self.runtime_type, self._dump, self._load = runtime_type, dump, load
        # By default infinity is written as null, which does not read back. A bare TypedDict takes no config.
        optional_model: Any = model | None
        self._writer = TypeAdapter(optional_model, config=ConfigDict(ser_json_inf_nan="constants"))
        self._reader = TypeAdapter(model)

    def encode(self, value: RuntimeT) -> str:
        return self._writer.dump_json(self._dump(value)).decode()

    def decode(self, body: bytes | str) -> RuntimeT:
        return self._load(self._reader.validate_json(body))


CLUSTER_CODEC = EntryCodec(
    ClusterIdentity,
    models.StoredCluster,
    lambda cluster: {"name": cluster.name, "nodes": dict(cluster.nodes)},
    lambda stored: ClusterIdentity(name=stored["name"], nodes=stored["nodes"]),
)
USAGE_CODEC = EntryCodec(QuotaUsage, models.StoredUsage, scan.dump_usage, scan.load_usage)
REPORT_CODEC = EntryCodec(Report, models.StoredReport, report.dump_report, report.load_report)
POLL_CODEC = EntryCodec(
    OversizedPollResponse, models.StoredOversizedPoll, scan.dump_oversized_poll, scan.load_oversized_poll
)
TABLE_CODECS: Mapping[str, EntryCodec[Any, Any]] = {
    "safety": EntryCodec(
        CircuitBreakerState,
        models.StoredCircuitBreakerState,
        scan.dump_circuit_breaker,
        scan.load_circuit_breaker,
    ),
    # A trend is not stored with the report, so that it outlasts a period in which its table is not audited.
    "trend": EntryCodec(Trend, models.StoredTrend, checks.dump_trend, checks.load_trend),
    "partitions": EntryCodec(
        PartitionState, models.StoredPartitionState, partitions.dump_partitions, partitions.load_partitions
    ),
    "traffic": EntryCodec(TrafficState, models.StoredTrafficState, checks.dump_traffic, checks.load_traffic),
    "drift": EntryCodec(DriftState, models.StoredDriftState, checks.dump_drift, checks.load_drift),
    "indexes": EntryCodec(IndexState, models.StoredIndexState, checks.dump_indexes, checks.load_indexes),
}


def encode_state(state: AuditorState) -> dict[EntryKey, str]:
    entries = {("usage", ""): USAGE_CODEC.encode(state.usage)}
    if state.cluster:
        entries["cluster", ""] = CLUSTER_CODEC.encode(state.cluster)
    if state.report:
        entries["report", ""] = REPORT_CODEC.encode(state.report)
    for host_id, poll in state.oversized_polls.items():
        entries["oversized_poll", host_id] = POLL_CODEC.encode(poll)
    for kind, codec in TABLE_CODECS.items():
        default = codec.runtime_type()
        for table_id, table_state in state.tables.items():
            if (value := table_state.get(codec.runtime_type, default)) != default:
                entries[kind, table_id] = codec.encode(value)
    return entries


def decode_entry(state: AuditorState, kind: str, entry_id: str, body: bytes | str) -> None:
    """Add one entry to `state`. Raises ValueError, and changes nothing, if it is invalid."""
    if kind == "cluster":
        state.cluster = CLUSTER_CODEC.decode(body)
    elif kind == "usage":
        state.usage = USAGE_CODEC.decode(body)
    elif kind == "report":
        state.report = REPORT_CODEC.decode(body)
    elif kind == "oversized_poll":
        state.oversized_polls[entry_id] = POLL_CODEC.decode(body)
    elif codec := TABLE_CODECS.get(kind):
        value = codec.decode(body)
        state.tables[entry_id][codec.runtime_type] = value
    else:
        raise ValueError("unknown entry kind")
