"""What the readers of one table share during one cycle."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from auditor.client.requests import RequestSender
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.scan.page_sizer import PageSizer
from auditor.scan.rate_limiter import RateLimiter
from auditor.scan.size_metrics import TableSizeMetrics
from auditor.sources.poller import MetricsPoller


@dataclass
class ReadContext:
    table: Table
    breaker_state: CircuitBreakerState
    rate_limiter: RateLimiter
    poller: MetricsPoller
    sender: RequestSender
    clock: Callable[[], float]
    on_trip: Callable[[], None]
    warning_count: int = 0
    allows_filtering: bool = True
    scan_counter_locks: dict[Node, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def __post_init__(self) -> None:
        self.size_metrics, self.page_sizer = TableSizeMetrics(self.table, self.poller), PageSizer()
