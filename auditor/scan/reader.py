"""All reads of user rows. Each is size-limited, throttled, charged to the quota, and can trip the breaker."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, NoReturn

from auditor.client.errors import (
    AuditStoppedError,
    ErrorKind,
    ReadError,
    TombstoneWarning,
    suppress_read_errors,
)
from auditor.client.requests import CqlRequest, CqlResponse, RangeRead, T, return_all_rows
from auditor.clock import get_loop_time
from auditor.cql.cells import Row
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.cql.text import quote_identifier
from auditor.model.ring import Node
from auditor.model.schema import Column
from auditor.model.tokens import RawKey, TokenRange
from auditor.reasons import partitions as partition_reasons
from auditor.reasons import reads
from auditor.reasons.base import Reason
from auditor.scan.quota import WorkloadClass
from auditor.scan.read_context import ReadContext
from auditor.scan.replica_verifier import ReplicaReadVerifier
from auditor.scan.request_limits import RangeSizeInfo, RequestLimit, get_loaded_columns, get_request_limit
from auditor.sources.metrics import ReadThresholds, TableMetrics
from auditor.units import format_size

MAX_ATTEMPTS = 3
TOMBSTONE_BYTES = 30
METRICS_TIME_SHARE = 1 / 3  # of the time left, for which a read waits for the table's size metrics
ISOLATED_PAGE_SHARE = 1 / 16  # a partition that the SSTable indexes show to be larger is read by itself
TRIPPED_FETCH_SIZE = DEFAULT_FETCH_SIZE // 50  # of fixed-size rows, after the breaker has opened


def skip_if_denylisted() -> AbstractContextManager[None]:
    """Suppress a denylist error, so that one partition keeps its earlier result and the others are read."""
    return suppress_read_errors(ErrorKind.DENYLISTED)


def skip_if_rejected() -> AbstractContextManager[None]:
    """Suppress a guardrail rejection or a tombstone abort of an optional clustering slice read."""
    return suppress_read_errors(ErrorKind.GUARDRAIL, ErrorKind.TOMBSTONES)


@dataclass(frozen=True)
class ResultPage(Generic[T]):
    value: T
    node: Node
    row_count: int
    size_bytes: int
    fetch_size: int  # of the request
    completed_token: int  # every partition up to this token has been read to its end
    paging_state: bytes | None  # set if the next partition is partly read
    warning: TombstoneWarning | None


class Reader:
    """Reads one table from replicas in the local datacenter, charged to one workload class."""

    def __init__(
        self, read_context: ReadContext, workload_class: WorkloadClass, until: float = math.inf
    ) -> None:
        self.read_context, self.workload_class, self._deadline = read_context, workload_class, until
        self.table, self.breaker_state = read_context.table, read_context.breaker_state
        self.rate_limiter, self._poller = read_context.rate_limiter, read_context.poller
        self.ring = read_context.poller.client.ring
        self.placement = self.ring.get_placement(self.table.replication)
        self.scanned_bytes = 0

    def compute_token(self, key: RawKey) -> int:
        return self.ring.partitioner.compute_token(key)

    def get_local_replicas(self, token: int) -> list[Node]:
        return [
            node for node in self.placement.get_replicas(token) if node.datacenter == self.ring.datacenter
        ]

    def build_partition_read(
        self, token: int, columns: tuple[Column, ...], **options: Any
    ) -> RangeRead[list[Row]]:
        return RangeRead(self.table, TokenRange.from_token(token), columns, return_all_rows, **options)

    def require_available_nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return self.rate_limiter.require_available_nodes(nodes, self.workload_class)

    @property
    def server_thresholds(self) -> ReadThresholds:
        return self._poller.get_table_metrics(self.table.full_name).thresholds

    def has_scan_counters(self, nodes: Collection[Node]) -> bool:
        return self._poller.get_table_metrics(self.table.full_name).stats.keys() >= set(nodes)

    async def refresh_size_metrics(self) -> None:
        await self.read_context.size_metrics.refresh(
            METRICS_TIME_SHARE * self.rate_limiter.get_remaining_seconds()
        )

    def get_request_limit(self, read: RangeRead[Any]) -> RequestLimit:
        """Return the limit for `read`, whose token range must have one set of replicas."""
        return get_request_limit(read, self._get_range_info(read.token_range))

    async def get_fetch_size(self, read: RangeRead[Any]) -> int:
        """Return the rows in a page that is safe however wide its token range is."""
        await self.refresh_size_metrics()
        limit = self.get_request_limit(read)
        return limit.full_fetch_size if limit.full_page_width else limit.fetch_size

    def describe_row_limit(self, read: RangeRead[Any]) -> Reason:
        """Return why not even one row of `read` is safe."""
        limit, sizes = self.get_request_limit(read), self.read_context.size_metrics.sstable_sizes
        if self._get_range_info(read.token_range).max_partition_size is None:
            missing = self._poller.missing_reasons
            causes = (
                missing[node] for node in self.get_local_replicas(read.token_range.end) if node in missing
            )
            return next(causes, partition_reasons.ROW_SIZE_UNKNOWN(limit=format_size(limit.max_row_bytes)))
        values = {"row_size": format_size(limit.row_bytes), "limit": format_size(limit.max_row_bytes)}
        if read.token_range.width == 1 and sizes and read.token_range.end in sizes.sizes:
            return partition_reasons.PARTITION_TOO_LARGE(token=read.token_range.end, **values)
        return self.read_context.size_metrics.get_agent_reason() or partition_reasons.ROW_TOO_LARGE(**values)

    def get_first_subrange(self, token_range: TokenRange) -> TokenRange:
        """Return the first subrange with one replica set. A large or denylisted partition is isolated."""
        subrange = self.breaker_state.truncate_at_denylisted(
            self.placement.truncate_to_replica_set(token_range), is_bisecting=False
        )
        if not (sizes := self.read_context.size_metrics.sstable_sizes):
            return subrange
        page_bytes = self.get_request_limit(
            self.build_partition_read(subrange.end, self.table.partition_key)
        ).page_bytes
        return sizes.get_first_subrange(subrange, int(ISOLATED_PAGE_SHARE * page_bytes))

    @property
    def can_slice(self) -> bool:
        """Whether a read may start inside a partition: no guardrail rejects it, and it would use no index."""
        return (
            bool(self.table.clustering)
            and self.read_context.allows_filtering
            and not self.table.has_clustering_index
        )

    def get_remaining_seconds(self) -> float:
        return self._deadline - get_loop_time()

    def check_deadline(self) -> None:
        if self.get_remaining_seconds() <= 0:
            raise AuditStoppedError

    def check_readable(self) -> None:
        self.require_available_nodes(self.ring.local_nodes)
        strategy = self.table.replication.strategy
        if not self.ring.count_local_replicas(self.table.replication):
            if strategy not in ("SimpleStrategy", "NetworkTopologyStrategy"):
                raise ReadError(ErrorKind.SKIPPED, reads.UNKNOWN_REPLICATION_STRATEGY(strategy=strategy))
            raise ReadError(ErrorKind.SKIPPED, reads.NO_LOCAL_REPLICA(datacenter=self.ring.datacenter))
        if any(column.masked for column in self.table.primary_key):
            raise ReadError(ErrorKind.SKIPPED, reads.KEY_MASKED())

    async def read_page(self, requested: RangeRead[T], nodes: Sequence[Node] = ()) -> ResultPage[T]:
        """Read as much of the start of `requested` as is safe, from one of `nodes` or else from any replica."""
        attempts, replicas = MAX_ATTEMPTS, self.get_local_replicas(requested.token_range.end)
        while True:
            self._check_allowed(requested)
            await self.refresh_size_metrics()
            read, limit = self._limit_request(requested, replicas)
            table_metrics = self._poller.get_table_metrics(
                self.table.full_name
            )  # taken before the read, as a node that dies reports none afterwards
            try:
                async with self._lock_if_large(read, limit, replicas):
                    reply = await self.rate_limiter.send_request(
                        _QuarantineCheckingSender(self, replicas),
                        nodes or replicas,
                        self.workload_class,
                        read,
                    )
            except ReadError as error:
                attempts -= error.kind not in (ErrorKind.TOO_LARGE, ErrorKind.DENYLISTED)
                if error.kind in (ErrorKind.TIMEOUT, ErrorKind.FAILURE) and await self._has_lost_replica(
                    replicas
                ):
                    error = ReadError(ErrorKind.NO_RESPONSE)
                if error.kind is ErrorKind.NO_RESPONSE:
                    self._open_breaker(read, table_metrics)
                requested = self._plan_retry(error, requested, read, attempts)
                continue
            self._record_reply(read, reply)
            self.breaker_state.clear_denylisted_range(read.token_range)
            return self._build_page(read, limit, reply)

    async def iter_pages(
        self, read: RangeRead[T], nodes: Sequence[Node] = ()
    ) -> AsyncIterator[ResultPage[T]]:
        while read.token_range.width:
            page = await self.read_page(read, nodes)
            yield page
            read = replace(
                read,
                token_range=TokenRange(page.completed_token, read.token_range.end),
                paging_state=page.paging_state,
            )

    def charge_quota(self, node: Node, scanned_bytes: int) -> None:
        self.scanned_bytes += scanned_bytes
        self.rate_limiter.charge_quota(node, self.workload_class, scanned_bytes)

    @asynccontextmanager
    async def lock_scan_counters(self, nodes: Sequence[Node]) -> AsyncIterator[None]:
        """Lock the scan counters of `nodes`, so that no other verified read of this table adds to them."""
        async with AsyncExitStack() as stack:
            for node in sorted(nodes) if len(nodes) > 1 else ():
                await stack.enter_async_context(self.read_context.scan_counter_locks[node])
            yield

    def is_scan_counter_locked(self, nodes: Sequence[Node]) -> bool:
        """Return whether another task holds this table's scan counter lock for any of `nodes`."""
        return any(self.read_context.scan_counter_locks[node].locked() for node in nodes)

    async def read_each_replica(
        self,
        replicas: Sequence[Node],
        read: Callable[[Sequence[Node]], Awaitable[None]],
        verifier: ReplicaReadVerifier,
        done: Collection[Node] = (),
    ) -> dict[Node, float | None]:
        """Call `read` until each replica's scan counter confirms its reads, at most MAX_ATTEMPTS times.

        Return the maximum tombstones per read by confirmed replica. `verifier` predates the reads of `done`.
        """
        pending, confirmed = self.require_available_nodes(replicas), dict[Node, float | None]()
        for _ in range(MAX_ATTEMPTS):
            await read([node for node in pending if node not in done])
            confirmed |= {
                node: max_tombstones
                for node, max_tombstones in (await verifier.get_confirmed_replicas()).items()
                if node in pending
            }
            pending, done, verifier = (
                [node for node in pending if node not in confirmed],
                (),
                self.create_replica_verifier(replicas),
            )
            if not pending or not self.has_scan_counters(pending):
                break
        return confirmed

    def get_unverified_reason(self, replicas: Sequence[Node], confirmed: Collection[Node]) -> Reason | None:
        """Return why some of `replicas` are not in `confirmed`, or None if all are verified."""
        table_metrics = self._poller.get_table_metrics(self.table.full_name)
        if not self.ring.is_cassandra:
            return reads.SERVER_UNTESTED(server=self.ring.server_type)
        if not (unverified := [node for node in replicas if node not in confirmed]):
            return None
        if unusable := set(replicas).difference(self.require_available_nodes(replicas)):
            return reads.REPLICA_NOT_READ(node=min(unusable).address)
        if (
            unverified[0] in table_metrics.missing_reasons
        ):  # without its counters, no read can be attributed to it
            return table_metrics.missing_reasons[unverified[0]]
        return reads.REPLICA_NOT_VERIFIED(node=unverified[0].address)

    def create_replica_verifier(
        self, nodes: Sequence[Node], since: float | None = None
    ) -> ReplicaReadVerifier:
        return ReplicaReadVerifier(
            self._poller, self.table, nodes, get_loop_time() if since is None else since
        )

    def _get_range_info(self, token_range: TokenRange) -> RangeSizeInfo:
        info = self.read_context.size_metrics.get_range_info(
            token_range, self.get_local_replicas(token_range.end)
        )
        return info._replace(max_row_bytes=self.rate_limiter.budget.max_row_bytes)

    def _limit_request(
        self, requested: RangeRead[T], replicas: Sequence[Node]
    ) -> tuple[RangeRead[T], RequestLimit]:
        token_range = (
            self.get_first_subrange(requested.token_range)
            if self.read_context.size_metrics.sstable_sizes
            else requested.token_range
        )
        guardrails = self._poller.client.fetch_size_limits
        fetch_sizes = [requested.fetch_size, self.breaker_state.max_fetch_size or requested.fetch_size]
        fetch_sizes += [guardrails[node.id] for node in replicas if node.id in guardrails]
        if self.breaker_state.quarantined_ranges and self.breaker_state.is_tripped(self.read_context.clock()):
            has_fixed_size = all(column.max_value_bytes for column in get_loaded_columns(requested))
            fetch_sizes.append(TRIPPED_FETCH_SIZE if has_fixed_size else 1)
        read = replace(
            requested,
            token_range=self.breaker_state.truncate_at_denylisted(token_range),
            fetch_size=min(fetch_sizes),
        )
        if not (limit := self.get_request_limit(read)).is_readable:
            raise ReadError(ErrorKind.SKIPPED, self.describe_row_limit(read))
        return self.read_context.page_sizer.limit_request(
            read, limit, self.server_thresholds.read_bytes
        ), limit

    @asynccontextmanager
    async def _lock_if_large(
        self, read: RangeRead[Any], limit: RequestLimit, replicas: Sequence[Node]
    ) -> AsyncIterator[None]:
        """Send one request at a time where `budget.concurrency` of them could exceed the limit for one row."""
        max_bytes = max(limit.row_bytes, limit.partition_bytes if read.fetch_size > limit.fetch_size else 0)
        in_flight = self.rate_limiter.budget.max_in_flight
        async with AsyncExitStack() as stack:
            for node in (
                sorted(replicas) if in_flight > 1 and in_flight * max_bytes > limit.max_row_bytes else ()
            ):
                await stack.enter_async_context(self.rate_limiter.large_read_locks[node])
            yield

    def _open_breaker(self, sent: RangeRead[Any], table_metrics: TableMetrics) -> NoReturn:
        max_partition_size = (table_metrics.max_partition_size or 0) if sent.fetch_size == 1 else None
        self.breaker_state.record_trip(sent.token_range, self.read_context.clock(), max_partition_size)
        self.read_context.on_trip()
        raise ReadError(ErrorKind.SKIPPED, self.breaker_state.quarantined_ranges[-1].reason)

    async def _has_lost_replica(self, replicas: Sequence[Node]) -> bool:
        """Return whether a replica went down, which its coordinator reports as a timeout or a failure."""
        reachable = [node for node in replicas if node in self._poller.reachable_nodes]
        if len(reachable) > 1:
            await self._poller.poll_nodes(reachable)
        return not set(reachable) <= set(self._poller.reachable_nodes)

    def _check_allowed(self, read: RangeRead[Any]) -> None:
        budget, read_context = self.rate_limiter.budget, self.read_context
        self.check_deadline()
        if budget.is_throttled and read_context.warning_count >= budget.max_warnings:
            reason = reads.WARNING_LIMIT_REACHED(max_warnings=budget.max_warnings)
            raise ReadError(ErrorKind.SKIPPED, reason)
        for entry in self.breaker_state.quarantined_ranges:
            if entry.error_kind is ErrorKind.DENYLISTED and entry.token_range.start == read.token_range.start:
                raise ReadError(entry.error_kind, entry.reason)
        if (read.clusterings or read.slice_start) and not read_context.allows_filtering:
            raise ReadError(ErrorKind.GUARDRAIL)

    def _record_reply(self, read: RangeRead[T], reply: CqlResponse[T]) -> None:
        tombstones = reply.warning.count if reply.warning else 0
        # A replica also scans the values that it does not return.
        skips_values = any(not c.max_value_bytes and c not in read.columns for c in self.table.value_columns)
        scanned_bytes = max(
            reply.size_bytes,
            reply.row_count * self.breaker_state.scanned_bytes_per_row if skips_values else 0,
        )
        self.charge_quota(reply.node, scanned_bytes + tombstones * TOMBSTONE_BYTES)
        self.read_context.warning_count += reply.warning is not None
        if reply.fetch_size_limit:
            self.breaker_state.limit_fetch_size(reply.fetch_size_limit, self.read_context.clock())

    def _build_page(self, read: RangeRead[T], limit: RequestLimit, reply: CqlResponse[T]) -> ResultPage[T]:
        completed_token, paging_state = read.token_range.start, reply.paging_state
        if paging_state is None:
            completed_token = read.token_range.end
        elif reply.last_key:
            completed_token = self.compute_token(reply.last_key) - 1
        scanned_tokens = None if paging_state is None else completed_token - read.token_range.start
        self.read_context.page_sizer.record_reply(
            read, limit, reply.row_count, reply.size_bytes, scanned_tokens
        )
        return ResultPage(
            reply.value,
            reply.node,
            reply.row_count,
            reply.size_bytes,
            read.fetch_size,
            completed_token,
            paging_state,
            reply.warning,
        )

    def _plan_retry(
        self, error: ReadError, requested: RangeRead[T], sent: RangeRead[T], attempts: int
    ) -> RangeRead[T]:
        """Return the read to retry with. Raise ReadError if a retry would fail in the same way."""
        error_kind, read_context = error.kind, self.read_context
        read_context.warning_count += error.warning is not None
        if error_kind is ErrorKind.DENIED:
            client, keyspace = self._poller.client, quote_identifier(self.table.keyspace)
            reason = reads.MISSING_GRANT(
                grant=client.format_grant_statement(
                    f"TABLE {keyspace}.{quote_identifier(self.table.base_table_name or self.table.name)}"
                ),
                keyspace=self.table.keyspace,
                keyspace_grant=client.format_grant_statement(f"KEYSPACE {keyspace}"),
            )
            raise ReadError(ErrorKind.DENIED, reason)
        if error_kind is ErrorKind.DENYLISTED:  # the server names no partition, and reads nothing
            self.breaker_state.record_denylisted_range(sent.token_range, read_context.clock())
            if sent.token_range.width > 1:
                return requested
            raise ReadError(error_kind, self.breaker_state.quarantined_ranges[-1].reason)
        if error_kind in (ErrorKind.UNREACHABLE, ErrorKind.OVERLOADED) and attempts:  # no replica has run it
            return requested
        if error_kind is ErrorKind.TOO_LARGE and sent.fetch_size > 1:
            self.breaker_state.limit_fetch_size(
                min(error.fetch_size_limit or sent.fetch_size // 16, sent.fetch_size - 1),
                read_context.clock(),
            )
            return requested
        if error_kind in (ErrorKind.TIMEOUT, ErrorKind.FAILURE) and sent.fetch_size > 1 and attempts:
            return replace(requested, fetch_size=max(1, sent.fetch_size // 16))
        if error_kind is ErrorKind.GUARDRAIL and (sent.slice_start or len(sent.clusterings) == 1):
            read_context.allows_filtering = False
        raise error


@dataclass(frozen=True)
class _QuarantineCheckingSender:
    """Checks quarantines just before sending, as the breaker may have tripped while the read was queued."""

    reader: Reader
    replicas: Sequence[Node]

    async def read(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]:
        assert isinstance(request, RangeRead)
        read_context, name = self.reader.read_context, self.reader.table.full_name
        for entry in (
            read_context.breaker_state.get_active_quarantines(read_context.clock())
            if read_context.breaker_state.quarantined_ranges
            else ()
        ):
            if entry.token_range.count_overlap(request.token_range):
                raise ReadError(entry.error_kind, entry.reason)
        read_context.poller.record_request(name, node)
        tombstone_count = 0
        try:
            reply = await read_context.sender.read(node, request)
            tombstone_count = reply.warning.count if reply.warning else 0
            return reply
        except ReadError as error:
            if error.kind is ErrorKind.TOMBSTONES:
                tombstone_count = read_context.poller.get_table_metrics(name).thresholds.tombstone_failure
            raise
        finally:
            read_context.poller.record_response(name, node, self.replicas, tombstone_count)
