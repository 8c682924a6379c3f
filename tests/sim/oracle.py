"""The expected findings of a simulated cluster, from the documented rules. Calls no product code."""

from collections import Counter
from typing import NamedTuple

from tests.sim.tables import ELEMENT_BYTES, ELEMENT_HEAP_BYTES, compute_token, get_bucket_bound, to_mebibytes

LARGE, GROWING, CELL, TOMBSTONES = "large-partition", "growing-partition", "large-cell", "tombstone-buildup"
HOT, COSTLY, TWIN, VIEW = "hot-partition", "costly-query", "twin-drift", "view-drift"
HIGH_CARDINALITY, LOW_CARDINALITY = "index-high-cardinality", "index-low-cardinality"
COMPACTION_DEBT, DESIGN, TTL, REPLICATION = (
    "compaction-debt",
    "schema-design",
    "ttl-compaction",
    "replication",
)
PARTITION_CHECKS = LARGE, GROWING, CELL, TOMBSTONES

HOUR, DAY, MIB = 3600, 86_400, 2**20
# Defaults that the histories do not vary.
MAX_SSTABLES, MAX_WINDOWS, MIN_ROWS_PER_VALUE, HORIZON_DAYS, HINT_WINDOW = 10, 100, 10, 30, 3 * HOUR
CRITICAL_RATIO, FULL_PAGE_ROWS, LZ4_MAX_RATIO = 10, 5000, 255
ESTIMATE_TOLERANCE = 1.25  # an estimate that is within this factor of its threshold may fall on either side


class Thresholds(NamedTuple):
    max_rows: int
    max_bytes: int
    max_cell_bytes: int
    max_elements: int
    max_tombstones: int
    max_index_rows: int = 150
    min_indexed_rows: int = 150

    def build_settings(self):
        return {
            LARGE: {"max_rows": self.max_rows, "max_bytes": f"{self.max_bytes}B"},
            CELL: {"max_bytes": f"{self.max_cell_bytes}B", "max_elements": self.max_elements},
            TOMBSTONES: {"max_tombstones": self.max_tombstones},
            LOW_CARDINALITY: {"max_rows": self.max_index_rows},
            HIGH_CARDINALITY: {"min_table_rows": self.min_indexed_rows},
        }


class ExpectedFinding(NamedTuple):
    check: str
    table: str | None
    detail: int | str | None = None  # a partition's token, or the kind of a compaction-debt finding


class ExpectedFindings(NamedTuple):
    required: frozenset  # must be reported
    permitted: frozenset  # may be reported: the required ones, dead data, and values near a threshold


def find_faults(cluster, thresholds, copies, rows_per_day):
    """Return the required and the permitted findings for `cluster` at `thresholds`.

    `copies` maps a view or denormalized table to its source. `rows_per_day` is keyed by (table name, key).
    """
    candidates = [
        (ExpectedFinding(REPLICATION, None), cluster.rf == 1 < len(cluster.nodes), False),
        *_evaluate_traffic(cluster),
    ]
    for table in cluster.tables.values():
        candidates += _evaluate_partitions(table, thresholds, rows_per_day)
        candidates += _evaluate_sstables(table, thresholds)
        candidates += _evaluate_options(cluster, table)
        candidates += _evaluate_index(cluster, table, thresholds) if table.indexed else ()
    for copy, source in copies.items():
        differs = _describe_rows(copy) != _describe_rows(source)
        candidates.append((ExpectedFinding(VIEW if copy.base else TWIN, copy.name), differs, False))
    return ExpectedFindings(
        frozenset(fault for fault, is_required, _ in candidates if is_required),
        frozenset(fault for fault, is_required, is_permitted in candidates if is_required or is_permitted),
    )


# Each _evaluate function yields (fault, is required, is permitted).


def _evaluate_partitions(table, thresholds, rows_per_day):
    for k, rows in table.partitions.items():
        token, size_bytes = compute_token(k), rows.live_bytes
        is_large = rows.count > thresholds.max_rows or size_bytes > thresholds.max_bytes * ESTIMATE_TOLERANCE
        yield (
            ExpectedFinding(LARGE, table.name, token),
            is_large,
            size_bytes * ESTIMATE_TOLERANCE > thresholds.max_bytes,
        )
        rate = rows_per_day.get((table.name, k))
        is_growing = (
            bool(rate) and 0 <= thresholds.max_rows - rows.count <= rate * HORIZON_DAYS / ESTIMATE_TOLERANCE
        )
        # A partition that was replaced by a longer one has grown, as far as two counts can show.
        yield (
            ExpectedFinding(GROWING, table.name, token),
            is_growing,
            k < 0 and rows.count <= thresholds.max_rows,
        )
        value_bytes = max(rows.get_value_size(rows.count - 1), 8 * rows.elements)
        has_large_cell = value_bytes > thresholds.max_cell_bytes or rows.elements > thresholds.max_elements
        yield ExpectedFinding(CELL, table.name, token), has_large_cell, False
        yield (
            ExpectedFinding(TOMBSTONES, table.name, token),
            rows.tombstone_count > thresholds.max_tombstones,
            False,
        )


