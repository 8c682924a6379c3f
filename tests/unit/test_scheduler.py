"""When cycles start, on a clock that the test moves."""

from itertools import pairwise

import pytest

from auditor.config.schedule import ScheduleSettings
from auditor.runtime.scheduler import COOLDOWN_SECONDS, CycleScheduler
from auditor.units import DAY, HOUR

MIDNIGHT = 1_798_848_000
QUARTERLY = [ScheduleSettings(every="15m"), ScheduleSettings(cron="*/15 * * * *")]


class SchedulerSimulation:
    def __init__(self, schedule):
        self.now, self.offset = 0, MIDNIGHT
        self.timetable = CycleScheduler(schedule, lambda: self.now + self.offset, lambda: self.now)

    def simulate_start_times(self, until, length=10, requested=False, failed=False):
        start_times = []
        while self.now < until:
            if self.timetable.is_due(requested):
                start_times.append(self.now)
                self.now += length
                self.timetable.record_cycle_end(failed)
            else:
                self.now += 1
        return start_times


@pytest.mark.parametrize("schedule", QUARTERLY)
def test_start_times_do_not_drift_and_one_during_a_cycle_is_skipped(schedule):
    assert SchedulerSimulation(schedule).simulate_start_times(2000, length=0) == [0, 900, 1800]
    assert SchedulerSimulation(schedule).simulate_start_times(4000, length=1000) == [0, 1800, 3600]


@pytest.mark.parametrize("schedule", QUARTERLY)
@pytest.mark.parametrize("step", [365 * DAY, -365 * DAY, HOUR, -HOUR])
def test_a_wall_clock_step_starts_one_cycle_and_the_schedule_continues(schedule, step):
    simulation = SchedulerSimulation(schedule)
    assert simulation.simulate_start_times(100) == [0]
    simulation.offset += step
    assert simulation.simulate_start_times(1000) == [100, 900]
    simulation.offset -= step
    assert simulation.simulate_start_times(3000) == [1000, 1800, 2700]


@pytest.mark.parametrize("schedule", QUARTERLY)
def test_a_small_clock_correction_starts_no_cycle(schedule):
    simulation = SchedulerSimulation(schedule)
    simulation.simulate_start_times(100)
    simulation.offset -= 5
    assert len(simulation.simulate_start_times(1000)) == 1


def test_a_request_starts_a_cycle_immediately_and_repeated_requests_wait_for_the_cooldown():
    simulation = SchedulerSimulation(ScheduleSettings(every="1d"))
    simulation.simulate_start_times(100)
    starts = simulation.simulate_start_times(1000, requested=True)
    assert starts[0] == 100
    assert {later - earlier for earlier, later in pairwise(starts)} == {10 + COOLDOWN_SECONDS}


def test_a_failed_cycle_is_retried_until_one_succeeds():
    simulation = SchedulerSimulation(ScheduleSettings(cron="@weekly"))
    assert simulation.simulate_start_times(100, failed=True) == [0, 40, 80]
    assert simulation.simulate_start_times(1000) == [120]


def test_a_new_schedule_counts_from_the_change():
    simulation = SchedulerSimulation(ScheduleSettings(every="1d"))
    simulation.simulate_start_times(100)
    simulation.timetable.set_schedule(ScheduleSettings(every="5m"))
    assert simulation.simulate_start_times(800) == [400, 700]
