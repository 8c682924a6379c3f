"""Bounds the tombstones of a token range on every replica, from warnings and from the nodes' histograms.

The server counts tombstones for each page, warns only above tombstone_warn_threshold, and passes on no
warning from a remote replica. So each replica is read in turn, and its scan counter must confirm the reads.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.scan.partition_scan import ColumnGroups, PartitionScan
from auditor.scan.range_scanner import RangeCounts, RangeScanner, TombstoneRange
from auditor.scan.reader import MAX_ATTEMPTS, Reader
from auditor.scan.scan_plan import ScanPlan

LONG_FETCH_SIZE = (
    20 * DEFAULT_FETCH_SIZE
)  # no page of DEFAULT_FETCH_SIZE rows warned, so this size is far from an abort
UNKNOWN_THRESHOLD = 2**31


class TombstoneVerifier:
    """Bounds the tombstones of one split. Create it before the first replica is read."""

    def __init__(
        self, reader: Reader, plan: ScanPlan, groups: ColumnGroups, replicas: Sequence[Node]
    ) -> None:
        self._reader, self._plan, self._groups, self._replicas = reader, plan, groups, replicas
        self._scanner = RangeScanner(reader, plan, {})
        self._threshold_reason = reader.read_context.poller.get_table_metrics(
            reader.table.full_name
        ).thresholds_reason
        self._warn_threshold = (
            UNKNOWN_THRESHOLD if self._threshold_reason else reader.server_thresholds.tombstone_warning
        )
        self._max_per_range = 0  # on any verified replica, for a partition that lay within one page
        self._max_by_token: dict[int, int] = {}  # for the others
        self._unbounded_tokens: set[int] = set()  # not read to their end
        self._is_verified = False
        self._page_count = self._warned_tombstones = 0  # maxima for one partition on the current replica
        self.flagged_scans: dict[int, PartitionScan] = {}  # over max_tombstones on some replica
        self.unfinished_range: TombstoneRange | None = None
        self.max_warned_tombstones = 0
        self.limitation: Reason | None = reasons.REPLICAS_NOT_SCANNED()
        self._start_replica()

    def record_counts(self, counts: RangeCounts) -> None:
        """Record a part of the range, as read from the current replica."""
        if counts.bisected:
            self.unfinished_range = counts.bisected
            self.max_warned_tombstones = max(self.max_warned_tombstones, counts.bisected.tombstone_count)
        elif self.unfinished_range and counts.token_range.end >= self.unfinished_range.token_range.end:
            self.unfinished_range = None
        self._page_count = max(self._page_count, counts.page_count)
        self._warned_tombstones = max(self._warned_tombstones, counts.warned_tombstones)
        for scan in counts.scans:
            self._record_scan(scan)

    async def verify_replicas(self, token_range: TokenRange, first_replica: Node) -> None:
        """Finish the replica that has just been read, and read `token_range` from each of the others."""
        reader = self._reader
        verified = [first_replica] if await self._finish_replica(first_replica) else []
        for _ in range(MAX_ATTEMPTS):
            for node in reader.require_available_nodes(self._replicas):
                if node not in verified and await self._read_replica(token_range, node):
                    verified.append(node)
            if not reader.has_scan_counters(self._replicas):
                break
        self.limitation = reader.get_unverified_reason(self._replicas, verified)
        self._is_verified = self.limitation is None
        if self._is_verified and self._max_per_range > self._plan.max_tombstones:
            self.limitation = self._threshold_reason or reasons.WARN_THRESHOLD_TOO_HIGH(
                warn_threshold=self._warn_threshold, max_tombstones=int(self._plan.max_tombstones)
            )

    def get_bounds(self, token: int) -> tuple[int, int | None]:
        """Return the lower and upper bound (None if unknown) on a scanned partition's tombstones."""
        if scan := self.flagged_scans.get(token):
            is_exact = scan.is_complete and not scan.unwarned_page_count and len(scan.warned_tombstones) == 1
            return scan.min_tombstones, scan.min_tombstones if is_exact else None
        if not self._is_verified or token in self._unbounded_tokens:
            return 0, None
        return 0, max(self._max_per_range, self._max_by_token.get(token, 0))

    def describe_limitation(self, token: int) -> Reason:
        return self.limitation or reasons.TOMBSTONES_SPAN_PAGES(
            token=token, max_count=self._max_by_token[token], max_tombstones=int(self._plan.max_tombstones)
        )

    def _start_replica(self) -> None:
        self._replica_verifier = self._reader.create_replica_verifier(self._replicas)
        self._scans: list[PartitionScan] = []  # that were read in pages of their own
        self._page_count = self._warned_tombstones = 0

    def _record_scan(self, scan: PartitionScan) -> None:
        self.max_warned_tombstones = max(self.max_warned_tombstones, scan.min_tombstones)
        if scan.aborts or scan.min_tombstones > self._plan.max_tombstones:
            self.flagged_scans[scan.token] = scan
        elif not scan.is_complete:
            self._unbounded_tokens.add(scan.token)
        elif scan.unwarned_page_count or scan.warned_tombstones:
            self._scans.append(scan)

    async def _read_replica(self, token_range: TokenRange, node: Node) -> bool:
        self._start_replica()
        skipped = TokenRangeSet.from_ranges(
            map(TokenRange.from_token, self.flagged_scans.keys() | self._unbounded_tokens)
        )
        for gap in skipped.iter_gaps(token_range):
            async for counts in self._scanner.iter_counts(gap, self._groups, [node]):
                self.record_counts(counts)
        return await self._finish_replica(node)

    async def _finish_replica(self, node: Node) -> bool:
        """Record the bounds for `node`. Return False if it did not serve every read itself."""
        scans, max_tombstones = self._scans, self._plan.max_tombstones
        if (per_page := await self._get_max_per_unwarned_page(node)) is None:
            return False
        max_per_range = (
            self._warned_tombstones + (self._page_count - bool(self._warned_tombstones)) * per_page
        )
        bounds = {scan.token: self._get_bound(scan, per_page) for scan in scans}
        if undecided_scans := [
            scan for scan in scans if bounds[scan.token] > max_tombstones and self._can_read_in_one_page(scan)
        ]:
            self._start_replica()
            for scan in undecided_scans:
                rescan = replace(self._scanner.create_scan(scan.token, self._groups), key=scan.key)
                await self._scanner.resume_scan(rescan, [node], LONG_FETCH_SIZE)
                self._record_scan(rescan)
            if (per_page := await self._get_max_per_unwarned_page(node)) is None:
                return False
            bounds |= {scan.token: self._get_bound(scan, per_page) for scan in self._scans}
        self._max_per_range = max(self._max_per_range, max_per_range, self._page_count and per_page)
        self._max_by_token |= {
            token: max(bound, self._max_by_token.get(token, 0)) for token, bound in bounds.items()
        }
        return True

    def _get_bound(self, scan: PartitionScan, per_page: int) -> int:
        return scan.get_max_tombstones(self._warn_threshold if scan.is_resumed else per_page)

    def _can_read_in_one_page(self, scan: PartitionScan) -> bool:
        """Return whether the request limit allows the whole partition in one page."""
        limit = self._reader.get_request_limit(
            self._plan.build_read(
                TokenRange.from_token(scan.token),
                self._groups[0],
                selects_key=False,
                fetch_size=LONG_FETCH_SIZE,
            )
        )
        fetch_size = limit.full_fetch_size if limit.full_page_width else limit.fetch_size
        return (
            scan.unwarned_page_count > 1
            and scan.row_count < fetch_size
            and scan.row_bytes <= limit.page_bytes
        )

    async def _get_max_per_unwarned_page(self, node: Node) -> int | None:
        """Return the most tombstones in a page with no warning, or None if another replica served a read."""
        page_count = max([self._page_count, *(scan.unwarned_page_count for scan in self._scans)])
        if len(self._replicas) == 1 and page_count * self._warn_threshold <= self._plan.max_tombstones:
            return self._warn_threshold
        maxima = await self._replica_verifier.get_confirmed_replicas([node])
        if node not in maxima or (len(self._replicas) > 1 and any(scan.is_resumed for scan in self._scans)):
            return None
        maximum = maxima[node]
        # The first bucket of tombstones_per_read holds both 0 and 1.
        return (
            self._warn_threshold if maximum is None else min(self._warn_threshold, max(1, math.ceil(maximum)))
        )
