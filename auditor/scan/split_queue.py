"""Processes token ranges as concurrent splits, and retries or quarantines the splits that fail."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from auditor.client.errors import ErrorKind, ReadError, TombstoneWarning
from auditor.clock import get_loop_time
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons.base import Reason
from auditor.scan.quota import WorkloadClass
from auditor.scan.reader import Reader

SPLIT_ROWS = 100_000
SPLIT_SECONDS = 10
FAN_OUT = 16
MAX_SPLIT_DEPTH = 2  # a failed split is divided in four this many times, and then quarantined
MAX_FAILURES = 12
MAX_CONCURRENT_SPLITS = 128


@dataclass(eq=False)
class Split:
    """A token range with one set of replicas. Its reader reports progress with `advance`."""

    token_range: TokenRange
    max_rows: int
    deadline: float
    position: int
    depth: int = 0
    should_stop: Callable[[], bool] = lambda: False
    row_count: int = 0

    @property
    def scanned_range(self) -> TokenRange:
        return TokenRange(self.token_range.start, self.position)

    @property
    def remaining_range(self) -> TokenRange:
        return TokenRange(self.position, self.token_range.end)

    def advance(self, position: int, rows: int) -> bool:
        """Record progress, and return True to stop. Never stop mid-partition, which would need a reread."""
        has_advanced, self.position = position > self.position, position
        self.row_count += rows
        return has_advanced and (
            self.row_count >= self.max_rows or get_loop_time() >= self.deadline or self.should_stop()
        )


def split_aborted_range(token_range: TokenRange, warning: TombstoneWarning | None) -> list[TokenRange]:
    """Split a range whose read aborted. The warning's token only crossed the limit, so it is isolated."""
    if warning and warning.token is not None and token_range.contains_token(warning.token):
        return token_range.split_at([warning.token - 1, warning.token])
    return token_range.split_evenly(FAN_OUT)


