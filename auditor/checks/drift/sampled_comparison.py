"""Compares a random sample of a pair's rows, in both directions."""

import random
from itertools import chain
from statistics import fmean

from auditor.checks.collector import TableAudit
from auditor.checks.drift.clustering_samples import SampledPartition, sample_clusterings
from auditor.checks.drift.context import ComparisonContext
from auditor.checks.drift.pair_side import MAX_PARTITION_SCAN_ROWS, PairSide
from auditor.client.errors import ErrorKind, suppress_read_errors
from auditor.client.requests import return_all_rows
from auditor.clock import get_loop_time
from auditor.cql.cells import Row
from auditor.model.storage import estimate_rows_bytes
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import drift as reasons
from auditor.reasons.base import Reason
from auditor.scan.reader import Reader
from auditor.sources.metrics import get_size_lower_bound

ROWS_PER_RUN = 15  # neighbouring rows often drift together, so many short runs tell more than a few long ones
MIN_ROUNDS, MAX_ROUNDS = 10, 400
KEYS_PER_RUN = 2000  # listing this many costs about as much as checking one run
MAX_RUNS_PER_PARTITION = 10  # in one partition at a time
MAX_EMPTY_RANGES = 32  # ranges, in one draw; a table may have fewer partitions than the ring has ranges


class _RowSampler:
    """Draws runs of rows from one side."""

    def __init__(self, audit: TableAudit, reader: Reader, side: PairSide) -> None:
        self._audit, self._reader, self._side = audit, reader, side
        self._partitions: dict[int, SampledPartition] = {}
        self._row_sizes: list[int] = []  # sizes of the first row of each draw
        self.empty_key_row_hashes: set[int] = set()  # hashes
        self._quarantines = list(reader.breaker_state.get_active_quarantines(audit.get_current_time()))
        quarantined_ranges = (entry.token_range for entry in self._quarantines)
        # Ranges that turn out to be empty are added.
        self._skipped_ranges = TokenRangeSet.from_ranges(
            [
                *map(TokenRange.from_token, audit.context.partition_summary.tombstoned_tokens),
                *quarantined_ranges,
            ]
        )

    def get_limitation(self) -> Reason | None:
        """Why some rows could not have been drawn, if any."""
        if self._quarantines:
            return self._quarantines[0].reason
        if self._audit.context.partition_summary.tombstoned_tokens:
            return reasons.SAMPLE_SKIPPED_PARTITIONS()
        if self._has_unreachable_rows():
            return reasons.SAMPLE_DEPTH_EXCEEDED(max_rows=MAX_PARTITION_SCAN_ROWS)
        is_complete = all(partition.is_complete for partition in self._partitions.values())
        return None if is_complete else reasons.SAMPLE_SKIPPED_PARTITIONS()

    def _has_unreachable_rows(self) -> bool:
        """True if some partition has more than `MAX_PARTITION_SCAN_ROWS` rows."""
        audit = self._audit
        row_counts = [partition.row_count for partition in self._partitions.values()]
        row_counts += audit.context.partition_summary.row_counts.values()
        if self._row_sizes and audit.table.clustering:
            row_counts.append(
                int(
                    get_size_lower_bound(audit.table_metrics.max_partition_size or 0) / fmean(self._row_sizes)
                )
            )
        return max(row_counts, default=0) > MAX_PARTITION_SCAN_ROWS

    async def sample_random_rows(self) -> list[Row]:
        """Returns a run of rows from a random token.

        A token reaches only the first rows of a partition, so a longer one is sampled by clustering key.
        """
        side, ring, reader = self._side, self._audit.ring_range, self._reader
        start = random.randrange(*ring)
        for _ in range(MAX_EMPTY_RANGES):
            token_ranges = chain(
                self._skipped_ranges.iter_gaps(TokenRange(start, ring.end)),
                self._skipped_ranges.iter_gaps(ring),
            )
            if (gap := next(token_ranges, None)) is None:
                break
            token_range = reader.placement.truncate_to_replica_set(gap)
            page = await reader.read_page(
                side.build_read(token_range, return_all_rows, fetch_size=ROWS_PER_RUN)
            )
            self.empty_key_row_hashes.update(map(hash, side.get_empty_key_rows(page.value)))
            columns = side.pair.get_table_and_columns(side.in_copy)[1]
            self._row_sizes += [
                estimate_rows_bytes(dict(zip(columns, zip(row), strict=False)), False)
                for row in page.value[:1]
            ]
            keys = {side.pair.extract_partition_key(side.in_copy, row) for row in page.value}
            if page.paging_state and len(keys) == 1 and reader.table.clustering and (key := keys.pop()):
                return await self._sample_partition(reader.compute_token(key)) or side.select_comparable_rows(
                    page.value
                )
            if page.value:
                return side.select_comparable_rows(page.value)
            self._skipped_ranges.add(TokenRange(token_range.start, page.completed_token))
        return []

    async def sample_adjacent_rows(self, row: Row) -> list[Row]:
        """Returns the rows starting at the position of `row`, which is from the other side.

        This is biased towards matching rows, so it is used only if a partition could not be listed in full.
        """
        pair, in_copy = self._side.pair, self._side.in_copy
        key = pair.extract_partition_key(in_copy, row)
        if not key or all(partition.is_complete for partition in self._partitions.values()):
            return []
        return await self._read_from_clustering(
            self._reader.compute_token(key), pair.extract_primary_key(in_copy, row)[len(key) :]
        )

    async def _sample_partition(self, token: int) -> list[Row]:
        if token not in self._partitions:
            self._partitions[token] = await sample_clusterings(self._reader, token, MAX_PARTITION_SCAN_ROWS)
        clusterings, row_count, _ = self._partitions[token]
        run_count = min(1 + row_count // KEYS_PER_RUN, MAX_RUNS_PER_PARTITION) * (
            1 if self._reader.can_slice else ROWS_PER_RUN
        )
        return [
            row
            for clustering in random.sample(clusterings, min(run_count, len(clusterings)))
            for row in await self._read_from_clustering(token, clustering)
        ]

    async def _read_from_clustering(self, token: int, clustering: Row) -> list[Row]:
        if token in self._audit.context.partition_summary.tombstoned_tokens:
            return []
        start = {"slice_start": clustering} if self._reader.can_slice else {"clusterings": (clustering,)}
        with suppress_read_errors(ErrorKind.GUARDRAIL):
            page = await self._reader.read_page(
                self._side.build_read(
                    TokenRange.from_token(token), return_all_rows, fetch_size=ROWS_PER_RUN, **start
                )
            )
            self.empty_key_row_hashes.update(map(hash, self._side.get_empty_key_rows(page.value)))
            return self._side.select_comparable_rows(page.value)
        return []


