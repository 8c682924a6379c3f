"""Admission control: schedules requests to each node by duty cycle, quota and workload class."""

import asyncio
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from auditor.client.errors import AuditStoppedError, ErrorKind, ReadError
from auditor.client.requests import CqlRequest, CqlResponse, RequestSender, T
from auditor.clock import get_loop_time
from auditor.config.sections import BudgetSettings
from auditor.model.ring import Node
from auditor.reasons import reads
from auditor.scan.quota import CostCounters, QuotaUsage, WorkloadClass
from auditor.units import DAY, format_size

SLOW_REPLY_SECONDS = 1.0
# An application's p99 latency rises once about 1% of its requests overlap one of the auditor's.
BUSY_SLOWDOWN = 8
BUSY_REQUEST_RATE = 500  # requests per second, from which a node counts as fully busy
BACKLOG_SLOWDOWN = 4
ROW_SECONDS = 1.5e-6  # of a node's time, for a row in the page cache
LOOKUP_SECONDS = 0.002  # for one row, on a node that seldom parses such a statement
LOOKUPS_PER_BURST = 12
MIN_REQUEST_SECONDS = 0.0001  # seconds that any request costs a node
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.25, 30.0
NODE_EXCLUSION_SECONDS = 30.0
_BACKOFF_ERRORS = ErrorKind.OVERLOADED, ErrorKind.TIMEOUT, ErrorKind.FAILURE
_NODE_DOWN_ERRORS = ErrorKind.UNREACHABLE, ErrorKind.NO_RESPONSE


@dataclass
class _QueuedRequest:
    nodes: Sequence[Node]
    workload_class: WorkloadClass
    admitted: "asyncio.Future[Node]"


@dataclass
class _NodeThrottle:
    in_flight: int = 0
    ready_at: float = 0
    next_poll_at: float = 0
    poll_count: int = 0
    pending_delay_seconds: float = 0  # accumulated over the current burst of lookups, and applied after it
    excluded_until: float = 0
    backoff_seconds: float = 0  # doubles with each slow or failed request, and halves with each good reply
    queues: dict[WorkloadClass, deque[_QueuedRequest]] = field(
        default_factory=lambda: {workload_class: deque() for workload_class in WorkloadClass}
    )
    seconds_by_class: dict[WorkloadClass, float] = field(
        default_factory=lambda: dict.fromkeys(WorkloadClass, 0.0)
    )
    timer: asyncio.TimerHandle | None = None

    def pop_next_request(self) -> _QueuedRequest | None:
        """Pop the first request of the class that has used the least time. Idle classes accrue no credit."""
        for queue in self.queues.values():
            while queue and queue[0].admitted.done():
                queue.popleft()
        workload_class = min(
            (workload_class for workload_class in WorkloadClass if self.queues[workload_class]),
            key=self.seconds_by_class.__getitem__,
            default=None,
        )
        if workload_class is None:
            return None
        self.seconds_by_class = {
            other: max(used_seconds, self.seconds_by_class[workload_class])
            for other, used_seconds in self.seconds_by_class.items()
        }
        return self.queues[workload_class].popleft()


