"""A connection to the cluster, with the state from earlier cycles."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from auditor.checks.collector import TableAudit
from auditor.checks.context import CheckContext, TableState
from auditor.checks.partitions.thresholds import TombstoneConfig
from auditor.client import cql_client
from auditor.client.column_masks import read_schema_for_role
from auditor.client.errors import AuditStoppedError, ClusterError, ReadError
from auditor.client.requests import ClusterClient, RequestSender
from auditor.clock import get_loop_time
from auditor.config.sections import AddressTranslation, AgentSettings, CassandraSettings
from auditor.model.schema import Schema, Table, TableName
from auditor.runtime.scope import AuditScope, find_table_pair, validate_include
from auditor.runtime.settings import Settings
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.scan.rate_limiter import RateLimiter
from auditor.scan.read_context import ReadContext
from auditor.sources import virtual_tables
from auditor.sources.agent_client import AgentClient
from auditor.sources.jolokia import JolokiaClient
from auditor.sources.poller import MetricsPoller
from auditor.state import AuditorState, StateError, StateStore
from auditor.state.identity import ClusterIdentity

T = TypeVar("T")

MAX_EXECUTOR_THREADS = 128  # for blocking requests, such as system table reads; threads start on demand


@dataclass(frozen=True)
class Dependencies:
    """The injected clock and factories. The simulator replaces them."""

    connect: Callable[[CassandraSettings, ClusterClient | None], ClusterClient] = cql_client.connect
    clock: Callable[[], float] = time.time
    create_event_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
    create_agent_client: Callable[[AgentSettings, Mapping[str, AddressTranslation]], AgentClient] = (
        AgentClient
    )


class AuditSession:
    client: ClusterClient
    sender: RequestSender
    schema: Schema
    jolokia: JolokiaClient | None = None
    dry_run = False

    def __init__(self, settings: Settings, dependencies: Dependencies | None = None) -> None:
        self.settings, self._dependencies = settings, dependencies or Dependencies()
        self.clock = self._dependencies.clock
        self.store = StateStore(settings.state_dir) if settings.state_dir else None
        self.state = self.store.load() if self.store else AuditorState()
        self.rate_limiter = RateLimiter(settings.budget, self.state.usage, self.clock)
        self.poller = MetricsPoller(self.clock)
        self.poller.oversized_polls = self.state.oversized_polls
        self.is_connected = False
        self._is_other_cluster = False
        self._audits: dict[TableName, TableAudit] = {}
        self._connections = ExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs `coroutine` on the calling thread, which is then the only one that modifies state."""
        self._loop = loop = self._dependencies.create_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(MAX_EXECUTOR_THREADS))
        try:
            return loop.run_until_complete(coroutine)
        except asyncio.CancelledError:
            raise AuditStoppedError from None
        finally:
            while tasks := _cancel_all_tasks(loop):
                loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()  # does not wait for threads blocked on an unresponsive node

    def stop(self) -> None:
        """Cancels the cycle from another thread, without waiting for responses."""
        self.rate_limiter.stop_event.set()
        with suppress(RuntimeError):  # between cycles
            if loop := self._loop:
                loop.call_soon_threadsafe(_cancel_all_tasks, loop)

    async def connect(self, time_limit: float) -> None:
        """Reconnects for every cycle, so that host names, addresses, secrets and the ring are never stale."""
        settings, cassandra = self.settings, self.settings.cassandra
        self.rate_limiter.budget, self._audits = settings.budget, {}
        self.close()
        self.rate_limiter.begin_cycle(get_loop_time() + time_limit)
        self.sender = self.client = self._dependencies.connect(cassandra, getattr(self, "client", None))
        self._connections.callback(self.client.close)
        self.jolokia = JolokiaClient(cassandra.jolokia, cassandra.translate) if cassandra.jolokia else None
        if self.jolokia:
            self._connections.callback(self.jolokia.close)
        self.poller.agent = (
            self._dependencies.create_agent_client(cassandra.agent, cassandra.translate)
            if cassandra.agent
            else None
        )
        if self.poller.agent:
            self._connections.callback(self.poller.agent.close)
        if settings.dask:
            self._connect_dask_workers(settings.dask.scheduler)
        self.rate_limiter.get_latency = self.client.get_network_latency
        self.poller.attach(self.client, self.jolokia, self._update_rate_limiter)
        await self.poller.poll_nodes()
        if not set(self.client.ring.local_nodes) & set(self.poller.reachable_nodes):
            await asyncio.to_thread(self._raise_unreachable_error)
        self.schema = await asyncio.to_thread(
            read_schema_for_role, self.client, cassandra, self.poller.reachable_nodes
        )
        self._bind_state()
        self.is_connected = True

    def select_tables(self, scope: AuditScope) -> list[Table]:
        """Return the tables to audit. Raises UnknownNameError if `include` or `scope` has a misspelt name."""
        tables = scope.select_tables(self.schema, self.settings)
        if not (scope.keyspaces or scope.tables):
            audited_before = self.state.report.tables if self.state.report else ()
            validate_include(self.settings, self.schema, tables, audited_before)
        return tables

    def close(self) -> None:
        self.is_connected = False
        self._connections.close()

    def poll_for_aborts(self) -> bool:
        """Polls between cycles. Returns whether an application's reads have begun to abort."""
        self.run_coroutine(self.poller.poll_nodes())
        newly_aborting = (
            self.poller.find_tables_with_aborted_reads()
            & self._audits.keys() - self._get_critical_tombstone_tables()
        )
        return any(self._audits[name].configs[TombstoneConfig].enabled for name in newly_aborting)

    def get_table_audit(self, table: Table, scope: AuditScope) -> TableAudit:
        name = table.full_name
        if name not in self._audits:
            table_state, now = self.state.tables[table.id], self.clock()
            force_rescan = scope.force_rescan or bool(
                {name, (table.keyspace, table.base_table_name)} & scope.recheck_tables
            )
            table_state.get_or_create(CircuitBreakerState).expire_entries(
                now, None if force_rescan else self.poller.get_table_metrics(name)
            )
            pair = find_table_pair(table, self.schema, self.settings)
            self._audits[name] = TableAudit(
                CheckContext(
                    table,
                    self.client.ring,
                    now,
                    table_state,
                    self.poller.get_table_metrics(name),
                    pair,
                    self.settings.budget,
                ),
                ReadContext(
                    table,
                    table_state.get_or_create(CircuitBreakerState),
                    self.rate_limiter,
                    self.poller,
                    self.sender,
                    self.clock,
                    self.save_state,
                ),
                scope.get_check_configs(self.settings, name),
                lambda other: self.get_table_audit(other, scope),
                force_rescan,
                scope.is_full,
                scope.sample_rows,
                scope.show_keys,
                self.store.directory if self.store and not self.store.error_message else None,
                self.settings.schedule.every,
            )
        return self._audits[name]

    def save_state(self) -> None:
        if self.store and not self.dry_run and not self._is_other_cluster:
            self.store.save(self.state)

    def _bind_state(self) -> None:
        """Verify that the state is this cluster's, and only then discard the state of dropped tables."""
        cluster = ClusterIdentity(self.client.name, self.client.ring.lowest_tokens)
        table_ids = {table.id for table in self.schema.tables.values()}
        if store := self.store:
            is_reloaded = not store.is_writable and store.try_lock()
            stored = store.load() if is_reloaded else self.state
            self._is_other_cluster = not stored.matches_cluster(cluster, table_ids)
            if self._is_other_cluster:
                if is_reloaded:
                    store.release_lock()
                raise StateError(
                    f"{store.path} belongs to another cluster: {stored.get_identity()}. "
                    f"The contact points are of {cluster}. "
                    "Correct cassandra.hosts (--host), or give each cluster its own state_dir"
                )
            if is_reloaded:
                self.state.merge_stored_state(stored)
        self.state.cluster = cluster
        self.state.tables = defaultdict(
            TableState, {id: table_state for id, table_state in self.state.tables.items() if id in table_ids}
        )

    def _raise_unreachable_error(self) -> None:
        ring = self.client.ring
        try:
            virtual_tables.read_thresholds(self.client, ring.local_nodes[0])
        except ReadError as error:
            raise ClusterError(f"no node in {ring.datacenter} can be read: {error.reason}") from None

    def _get_critical_tombstone_tables(self) -> set[tuple[str, str | None]]:
        findings = self.state.report.findings + self.state.report.silenced if self.state.report else ()
        return {
            (f.keyspace, f.table)
            for f in findings
            if (f.check, f.severity) == ("tombstone-buildup", "critical")
        }

    def _update_rate_limiter(self) -> None:
        self.rate_limiter.request_rates = self.poller.node_request_rates
        self.rate_limiter.backlogged_nodes = self.poller.find_backlogged_nodes(
            self.settings.budget.max_pending_compactions
        )
        for node in set(self.client.ring.nodes) - set(self.poller.reachable_nodes):
            self.rate_limiter.exclude_node(node)

    def _connect_dask_workers(self, scheduler: str) -> None:
        try:
            from auditor.runtime.dask_workers import DaskSender  # an optional dependency
        except ImportError:
            raise ClusterError('dask.scheduler needs the extra: pip install ".[dask]"') from None
        self.sender = workers = DaskSender(scheduler, self.settings.cassandra, self.client)
        self._connections.callback(workers.close)


def _cancel_all_tasks(loop: asyncio.AbstractEventLoop) -> set["asyncio.Task[Any]"]:
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    return tasks
