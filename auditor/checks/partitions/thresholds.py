"""The settings of the partition checks, and the thresholds that a scan must verify for them."""

from auditor.checks.base import CheckConfig, CheckConfigs
from auditor.checks.partitions.stats import Measure, MeasureThresholds, PartitionStats
from auditor.config.quantities import Count, Duration, Size
from auditor.model.schema import Column, Table
from auditor.scan.page_summary import CellSize
from auditor.units import DAY, MB

CRITICAL_RATIO = 10  # of a size threshold; a scan stops there, as more would not change the severity
GROWTH_RATIO = 0.05  # of a size threshold, from which a partition's growth is tracked


class SizeConfig(CheckConfig):
    max_rows: Count = 100_000
    max_bytes: Size = 100 * MB

    def get_threshold_ratio(self, stats: PartitionStats) -> float:
        """Return how many times the partition's rows or bytes are their threshold, whichever is more."""
        return max(stats.row_count / self.max_rows, stats.size_bytes / self.max_bytes)


class GrowthConfig(CheckConfig):
    horizon: Duration = 30 * DAY


class TombstoneConfig(CheckConfig):
    max_tombstones: Count = 1000
    recheck_after: Duration = DAY


class CellConfig(CheckConfig):
    max_bytes: Size = 10 * MB
    max_elements: Count = 10_000

    def is_exceeded_by(self, cell: CellSize) -> bool:
        return cell.size_bytes > self.max_bytes or cell.element_count > self.max_elements


def get_thresholds(table: Table, configs: CheckConfigs, include_disabled: bool = False) -> MeasureThresholds:
    """Return what the enabled checks need verified in this table."""
    sizes = configs[SizeConfig]
    by_config: dict[type[CheckConfig], MeasureThresholds] = {
        SizeConfig: get_size_thresholds(table, sizes),
        GrowthConfig: get_growth_thresholds(table, sizes) if table.clustering else {},
        TombstoneConfig: {Measure.TOMBSTONES: configs[TombstoneConfig].max_tombstones},
        CellConfig: get_cell_thresholds(table, configs[CellConfig]),
    }
    needed = (limits for config, limits in by_config.items() if include_disabled or configs[config].enabled)
    return {measure: threshold for limits in needed for measure, threshold in limits.items()}


def get_size_thresholds(table: Table, config: SizeConfig) -> dict[Measure, int]:
    return ({Measure.ROWS: config.max_rows} if table.clustering else {}) | {Measure.BYTES: config.max_bytes}


def get_growth_thresholds(table: Table, config: SizeConfig) -> dict[Measure, int]:
    return get_size_thresholds(table, config) | {Measure.GROWTH: int(GROWTH_RATIO * config.max_rows)}


def get_cell_thresholds(table: Table, config: CellConfig) -> dict[Measure, int]:
    columns = get_variable_size_columns(table)
    thresholds = {Measure.CELL_BYTES: config.max_bytes} if columns else {}
    if any(column.type.contains_collection for column in columns):
        thresholds[Measure.CELL_ELEMENTS] = config.max_elements
    return thresholds


def get_variable_size_columns(table: Table) -> list[Column]:
    return [column for column in table.value_columns if not column.max_value_bytes]
