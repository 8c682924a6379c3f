"""One value with too many bytes, or one collection with too many elements."""

from collections.abc import Iterator
from dataclasses import replace

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.partitions import anomalies
from auditor.checks.partitions.outcomes import evaluate_coverage, has_missing_replica, with_findings
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import PartitionStats
from auditor.checks.partitions.thresholds import CellConfig, get_cell_thresholds, get_variable_size_columns
from auditor.cql.text import quote_identifier
from auditor.model.schema import Column
from auditor.remediation.cell_table import build_cell_advice
from auditor.report.models import Finding, MeasuredValue
from auditor.scan.page_summary import CellSize
from auditor.sources.metrics import get_size_lower_bound
from auditor.sstable.histogram import get_max_lower_bound
from auditor.units import format_size

MAX_PARTITION_SIZE, SSTABLE_INDEXES = "the nodes' largest partition", "the SSTable indexes"
MAX_ELEMENT_OVERHEAD = 36  # stored bytes: flags, write time, expiry, lengths and a list's timeuuid


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    config, state = configs[CellConfig], context.table_state.get_or_create(PartitionState)
    if not (thresholds := get_cell_thresholds(context.table, config)):
        return None
    result = evaluate_coverage(context, thresholds)
    findings = [
        f for stats in state.partitions.values() for f in _iter_measured_findings(context, stats, config)
    ]
    if result.limitation and not findings and (finding := _create_unread_finding(context, config)):
        findings.append(finding)
    # A measured finding comes from a tracked record, which only reading the whole partition clears.
    return replace(
        with_findings(result, findings),
        unverified_predicate=lambda earlier: (
            earlier.source is not None and has_missing_replica(context, earlier)
        ),
    )


def _iter_measured_findings(
    context: CheckContext, stats: PartitionStats, config: CellConfig
) -> Iterator[Finding]:
    table = context.table
    for name, cell in stats.large_cells.items():
        if not (column := table.find_column(name)) or not config.is_exceeded_by(cell):
            continue
        excess = "has too many elements" if cell.element_count > config.max_elements else "is too large"
        reads = "any read of its row" if column.type.is_multi_cell else "every read of it"
        remediation, statements = build_cell_advice(table, column)
        yield Finding(
            "warning",
            f"One value of {quote_identifier(name)} {excess}. A node holds all of it in memory for {reads}.",
            remediation,
            _get_cell_evidence(cell, config),
            token=stats.token,
            key=context.format_partition_key(stats.token),
            replicas=context.get_replica_addresses(stats.token),
            confirm=table.build_key_lookup_query(stats.token),
            statements=statements,
            last_measured=stats.scanned_at or None,
            column=name,
        )


def _get_cell_evidence(cell: CellSize, config: CellConfig) -> dict[str, MeasuredValue]:
    size = {"bytes": MeasuredValue(cell.size_bytes, limit=config.max_bytes)}
    elements = (
        {"elements": MeasuredValue(cell.element_count, limit=config.max_elements)}
        if cell.element_count
        else {}
    )
    return elements | size if cell.element_count > config.max_elements else size | elements


def _create_unread_finding(context: CheckContext, config: CellConfig) -> Finding | None:
    """Report an unread row from max_partition_size: without clustering columns a partition is one row."""
    table, reported = context.table, anomalies.get_max_partition_sizes(context)
    if table.clustering or not reported:
        return None
    size, columns = get_size_lower_bound(max(reported.values())), get_variable_size_columns(table)
    cell = CellSize(size // len(columns), _get_min_element_count(context, columns, size))
    if not config.is_exceeded_by(cell):
        return None
    if cell.size_bytes <= config.max_bytes:
        columns = [column for column in columns if column.type.contains_collection]
    remediation, statements = (
        "Store a large collection as clustering rows, and a large value in chunks.",
        tuple[str, ...](),
    )
    if len(columns) == 1:
        remediation, statements = build_cell_advice(table, columns[0])
    values = _get_cell_evidence(cell._replace(size_bytes=size), config)
    finding = Finding(
        "warning",
        f"One row takes at least {format_size(size)} on disk, in {' or '.join(quote_identifier(c.name) for c in columns)}. "
        "It has not been read, so some of that may be deleted data.",
        remediation,
        {name: replace(value, basis="at-least") for name, value in values.items()},
        replicas=tuple(
            sorted(node.address for node, high in reported.items() if get_size_lower_bound(high) == size)
        ),
        statements=statements,
        source=MAX_PARTITION_SIZE,
        last_measured=context.table_metrics.polled_at,
        column=columns[0].name if len(columns) == 1 else None,
    )
    sizes = anomalies.get_sstable_sizes(context)
    if sizes and len(tokens := [token for token, stored in sizes.sizes.items() if stored >= size]) == 1:
        return replace(
            finding,
            token=tokens[0],
            replicas=context.get_replica_addresses(tokens[0]),
            source=SSTABLE_INDEXES,
        )
    tip = f"cassandra.agent or `cassandra-auditor sstables --min-size {size}` gives its token without reading it."
    return finding if sizes else replace(finding, remediation=f"{tip} {finding.remediation}")


def _get_min_element_count(context: CheckContext, columns: list[Column], row_bytes: int) -> int:
    """Return the fewest elements that the largest collection can have, by cell counts or by fixed element sizes."""
    cell_count = max(
        (
            get_max_lower_bound(metrics.sstable_stats.cells)
            for metrics in context.sstable_metrics.values()
            if metrics.sstable_stats
        ),
        default=0,
    )
    collections = [column for column in columns if column.type.is_multi_cell]
    counted = (cell_count - len(context.table.value_columns)) // len(collections) if collections else 0
    if not all(c.type.is_multi_cell and all(part.fixed_size for part in c.type.subtypes) for c in columns):
        return max(0, counted)
    element_bytes = MAX_ELEMENT_OVERHEAD + max(
        sum(part.fixed_size for part in c.type.subtypes) for c in columns
    )
    return max(counted, row_bytes // len(columns) // element_bytes)


CHECK = Check("large-cell", CellConfig, evaluate_check)
