"""Limits on polls of `system_views.queries`. The node prints every running write in full, whatever is selected."""

from auditor.clock import get_age_seconds
from auditor.model.ring import Node
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason
from auditor.sources.metrics import DEFAULT_HEAP_BYTES, DEFAULT_MAX_MUTATION_BYTES, NodeLimits
from auditor.sources.poller import MetricsPoller, OversizedPollResponse
from auditor.units import HOUR, format_duration, format_size

CONCURRENT_WRITES = 32  # Cassandra's default
TEXT_BYTES_PER_BYTE = 2  # a blob is printed in hexadecimal
POLL_HEAP_DIVISOR = 4  # for the worst case of one poll
REPLY_HEAP_DIVISOR = 2048  # for an actual reply, of which there are hundreds a second
SUSPENSION_SECONDS = 6 * HOUR


class PollLimits:
    def __init__(self, poller: MetricsPoller) -> None:
        self._poller = poller

    def check_write_size(self, node: Node) -> Reason | None:
        """Return a reason if the node's metrics allow running writes whose text exceeds a quarter of its heap."""
        limits = self._poller.node_limits.get(node, NodeLimits())
        write_bytes = min(
            self._poller.get_max_written_partition_size(node),
            limits.max_mutation_bytes or DEFAULT_MAX_MUTATION_BYTES,
        )
        limit_bytes = self._get_heap_bytes(node) // POLL_HEAP_DIVISOR
        if CONCURRENT_WRITES * TEXT_BYTES_PER_BYTE * write_bytes <= limit_bytes:
            return None
        return reasons.POLL_EXCEEDS_HEAP(
            node=node.address, write_size=format_size(write_bytes), limit=format_size(limit_bytes)
        )

    def record_reply(self, node: Node, size_bytes: int) -> None:
        if size_bytes > self._get_max_reply_bytes(node):
            self._poller.oversized_polls[node.id] = OversizedPollResponse(self._poller.clock(), size_bytes)

    def check_suspension(self, node: Node) -> Reason | None:
        """Return a reason for `SUSPENSION_SECONDS` after an oversized reply, unless the heap has grown enough."""
        if not (poll := self._poller.oversized_polls.get(node.id)):
            return None
        limit_bytes = self._get_max_reply_bytes(node)
        if (
            get_age_seconds(poll.time, self._poller.clock()) >= SUSPENSION_SECONDS
            or poll.size_bytes <= limit_bytes
        ):
            del self._poller.oversized_polls[node.id]
            return None
        return reasons.POLL_REPLY_TOO_LARGE(
            node=node.address,
            size=format_size(poll.size_bytes),
            limit=format_size(limit_bytes),
            duration=format_duration(SUSPENSION_SECONDS),
        )

    def _get_max_reply_bytes(self, node: Node) -> int:
        return self._get_heap_bytes(node) // REPLY_HEAP_DIVISOR

    def _get_heap_bytes(self, node: Node) -> int:
        return self._poller.node_limits.get(node, NodeLimits()).heap_bytes or DEFAULT_HEAP_BYTES
