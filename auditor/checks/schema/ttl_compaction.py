"""Compaction settings that do not suit the table's TTL."""

from math import ceil

from auditor.checks.base import Check, CheckConfig, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.config.quantities import Count
from auditor.model.compaction import (
    SIZE_TIERED,
    TIME_WINDOW,
    WINDOW_UNIT_SECONDS,
    get_window_seconds,
    uses_strategy,
)
from auditor.model.schema import Table
from auditor.remediation.compaction import build_alter_compaction_cql, is_time_series
from auditor.report.models import Finding, MeasuredValue
from auditor.units import format_duration

RECOMMENDED_WINDOW_COUNT = 30  # Cassandra's documentation advises 20 to 30


class TtlCompactionConfig(CheckConfig):
    max_windows: Count = 100


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    table, limit = context.table, configs[TtlCompactionConfig].max_windows
    if not table.default_ttl:
        return None
    ttl, statements = format_duration(table.default_ttl), (_build_twcs_cql(table, limit),)
    if (window := get_window_seconds(table)) and (windows := ceil(table.default_ttl / window)) > limit:
        summary = f"The TTL of {ttl} spans too many compaction windows, and each keeps SSTables of its own."
        measured_values = {"windows": MeasuredValue(windows, limit=limit)}
        return CheckResult(
            [Finding("warning", summary, "Widen the window.", measured_values, statements=statements)]
        )
    if uses_strategy(table, SIZE_TIERED) and is_time_series(table):
        summary = f"A time series that expires after {ttl} is on size-tiered compaction, which keeps expired rows for long."
        remediation = "If rows are never updated or deleted, use time windows, so that whole SSTables expire."
        measured_values = {"ttl_seconds": MeasuredValue(table.default_ttl)}
        return CheckResult([Finding("info", summary, remediation, measured_values, statements=statements)])
    return CheckResult()


def _build_twcs_cql(table: Table, limit: int) -> str:
    window = table.default_ttl / min(RECOMMENDED_WINDOW_COUNT, limit)
    unit = next((name for name, seconds in WINDOW_UNIT_SECONDS.items() if window >= seconds), "MINUTES")
    existing_options = table.compaction if uses_strategy(table, TIME_WINDOW) else {}
    options = {**existing_options, "class": TIME_WINDOW, "compaction_window_unit": unit}
    options["compaction_window_size"] = str(ceil(window / WINDOW_UNIT_SECONDS[unit]))
    return build_alter_compaction_cql(table, options)


CHECK = Check("ttl-compaction", TtlCompactionConfig, evaluate_check)