def _evaluate_sstables(table, thresholds):
    for k, stored in table.flushed.items():
        token = compute_token(k)
        yield ExpectedFinding(LARGE, table.name, token), False, stored.bytes > thresholds.max_bytes
        yield ExpectedFinding(TOMBSTONES, table.name, token), False, stored.purgeable > 0
    purgeable_count = sum(stored.purgeable for stored in table.flushed.values())
    live_cell_count = sum(stored.cell_count for stored in table.flushed.values())
    is_mostly_deleted = table.deleted.count > 100 * max(1, len(table.partitions))
    yield ExpectedFinding(TOMBSTONES, table.name), is_mostly_deleted, table.deleted.count > 0
    is_scattered = bool(table.flushed) and table.files > MAX_SSTABLES and not _get_window_seconds(table)
    has_many_sstables = any(
        max(table.files, stored.versions) > MAX_SSTABLES for stored in table.flushed.values()
    )
    yield (
        ExpectedFinding(COMPACTION_DEBT, table.name, "sstables"),
        is_scattered,
        has_many_sstables or table.deleted.count,
    )
    is_mostly_expired = purgeable_count > 10 * live_cell_count
    yield (
        ExpectedFinding(COMPACTION_DEBT, table.name, "expiry"),
        is_mostly_expired,
        purgeable_count or table.deleted.is_purgeable,
    )


def _evaluate_options(cluster, table):
    ttl, window_seconds = table.options["default_time_to_live"], _get_window_seconds(table)
    has_short_grace = cluster.rf > 1 and table.options["gc_grace_seconds"] < HINT_WINDOW
    yield (
        ExpectedFinding(DESIGN, table.name),
        not (table.base or ttl) and (has_short_grace or window_seconds),
        False,
    )
    yield ExpectedFinding(TTL, table.name), window_seconds and ttl > MAX_WINDOWS * window_seconds, False


def _evaluate_index(cluster, table, thresholds):
    row_counts, replica_row_counts = Counter(), Counter()
    for k, rows in table.partitions.items():
        counts = Counter(table.get_indexed_values(k, range(rows.count)))
        row_counts.update(counts)
        for node in cluster.replicas(k):
            replica_row_counts.update({(node, value): count for value, count in counts.items()})
    row_count = row_counts.total()
    # The smaller of the two ratios by which the table is past the check's thresholds.
    excess = row_count and min(
        row_count / thresholds.min_indexed_rows, MIN_ROWS_PER_VALUE * len(row_counts) / row_count
    )
    yield (
        ExpectedFinding(HIGH_CARDINALITY, table.name),
        excess > ESTIMATE_TOLERANCE,
        excess * ESTIMATE_TOLERANCE > 1,
    )
    excess = max(replica_row_counts.values(), default=0) / thresholds.max_index_rows
    yield (
        ExpectedFinding(LOW_CARDINALITY, table.name),
        excess > ESTIMATE_TOLERANCE,
        excess * ESTIMATE_TOLERANCE > 1,
    )


def _evaluate_traffic(cluster):
    for workload in cluster.read_workloads:
        for k in workload.keys:
            yield ExpectedFinding(HOT, workload.table.name, compute_token(k)), True, False
    for name in cluster.scanning_statements:
        yield ExpectedFinding(COSTLY, name), True, False


def _describe_rows(table):
    return {
        k: (r.count, r.width, r.narrow_row_count, r.nulls, r.elements) for k, r in table.partitions.items()
    }


def _get_window_seconds(table):
    unit = table.options["compaction"].get("compaction_window_unit")
    return unit and {"HOURS": HOUR, "DAYS": DAY}[unit]


