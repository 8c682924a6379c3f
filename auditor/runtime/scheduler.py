"""Schedules the daemon's cycles. Only a cron schedule uses the wall clock, which can be stepped."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import pairwise

from auditor.config.schedule import ScheduleSettings
from auditor.logs import log
from auditor.units import MINUTE

COOLDOWN_SECONDS = 30  # after a failed or an unscheduled cycle, before an unscheduled one
CLOCK_STEP_THRESHOLD_SECONDS = MINUTE  # a smaller clock step affects no alert
MAX_SAMPLED_FIRE_TIMES = 2000  # enough to reach the weekend of a cron line for every five minutes on weekdays

Clock = Callable[[], float]


class CycleScheduler:
    """Not thread-safe. The first cycle is due at once, and a run that falls within a cycle is skipped."""

    def __init__(
        self, schedule: ScheduleSettings, wall: Clock = time.time, steady: Clock = time.monotonic
    ) -> None:
        self._wall_clock, self._monotonic_clock = wall, steady
        self._clock_offset = wall() - steady()
        self._schedule, self._next_run_at = schedule, -math.inf  # wall time for cron, else monotonic
        self._interval_origin = steady()  # `every` counts from here
        self._needs_extra_cycle, self._cooldown_until, self._is_unscheduled = False, -math.inf, False

    def set_schedule(self, schedule: ScheduleSettings) -> None:
        if schedule != self._schedule:
            self._schedule, self._interval_origin = schedule, self._monotonic_clock()
            self._schedule_next_run()

    def is_due(self, requested: bool = False) -> bool:
        """Returns whether a cycle should start now. Call `record_cycle_end` after that cycle."""
        self._detect_clock_step()
        now = self._wall_clock() if self._schedule.cron else self._monotonic_clock()
        self._is_unscheduled = now < self._next_run_at
        is_requested = requested or self._needs_extra_cycle
        return not self._is_unscheduled or (is_requested and self._monotonic_clock() >= self._cooldown_until)

    def record_cycle_end(self, failed: bool) -> None:
        """Schedules the next cycle.

        A failed one is retried after the cooldown: the schedule may be weekly.
        """
        self._needs_extra_cycle = failed
        if failed or self._is_unscheduled:
            self._cooldown_until = self._monotonic_clock() + COOLDOWN_SECONDS
        self._schedule_next_run()

    def _detect_clock_step(self) -> None:
        """Requests a cycle after a clock step, since the last report's timestamp would mislead the alerts."""
        previous_offset, self._clock_offset = self._clock_offset, self._wall_clock() - self._monotonic_clock()
        if abs(step := self._clock_offset - previous_offset) > CLOCK_STEP_THRESHOLD_SECONDS:
            log.warning("clock_stepped", seconds=round(step))
            self._needs_extra_cycle = True
            self._schedule_next_run()

    def _schedule_next_run(self) -> None:
        if self._schedule.cron:
            now = datetime.fromtimestamp(math.floor(self._wall_clock()) + 1, UTC)
            self._next_run_at = self._schedule.build_trigger().get_next_fire_time(None, now).timestamp()
        else:
            monotonic_now, every = self._monotonic_clock(), self._schedule.every
            self._next_run_at = monotonic_now + every - (monotonic_now - self._interval_origin) % every


def get_max_interval(schedule: ScheduleSettings) -> float:
    trigger, times = schedule.build_trigger(), [datetime.now(UTC)]
    while len(times) < 3 or (len(times) < MAX_SAMPLED_FIRE_TIMES and times[-1].year <= times[0].year + 1):
        times.append(trigger.get_next_fire_time(times[-1], times[-1]) or times[-1])
    return max((later - earlier).total_seconds() for earlier, later in pairwise(times))