class RateLimiter:
    """Runs on the cycle's thread. Other threads may only use `stop_event` and set `budget`."""

    def __init__(self, budget: BudgetSettings, usage: QuotaUsage, clock: Callable[[], float]) -> None:
        self._budget, self.usage, self._clock = budget, usage, clock
        self.cost_counters = CostCounters()
        self.deadline = math.inf
        self.backlogged_nodes: Collection[Node] = ()
        self.request_rates: Mapping[Node, float] = {}
        self.get_latency: Callable[[Node], float] = lambda node: 0
        self.stop_event = threading.Event()
        self._throttles: dict[Node, _NodeThrottle] = defaultdict(_NodeThrottle)
        self._loop: asyncio.AbstractEventLoop | None = None
        self.large_read_locks: dict[Node, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def budget(self) -> BudgetSettings:
        return self._budget

    @budget.setter
    def budget(self, budget: BudgetSettings) -> None:
        self._budget = budget
        with suppress(RuntimeError):  # between cycles
            if self._loop:
                self._loop.call_soon_threadsafe(self._reject_unservable_requests)

    def begin_cycle(self, deadline: float) -> None:
        self._loop, self.deadline = asyncio.get_running_loop(), deadline
        throttles = {
            node: _NodeThrottle(ready_at=throttle.ready_at) for node, throttle in self._throttles.items()
        }
        self._throttles, self.large_read_locks = (
            defaultdict(_NodeThrottle, throttles),
            defaultdict(asyncio.Lock),
        )
        if deadline < math.inf:
            self._loop.call_at(deadline + 0.001, self._reject_unservable_requests)

    async def send_request(
        self,
        sender: RequestSender,
        nodes: Sequence[Node],
        workload_class: WorkloadClass,
        request: CqlRequest[T],
    ) -> CqlResponse[T]:
        """Wait until one of `nodes` admits `request`, and send it to that node."""
        node = await self._acquire_slot(nodes, workload_class)
        try:
            return await self._execute_request(sender, node, workload_class, request)
        finally:
            self._throttles[node].in_flight -= 1
            # Deferred, so that the caller can queue its next request before the next one is chosen.
            asyncio.get_running_loop().call_soon(self._dispatch_requests, node)

    async def send_poll(
        self, sender: RequestSender, node: Node, request: CqlRequest[T], interval_multiplier: int = 1
    ) -> CqlResponse[T]:
        """Send a sampling poll. Polls go to a node one at a time, and must be spread out to be useful.

        They bypass the delay after a long page, and use half of the duty cycle if other requests are active.
        `interval_multiplier` divides the poll rate and is the burst size, since waking a node delays the
        application's requests more than a poll does.
        """
        throttle = self._throttles[node]
        if throttle.poll_count % interval_multiplier == 0 or throttle.backoff_seconds >= MIN_BACKOFF_SECONDS:
            await self.sleep(throttle.next_poll_at - get_loop_time())
        self.require_available_nodes([node], WorkloadClass.HOT_KEYS)
        started, throttle.poll_count = get_loop_time(), throttle.poll_count + 1
        reply = await self._execute_request(sender, node, WorkloadClass.HOT_KEYS, request)
        is_shared = throttle.in_flight or any(throttle.queues.values())
        slot_seconds = (
            self._get_slot_seconds(node, reply.elapsed_seconds, reply.row_count)
            * (2 if is_shared else 1)
            * self.budget.is_throttled
        )
        delay_seconds = max(
            slot_seconds * interval_multiplier,
            throttle.backoff_seconds if throttle.backoff_seconds >= MIN_BACKOFF_SECONDS else 0,
        )
        throttle.next_poll_at = max(started, throttle.next_poll_at) + delay_seconds
        return reply

    def charge_quota(self, node: Node, workload_class: WorkloadClass, scanned_bytes: int) -> None:
        self._get_current_usage().add_scanned_bytes(node.id, workload_class, scanned_bytes)

    def exclude_node(self, node: Node) -> None:
        self._throttles[node].excluded_until = get_loop_time() + NODE_EXCLUSION_SECONDS
        self._reject_unservable_requests()

    def has_excluded_node(self) -> bool:
        return any(throttle.excluded_until for throttle in self._throttles.values())

    def get_throttle_reasons(self) -> list[str]:
        """Return why reads are currently slower than the budget allows."""
        now, reasons = get_loop_time(), []
        for node, throttle in self._throttles.items():
            if throttle.excluded_until > now:
                reasons.append(f"{node.address} does not answer")
            elif throttle.backoff_seconds >= MIN_BACKOFF_SECONDS:
                reasons.append(f"{node.address} answered slowly or with an error")
            elif self.budget.is_throttled and node in self.backlogged_nodes:
                reasons.append(f"{node.address} is behind with compaction")
            elif self.budget.is_throttled and self.request_rates.get(node, 0) >= BUSY_REQUEST_RATE / 2:
                reasons.append(f"{node.address} is busy with the application's requests")
        return reasons

    def get_slowdown_factor(self, node: Node, max_factor: float) -> float:
        """Return from 1 for an idle node to `max_factor` for a busy node, or one with no metrics."""
        busy_ratio = (
            min(1, self.request_rates.get(node, BUSY_REQUEST_RATE) / BUSY_REQUEST_RATE)
            * self.budget.is_throttled
        )
        return 1 + busy_ratio * (max_factor - 1)

    def get_duty_cycle(self, node: Node) -> float:
        """Return the fraction of the node's time that reads may use."""
        if not self.budget.is_throttled:
            return 1
        backlog = BACKLOG_SLOWDOWN if node in self.backlogged_nodes else 1
        return self.budget.intensity / self.get_slowdown_factor(node, BUSY_SLOWDOWN) / backlog

    def require_available_nodes(self, nodes: Sequence[Node], workload_class: WorkloadClass) -> list[Node]:
        """Return the `nodes` that may be read. Raise ReadError with the reason if there are none."""
        if not self.budget.intensity:
            raise ReadError(ErrorKind.SKIPPED, reads.INTENSITY_ZERO())
        now = get_loop_time()
        reachable = [node for node in nodes if self._throttles[node].excluded_until <= now]
        if not reachable:
            raise ReadError(ErrorKind.UNREACHABLE)
        if within_quota := [
            node for node in reachable if self.get_quota_used_ratio(node.id, workload_class) < 1
        ]:
            return within_quota
        quota = format_size(self.budget.bytes_per_day)
        raise ReadError(ErrorKind.SKIPPED, reads.QUOTA_SPENT(quota=quota))

    def get_quota_used_ratio(
        self, node_id: str, workload_class: WorkloadClass = WorkloadClass.FULL_SCANS
    ) -> float:
        return (
            self._get_current_usage().get_used_ratio(node_id, workload_class, self.budget.bytes_per_day)
            if self.budget.is_throttled
            else 0
        )

    def get_remaining_seconds(self) -> float:
        return self.deadline - get_loop_time()

    def check_deadline(self) -> None:
        if self.get_remaining_seconds() <= 0 or self.stop_event.is_set():
            raise AuditStoppedError

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(min(seconds, self.get_remaining_seconds()))
        self.check_deadline()

    async def _execute_request(
        self, sender: RequestSender, node: Node, workload_class: WorkloadClass, request: CqlRequest[T]
    ) -> CqlResponse[T]:
        started = get_loop_time()
        try:
            reply = await sender.read(node, request)
        except BaseException as error:
            error_kind = error.kind if isinstance(error, ReadError) else ErrorKind.FAILURE
            self.cost_counters.error_counts[error_kind] += 1
            self._record_request(node, workload_class, get_loop_time() - started, error_kind)
            raise
        self.cost_counters.row_count += reply.row_count
        self.cost_counters.received_bytes += reply.size_bytes
        self.cost_counters.warning_count += reply.warning is not None
        self._record_request(node, workload_class, reply.elapsed_seconds, None, reply.row_count)
        return reply

    def _get_current_usage(self) -> QuotaUsage:
        self.usage.advance_to_day(int(self._clock() // DAY))
        return self.usage

    async def _acquire_slot(self, nodes: Sequence[Node], workload_class: WorkloadClass) -> Node:
        self.check_deadline()
        queued = _QueuedRequest(
            self.require_available_nodes(nodes, workload_class),
            workload_class,
            asyncio.get_running_loop().create_future(),
        )
        for node in queued.nodes:
            self._throttles[node].queues[workload_class].append(queued)
        for node in sorted(queued.nodes, key=lambda node: self._throttles[node].in_flight):
            self._dispatch_requests(node)
        return await queued.admitted

    def _dispatch_requests(self, node: Node) -> None:
        throttle = self._throttles[node]
        while throttle.in_flight < self.budget.max_in_flight and not throttle.timer:
            if throttle.ready_at > get_loop_time() + 0.001:  # the timer resolution is 1 ms
                throttle.timer = asyncio.get_running_loop().call_at(throttle.ready_at, self._on_timer, node)
            elif (queued := throttle.pop_next_request()) is None:
                return
            elif node in self._refresh_available_nodes(queued):
                throttle.in_flight += 1
                queued.admitted.set_result(node)

    def _on_timer(self, node: Node) -> None:
        self._throttles[node].timer = None
        self._dispatch_requests(node)

    def _refresh_available_nodes(self, queued: _QueuedRequest) -> Sequence[Node]:
        try:
            self.check_deadline()
            queued.nodes = self.require_available_nodes(queued.nodes, queued.workload_class)
        except (ReadError, AuditStoppedError) as error:
            queued.admitted.set_exception(error)
            return ()
        return queued.nodes

    def _reject_unservable_requests(self) -> None:
        """Fail the queued requests that are past the deadline or have no available node."""
        for throttle in list(self._throttles.values()):
            for queued in (queued for queue in throttle.queues.values() for queued in queue):
                if not queued.admitted.done():
                    self._refresh_available_nodes(queued)

    def _get_slot_seconds(self, node: Node, seconds: float, rows: int) -> float:
        """Return the duration of a request plus the throttle delay after it."""
        work_seconds = max(MIN_REQUEST_SECONDS, seconds - self.get_latency(node))
        if not (self.budget.is_throttled and self.budget.intensity):
            return work_seconds
        # Long pages delay the application's requests, so the row rate is lower on a busy node.
        return max(
            work_seconds / self.budget.intensity,
            min(work_seconds, rows * ROW_SECONDS) / self.get_duty_cycle(node),
        )

    def _record_request(
        self,
        node: Node,
        workload_class: WorkloadClass,
        seconds: float,
        error_kind: ErrorKind | None,
        rows: int = 0,
    ) -> None:
        throttle, now = self._throttles[node], get_loop_time()
        # A node that is down did no known work, and its exclusion replaces the delay.
        slot_seconds = 0 if error_kind in _NODE_DOWN_ERRORS else self._get_slot_seconds(node, seconds, rows)
        self.cost_counters.query_count += 1
        self.cost_counters.read_seconds += seconds
        if self.budget.is_throttled and self.budget.intensity:
            # On a busy node, SAMPLES lookups are slowed too, and sent in bursts to wake it less often.
            slowdown = (
                1 / self.get_duty_cycle(node) - 1 / self.budget.intensity
                if workload_class is WorkloadClass.SAMPLES
                else 0
            )
            slot_seconds += LOOKUP_SECONDS * slowdown
            throttle.pending_delay_seconds += slot_seconds
            if throttle.pending_delay_seconds >= LOOKUPS_PER_BURST * LOOKUP_SECONDS * slowdown:
                throttle.ready_at, throttle.pending_delay_seconds = (
                    max(throttle.ready_at, now - seconds) + throttle.pending_delay_seconds,
                    0,
                )
        throttle.seconds_by_class[workload_class] += slot_seconds
        if error_kind in _NODE_DOWN_ERRORS:
            self.exclude_node(node)
        elif error_kind in _BACKOFF_ERRORS or (
            self.budget.is_throttled and seconds - self.get_latency(node) > SLOW_REPLY_SECONDS
        ):
            throttle.backoff_seconds = min(
                max(2 * throttle.backoff_seconds, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS
            )
            throttle.ready_at = max(throttle.ready_at, now + throttle.backoff_seconds)
        else:
            throttle.backoff_seconds /= 2
