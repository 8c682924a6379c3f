"""Polls every node, and derives request rates and tombstone attribution from successive snapshots."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import ClusterClient, build_missing_grant_reason
from auditor.client.schema_reader import is_system_keyspace
from auditor.clock import get_loop_time
from auditor.logs import log
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.reasons import sources as reasons
from auditor.reasons.base import Reason
from auditor.sources import partition_sizes, virtual_tables
from auditor.sources.agent_client import AgentClient
from auditor.sources.jolokia import JolokiaClient
from auditor.sources.metrics import (
    NodeLimits,
    NodeMetricsSnapshot,
    ReadThresholds,
    RequestRates,
    TableMetrics,
)
from auditor.sources.size_estimates import SizeEstimate, read_size_estimates
from auditor.sources.tombstone_attribution import TombstoneAttribution

T = TypeVar("T")

RATE_INTERVAL_SECONDS = 1
CONNECTIVITY_ERRORS = ErrorKind.UNREACHABLE, ErrorKind.NO_RESPONSE


async def run_on_nodes(nodes: Iterable[Node], request: Callable[[Node], T]) -> list[T]:
    """Runs the blocking `request` for each node on another thread. It must not modify shared state."""
    return await asyncio.gather(*(asyncio.to_thread(request, node) for node in nodes))


class ScanMetrics(NamedTuple):
    """A node's metrics for the range reads that it was sent for one table."""

    unserved_count: int  # increases when the node routes a read to another replica
    max_tombstones: float


class OversizedPollResponse(NamedTuple):
    """A reply from `system_views.queries` that exceeded the limit."""

    time: float
    size_bytes: int


