"""Compares every row of a pair, on every local replica."""

import asyncio
import random
from array import array
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count

from auditor.checks.drift.context import ComparisonContext
from auditor.checks.drift.digests import RowDigester
from auditor.checks.drift.spill_file import WINDOW_ROWS, SpillFile
from auditor.checks.drift.state import COLLECTOR_NAME
from auditor.client.requests import T
from auditor.cql.cells import Row
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.scan.split_queue import Split, SplitQueue

SPLIT_ROWS = 20_000
MIN_COVERAGE = 0.99


@dataclass
class _DigestedRange:
    label: int
    token_range: TokenRange
    node: Node  # the replica whose digests were spilled
    has_replica_mismatch: bool  # its replicas returned different rows


@dataclass
class _ReplicaDigest:
    node: Node
    digest_sum: int = 0
    row_count: int = 0
    empty_key_count: int = 0


class FullComparison:
    def __init__(self, context: ComparisonContext) -> None:
        self._context, self._comparison, self._copy_audit = context, context.comparison, context.audits[1]
        self._digested_ranges: tuple[list[_DigestedRange], list[_DigestedRange]] = [], []
        self._labels, seed = count(), random.getrandbits(64)
        self._digesters = [RowDigester(side, seed) for side in context.sides]

    async def run(self, row_counts: Sequence[float]) -> bool:
        """Runs the comparison. Returns False if a side's coverage is below `MIN_COVERAGE`.

        Every row that one side missed would otherwise be a drift candidate on the other.
        """
        copy, coverages = self._copy_audit, []
        with closing(SpillFile(copy.spill_directory, copy.budget.spill_limit)) as spill:
            for side, rows in enumerate(row_counts):
                calibration = (
                    int(copy.ring_range.width * min(1, SPLIT_ROWS / max(rows, 1))),
                    int(min(rows, SPLIT_ROWS)),
                )
                await self._scan_ranges(
                    side, [copy.ring_range], partial(self._hash_split, spill, side), calibration
                )
                coverages.append(
                    copy.context.ring.partitioner.compute_ring_fraction(
                        TokenRangeSet.from_ranges(d.token_range for d in self._digested_ranges[side])
                    )
                )
                if coverages[-1] < MIN_COVERAGE:
                    self._comparison.source_rows_checked = 0
                    return False
            unmatched_labels = await asyncio.to_thread(spill.remove_unmatched)
            is_complete = True
            for side, digested in enumerate(self._digested_ranges):
                differing = [d for d in digested if d.has_replica_mismatch or d.label in unmatched_labels]
                differing.sort(key=lambda d: d.token_range)
                find_candidates = partial(self._find_candidates, spill, side, differing)
                is_complete &= await self._scan_ranges(
                    side, [d.token_range for d in differing], find_candidates, (copy.ring_range.width, 0)
                )
        await self._context.verifier.confirm_candidates()
        self._comparison.coverage = min(coverages) if is_complete else 0
        return True

    async def _scan_ranges(
        self,
        side: int,
        token_ranges: list[TokenRange],
        read: Callable[[Split], Awaitable[None]],
        calibration: tuple[int, int],
    ) -> bool:
        context = self._context.audits[side].context
        queue = SplitQueue(
            self._context.readers[side],
            token_ranges,
            read,
            split_rows=SPLIT_ROWS,
            avoid=lambda: context.partition_summary.aborting_tokens,
        )
        queue.record_row_density(*calibration)
        await queue.run()
        if queue.incomplete_reason:
            self._copy_audit.context.collector_errors[COLLECTOR_NAME] = queue.incomplete_reason
        return not queue.incomplete_reason

    async def _iter_pages(
        self, side: int, token_range: TokenRange, node: Node, reduce: Callable[[RowDigester, list[Row]], T]
    ) -> AsyncIterator[T]:
        async for page in self._digesters[side].iter_pages(
            self._context.readers[side], token_range, node, reduce
        ):
            self._copy_audit.context.collectors_with_data.add(COLLECTOR_NAME)
            yield page

    async def _hash_split(self, spill: SpillFile, side: int, split: Split) -> None:
        """Spills one replica's digests. The other replicas need only give the same sum."""
        reader, token_range, label = self._context.readers[side], split.token_range, next(self._labels)
        results: list[_ReplicaDigest] = []

        async def read(nodes: Sequence[Node]) -> None:
            for node in random.sample(nodes, len(nodes)):
                add_batch = (lambda batch: None) if results else partial(spill.add_digests, side, label)
                results.append(await self._hash_replica(side, token_range, node, add_batch))

        replicas = reader.get_local_replicas(token_range.end)
        if len(replicas) == 1:
            await read(replicas)
        else:
            async with reader.lock_scan_counters(replicas):
                confirmed_replicas = await reader.read_each_replica(
                    replicas, read, reader.create_replica_verifier(replicas)
                )
            self._comparison.add_limitation(reader.get_unverified_reason(replicas, confirmed_replicas))
        spilled, has_mismatch = results[0], len({result.digest_sum for result in results}) > 1
        self._digested_ranges[side].append(_DigestedRange(label, token_range, spilled.node, has_mismatch))
        self._comparison.source_rows_checked += 0 if side else spilled.row_count
        self._context.empty_key_count += spilled.empty_key_count
        split.advance(token_range.end, spilled.row_count)

    async def _hash_replica(
        self, side: int, token_range: TokenRange, node: Node, add_batch: Callable[["array[int]"], None]
    ) -> _ReplicaDigest:
        result, batch = _ReplicaDigest(node), array("Q")
        async for digests, empty_key_count in self._iter_pages(
            side, token_range, node, RowDigester.hash_page
        ):
            result.digest_sum += sum(digests)
            result.row_count += len(digests)
            result.empty_key_count += empty_key_count
            batch += digests
            if len(batch) >= 2 * SPLIT_ROWS:
                add_batch(batch)
                batch = array("Q")
        if batch:
            add_batch(batch)
        return result

    async def _find_candidates(
        self, spill: SpillFile, side: int, digested: list[_DigestedRange], split: Split
    ) -> None:
        """Reads `split` again to get the keys of its unmatched rows, which the spill file does not hold."""
        reader = self._context.readers[side]
        digested_range = digested[
            bisect_left(digested, split.token_range.end, key=lambda d: d.token_range.end)
        ]
        # Start at the digested range's start, even on a retry: the spill file looks up digests by position.
        token_range = TokenRange(digested_range.token_range.start, split.token_range.end)
        nodes = reader.require_available_nodes(reader.get_local_replicas(token_range.end))
        node = digested_range.node if digested_range.node in nodes else nodes[0]
        await self._check_unmatched(spill, digested_range.label, side, token_range, node)
        if digested_range.has_replica_mismatch:
            with closing(
                SpillFile(self._copy_audit.spill_directory, spill.free_bytes, len(nodes))
            ) as replica_spill:
                for index, node in enumerate(nodes):
                    await self._hash_replica(
                        side, split.token_range, node, partial(replica_spill.add_digests, index, index)
                    )
                await asyncio.to_thread(replica_spill.remove_unmatched)
                for index, node in enumerate(nodes):
                    await self._check_unmatched(replica_spill, index, side, split.token_range, node)
        split.advance(token_range.end, 0)

    async def _check_unmatched(
        self, spill: SpillFile, label: int, side: int, token_range: TokenRange, node: Node
    ) -> None:
        """Verifies every row without a matched digest, which includes rows changed since they were spilled."""
        position, window_end, matched = 0, 0, set[int]()
        async for rows in self._iter_pages(side, token_range, node, RowDigester.map_rows_by_digest):
            if position >= window_end:
                matched, window_end = spill.get_matched(label, position), position + WINDOW_ROWS // 2
            position += len(rows)
            for digest in rows.keys() - matched:
                await self._context.verifier.check_row(rows[digest], bool(side))
