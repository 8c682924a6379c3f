"""The `census` command."""

import math
from collections import Counter
from typing import Any

from auditor.checks.census import COLLECTOR_NAME, CensusCollector
from auditor.checks.collector import capture_collector_errors
from auditor.clock import get_loop_time
from auditor.cql.text import format_key_condition
from auditor.model.schema import TableName
from auditor.reasons.reads import TOMBSTONE_ABORT
from auditor.runtime.cycle import ProgressCallback, poll_in_background
from auditor.runtime.scope import AuditScope, find_table
from auditor.runtime.session import AuditSession
from auditor.units import format_percentage, format_size


def run_census(
    session: AuditSession, name: TableName, top: int, with_bytes: bool, progress: ProgressCallback
) -> dict[str, Any]:
    return session.run_coroutine(_run_census(session, name, top, with_bytes, progress))


async def _run_census(
    session: AuditSession, name: TableName, top: int, with_bytes: bool, progress: ProgressCallback
) -> dict[str, Any]:
    started = get_loop_time()
    await session.connect(math.inf)
    table, partitioner = find_table(session.schema, name), session.client.ring.partitioner
    audit = session.get_table_audit(table, AuditScope(is_full=True, show_keys=True))
    collector = CensusCollector(audit, top, with_bytes)
    async with poll_in_background(session, [audit], progress, lambda: None):
        with capture_collector_errors(COLLECTOR_NAME, audit):
            await collector.run()
    census, meter = collector.result, session.rate_limiter.cost_counters
    coverage = partitioner.compute_ring_fraction(census.counted_ranges)
    reason = None if coverage == 1 else audit.context.collector_errors.get(COLLECTOR_NAME, TOMBSTONE_ABORT())
    distribution: Counter[int] = Counter()
    for rows, partitions in census.partition_counts.items():
        distribution[rows.bit_length()] += partitions
    return {
        "keyspace": table.keyspace,
        "table": table.name,
        "complete": coverage == 1,
        "coverage": coverage,
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "unreadable": list(map(str, census.aborting_tokens)),
        "partitions": census.partition_counts.total(),
        "rows": census.row_count,
        "bytes": census.size_bytes,
        "distribution": [
            {"min_rows": 2 ** (bits - 1), "max_rows": 2**bits - 1, "partitions": partitions}
            for bits, partitions in sorted(distribution.items())
        ],
        "top": [
            {
                "token": str(partitioner.compute_token(entry.key)),
                "key": table.format_key_literals(entry.key),
                "rows": entry.row_count,
            }
            | ({"bytes": entry.size} if with_bytes else {})
            for entry in census.largest_partitions
        ],
        "cost": {
            "seconds": round(get_loop_time() - started, 2),
            "queries": meter.query_count + session.client.system_query_count,
            "rows_read": meter.row_count,
            "bytes_read": meter.received_bytes,
        },
    }


def render_census(census: dict[str, Any]) -> list[str]:
    size = "" if census["bytes"] is None else f", about {format_size(census['bytes'])}"
    lines = [
        f"{census['keyspace']}.{census['table']}: {census['rows']:,} rows in {census['partitions']:,} partitions{size}"
    ]
    if not census["complete"]:
        lines.append(
            f"INCOMPLETE, {format_percentage(census['coverage'])} of the ring counted: {census['reason']}"
        )
        lines += [f"  not counted: token {token}" for token in census["unreadable"]]
    if census["distribution"]:
        lines += ["", f"{'Rows in a partition':>25} {'Partitions':>13}"]
    for bucket in census["distribution"]:
        bar = "#" * math.ceil(30 * bucket["partitions"] / census["partitions"])
        lines.append(
            f"{bucket['min_rows']:>10,} to {bucket['max_rows']:>11,} {bucket['partitions']:>13,}  {bar}"
        )
    if census["top"]:
        lines += ["", "Largest partitions"]
    for entry in census["top"]:
        size = f"{format_size(entry['bytes']):>10}" if "bytes" in entry else ""
        lines.append(
            f"{entry['rows']:>13,} rows{size}  {format_key_condition(entry['key'])}  (token {entry['token']})"
        )
    return lines
