"""Limits the agent's duty cycle, since it shares a machine with Cassandra."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from auditor.sstable.component_file import ReadMeter
from auditor.sstable.search import SSTableReadTimeout

BURST_SECONDS = 3.0  # credit accumulated while idle, so that an isolated request is not throttled
_MIN_DEFICIT_SECONDS = 0.01


class ThrottledReadMeter(ReadMeter):
    """Throttles reads to `intensity`. I/O wait counts as work, so a busy disk gets fewer reads."""

    def __init__(
        self,
        intensity: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        super().__init__()
        self._intensity, self._clock, self._sleep = intensity, clock, sleep
        self._credit_seconds, self._updated_at, self._deadline = BURST_SECONDS, clock(), math.inf

    @contextmanager
    def limit_duration(self, seconds: float) -> Iterator[None]:
        """Makes reads raise `SSTableReadTimeout` after `seconds`, including throttling delays."""
        self._update_credit(worked=False)
        self._deadline = self._updated_at + seconds
        try:
            yield
        finally:
            self._update_credit(worked=True)

    def record_read(self, size: int) -> None:
        super().record_read(size)
        self._update_credit(worked=True)
        if self._updated_at >= self._deadline:
            raise SSTableReadTimeout
        if self._credit_seconds < -_MIN_DEFICIT_SECONDS:
            self._sleep(min(-self._credit_seconds / self._intensity, self._deadline - self._updated_at))
            self._update_credit(worked=False)

    def _update_credit(self, worked: bool) -> None:
        previous_time, self._updated_at = self._updated_at, self._clock()
        self._credit_seconds = min(
            self._credit_seconds + (self._updated_at - previous_time) * (self._intensity - worked),
            BURST_SECONDS,
        )