def get_assumed_sstables(table):
    """Return the SSTables that may hold one key, where no source counts them."""
    ttl, window_seconds = table.options["default_time_to_live"], _get_window_seconds(table)
    if table.options["compaction"].get("enabled") == "false" or (window_seconds and not ttl):
        return 1024
    return 32 + (ttl // window_seconds if window_seconds else 0)


def can_hold_oversized_row(cluster, table, has_agents):
    """Return whether, by the configured sources, one row's versions may exceed a quarter of the heap."""
    if has_agents:
        partition_bytes = max((stored.bytes for stored in table.flushed.values()), default=0)
    else:
        sstables = [cluster.get_sstables(node, table) for node in cluster.nodes.values()]
        max_partition_mib = to_mebibytes(
            get_bucket_bound(max(sstable_set.max_partition_bytes for sstable_set in sstables))
        )
        disk_mib = to_mebibytes(max(sstable_set.bytes for sstable_set in sstables))
        partition_bytes = MIB * min(get_assumed_sstables(table) * max_partition_mib, LZ4_MAX_RATIO * disk_mib)
    heap_factor = 1 + ELEMENT_HEAP_BYTES / (ELEMENT_BYTES - 3) if table.has_collection else 1
    return partition_bytes * heap_factor > cluster.heap_bytes / 4


def list_limit_violations(cluster, read, load):
    """Return the rules of the request limit that one request broke."""
    heap_bytes = cluster.heap_bytes
    page_limit = heap_bytes / (4 if load.row_count <= 1 else 8 if read.token_range.width == 1 else 32)
    rules = {
        "page_bytes": load.page_bytes <= page_limit,
        "version_bytes": load.version_bytes + load.page_bytes * (load.row_count == 1) <= heap_bytes / 4,
        "deleted_bytes": load.deleted_bytes <= heap_bytes / 32,
    }
    return [name for name, holds in rules.items() if not holds]


def list_expected_codes(cluster, check, tables, thresholds, has_agents):
    """Return the permanent reason codes that `check` may give. `tables` is its table, then any source table."""
    table, partitions = tables[0], [rows for each in tables for rows in each.partitions.values()]
    stored = table.flushed.values()
    reads_rows = check in (*PARTITION_CHECKS, TWIN, VIEW, HIGH_CARDINALITY, LOW_CARDINALITY)
    is_unreadable = reads_rows and any(can_hold_oversized_row(cluster, each, has_agents) for each in tables)
    has_aborts = any(rows.tombstone_count > cluster.fail for rows in partitions)
    has_huge_partition = any(
        rows.count >= CRITICAL_RATIO * thresholds.max_rows
        or rows.live_bytes >= CRITICAL_RATIO * thresholds.max_bytes
        for rows in partitions
    )
    has_dead_data = any(each.purgeable or each.versions > 1 for each in stored)
    has_repeated_keys = any(max(table.files, each.versions) > 1 for each in stored)
    has_tombstones = any(each.tombstone_count or each.purgeable for each in stored)
    is_tombstone_check = check == TOMBSTONES
    conditions = {
        "row_too_large": is_unreadable and not has_agents,
        "partition_too_large": is_unreadable and has_agents,
        "partition_reads_abort": check in PARTITION_CHECKS and has_aborts,
        "partition_not_read_whole": check in PARTITION_CHECKS and has_huge_partition,
        "index_partition_not_read": check in (HIGH_CARDINALITY, LOW_CARDINALITY) and has_aborts,
        "warn_threshold_too_high": is_tombstone_check and cluster.warn > thresholds.max_tombstones,
        "tombstones_span_pages": is_tombstone_check
        and any(
            rows.count >= FULL_PAGE_ROWS or rows.live_bytes > cluster.heap_bytes / 32 or rows.tombstone_count
            for rows in partitions
        ),
        "dead_data_unverified": is_tombstone_check and not has_agents and has_dead_data,
        "purgeable_not_located": is_tombstone_check
        and has_agents
        and (any(each.purgeable for each in stored) or table.deleted.is_purgeable),
        # The agent counts tombstones of all kinds together, so any of them may be a deleted partition.
        "deleted_partitions_unverified": is_tombstone_check
        and (
            has_repeated_keys and has_tombstones if has_agents else has_repeated_keys or table.deleted.count
        ),
        "compaction_source_required": check == COMPACTION_DEBT and not has_agents,
        "compaction_partition_count_unknown": check == COMPACTION_DEBT
        and any(max(table.files, each.versions) > MAX_SSTABLES for each in stored),
    }
    return {code for code, is_expected in conditions.items() if is_expected}
