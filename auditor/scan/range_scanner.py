"""Counts every partition of a token range on one replica, and bisects the pages that meet too many tombstones."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from auditor.client.errors import ErrorKind, ReadError, TombstoneWarning
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.model.ring import Node
from auditor.model.tokens import RawKey, TokenRange
from auditor.scan.page_summary import PageSummary
from auditor.scan.partition_scan import ColumnGroups, PartitionScan
from auditor.scan.reader import Reader, ResultPage
from auditor.scan.scan_plan import ScanPlan
from auditor.scan.split_queue import FAN_OUT, split_aborted_range

MIN_WARNING_FREE_FETCH_SIZE = 100
WARN_THRESHOLD_MARGIN = 0.7


class TombstoneRange(NamedTuple):
    """A token range whose read exceeded max_tombstones, and that has not been bisected to a token yet."""

    token_range: TokenRange
    tombstone_count: int


@dataclass(frozen=True)
class RangeCounts:
    """The partitions of one token range, which follows the range of the previous `RangeCounts`."""

    token_range: TokenRange
    row_counts: Mapping[RawKey, int] = field(default_factory=dict)
    scans: Sequence[PartitionScan] = ()  # of the partitions that have details
    reply_bytes: int = 0
    page_count: int = 0  # the pages that a partition without a scan may span
    warned_tombstones: int = 0  # in those pages, within the plan's max_tombstones
    bisected: TombstoneRange | None = None  # a range that starts here, and is read next in parts


class RangeScanner:
    def __init__(self, reader: Reader, plan: ScanPlan, interrupted: dict[int, PartitionScan]) -> None:
        """`interrupted` holds the scans to resume, by token. Scans that an exception ends are added to it."""
        self._reader, self._plan, self._interrupted = reader, plan, interrupted
        self._fetch_size = DEFAULT_FETCH_SIZE  # lower once tombstones prove to be spread over many partitions

    async def iter_counts(
        self, token_range: TokenRange, groups: ColumnGroups, nodes: Sequence[Node] = ()
    ) -> AsyncIterator[RangeCounts]:
        while token_range.width > 1:
            async for counts in self._read_page(token_range, groups, nodes):
                token_range = TokenRange(counts.token_range.end, token_range.end)
                yield counts
        if token_range.width:
            scan = self._interrupted.pop(token_range.end, None)
            if not scan or scan.column_groups != groups:
                scan = self.create_scan(token_range.end, groups)
            yield await self._count_partition(scan, nodes)

    def create_scan(self, token: int, groups: ColumnGroups) -> PartitionScan:
        return PartitionScan(token, self._reader.read_context.clock(), groups)

    async def resume_scan(
        self, scan: PartitionScan, nodes: Sequence[Node], fetch_size: int = DEFAULT_FETCH_SIZE
    ) -> int:
        """Read to the end of the partition, or to the plan's limits. Return the bytes received."""
        plan, reply_bytes = self._plan, 0
        while not (scan.is_complete or scan.row_count > plan.max_rows or scan.row_bytes > plan.max_bytes):
            counts_rows = scan.group_index == 0
            read = plan.build_read(
                TokenRange.from_token(scan.token),
                scan.column_groups[scan.group_index],
                counts_rows=counts_rows,
                selects_key=scan.key is None,
                fetch_size=fetch_size,
            )
            try:
                page = await self._reader.read_page(replace(read, paging_state=scan.paging_state), nodes)
            except ReadError as error:
                if error.kind is not ErrorKind.TOMBSTONES:
                    raise
                scan.aborts = True
                _add_tombstones(scan, self._get_abort_count(error.warning))
                break
            scan.node, reply_bytes = page.node, reply_bytes + page.size_bytes
            for key, details in page.value.details.items():
                if counts_rows:
                    scan.add_rows(key, page.value.row_counts[key], details)
                else:
                    scan.add_values(details)
            if page.warning and not read.per_partition_limit:
                _add_tombstones(scan, page.warning.count)
                if (
                    page.row_count > 1 and scan.min_tombstones > page.warning.count
                ):  # the tombstones are spread over several pages
                    fetch_size = min(fetch_size, self._get_warning_free_fetch_size(page))
            elif not read.per_partition_limit:
                scan.unwarned_page_count += 1
            scan.paging_state = page.paging_state
            scan.group_index += page.paging_state is None
        return reply_bytes

    async def _count_partition(self, scan: PartitionScan, nodes: Sequence[Node]) -> RangeCounts:
        try:
            reply_bytes = await self.resume_scan(scan, nodes)
        except Exception:
            if scan.row_count:
                scan.is_resumed, self._interrupted[scan.token] = True, scan
            raise
        row_counts = {scan.key: scan.row_count} if scan.key else {}
        return RangeCounts(TokenRange.from_token(scan.token), row_counts, [scan], reply_bytes)

    async def _read_page(
        self, token_range: TokenRange, groups: ColumnGroups, nodes: Sequence[Node]
    ) -> AsyncIterator[RangeCounts]:
        """Yield the counts of one page, and of the rest of the partition that it ends in."""
        reader, start = self._reader, token_range.start
        try:
            read = self._plan.build_read(token_range, groups[0], fetch_size=self._fetch_size)
            page = await reader.read_page(read, nodes)
            page_range = TokenRange(start, page.completed_token + bool(page.paging_state))
            is_open = bool(page.paging_state and reader.table.clustering)
            other_pages = await self._read_other_groups(
                TokenRange(start, page_range.end - is_open), groups, nodes
            )
        except ReadError as error:
            if error.kind is not ErrorKind.TOMBSTONES:
                raise
            parts = split_aborted_range(token_range, error.warning)[
                :-1
            ]  # the caller continues with the last part
            candidate = TombstoneRange(token_range, self._get_abort_count(error.warning))
            async for counts in self._read_parts(candidate, parts, groups, nodes):
                yield counts
            return

        counted_pages = [page, *(other for other, is_static in other_pages if not is_static)]
        warnings = [counted.warning for counted in counted_pages if counted.warning]
        warned_count = sum(warning.count for warning in warnings)
        if warned_count > self._plan.max_tombstones:
            async for counts in self._bisect_page(page, page_range, warnings[0], groups, nodes):
                yield counts
            return

        row_counts, scans = dict(page.value.row_counts), self._create_scans(page, other_pages, groups)
        open_scan = None
        if is_open:
            open_scan = scans.pop(row_counts.popitem()[0])
            open_scan.group_index, open_scan.paging_state, open_scan.unwarned_page_count = (
                0,
                page.paging_state,
                1,
            )
        yield RangeCounts(
            TokenRange(start, page_range.end - is_open),
            row_counts,
            list(scans.values()),
            page.size_bytes + sum(other.size_bytes for other, _ in other_pages),
            len(counted_pages),
            warned_count,
        )
        if open_scan:
            # A warning does not say how many of the page's tombstones were this partition's.
            yield await self._count_partition(
                self.create_scan(open_scan.token, groups) if warnings else open_scan, nodes
            )

    async def _read_other_groups(
        self, token_range: TokenRange, groups: ColumnGroups, nodes: Sequence[Node]
    ) -> list[tuple[ResultPage[PageSummary], bool]]:
        """Return each page of the other column groups, and whether it holds static columns."""
        reads = (self._plan.build_read(token_range, group, counts_rows=False) for group in groups[1:])
        return [
            (page, bool(read.per_partition_limit))
            for read in reads
            async for page in self._reader.iter_pages(read, nodes)
        ]

    def _create_scans(
        self,
        page: ResultPage[PageSummary],
        other_pages: Sequence[tuple[ResultPage[PageSummary], bool]],
        groups: ColumnGroups,
    ) -> dict[RawKey, PartitionScan]:
        scans: dict[RawKey, PartitionScan] = {}
        for each_page in (page, *(other for other, _ in other_pages)):
            for key, details in each_page.value.details.items():
                if not (row_count := page.value.row_counts.get(key)):  # written since the first read
                    continue
                if key not in scans:
                    scans[key] = self.create_scan(self._reader.compute_token(key), groups)
                    scans[key].group_index = len(groups)
                    scans[key].add_rows(key, row_count, details)
                else:
                    scans[key].add_values(details)
        return scans

    async def _bisect_page(
        self,
        page: ResultPage[PageSummary],
        page_range: TokenRange,
        warning: TombstoneWarning,
        groups: ColumnGroups,
        nodes: Sequence[Node],
    ) -> AsyncIterator[RangeCounts]:
        """Read the page again in many parts, so that only a part with many tombstones warns again."""
        live_tokens = sorted(map(self._reader.compute_token, page.value.row_counts))
        parts = _split_warned_range(page_range, live_tokens, warning, self._plan.max_tombstones)
        has_found_partition = False
        async for counts in self._read_parts(TombstoneRange(page_range, warning.count), parts, groups, nodes):
            has_found_partition |= any(s.min_tombstones > self._plan.max_tombstones for s in counts.scans)
            yield counts
        if page.warning and not has_found_partition:
            self._fetch_size = min(self._fetch_size, self._get_warning_free_fetch_size(page))

    async def _read_parts(
        self,
        candidate: TombstoneRange,
        parts: Sequence[TokenRange],
        groups: ColumnGroups,
        nodes: Sequence[Node],
    ) -> AsyncIterator[RangeCounts]:
        start = candidate.token_range.start
        yield RangeCounts(TokenRange(start, start), bisected=candidate)
        for part in parts:
            async for counts in self.iter_counts(part, groups, nodes):
                yield counts

    def _get_warning_free_fetch_size(self, page: ResultPage[PageSummary]) -> int:
        """Return a fetch size that causes no warning if the page's tombstones are spread evenly."""
        assert page.warning
        rows = self._reader.server_thresholds.tombstone_warning * page.row_count / page.warning.count
        return max(MIN_WARNING_FREE_FETCH_SIZE, int(WARN_THRESHOLD_MARGIN * rows))

    def _get_abort_count(self, warning: TombstoneWarning | None) -> int:
        """Return the warning's count, or else the failure threshold + 1: a remote replica sends no count."""
        return (warning and warning.count) or self._reader.server_thresholds.tombstone_failure + 1


def _add_tombstones(scan: PartitionScan, count: int) -> None:
    scan.warned_tombstones[scan.group_index] = scan.warned_tombstones.get(scan.group_index, 0) + count


def _split_warned_range(
    token_range: TokenRange, live_tokens: Sequence[int], warning: TombstoneWarning, max_tombstones: float
) -> list[TokenRange]:
    """Split between live partitions. The warning's token, which was read last, is a part of its own."""
    part_count = int(min(max(FAN_OUT, 3 * warning.count / max_tombstones), 8 * FAN_OUT))
    isolated = [*live_tokens] if len(live_tokens) <= FAN_OUT else []
    if warning.token is not None:
        isolated.append(warning.token)
    cuts = live_tokens[:: len(live_tokens) // part_count + 1]
    parts = token_range.split_at([*cuts, *isolated, *(token - 1 for token in isolated)])
    return parts if len(parts) > 1 else token_range.split_evenly(FAN_OUT)
