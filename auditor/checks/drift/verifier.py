"""Confirms rows that seem to have drifted, by reading them again after a delay, through every replica."""

import heapq
import random
import sqlite3
import weakref
from dataclasses import dataclass, field, replace
from functools import cached_property

from auditor.checks.drift.pair_side import (
    MAX_PARTITION_SCAN_ROWS,
    PairSide,
    ReplicaRows,
    classify_drift,
    read_row_from_replicas,
)
from auditor.checks.drift.state import ComparisonResult, DriftExample, DriftKind
from auditor.client.errors import ErrorKind, ReadError
from auditor.clock import get_loop_time
from auditor.cql.cells import Row
from auditor.model.tokens import TokenRange
from auditor.scan.reader import Reader

EXAMPLES_PER_KIND = 6
MAX_READS = 4  # of a row that differs each time, and changes between reads


@dataclass(frozen=True, order=True)
class _DriftCandidate:
    due_at: float
    keys: Row = field(compare=False)
    in_copy: bool
    kind: DriftKind
    hashes: tuple[int, ...]  # of what the last read returned from the source, and from the copy
    unchanged_sides: frozenset[int] = frozenset((0, 1))  # that returned the same at every read
    read_count: int = 1


class DriftVerifier:
    def __init__(
        self,
        readers: tuple[Reader, Reader],
        sides: tuple[PairSide, PairSide],
        comparison: ComparisonResult,
        delay: float,
    ) -> None:
        self._readers, self._sides, self._comparison, self._delay_seconds = readers, sides, comparison, delay
        self._pair = sides[0].pair
        self._pending_candidates: list[_DriftCandidate] = []  # a heap
        self.unconfirmed_count = 0
        self.example_keys: dict[DriftExample, Row] = {}

    async def is_matched(self, row: Row, in_copy: bool) -> bool:
        """True if every replica of the other side has an identical row."""
        others = await read_row_from_replicas(self._readers[not in_copy], self._sides[not in_copy], row)
        return all(other and other[: len(row)] == row for other in others) and bool(
            self._pair.filter_expected_rows([row])
        )

    async def is_resolved(self, example: DriftExample) -> bool:
        """True if the row of `example` now matches on every replica. A deleted row counts as resolved."""
        reader, side = self._readers[example.in_copy], self._sides[example.in_copy]
        replicas = reader.get_local_replicas(example.token)
        for node in replicas if reader.require_available_nodes(replicas) == replicas else ():
            row_count = 0
            async for page in reader.iter_pages(
                side.build_read(TokenRange.from_token(example.token), side.select_comparable_rows), [node]
            ):
                for row in page.value:
                    if example.key_hash_bits in (
                        None,
                        side.hash_primary_key(row),
                    ) and not await self.is_matched(row, example.in_copy):
                        return False
                if (row_count := row_count + page.row_count) > MAX_PARTITION_SCAN_ROWS:
                    return False
        return reader.require_available_nodes(replicas) == replicas

    async def check_row(self, row: Row, in_copy: bool) -> None:
        """Queues `row` as a candidate if it differs.

        Also confirms the candidates that are due, so that an interrupted comparison has partial results.
        """
        try:
            keys, kind, hashes = await self._classify_row(self._pair.mask_non_key_cells(row), in_copy)
        except ReadError as error:
            if error.kind is not ErrorKind.DENYLISTED:
                raise
            self._comparison.add_limitation(error.reason)
        else:
            # A stale row is a candidate on both sides, and is counted on the source side.
            if kind and (kind == "diverged" or (kind == "orphaned") == in_copy):
                heapq.heappush(
                    self._pending_candidates,
                    _DriftCandidate(get_loop_time() + self._delay_seconds, keys, in_copy, kind, hashes),
                )
        await self.confirm_candidates(wait=False)

    async def confirm_candidates(self, wait: bool = True) -> None:
        """A row has drifted if it still differs, and no replica of either side has changed it since the last read.

        A row that keeps changing has drifted if it differs at `MAX_READS` reads while one side never changes.
        """
        while self._pending_candidates and (wait or self._pending_candidates[0].due_at <= get_loop_time()):
            candidate = heapq.heappop(self._pending_candidates)
            await self._readers[0].rate_limiter.sleep(candidate.due_at - get_loop_time())
            keys, kind, hashes = await self._classify_row(candidate.keys, candidate.in_copy)
            if not kind:
                continue
            unchanged = {side for side in (0, 1) if hashes[side] == candidate.hashes[side]}
            latest = replace(
                candidate,
                # The jitter keeps the reads out of phase with an application that writes periodically.
                due_at=get_loop_time() + self._delay_seconds * random.uniform(1, 1.5),
                keys=keys,
                kind=kind,
                hashes=hashes,
                unchanged_sides=candidate.unchanged_sides & unchanged,
                read_count=candidate.read_count + 1,
            )
            if len(unchanged) == 2 or (latest.read_count == MAX_READS and latest.unchanged_sides):
                self._record_drifted_row(latest)
            elif latest.read_count < MAX_READS:
                heapq.heappush(self._pending_candidates, latest)
            else:
                self.unconfirmed_count += self._mark_counted(keys, is_confirmed=False)

    async def _classify_row(self, keys: Row, in_copy: bool) -> tuple[Row, DriftKind | None, tuple[int, ...]]:
        """Returns the row's keys, its drift kind and a hash of each side's rows.

        Follows a source row whose key in the copy has changed.
        """
        replica_rows = await self._read_replica_rows(keys)
        kind = classify_drift(self._pair, keys, replica_rows)
        if not (in_copy or kind) and (moved_keys := self._get_moved_keys(keys, replica_rows)):
            keys, replica_rows = moved_keys, await self._read_replica_rows(moved_keys)
            kind = classify_drift(self._pair, keys, replica_rows)
            if not kind and self._get_moved_keys(keys, replica_rows):
                kind = "missing"  # absent from the copy under both keys, so it stays a candidate
        # With the keys, since the absence of two different rows is not an unchanged copy.
        return keys, kind, tuple(hash((keys, rows)) for rows in replica_rows)

    def _get_moved_keys(self, keys: Row, replica_rows: ReplicaRows) -> Row | None:
        """The source row's current keys, if they differ from `keys`."""
        rows = self._sides[0].select_comparable_rows([row for row in replica_rows.source_rows if row])
        return next(
            (current for current in map(self._pair.mask_non_key_cells, rows) if current != keys), None
        )

    @cached_property
    def _counted_rows_database(self) -> sqlite3.Connection:
        """A temporary database, which SQLite moves to disk when it outgrows its page cache."""
        connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.execute("CREATE TABLE counted (identity INTEGER PRIMARY KEY)")
        return connection

    def _mark_counted(self, keys: Row, is_confirmed: bool) -> bool:
        """Returns False if the row is already counted. It can be a candidate on both sides, or on a retry."""
        identity = hash((is_confirmed, self._pair.extract_primary_key(True, keys)))
        return bool(
            self._counted_rows_database.execute(
                "INSERT OR IGNORE INTO counted VALUES (?)", [identity]
            ).rowcount
        )

    async def _read_replica_rows(self, keys: Row) -> ReplicaRows:
        return ReplicaRows(
            *[await read_row_from_replicas(self._readers[n], self._sides[n], keys) for n in (0, 1)]
        )

    def _record_drifted_row(self, candidate: _DriftCandidate) -> None:
        if not self._mark_counted(candidate.keys, is_confirmed=True):
            return
        counts = self._comparison.counts
        counts[candidate.kind] = counts.get(candidate.kind, 0) + 1
        if counts[candidate.kind] <= EXAMPLES_PER_KIND:
            reader = self._readers[candidate.in_copy]
            key = self._pair.extract_primary_key(candidate.in_copy, candidate.keys)
            token = reader.compute_token(
                tuple(cell or b"" for cell in key[: len(reader.table.partition_key)])
            )
            example = DriftExample(
                candidate.kind,
                candidate.in_copy,
                token,
                self._sides[candidate.in_copy].hash_primary_key(candidate.keys),
            )
            if example not in self.example_keys:
                self._comparison.examples.append(example)
                self.example_keys[example] = key
