"""`RateLimiter` in isolation, on a virtual clock."""

import asyncio
import math
from itertools import pairwise
from statistics import fmean

import pytest

from auditor.checks.traffic.poll_rate import PollRate
from auditor.client.errors import AuditStoppedError, ErrorKind, ReadError
from auditor.client.requests import CqlResponse
from auditor.config.sections import BudgetSettings
from auditor.model.ring import Node
from auditor.scan.quota import QuotaUsage, WorkloadClass
from auditor.scan.rate_limiter import RateLimiter
from auditor.units import DAY
from tests.sim.clock import VirtualClock

A, B = (Node(name, name, "dc1", "rack1") for name in "ab")


class RateLimiterHarness:
    """A `RateLimiter` with a stub client. A request is (latency in seconds, row count, error kind)."""

    def __init__(self, load=0, **budget):
        self.clock, self.sent, self.in_flight, self.max_in_flight = VirtualClock(), [], 0, 0
        self.rate_limiter = RateLimiter(BudgetSettings(**budget), QuotaUsage(), self.clock.wall)
        self.rate_limiter.request_rates = {A: load, B: load}

    async def read(self, node, request):
        seconds, rows, fault = request
        self.sent.append((self.clock.elapsed, node))
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        await asyncio.sleep(seconds)
        self.in_flight -= 1
        if fault:
            raise ReadError(fault)
        return CqlResponse(None, node, rows, 0, seconds)

    async def send(
        self, seconds=0.01, rows=0, fault=None, nodes=(A,), workload_class=WorkloadClass.FULL_SCANS
    ):
        try:
            await self.rate_limiter.send_request(self, nodes, workload_class, (seconds, rows, fault))
        except ReadError as error:
            if error.kind is not fault:
                raise

    def run(self, *steps, deadline=math.inf):
        async def run_steps():
            self.rate_limiter.begin_cycle(deadline)
            await asyncio.gather(*steps)

        with asyncio.Runner(loop_factory=self.clock.new_loop) as runner:
            runner.run(run_steps())

    def measure_request_interval(self, **request):
        """Returns the seconds from the start of `request` to the start of the next request."""
        self.run(self.send(**request))
        self.run(self.send(0))
        return self.sent[-1][0] - self.sent[-2][0]


def test_the_delay_after_a_request_is_proportional_to_its_duration():
    assert RateLimiterHarness(intensity=0.1).measure_request_interval(seconds=0.01) == pytest.approx(
        0.1, abs=0.002
    )


def test_the_network_is_not_charged_as_the_nodes_time():
    harness = RateLimiterHarness(intensity=0.1)
    harness.rate_limiter.get_latency = lambda node: 0.1
    assert harness.measure_request_interval(seconds=0.102) == pytest.approx(0.102, abs=0.002)


@pytest.mark.parametrize(("load", "backlog", "seconds"), [(0, (), 0.1), (500, (), 0.6), (500, {A}, 2.4)])
def test_a_busy_node_gets_a_lower_row_rate(load, backlog, seconds):
    harness = RateLimiterHarness(load)
    harness.rate_limiter.backlogged_nodes = backlog
    assert harness.measure_request_interval(seconds=0.01, rows=5000) == pytest.approx(seconds, abs=0.002)


@pytest.mark.parametrize(
    ("workload_class", "load", "seconds", "rests"),
    [
        (WorkloadClass.SAMPLES, 0, 0.02, 110),
        (WorkloadClass.SAMPLES, 500, 0.16, 10),
        (WorkloadClass.RECHECKS, 500, 0.02, 110),
    ],
)
def test_sample_lookups_on_a_busy_node_are_throttled_and_sent_in_bursts(workload_class, load, seconds, rests):
    harness = RateLimiterHarness(load)
    harness.run(*(harness.send(0.002, rows=1, workload_class=workload_class) for _ in range(111)))
    intervals = [later - earlier for (earlier, _), (later, _) in pairwise(harness.sent)]
    assert fmean(intervals) == pytest.approx(seconds, rel=0.15)
    assert sum(interval > 0.003 for interval in intervals) == rests