@dataclass
class _NodePollState:
    snapshot: NodeMetricsSnapshot | None = None
    snapshot_at: float = 0
    rates: dict[TableName, RequestRates] = field(default_factory=dict)
    external_scan_counts: dict[TableName, int] = field(default_factory=dict)
    # An auditor scan that was in flight during a snapshot may be counted before or after it.
    completed_counts_at_snapshot: Counter[TableName] = field(default_factory=Counter)
    attributions: dict[TableName, TombstoneAttribution] = field(
        default_factory=lambda: defaultdict(TombstoneAttribution)
    )
    application_tombstones: dict[TableName, float] = field(default_factory=dict)
    thresholds: ReadThresholds | None = None
    limits: NodeLimits | None = None
    max_written_partition_size: int = 0
    error: ReadError | None = None
    uses_jolokia: bool = False
    sent_counts: Counter[TableName] = field(default_factory=Counter)
    completed_counts: Counter[TableName] = field(default_factory=Counter)
    unserved_counts: dict[TableName, int] = field(default_factory=dict)
    # A histogram decays within a minute, so its peaks are kept for the cycle, as (time, tombstones).
    tombstone_peaks: dict[TableName, list[tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    scan_poll_task: "asyncio.Task[dict[TableName, int] | None] | None" = None
    next_scan_poll_at: float = 0


@dataclass
class SourceState:
    """The state of a node's optional sources in one cycle, shared by every `SSTableMetricsReader`."""

    metrics_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    failed_metric_sources: set[str] = field(default_factory=set)
    agent_failure: Reason | None = None  # set once the agent has not responded
    # By table id; None if verified.
    agent_verifications: dict[str, Reason | None] = field(default_factory=dict)
    agent_reasons: dict[str, Reason] = field(default_factory=dict)  # by table id
    logged_codes: set[str] = field(default_factory=set)


class MetricsPoller:
    """Polls node metrics. Outlives connections: histograms decay in minutes, so it polls between cycles."""

    client: ClusterClient
    jolokia: JolokiaClient | None = None
    agent: AgentClient | None = None

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.oversized_polls: dict[str, OversizedPollResponse] = {}  # by host id; kept in the state file
        self._node_states: dict[Node, _NodePollState] = {}
        self._estimate_tasks: dict[tuple[Node, str], asyncio.Task[dict[str, list[SizeEstimate]]]] = {}
        self._cluster_metrics, self._table_metrics = TableMetrics(), dict[TableName, TableMetrics]()
        self.polled_at = 0.0
        self._second_poll_task: asyncio.Task[None] | None = None

    def attach(
        self, client: ClusterClient, jolokia: JolokiaClient | None, on_poll: Callable[[], None]
    ) -> None:
        self._on_poll = on_poll
        self._statistics_probe_task: asyncio.Task[list[bool]] | None = None
        self.agent_locks: dict[Node, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.source_states: dict[Node, SourceState] = defaultdict(SourceState)
        self._data_directory_counts: dict[Node, int | None] = {}
        self.client, self.jolokia, self._estimate_tasks, self._second_poll_task = client, jolokia, {}, None
        self._node_states = {
            node: self._node_states.get(node) or _NodePollState() for node in client.ring.nodes
        }
        for node_state in self._node_states.values():
            node_state.thresholds = node_state.limits = node_state.scan_poll_task = None
            node_state.completed_counts = node_state.sent_counts.copy()
            node_state.tombstone_peaks.clear()

    async def poll_nodes(self, nodes: Iterable[Node] | None = None) -> None:
        await asyncio.gather(*map(self._poll_node, self._node_states if nodes is None else nodes))
        self.polled_at, node_states = get_loop_time(), self._node_states.items()
        thresholds = [node_state.thresholds for _, node_state in node_states if node_state.thresholds] or [
            ReadThresholds()
        ]
        self._table_metrics = {}
        self._cluster_metrics = TableMetrics(
            node_request_rates={
                node: sum(map(sum, state.rates.values())) for node, state in node_states if state.snapshot
            },
            missing_reasons={
                node: node_state.error.reason for node, node_state in node_states if node_state.error
            },
            unreachable_nodes=self._node_states.keys() - self.reachable_nodes,
            thresholds=ReadThresholds(
                # The absence of a warning proves only that the highest threshold was not exceeded.
                max(item.tombstone_warning for item in thresholds),
                max(item.tombstone_failure for item in thresholds),
                min((item.read_bytes for item in thresholds if item.read_bytes), default=None),
            ),
            thresholds_reason=self._get_thresholds_reason(),
            node_limits={node: node_state.limits or NodeLimits() for node, node_state in node_states},
            polled_at=self.clock(),
        )
        self._on_poll()

    def _get_thresholds_reason(self) -> Reason | None:
        node_states = self._node_states.values()
        if any(node_state.thresholds for node_state in node_states):
            return None
        error_reasons = (node_state.error.reason for node_state in node_states if node_state.error)
        return next(error_reasons, None) or build_missing_grant_reason(self.client, "system_views.settings")

    async def wait_for_rates(self) -> None:
        """Waits for a second poll, `RATE_INTERVAL_SECONDS` after the last, so that rates can be computed."""

        async def poll_again() -> None:
            await asyncio.sleep(self.polled_at + RATE_INTERVAL_SECONDS - get_loop_time())
            await self.poll_nodes(self.reachable_nodes)

        self._second_poll_task = self._second_poll_task or asyncio.create_task(poll_again())
        await asyncio.shield(self._second_poll_task)

    @property
    def reachable_nodes(self) -> list[Node]:
        return [
            node
            for node, state in self._node_states.items()
            if not (state.error and state.error.kind in CONNECTIVITY_ERRORS)
        ]

    @property
    def table_names(self) -> set[TableName]:
        return {
            name
            for node_state in self._node_states.values()
            if node_state.snapshot
            for name in node_state.snapshot.tables
        }

    @property
    def missing_reasons(self) -> Mapping[Node, Reason]:
        """The reason for each node that returned no metrics."""
        return self._cluster_metrics.missing_reasons

    @property
    def node_limits(self) -> Mapping[Node, NodeLimits]:
        return self._cluster_metrics.node_limits

    @property
    def node_request_rates(self) -> dict[Node, float]:
        return dict(self._cluster_metrics.node_request_rates)

    def find_backlogged_nodes(self, limit: int) -> set[Node]:
        return {
            node
            for node, node_state in self._node_states.items()
            if (snapshot := node_state.snapshot)
            and (
                snapshot.is_compaction_saturated
                if snapshot.pending_compactions is None
                else snapshot.pending_compactions > limit
            )
        }

    def get_table_metrics(self, table: TableName) -> TableMetrics:
        if table not in self._table_metrics:
            node_states = self._node_states.items()
            self._table_metrics[table] = replace(
                self._cluster_metrics,
                stats={
                    node: state.snapshot.tables[table]
                    for node, state in node_states
                    if state.snapshot and table in state.snapshot.tables
                },
                rates={node: state.rates[table] for node, state in node_states if table in state.rates},
                application_tombstones={
                    node: state.application_tombstones[table]
                    for node, state in node_states
                    if table in state.application_tombstones
                },
            )
        return self._table_metrics[table]

    def has_external_scans(self, table: TableName) -> bool:
        """Returns whether the nodes served more scans of `table` than were sent, in the last poll interval."""
        return (
            sum(node_state.external_scan_counts.get(table, 0) for node_state in self._node_states.values())
            > 0
        )

    def reset_tombstone_peaks(self) -> None:
        """Clears the application's tombstone peaks once reported, so the next report has only new ones."""
        for node_state in self._node_states.values():
            node_state.application_tombstones = {}

    def find_tables_with_aborted_reads(self) -> set[TableName]:
        failure = self._cluster_metrics.thresholds.tombstone_failure
        return {
            table
            for state in self._node_states.values()
            for table, tombstones in state.application_tombstones.items()
            if tombstones >= failure
        }

    def record_request(self, table: TableName, node: Node) -> None:
        self._node_states[node].sent_counts[table] += 1

    def record_response(
        self, table: TableName, node: Node, replicas: Iterable[Node], tombstones: int
    ) -> None:
        """Records a completed read.

        Its `tombstones` are recorded for all `replicas`: any may have served it.
        """
        self._node_states[node].completed_counts[table] += 1
        for replica in replicas if tombstones else ():
            self._node_states[replica].attributions[table].self_induced_reads.append(
                (get_loop_time(), tombstones)
            )

    def get_unserved_count(self, table: TableName, node: Node) -> int | None:
        """Returns the count at the last poll, as a baseline for a later `fetch_scan_metrics`."""
        return self._node_states[node].unserved_counts.get(table)

    async def fetch_scan_metrics(self, table: TableName, node: Node, since: float) -> ScanMetrics | None:
        """Returns scan metrics polled after this call. Concurrent calls for a node share one poll."""
        node_state = self._node_states[node]
        if node_state.error:
            return None
        node_state.scan_poll_task = node_state.scan_poll_task or asyncio.create_task(
            self._poll_scan_metrics(node)
        )
        unserved = await asyncio.shield(node_state.scan_poll_task)
        if unserved is None or table not in unserved:
            return None
        peaks = (
            tombstones
            for peak_time, tombstones in node_state.tombstone_peaks.get(table, ())
            if peak_time >= since
        )
        return ScanMetrics(unserved[table], max(peaks, default=0))

    async def fetch_size_estimates(self, table: Table, nodes: Iterable[Node]) -> list[SizeEstimate]:
        """Returns the size estimates of `table`, which are read once per cycle for each node and keyspace."""
        estimates: list[SizeEstimate] = []
        for node in nodes:
            if (
                node,
                table.keyspace,
            ) not in self._estimate_tasks and node not in self._cluster_metrics.unreachable_nodes:
                coroutine = asyncio.to_thread(read_size_estimates, self.client, node, table.keyspace)
                self._estimate_tasks[node, table.keyspace] = asyncio.create_task(coroutine)
            if task := self._estimate_tasks.get((node, table.keyspace)):
                estimates += (await asyncio.shield(task)).get(table.name, ())
        return estimates

    async def has_partition_statistics(self) -> bool:
        """Returns whether `partition_key_statistics` is readable on all reachable nodes. Cached per cycle."""

        def probe_node(node: Node) -> bool:
            with suppress(ReadError):
                next(self.client.iter_system_rows(node, partition_sizes.PARTITION_STATISTICS_PROBE), None)
                return True
            return False

        self._statistics_probe_task = self._statistics_probe_task or asyncio.create_task(
            run_on_nodes(self.reachable_nodes, probe_node)
        )
        return all(await asyncio.shield(self._statistics_probe_task))

    def has_rates(self, node: Node) -> bool:
        return bool(self._node_states[node].rates)

    def get_max_written_partition_size(self, node: Node) -> int:
        """Return the highest `max_partition_size` of the tables being written, or ever written if without rates."""
        return self._node_states[node].max_written_partition_size

    def get_disk_usage(self, table: TableName, node: Node) -> int | None:
        """Return the table's bytes on the node at the last poll."""
        snapshot = self._node_states[node].snapshot
        return snapshot.tables[table].disk_bytes if snapshot and table in snapshot.tables else None

    def read_disk_usage(self, table: TableName, node: Node) -> int | None:
        """Return the table's bytes on the node now. Blocks."""
        with suppress(ReadError, KeyError):
            return self._read_stats(node, ["disk_usage"]).tables[table].disk_bytes
        return None

    def read_data_directory_count(self, node: Node) -> int | None:
        """Reads once in a cycle, and blocks."""
        if node not in self._data_directory_counts:
            with suppress(ReadError):
                self._data_directory_counts[node] = (
                    self.jolokia.read_data_directory_count(node)
                    if self.jolokia and self._node_states[node].uses_jolokia
                    else virtual_tables.read_data_directory_count(self.client, node)
                )
        return self._data_directory_counts.get(node)

    def _read_stats(self, node: Node, virtual_table_names: Collection[str]) -> NodeMetricsSnapshot:
        if self.jolokia and self._node_states[node].uses_jolokia:
            return self.jolokia.read_stats(node)
        return virtual_tables.read_stats(self.client, node, virtual_table_names)

    async def _poll_scan_metrics(self, node: Node) -> dict[TableName, int] | None:
        node_state = self._node_states[node]
        await asyncio.sleep(node_state.next_scan_poll_at - get_loop_time())
        node_state.scan_poll_task, completed_counts, started = (
            None,
            node_state.completed_counts.copy(),
            get_loop_time(),
        )
        try:
            snapshot = await asyncio.to_thread(self._read_stats, node, virtual_tables.SCAN_METRIC_TABLES)
        except ReadError:
            return None
        # The node computes every table's metrics to respond, so delay the next poll by this one's duration.
        node_state.next_scan_poll_at = 2 * get_loop_time() - started
        _record_scan_metrics(node_state, snapshot)
        return {name: completed_counts[name] - stats.scans for name, stats in snapshot.tables.items()}

    async def _poll_node(self, node: Node) -> None:
        node_state = self._node_states[node]
        completed_counts = node_state.completed_counts.copy()
        try:
            snapshot, thresholds, via_jolokia = await asyncio.to_thread(
                self._read_snapshot, node, node_state.thresholds
            )
        except ReadError as error:
            node_state.snapshot, node_state.rates, node_state.error = None, {}, error
        except Exception as error:  # a malformed response must not end the audit
            log.exception("poll_failed", node=node.address)
            reason = reasons.NODE_METRICS_MALFORMED(node=node.address, exception=type(error).__name__)
            read_error = ReadError(ErrorKind.FAILURE, reason)
            node_state.snapshot, node_state.rates, node_state.error = None, {}, read_error
        else:
            node_state.error, node_state.thresholds, node_state.uses_jolokia = None, thresholds, via_jolokia
            _record_scan_metrics(node_state, snapshot)
            _record_snapshot(node_state, snapshot)
            node_state.completed_counts_at_snapshot = completed_counts
        if node_state.error and node_state.error.kind in CONNECTIVITY_ERRORS:
            node_state.limits = None  # it may restart with another heap
        elif node_state.limits is None:
            node_state.limits = await asyncio.to_thread(self._read_limits, node)

    def _read_limits(self, node: Node) -> NodeLimits | None:
        """Reads the node's limits.

        Returns None after a possibly transient error, so the next poll retries.
        """
        limits = NodeLimits()
        try:
            limits = virtual_tables.read_node_limits(self.client, node)
        except ReadError as error:
            if error.kind is not ErrorKind.DENIED:
                return None
        if self.jolokia:
            with suppress(ReadError, KeyError, TypeError):
                return limits._replace(heap_bytes=self.jolokia.read_max_heap(node) or limits.heap_bytes)
        return limits

    def _read_snapshot(
        self, node: Node, thresholds: ReadThresholds | None
    ) -> tuple[NodeMetricsSnapshot, ReadThresholds | None, bool]:
        via_jolokia = False
        try:
            thresholds = thresholds or self._read_thresholds(node)
            snapshot = virtual_tables.read_snapshot(self.client, node)
        except ReadError as error:
            if error.kind not in (ErrorKind.INVALID, ErrorKind.DENIED):
                is_unreachable = error.kind in CONNECTIVITY_ERRORS
                raise ReadError(
                    ErrorKind.UNREACHABLE,
                    reasons.NODE_UNREACHABLE(node=node.address) if is_unreachable else error.reason,
                ) from None
            if not self.jolokia:
                if error.kind is ErrorKind.DENIED:
                    raise ReadError(
                        error.kind, build_missing_grant_reason(self.client, *virtual_tables.REQUIRED_TABLES)
                    ) from None
                if self.client.ring.is_cassandra:
                    raise ReadError(error.kind, reasons.NODE_METRICS_ABSENT()) from None
                raise
            try:
                snapshot, via_jolokia = self.jolokia.read_stats(node), True
                thresholds = thresholds or self.jolokia.read_thresholds(node)
            except ReadError as failure:
                raise ReadError(ErrorKind.INVALID, failure.reason) from None  # the node is reachable
        if self.jolokia:
            with suppress(ReadError):
                snapshot = replace(snapshot, pending_compactions=self.jolokia.read_pending_compactions(node))
        return snapshot, thresholds, via_jolokia

    def _read_thresholds(self, node: Node) -> ReadThresholds | None:
        """Returns None if the role cannot read the settings and Jolokia is not set: histograms still work."""
        try:
            return virtual_tables.read_thresholds(self.client, node)
        except ReadError as error:
            if error.kind is not ErrorKind.DENIED or self.jolokia:
                raise
            return None


def _record_scan_metrics(history: _NodePollState, snapshot: NodeMetricsSnapshot) -> None:
    now = get_loop_time()
    history.unserved_counts = {
        name: history.sent_counts[name] - stats.scans for name, stats in snapshot.tables.items()
    }
    for name, stats in snapshot.tables.items():
        if stats.tombstones_max > 1:  # the first bucket holds both 0 and 1
            peaks = history.tombstone_peaks[name]
            peaks[:] = [
                *(peak for peak in peaks if peak[1] > stats.tombstones_max),
                (now, stats.tombstones_max),
            ]


def _record_snapshot(history: _NodePollState, snapshot: NodeMetricsSnapshot) -> None:
    previous_snapshot, now = history.snapshot, get_loop_time()
    seconds = max(now - history.snapshot_at, 1e-6)
    history.snapshot, history.snapshot_at, history.rates = snapshot, now, {}
    for name, stats in snapshot.tables.items():
        if previous := previous_snapshot.tables.get(name) if previous_snapshot else None:
            reads, writes = max(0, stats.reads - previous.reads), max(0, stats.writes - previous.writes)
            history.rates[name] = RequestRates(reads / seconds, writes / seconds)
            own_scan_count = history.sent_counts[name] - history.completed_counts_at_snapshot[name]
            history.external_scan_counts[name] = stats.scans - previous.scans - own_scan_count
        rate = history.rates.get(name, RequestRates()).read
        if tombstones := history.attributions[name].estimate_application_tombstones(
            stats, previous, rate, now
        ):
            history.application_tombstones[name] = max(
                tombstones, history.application_tombstones.get(name, 0)
            )
    history.max_written_partition_size = max(
        (
            stats.max_partition_size
            for name, stats in snapshot.tables.items()
            if (history.rates[name].write if name in history.rates else stats.writes)
            and not is_system_keyspace(name[0])
        ),
        default=0,
    )
    for name in history.attributions.keys() - snapshot.tables.keys():
        del history.attributions[name]
