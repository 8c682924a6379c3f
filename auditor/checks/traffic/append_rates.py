"""Fallback detection of hot keys from write times. It detects only appends to the partitions with most rows."""

from statistics import median

from auditor.checks.collector import TableAudit
from auditor.checks.statistics import ConfidenceInterval
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.key_samples import OUTLIER_RATIO, HotKey
from auditor.model.schema import Table
from auditor.scan.quota import WorkloadClass
from auditor.scan.reader import Reader
from auditor.scan.row_reads import build_clustering_read, parse_clustering_sample, read_key, read_last_rows

SOURCE = "write times"
SAMPLE_ROWS = 1000
MIN_DURATION_SECONDS = 2  # a shorter run of writes is a burst, unless it fills all the rows that were read
MAX_WRITE_AGE_SECONDS = 3  # allows for clock skew
WINDOW_SECONDS = 30
MIN_WRITES = 20


def has_write_times(table: Table) -> bool:
    return bool(table.clustering) and any(column.has_write_time for column in table.columns)


async def find_hot_appends(audit: TableAudit) -> list[HotKey]:
    context, config, reader = (
        audit.refresh_context(),
        audit.configs[HotPartitionConfig],
        audit.create_reader(WorkloadClass.HOT_KEYS),
    )
    summary, request_rates = context.partition_summary, context.table_metrics.rates
    reader.check_readable()
    tokens = summary.row_counts.keys() - summary.tombstoned_tokens
    measured = {token: await _measure_write_rate(reader, token) for token in tokens}
    hot_keys = []
    for token, (rate, samples) in measured.items():
        median_rate = median(
            [other_rate for other_token, (other_rate, _) in measured.items() if other_token != token] or [0]
        )
        total = max(
            (request_rates[n].write for n in context.placement.get_replicas(token) if n in request_rates),
            default=0,
        )
        if rate >= max(config.min_rate, OUTLIER_RATIO * median_rate, config.min_share * total):
            hot_keys.append(
                HotKey(
                    token,
                    ConfidenceInterval.from_exact_value(min(1, rate / total)) if total else None,
                    rate,
                    samples,
                )
            )
            audit.record_key(token, await read_key(reader, token) if audit.show_keys else None)
    return hot_keys


async def _measure_write_rate(reader: Reader, token: int) -> tuple[float, int]:
    """Returns the rate per second of appends at either end of the partition, and their sample count."""
    read, clock, best = build_clustering_read(reader, token, SAMPLE_ROWS), reader.read_context.clock, (0.0, 0)
    page = await reader.read_page(read)
    ends = [([parse_clustering_sample(read, row, clock()) for row in page.value], clock())]
    if page.paging_state:
        ends.append((await read_last_rows(reader, token, ends[0][0]), clock()))
    for samples, now in ends:
        recent = [
            sample.write_time
            for sample in samples
            if sample.write_time and abs(now - sample.write_time) < WINDOW_SECONDS
        ]
        writes = len(set(recent))  # the rows of one batch share a write time
        if writes >= MIN_WRITES and max(recent) > now - MAX_WRITE_AGE_SECONDS:
            seconds = max(recent) - min(recent)
            if seconds >= MIN_DURATION_SECONDS or (page.paging_state and len(recent) == len(samples)):
                best = max(best, (writes / seconds, writes))
    return best