class SplitQueue:
    def __init__(
        self,
        reader: Reader,
        token_ranges: Iterable[TokenRange],
        read: Callable[[Split], Awaitable[None]],
        *,
        split_rows: int = SPLIT_ROWS,
        avoid: Callable[[], Iterable[int]] = tuple,
        enough: Callable[[], bool] = lambda: False,
        on_abort: Callable[[TokenRange, TombstoneWarning | None], None] = lambda token_range, warning: None,
    ) -> None:
        """`on_abort` is called for each range whose read aborts on tombstones, down to a single token."""
        self._reader, self._process_split, self._split_rows = reader, read, split_rows
        self._get_skipped_tokens, self._should_stop, self._on_abort = avoid, enough, on_abort
        self._token_ranges = iter(token_ranges)
        self._pending_ranges: deque[tuple[TokenRange, int]] = (
            deque()
        )  # with the number of times it has been split
        self._failure_count = self._calibration_rows = 0
        self._unreadable_ranges = TokenRangeSet()
        self._active_splits: set[Split] = set()
        self.scanned_tokens = self.completed_row_count = 0  # of the finished splits
        self.incomplete_reason: Reason | None = None  # why some ranges were not read

    @property
    def total_row_count(self) -> int:
        return self.completed_row_count + sum(split.row_count for split in self._active_splits)

    def record_row_density(self, tokens: int, rows: int) -> None:
        self.scanned_tokens += tokens
        self._calibration_rows += min(rows, 4 * self._split_rows)  # one huge partition is not typical

    async def run(self) -> None:
        """Process all splits. A fatal error, such as the deadline, is raised after the running ones end."""
        reader, running = self._reader, set[asyncio.Task[None]]()
        concurrency = min(
            MAX_CONCURRENT_SPLITS, len(reader.ring.local_nodes) * reader.rate_limiter.budget.max_in_flight
        )
        failure: BaseException | None = None
        while True:
            # The row density, and so the split width, is unknown until the first split has finished.
            while (
                not failure
                and len(running) < (concurrency if self.scanned_tokens else 1)
                and (split := self._create_next_split())
            ):
                running.add(asyncio.create_task(self._read_split(split)))
            if not running:
                break
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            failure = next(filter(None, [failure, *[task.exception() for task in done]]), None)
        if failure:
            raise failure

    def _create_next_split(self) -> Split | None:
        while not self._should_stop():
            if not self._pending_ranges:
                if (token_range := next(self._token_ranges, None)) is None:
                    return None
                self._pending_ranges.append((token_range, 0))
            token_range, depth = self._pending_ranges.popleft()
            if subrange := self._find_readable_subrange(token_range):
                if subrange.end < token_range.end:
                    self._pending_ranges.appendleft((TokenRange(subrange.end, token_range.end), depth))
                max_rows = (
                    4 * self._split_rows if self.scanned_tokens else min(self._split_rows, SPLIT_ROWS // 20)
                )
                return Split(
                    subrange,
                    max_rows,
                    get_loop_time() + SPLIT_SECONDS,
                    subrange.start,
                    depth,
                    self._should_stop,
                )
        return None

    def _find_readable_subrange(self, token_range: TokenRange) -> TokenRange | None:
        quarantines = [
            e
            for e in self._reader.breaker_state.get_active_quarantines(self._reader.read_context.clock())
            if e.token_range.count_overlap(token_range)
        ]
        # An anomaly search proves no coverage, so a denylisted partition does not make it incomplete.
        is_search = self._reader.workload_class is WorkloadClass.METRIC_ANOMALIES
        if unread := [e for e in quarantines if not (is_search and e.error_kind is ErrorKind.DENYLISTED)]:
            self.incomplete_reason = unread[0].reason
        skipped = TokenRangeSet.from_ranges(
            [
                *(entry.token_range for entry in quarantines),
                *map(TokenRange.from_token, self._get_skipped_tokens()),
            ]
        )
        gaps = (
            gap
            for readable in self._unreadable_ranges.iter_gaps(token_range)
            for gap in skipped.iter_gaps(readable)
        )
        if (gap := next(gaps, None)) is None:
            return None
        subrange = self._reader.get_first_subrange(gap)
        width = min(
            8 * self.scanned_tokens, self.scanned_tokens * self._split_rows // max(self._calibration_rows, 1)
        )
        # Include a short remainder, to save a request.
        return (
            subrange
            if subrange.width <= width * 5 // 4 or width < 1
            else TokenRange(subrange.start, subrange.start + width)
        )

    async def _read_split(self, split: Split) -> None:
        self._active_splits.add(split)
        try:
            await self._process_split(split)
            remaining, depth = [split.remaining_range], split.depth
        except ReadError as error:
            remaining = self._plan_retry(error, split) if split.remaining_range.width else []
            depth = split.depth + (error.kind not in (ErrorKind.TOMBSTONES, ErrorKind.DENYLISTED))
        finally:
            self._active_splits.remove(split)
            self.completed_row_count += split.row_count
            self.record_row_density(split.scanned_range.width, split.row_count)
        self._pending_ranges.extendleft(
            (token_range, depth) for token_range in reversed(remaining) if token_range.width
        )

    def _plan_retry(self, error: ReadError, split: Split) -> list[TokenRange]:
        """Return the token ranges to retry after `error`. Raise it if it is fatal for the queue."""
        token_range, read_context = split.remaining_range, self._reader.read_context
        if error.kind is ErrorKind.TOMBSTONES:
            self._on_abort(token_range, error.warning)
            return split_aborted_range(token_range, error.warning) if token_range.width > 1 else []
        if error.kind is ErrorKind.DENYLISTED:
            if any(
                entry.token_range.count_overlap(token_range)
                for entry in read_context.breaker_state.get_active_quarantines(read_context.clock())
            ):
                return [token_range]  # the retry skips the quarantined token
            self.incomplete_reason = error.reason  # of another table, which this one is compared with
            return []
        if error.kind in (ErrorKind.TIMEOUT, ErrorKind.FAILURE, ErrorKind.TOO_LARGE):
            self._failure_count += 1
            if split.depth < MAX_SPLIT_DEPTH and token_range.width > 1 and self._failure_count < MAX_FAILURES:
                return token_range.split_evenly(4)
            read_context.breaker_state.quarantine_failed_range(
                token_range, error.reason, read_context.clock()
            )
        if (
            error.kind in (ErrorKind.DENIED, ErrorKind.INVALID, ErrorKind.GUARDRAIL)
            or self._failure_count >= MAX_FAILURES
        ):
            raise error
        self.incomplete_reason = error.reason
        self._reader.require_available_nodes(self._reader.ring.local_nodes)
        is_range_specific = (
            error.kind in (ErrorKind.TIMEOUT, ErrorKind.FAILURE, ErrorKind.TOO_LARGE)
            or token_range.width == 1
        )
        if not (is_range_specific or read_context.breaker_state.get_active_quarantines(read_context.clock())):
            # The rest of this ring range has the same replicas, and would fail too.
            self._unreadable_ranges.add(self._reader.placement.find_token_range(token_range.end))
        return []