class SampledComparison:
    def __init__(self, context: ComparisonContext) -> None:
        self._samplers = list(map(_RowSampler, context.audits, context.readers, context.sides))
        self._context, self._verifier, self._comparison = context, context.verifier, context.comparison
        self._checked_rows: set[tuple[bool, int]] = set()
        self._mismatch_counts: list[int] = []  # rows, in each draw that had any

    async def run(self, target_rows: int, deadline: float) -> None:
        """Checks about the requested number of source rows, or as many as it can by the monotonic deadline."""
        for round_number in range(1, MAX_ROUNDS + 1):
            for in_copy in (False, True):
                # Keys from the other side reach rows that are too deep in a partition to be listed.
                if sampled_rows := await self._check_rows(
                    await self._samplers[in_copy].sample_random_rows(), in_copy
                ):
                    await self._check_rows(
                        await self._samplers[not in_copy].sample_adjacent_rows(random.choice(sampled_rows)),
                        not in_copy,
                    )
            if (
                round_number >= MIN_ROUNDS and self._comparison.source_rows_checked >= target_rows
            ) or get_loop_time() > deadline:
                break
        await self._verifier.confirm_candidates()
        for sampler in self._samplers:
            self._comparison.add_limitation(sampler.get_limitation())
            self._context.empty_key_count += len(sampler.empty_key_row_hashes)

    async def _check_rows(self, rows: list[Row], in_copy: bool) -> list[Row]:
        mismatch_count = 0
        for row in rows:
            if (in_copy, hash(row)) not in self._checked_rows:
                self._checked_rows.add((in_copy, hash(row)))
                if not await self._verifier.is_matched(row, in_copy):
                    mismatch_count += 1
                    await self._verifier.check_row(row, in_copy)
                self._comparison.source_rows_checked += not in_copy
                self._comparison.copy_rows_checked += in_copy
        if mismatch_count:
            self._mismatch_counts.append(mismatch_count)
            self._comparison.design_effect = fmean(self._mismatch_counts, weights=self._mismatch_counts)
        return rows
