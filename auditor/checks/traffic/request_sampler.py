"""Samples the requests that nodes are running, by polling `system_views.queries`."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from auditor.checks.collector import run_concurrently
from auditor.checks.traffic.poll_limits import PollLimits
from auditor.checks.traffic.running_tasks import (
    POLL_CQL,
    PartitionRequest,
    RunningTask,
    parse_running_tasks,
    parse_task,
)
from auditor.checks.traffic.statement_resolver import StatementResolver
from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import ClusterClient, CqlResponse, SystemQuery, T, build_missing_grant_reason
from auditor.client.requests import CqlRequest as AnyRequest
from auditor.clock import get_loop_time
from auditor.model.normalized_statement import NormalizedStatement, StatementNormalizer
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason
from auditor.scan.quota import WorkloadClass
from auditor.scan.rate_limiter import RateLimiter
from auditor.sources.poller import MetricsPoller
from auditor.units import MB

SOURCE = "system_views.queries"
SLOW_REPLY_SECONDS = 0.5
MAX_SLOW_REPLIES = 3  # one may be a pause for garbage collection
POLL_COST_SECONDS = 0.00025  # of the node's time, for a poll that finds little
FORMATTED_BYTES_PER_SECOND = 10 * MB
_POLL_QUERY = SystemQuery(POLL_CQL, parse_running_tasks)


class KeyRequestSample(NamedTuple):
    node: Node
    request: PartitionRequest
    age_seconds: float
    # The statement that the request belongs to, if the same poll returned it.
    statement: NormalizedStatement | None


class StatementSample(NamedTuple):
    node: Node
    statement: NormalizedStatement | None  # None if it could not be resolved or parsed
    age_seconds: float
    is_new: bool  # False if the previous poll returned the same request


@dataclass
class PollResults:
    """The samples from a series of polls. A statement is sampled in proportion to its duration."""

    poll_counts: Counter[Node] = field(default_factory=Counter)
    key_samples: list[KeyRequestSample] = field(default_factory=list)  # each request once
    statement_samples: list[StatementSample] = field(default_factory=list)

    def merge(self, other: "PollResults") -> None:
        self.poll_counts += other.poll_counts
        self.key_samples += other.key_samples
        self.statement_samples += other.statement_samples


class RequestSampler:
    """Sends each node one poll at a time: polls that are in flight together see the same requests."""

    def __init__(
        self,
        tables: Mapping[TableName, Table],
        normalizer: StatementNormalizer,
        poller: MetricsPoller,
        rate_limiter: RateLimiter,
    ) -> None:
        self._tables, self._client, self._rate_limiter = tables, poller.client, rate_limiter
        self._poller, self._limits = poller, PollLimits(poller)
        self._previous_tasks: dict[Node, dict[tuple[bytes, int, int], list[NormalizedStatement] | None]] = (
            defaultdict(dict)
        )
        self._slow_reply_counts: Counter[Node] = Counter()
        self.statement_resolver = StatementResolver(normalizer, poller.client)
        self.stop_reasons: dict[Node, Reason] = {}  # why a node must not be polled again

    async def poll_nodes(
        self, nodes: Iterable[Node], seconds: float, delay_seconds: float = 0, interval_multiplier: int = 1
    ) -> PollResults:
        poll_results, deadline = PollResults(), get_loop_time() + seconds

        async def poll_until_deadline(node: Node) -> None:
            while node not in self.stop_reasons and get_loop_time() < deadline:
                if not (reason := self._limits.check_suspension(node) or self._limits.check_write_size(node)):
                    await self._process_tasks(
                        node, await self._poll_node(node, interval_multiplier), poll_results
                    )
                    await asyncio.sleep(delay_seconds)
                elif self._poller.has_rates(node) or reason.type != reasons.POLL_EXCEEDS_HEAP:
                    self.stop_reasons[node] = reason
                else:  # the first rates will show whether those tables are still being written
                    await asyncio.sleep(deadline - get_loop_time())
                    return

        await run_concurrently(map(poll_until_deadline, nodes))
        return poll_results

    async def _poll_node(self, node: Node, interval_multiplier: int) -> list[RunningTask]:
        try:
            reply = await self._rate_limiter.send_poll(
                _ServerTimeConnection(self._client), node, _POLL_QUERY, interval_multiplier
            )
        except ReadError as error:
            self.stop_reasons[node] = {
                ErrorKind.INVALID: reasons.RUNNING_REQUESTS_ABSENT(),
                ErrorKind.DENIED: build_missing_grant_reason(self._client, SOURCE),
            }.get(error.kind, error.reason)
            return []
        self._rate_limiter.charge_quota(node, WorkloadClass.HOT_KEYS, reply.size_bytes)
        self._slow_reply_counts[node] += (
            reply.elapsed_seconds - self._client.get_network_latency(node) > SLOW_REPLY_SECONDS
        )
        self._limits.record_reply(node, reply.size_bytes)
        if reason := self._limits.check_suspension(node):
            self.stop_reasons[node] = reason
        elif self._slow_reply_counts[node] >= MAX_SLOW_REPLIES:
            self.stop_reasons[node] = reasons.POLL_REPLY_TOO_SLOW(node=node.address)
        return reply.value

    async def _process_tasks(self, node: Node, running: list[RunningTask], poll_results: PollResults) -> None:
        previous_tasks, current_tasks = (
            self._previous_tasks[node],
            dict[tuple[bytes, int, int], list[NormalizedStatement] | None](),
        )
        # The local replica read of a coordinator has the same `queued_micros` as its statement.
        # That clock is coarse, so a read and a write may share it.
        statements_by_queue_time: dict[tuple[TableName, str, int], NormalizedStatement] = {}
        for task in sorted(running, key=lambda task: not task.is_statement):
            identity = task.thread_id, task.queued_micros, hash(task.task)
            is_new, current_tasks[identity] = identity not in previous_tasks, previous_tasks.get(identity)
            if task.is_statement:
                if is_new:
                    current_tasks[identity] = await self.statement_resolver.resolve_task(
                        node, task.task.decode(errors="replace")
                    )
                statements = current_tasks[identity]
                statements_by_queue_time |= {
                    (statement.table, operation, task.queued_micros): statement
                    for statement in statements or ()
                    for operation in ("read", "write")
                    if statement.operation in (operation, "conditional-write")
                }
                poll_results.statement_samples += [
                    StatementSample(node, statement, task.age_seconds, is_new)
                    for statement in ([None] if statements is None else statements)
                ]
            elif is_new and (request := parse_task(self._tables, task.task)):
                poll_results.key_samples.append(
                    KeyRequestSample(
                        node,
                        request,
                        task.age_seconds,
                        statements_by_queue_time.get((request.table, request.operation, task.queued_micros)),
                    )
                )
        self._previous_tasks[node] = current_tasks
        poll_results.poll_counts[node] += node not in self.stop_reasons


@dataclass(frozen=True)
class _ServerTimeConnection:
    """Replaces a fast poll's elapsed time with an estimate of the server's cost, plus network latency.

    Nearly all of its round trip is network and driver time, which must not be charged to the node.
    """

    client: ClusterClient

    async def read(self, node: Node, request: AnyRequest[T]) -> CqlResponse[T]:
        reply, latency = await self.client.read(node, request), self.client.get_network_latency(node)
        reply = replace(reply, row_count=0)  # running requests are not rows that were read
        if reply.elapsed_seconds - latency > SLOW_REPLY_SECONDS / 10:
            return reply
        return replace(
            reply, elapsed_seconds=latency + POLL_COST_SECONDS + reply.size_bytes / FORMATTED_BYTES_PER_SECOND
        )