def test_the_poll_rate_discounts_throttled_time_until_throttling_is_disabled_or_expires():
    harness, snapshots = RateLimiterHarness(), []

    async def watch():
        unthrottled, late = PollRate(10, 100), PollRate(10, 25)
        await asyncio.sleep(20)
        snapshots.append(
            (unthrottled.interval_multiplier, unthrottled.effective_seconds, late.effective_seconds)
        )
        unthrottled.disable_throttling()
        await asyncio.sleep(10)
        snapshots.append(
            (unthrottled.interval_multiplier, unthrottled.effective_seconds, late.effective_seconds)
        )

    harness.run(watch())
    assert snapshots == [pytest.approx((10, 2, 2)), pytest.approx((1, 12, 30))]


def test_throttled_polls_are_fewer_and_sent_in_bursts():
    def get_poll_times(interval_multiplier):
        harness = RateLimiterHarness(500)

        async def poll():
            for _ in range(16):
                await harness.rate_limiter.send_poll(harness, A, (0.001, 0, None), interval_multiplier)

        harness.run(poll())
        return [time for time, _ in harness.sent]

    assert get_poll_times(1) == pytest.approx([n * 0.01 for n in range(16)], abs=0.001)
    assert get_poll_times(8) == pytest.approx(
        [run * 0.64 + n * 0.001 for run in (0, 1) for n in range(8)], abs=0.001
    )


@pytest.mark.parametrize("fault", [ErrorKind.OVERLOADED, ErrorKind.TIMEOUT, ErrorKind.FAILURE])
def test_an_overload_error_doubles_the_backoff_even_at_full_intensity(fault):
    harness = RateLimiterHarness(intensity=1)

    async def fail_thrice():
        for _ in range(3):
            await harness.send(0, fault=fault)

    harness.run(fail_thrice())
    assert [time for time, _ in harness.sent] == pytest.approx([0, 0.25, 0.75], abs=0.002)


def test_a_slow_response_adds_a_backoff():
    assert RateLimiterHarness(intensity=0.999).measure_request_interval(seconds=1.5) == pytest.approx(
        1.75, abs=0.002
    )


@pytest.mark.parametrize(
    ("budget", "slots"), [({}, 1), ({"intensity": 1}, 4), ({"intensity": 1, "concurrency": 2}, 2)]
)
def test_requests_in_flight_are_limited_for_each_node(budget, slots):
    harness = RateLimiterHarness(**budget)
    harness.run(*(harness.send(nodes=[A, B]) for _ in range(20)))
    assert harness.max_in_flight == 2 * slots


def test_a_light_workload_class_is_not_starved_by_a_heavy_one():
    harness, end_times = RateLimiterHarness(), []

    async def send_lookups():
        for _ in range(10):
            await harness.send(0.001, workload_class=WorkloadClass.HOT_KEYS)
        end_times.append(harness.clock.elapsed)

    harness.run(*(harness.send(0.1) for _ in range(50)), send_lookups())
    assert end_times[0] < 2.2 and harness.clock.elapsed > 49


def test_an_unresponsive_node_is_excluded():
    harness = RateLimiterHarness()

    async def send_requests():
        await harness.send(12, fault=ErrorKind.NO_RESPONSE)
        await harness.send(nodes=[A, B])
        await harness.send()

    with pytest.raises(ReadError, match="no replica"):
        harness.run(send_requests())
    assert harness.sent == [(0, A), (12, B)]


def test_the_quota_is_per_node_and_day_and_each_workload_class_has_a_reserve():
    harness = RateLimiterHarness(bytes_per_day="1MB")
    harness.rate_limiter.charge_quota(A, WorkloadClass.FULL_SCANS, 10**7)
    harness.run(harness.send(nodes=[A, B]), harness.send(workload_class=WorkloadClass.HOT_KEYS))
    assert {node for _, node in harness.sent} == {A, B}
    with pytest.raises(ReadError, match="bytes_per_day"):
        harness.run(harness.send())
    harness.clock.offset += DAY
    harness.run(harness.send())
    assert harness.sent[-1][1] == A


def test_the_deadline_ends_a_wait():
    harness = RateLimiterHarness()
    harness.run(harness.send(100))
    with pytest.raises(AuditStoppedError):
        harness.run(harness.send(), deadline=105)
    assert (len(harness.sent), round(harness.clock.elapsed)) == (1, 105)
