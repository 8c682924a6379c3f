"""Reads a table's SSTable metrics on each node from every available source. Reads no rows."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from auditor.client.errors import ReadError
from auditor.logs import log
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.reasons import sources as reasons
from auditor.reasons.base import Reason
from auditor.sources.agent_client import AgentClient, AgentError, AgentUnreachableError
from auditor.sources.agent_verification import verify_agent
from auditor.sources.poller import MetricsPoller
from auditor.sources.storage_metrics import NodeStorageMetrics, read_jolokia_metrics, read_system_metrics
from auditor.sstable.measurement import TableMeasurement
from auditor.sstable.metadata import SSTableContents, SSTableStats

T = TypeVar("T")

AGENT_SOURCE_NAME = "the agent"
TYPICAL_SSTABLES_PER_PARTITION = 8  # SSTables that hold one key, while compaction has no backlog


@dataclass(frozen=True)
class SSTableMetrics:
    metrics: NodeStorageMetrics | None = None
    contents: SSTableContents | None = None

    @property
    def sstable_stats(self) -> SSTableStats | None:
        """The node's own metrics where it has them, with the agent's values for the fields that they lack."""
        if not self.metrics:
            return self.contents.files if self.contents else None
        known_fields = {
            name: value for name, value in vars(self.metrics.sstable_stats).items() if value is not None
        }
        return replace(self.contents.files, **known_fields) if self.contents else self.metrics.sstable_stats


class SSTableMetricsReader:
    """Sends a node one request at a time. A source that does not respond is not used again in the cycle."""

    def __init__(self, poller: MetricsPoller) -> None:
        self._poller = poller

    async def read_sstable_metrics(self, table: Table, node: Node) -> SSTableMetrics:
        def read_contents(agent: AgentClient) -> SSTableContents:
            return agent.read_contents(node.address, table.keyspace, table.id, table.gc_grace)

        metrics = await _run_locked(
            self._poller.source_states[node].metrics_lock, partial(self._read_metrics, table, node)
        )
        return SSTableMetrics(metrics, await self._call_agent(table, node, read_contents))

    async def read_partition_sizes(self, table: Table, node: Node, min_size: int) -> TableMeasurement | None:
        """Return the partitions of `min_size` bytes or more in all of the table's SSTables on the node.

        Returns None if the agent is absent, unverified or skipped an SSTable. `get_agent_reason` says which.
        """

        def measure_partitions(agent: AgentClient) -> TableMeasurement:
            return agent.measure_partitions(node.address, table.keyspace, table.id, min_size)

        measurement = await self._call_agent(table, node, measure_partitions)
        if measurement and not measurement.complete:
            reason = reasons.AGENT_SSTABLES_SKIPPED(node=node.address, cause=measurement.reason or "")
            self._record_agent_reason(table, node, reason)
            return None
        return measurement

    def get_agent_reason(self, table: Table, node: Node) -> Reason | None:
        """Return why the node's agent was unusable for the table in this cycle, if it was."""
        state = self._poller.source_states[node]
        return state.agent_reasons.get(table.id) or state.agent_failure

    async def _read_metrics(self, table: Table, node: Node) -> NodeStorageMetrics | None:
        poller, failed_sources = self._poller, self._poller.source_states[node].failed_metric_sources
        readers: dict[str, Callable[[Node, Table], NodeStorageMetrics | None]] = {}
        if poller.jolokia:
            readers["jolokia"] = partial(read_jolokia_metrics, poller.jolokia)
        if poller.client.ring.version >= (6,):
            readers["system_metrics"] = partial(read_system_metrics, poller.client)
        for source, read_metrics in readers.items():
            try:
                if source not in failed_sources and (
                    metrics := await asyncio.to_thread(read_metrics, node, table)
                ):
                    return metrics
            except ReadError:
                failed_sources.add(source)
            except (KeyError, TypeError, ValueError):  # a malformed response, for this table only
                pass
        return None

    async def _call_agent(self, table: Table, node: Node, request: Callable[[AgentClient], T]) -> T | None:
        agent, state = self._poller.agent, self._poller.source_states[node]

        async def verify_and_send() -> T | None:
            assert agent
            if state.agent_failure:
                return None
            try:
                if table.id not in state.agent_verifications:
                    state.agent_verifications[table.id] = await asyncio.to_thread(
                        verify_agent, self._poller, agent, table, node
                    )
                if not (reason := state.agent_verifications[table.id]):
                    return await asyncio.to_thread(request, agent)
            except AgentUnreachableError as error:
                reason = state.agent_failure = reasons.AGENT_UNREACHABLE(
                    node=node.address, cause=error.reason
                )
            except AgentError as error:
                reason = reasons.AGENT_REQUEST_FAILED(node=node.address, cause=error.reason)
            self._record_agent_reason(table, node, reason)
            return None

        return await _run_locked(self._poller.agent_locks[node], verify_and_send) if agent else None

    def _record_agent_reason(self, table: Table, node: Node, reason: Reason) -> None:
        """Logs each code once for a node and cycle, with the first table that met it."""
        state = self._poller.source_states[node]
        state.agent_reasons[table.id] = reason
        if reason.code not in state.logged_codes:
            state.logged_codes.add(reason.code)
            log.warning(
                "agent_unusable", node=node.address, table=table.cql_name, code=reason.code, cause=reason.text
            )


async def _run_locked(lock: asyncio.Lock, run: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Holds `lock` until `run` ends, even if the caller is cancelled, so that its timeout is still recorded."""
    await lock.acquire()
    task = asyncio.create_task(run())
    task.add_done_callback(lambda _: lock.release())
    return await asyncio.shield(task)
