"""One node's storage metrics for one table, from Jolokia or from Cassandra 6.0's `system_metrics`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from auditor.client.requests import ClusterClient
from auditor.cql.text import quote_string
from auditor.model.compaction import LEVELED, uses_strategy
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.sources.jolokia import JolokiaClient, build_read_request, format_table_metric_mbean
from auditor.sstable.histogram import sum_upper_bounds
from auditor.sstable.metadata import SSTableStats

GAUGE_TABLE, HISTOGRAM_TABLE = "system_metrics.type_gauge", "system_metrics.type_histogram"
_SSTABLE_GAUGES = "LiveSSTableCount", "EstimatedPartitionSizeHistogram", "EstimatedColumnCountHistogram"
_STORAGE_GAUGES = *_SSTABLE_GAUGES, "AllMemtablesLiveDataSize"
_PARTITION_COUNT_GAUGE, _SSTABLES_PER_READ_HISTOGRAM = "EstimatedPartitionCount", "SSTablesPerReadHistogram"
_REPAIR_GAUGES = "PercentRepaired", "BytesPendingRepair"


@dataclass(frozen=True)
class NodeStorageMetrics:
    source: str
    sstable_stats: SSTableStats
    memtable_bytes: int
    sstables_per_read_p75: float  # the 75th percentile of SSTables per recent read
    # Distinct partition keys, deleted ones and the memtables' included; None without SSTables.
    partition_count: int | None
    is_compaction_disabled: bool = False  # compaction is known to be off
    index_stats: Mapping[str, SSTableStats] = field(default_factory=dict)
    overlapping_sstables: int | None = None  # the most that can hold one key, where fewer than all can


def read_jolokia_metrics(jolokia: JolokiaClient, node: Node, table: Table) -> NodeStorageMetrics | None:
    """Reads the storage metrics of `table` through Jolokia. Returns None if the node does not expose them."""

    def build_gauge_requests(*names: str) -> list[dict[str, Any]]:
        return [build_read_request(format_table_metric_mbean(table, name), "Value") for name in names]

    def build_table_request(kind: str, name: str) -> dict[str, Any]:
        mbean = f"org.apache.cassandra.db:type={kind},keyspace={table.keyspace},table={name}"
        return build_read_request(mbean, "DroppableTombstoneRatio", "AutoCompactionDisabled")

    def build_sstable_stats(values: list[Any], build_table_request: Mapping[str, Any] | None) -> SSTableStats:
        count, sizes, cells = (gauge["Value"] or () for gauge in values)
        # The ratio's denominator is the cell count of this histogram.
        return SSTableStats(
            count or 0,
            sizes,
            cells,
            build_table_request["DroppableTombstoneRatio"] * sum_upper_bounds(cells)
            if build_table_request
            else None,
        )

    reads = [
        *build_gauge_requests(*_STORAGE_GAUGES),
        build_read_request(format_table_metric_mbean(table, _SSTABLES_PER_READ_HISTOGRAM), "75thPercentile"),
    ]
    *values, table_attributes = jolokia.fetch_values(
        node, [*reads, build_table_request("Tables", table.name)]
    )
    if None in values:
        return None
    *sstable_values, memtable, per_read = values
    indexes = {}
    for index in (index for index in table.indexes if index.kind == "legacy"):
        scope = f"{table.name}.{index.name}"
        mbean = f"org.apache.cassandra.metrics:type=IndexTable,keyspace={table.keyspace},scope={scope},name="
        reads = [build_read_request(mbean + name, "Value") for name in _SSTABLE_GAUGES]
        *index_values, index_attributes = jolokia.fetch_values(
            node, [*reads, build_table_request("IndexTables", scope)]
        )
        if None not in index_values:
            indexes[index.name] = build_sstable_stats(index_values, index_attributes)
    sstable_stats = build_sstable_stats(sstable_values, table_attributes)
    (partition_count,) = (
        jolokia.fetch_values(node, build_gauge_requests(_PARTITION_COUNT_GAUGE))
        if sstable_stats.sstables
        else (None,)
    )
    is_compaction_disabled = bool(table_attributes and table_attributes["AutoCompactionDisabled"])
    return NodeStorageMetrics(
        "Jolokia",
        sstable_stats,
        memtable["Value"],
        per_read["75thPercentile"],
        partition_count and partition_count["Value"],
        is_compaction_disabled,
        indexes,
        _read_leveled_overlap(jolokia, node, table)
        if sstable_stats.sstables and uses_strategy(table, LEVELED)
        else None,
    )


def _read_leveled_overlap(jolokia: JolokiaClient, node: Node, table: Table) -> int | None:
    """Return the SSTables that can hold one key: all of level 0, and one in each other level.

    Unrepaired, repaired and pending-repair SSTables are leveled separately, and the node sums their counts.
    """
    mbean = f"org.apache.cassandra.db:type=Tables,keyspace={table.keyspace},table={table.name}"
    reads = [build_read_request(format_table_metric_mbean(table, name), "Value") for name in _REPAIR_GAUGES]
    levels, *repair_gauges = jolokia.fetch_values(
        node, [build_read_request(mbean, "SSTableCountPerLevel"), *reads]
    )
    if not (levels and levels["SSTableCountPerLevel"]):  # JMX can replace the strategy on one node
        return None
    level_zero_count, *level_counts = levels["SSTableCountPerLevel"]
    manifest_count = 1 + sum(bool(gauge and gauge["Value"]) for gauge in repair_gauges)
    return int(level_zero_count + sum(min(count, manifest_count) for count in level_counts))


def read_system_metrics(client: ClusterClient, node: Node, table: Table) -> NodeStorageMetrics | None:
    """Reads the storage metrics of `table` by name, since a metrics table has thousands of rows."""

    def read_metrics(column: str, source: str, *names: str) -> list[Any]:
        metric_names = [
            f"org.apache.cassandra.metrics.Table.{name}.{table.keyspace}.{table.name}" for name in names
        ]
        cql = f"SELECT name, {column} FROM {source} WHERE name IN ({', '.join(map(quote_string, metric_names))})"
        values_by_name = {name: json.loads(str(value)) for name, value in client.iter_system_rows(node, cql)}
        return [values_by_name.get(name) for name in metric_names]

    count, sizes, cells, memtable = values = read_metrics("value", GAUGE_TABLE, *_STORAGE_GAUGES)
    if None in values:
        return None
    (per_read,) = read_metrics("p75th", HISTOGRAM_TABLE, _SSTABLES_PER_READ_HISTOGRAM)
    (partition_count,) = read_metrics("value", GAUGE_TABLE, _PARTITION_COUNT_GAUGE) if count else (None,)
    return NodeStorageMetrics(
        "system_metrics", SSTableStats(count, sizes, cells), memtable, per_read or 0, partition_count
    )
