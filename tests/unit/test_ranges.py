"""Range splitting and error handling in `SplitQueue`, with a stub read function."""

import asyncio

import pytest

from auditor.checks.collector import capture_collector_errors
from auditor.client.errors import ErrorKind, ReadError, TombstoneWarning
from auditor.model.tokens import TokenRangeSet
from auditor.reasons.general import INTERNAL_ERROR
from auditor.runtime.scope import AuditScope
from auditor.scan.quota import WorkloadClass
from auditor.scan.split_queue import SplitQueue
from tests.sim import SimAuditor, SimCluster
from tests.sim.tables import MURMUR3

RING = MURMUR3.full_range


def create_session(seed):
    cluster = SimCluster(5, 3, seed=seed, vnodes=4)
    cluster.table("t")
    return SimAuditor(cluster).session


def scan_ring(session, fail=lambda token_range: None, **options):
    """Scans about a million uniform rows. Returns the ranges read, and the reason if any is missing."""
    read_ranges = []

    async def run():
        await session.connect(300)
        audit = session.get_table_audit(session.schema.tables["app", "t"], AuditScope())
        reader = audit.create_reader(WorkloadClass.FULL_SCANS)

        async def read(split):
            assert reader.placement.truncate_to_replica_set(split.token_range) == split.token_range
            fail(split.token_range)
            for page in split.token_range.split_evenly(1 + split.token_range.width * 200 // RING.width):
                await asyncio.sleep(session.client.random.random() / 100)
                read_ranges.append(page)
                if split.advance(page.end, page.width * 10**6 // RING.width):
                    return

        queue = SplitQueue(reader, [RING], read, split_rows=20_000, **options)
        with capture_collector_errors("test", audit):
            await queue.run()
        return audit.context.collector_errors.get("test") or queue.incomplete_reason

    return read_ranges, session.run_coroutine(run())


def create_failure_hook(token, error):
    def fail(token_range):
        if token_range.contains_token(token):
            raise error

    return fail


@pytest.mark.parametrize("seed", range(20))
def test_every_token_is_read_exactly_once(seed):
    read_ranges, reason = scan_ring(create_session(seed))
    assert (
        sum(token_range.width for token_range in read_ranges)
        == TokenRangeSet.from_ranges(read_ranges).width
        == RING.width
    )
    assert reason is None


def test_running_splits_stop_once_enough_has_been_read():
    started_ranges = []
    read_ranges, _ = scan_ring(
        create_session(0), started_ranges.append, enough=lambda: len(started_ranges) >= 6
    )
    assert len(started_ranges) == 6 and read_ranges[-1].end not in {
        token_range.end for token_range in started_ranges
    }


def test_a_range_that_keeps_failing_is_split_and_then_quarantined():
    session = create_session(1)
    read_ranges, reason = scan_ring(session, create_failure_hook(12345, ReadError(ErrorKind.TIMEOUT)))
    (gap,) = TokenRangeSet.from_ranges(read_ranges).iter_gaps(RING)
    assert reason and gap.contains_token(12345) and gap.width < RING.width / 400
    rescanned_ranges, reason = scan_ring(session)
    assert (
        list(TokenRangeSet.from_ranges(rescanned_ranges).iter_gaps(RING)) == [gap]
        and reason.code == "range_quarantined"
    )


@pytest.mark.parametrize("token_given", [True, False])
def test_an_abort_is_narrowed_to_its_token(token_given):
    aborted = []
    error = ReadError(ErrorKind.TOMBSTONES, warning=TombstoneWarning(100_001, 777 if token_given else None))
    read_ranges, _ = scan_ring(
        create_session(2),
        create_failure_hook(777, error),
        on_abort=lambda token_range, _: aborted.append(token_range),
    )
    assert (aborted[-1], TokenRangeSet.from_ranges(read_ranges).width) == ((776, 777), RING.width - 1)


def test_a_table_whose_reads_all_fail_gets_few_attempts():
    attempts = []

    def fail(token_range):
        attempts.append(token_range)
        raise ReadError(ErrorKind.FAILURE)

    assert scan_ring(create_session(3), fail)[1] and len(attempts) <= 16


def test_an_internal_error_becomes_a_reason_without_its_message():
    assert scan_ring(create_session(4), create_failure_hook(5, ValueError("secret")))[1] == INTERNAL_ERROR(
        exception="ValueError"
    )
