"""The poll rate of one cycle."""

import math

from auditor.clock import get_loop_time


class PollRate:
    """Multiplies the poll interval until `disable_throttling` is called.

    After `max_throttled_seconds`, `effective_seconds` equals the elapsed time, so that sampling ends.
    """

    def __init__(self, interval_multiplier: float, max_throttled_seconds: float) -> None:
        self._interval_multiplier, self._max_throttled_seconds = (
            max(1, int(interval_multiplier)),
            max_throttled_seconds,
        )
        self._started_at, self._full_rate_since = get_loop_time(), math.inf

    @property
    def interval_multiplier(self) -> int:
        return self._interval_multiplier if self._full_rate_since == math.inf else 1

    @property
    def effective_seconds(self) -> float:
        """The time that the polls so far would have taken at the full rate."""
        elapsed = get_loop_time() - self._started_at
        throttled = (
            min(elapsed, self._full_rate_since - self._started_at)
            if elapsed < self._max_throttled_seconds
            else 0
        )
        return elapsed - throttled + throttled / self._interval_multiplier

    def disable_throttling(self) -> None:
        self._full_rate_since = min(self._full_rate_since, get_loop_time())
