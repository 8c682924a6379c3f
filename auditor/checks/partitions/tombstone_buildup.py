"""A partition with too many tombstones, or a table that is mostly tombstones."""

from collections.abc import Iterator
from dataclasses import replace

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.partitions import anomalies, uncounted_tombstones
from auditor.checks.partitions.outcomes import (
    evaluate_coverage,
    has_missing_replica,
    is_token_undecided,
    with_findings,
)
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig, TombstoneConfig
from auditor.checks.partitions.tombstone_causes import KeyStatements
from auditor.model.schema import format_column_names
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.remediation import tombstones as advice
from auditor.report.models import Finding, MeasuredValue
from auditor.scan.summary import LiveCounts
from auditor.sources.metrics import get_count_lower_bound

SSTABLE_METRICS = "SSTable metrics"


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult:
    threshold, state = (
        configs[TombstoneConfig].max_tombstones,
        context.table_state.get_or_create(PartitionState),
    )
    thresholds = {Measure.TOMBSTONES: threshold}
    flagged = [stats for stats in state.partitions.values() if stats.get_exceeded(thresholds)]
    named = [_create_partition_finding(context, stats, threshold) for stats in flagged]
    scan = (
        state.full_scan
        if state.full_scan and state.full_scan.ended_at
        else state.last_full_scan or state.full_scan
    )
    is_widespread = bool(flagged and scan and scan.stop_reason == reasons.WIDESPREAD_TOMBSTONES())
    live = context.partition_summary.live_counts
    others = [
        *_iter_application_findings(context, threshold),
        *([_create_widespread_finding(context, flagged, threshold)] if is_widespread else []),
        *_iter_range_findings(context, flagged, threshold),
        *(_iter_uncounted_findings(context, live, threshold) if live and live.ring_share else ()),
    ]
    findings = [finding for finding in named if not is_widespread or finding.severity == "critical"]
    # A table has one finding with no token, and one for each token.
    findings += [finding for finding in others if finding.token not in {stats.token for stats in flagged}][:1]
    coverage = evaluate_coverage(context, thresholds)
    limitation = _get_search_limitation(context, threshold)
    if not (
        coverage.limitation or limitation or any(finding.source == SSTABLE_METRICS for finding in findings)
    ):
        limitation = uncounted_tombstones.get_limitation(context, live, threshold, configs[SizeConfig])
    result = with_findings(coverage, findings, limitation)

    def is_unverified(earlier: Finding) -> bool:
        if earlier.source == SSTABLE_METRICS:
            return result.limitation is not None and not findings
        if earlier.token is not None and all(stats.token != earlier.token for stats in flagged):
            return is_token_undecided(context, earlier.token, thresholds)
        if earlier.severity == "critical":
            return has_missing_replica(context, earlier) or _can_still_abort(context, earlier)
        if earlier.token is None and earlier.replicas:
            return has_missing_replica(context, earlier)
        return earlier.token is None and coverage.limitation is not None and not findings

    return replace(result, unverified_predicate=is_unverified)


def _get_search_limitation(context: CheckContext, threshold: int) -> Reason | None:
    recorded = context.table_state.get_or_create(PartitionState).tombstone_anomalies
    counts = {node: recorded[node.id].value for node in context.ring.nodes if node.id in recorded}
    if not anomalies.get_unsearched_ranges(context, Measure.TOMBSTONES, counts, recorded):
        return None
    node, count = max(counts.items(), key=lambda item: item[1])
    return reasons.TOMBSTONE_SEARCH_INCOMPLETE(node=node.address, tombstone_count=count)


def _can_still_abort(context: CheckContext, earlier: Finding) -> bool:
    """Return whether the histogram still shows near-aborts. After a restart, reads cannot be attributed."""
    metrics = context.table_metrics
    return any(
        node.address in earlier.replicas
        and anomalies.is_near_abort(context, get_count_lower_bound(stats.tombstones_max))
        and (node not in metrics.rates or metrics.rates[node].read)
        for node, stats in metrics.stats.items()
    )


def _create_partition_finding(context: CheckContext, stats: PartitionStats, threshold: int) -> Finding:
    token, tombstones = stats.token, stats.get_value(Measure.TOMBSTONES)
    application_counts = context.table_metrics.application_tombstones
    application_count = max(
        get_count_lower_bound(application_counts.get(n, 0)) for n in context.placement.get_replicas(token)
    )
    can_abort = stats.aborts or anomalies.is_near_abort(context, tombstones.lower)
    is_harmful = can_abort and anomalies.is_near_abort(context, application_count)
    effect = "Reading it from the start aborts." if stats.aborts else ""
    if is_harmful:
        effect = "The application's reads abort, or nearly do."
    cause = stats.tombstone_cause or "unknown"
    remediation = advice.build_remediation(context.table, cause)
    values = {"tombstones": MeasuredValue(tombstones.lower, tombstones.basis, threshold)}
    if not stats.aborts:
        values["rows"] = MeasuredValue(stats.row_count, stats.get_value(Measure.ROWS).basis)
    # The auditor's own aborted read made the replica log the key beside the token.
    log_search = f"grep -F 'token was {token} ' /var/log/cassandra/system.log"
    return Finding(
        "critical" if is_harmful else "warning",
        " ".join(
            filter(
                None,
                ["One partition has too many tombstones.", advice.ADVICE_BY_CAUSE[cause].description, effect],
            )
        ),
        remediation.text,
        values,
        statements=remediation.statements,
        token=token,
        key=context.format_partition_key(token),
        replicas=context.get_replica_addresses(token),
        confirm=log_search if stats.aborts else context.table.build_key_lookup_query(token),
        keyed_confirm=context.table_state.get_or_create(KeyStatements).get(token) if stats.aborts else None,
        last_measured=max(stats.scanned_at, tombstones.measured_at),
    )


def _create_widespread_finding(
    context: CheckContext, flagged: list[PartitionStats], threshold: int
) -> Finding:
    worst = max(flagged, key=lambda stats: stats.tombstone_count)
    named = _create_partition_finding(context, worst, threshold)
    description = advice.ADVICE_BY_CAUSE[worst.tombstone_cause or "unknown"].description
    return Finding(
        "warning",
        f"Most of the partitions that were read have too many tombstones. In the worst of them: {description}",
        named.remediation,
        {"tombstones": named.evidence["tombstones"], "partitions": MeasuredValue(len(flagged), "at-least")},
        confirm=named.confirm,
        last_measured=named.last_measured,
    )


def _iter_range_findings(
    context: CheckContext, flagged: list[PartitionStats], threshold: int
) -> Iterator[Finding]:
    candidates = [
        candidate
        for candidate in context.table_state.get_or_create(PartitionState).tombstone_ranges
        if candidate.tombstone_count > threshold
        and not any(candidate.token_range.contains_token(s.token) for s in flagged)
    ]
    if candidates:
        token_range, count = max(candidates, key=lambda candidate: candidate.tombstone_count)
        yield Finding(
            "warning",
            "A read of one token range met too many tombstones. The cycle ended before the range was bisected to a token.",
            "A later cycle, or `audit --full`, names the partition or shows that they are spread over many.",
            {"tombstones": MeasuredValue(count, "at-least", threshold)},
            token_range=token_range,
        )


def _iter_uncounted_findings(context: CheckContext, live: LiveCounts, threshold: int) -> Iterator[Finding]:
    table = context.table
    if deleted_count := uncounted_tombstones.count_deleted_partitions(context, live, threshold):
        token_range = max(context.placement.token_ranges, key=lambda part: part.width)
        yield Finding(
            "warning",
            "Most of its stored partitions are deleted or expired, and every range scan must step over them.",
            f"Avoid scanning this table, or group short-lived keys into time buckets. {advice.describe_purging(table)}",
            {
                "tombstones": MeasuredValue(deleted_count, "estimated", threshold),
                "live_partitions": MeasuredValue(live.partition_count),
            },
            token_range=token_range,
            confirm=f"SELECT DISTINCT {format_column_names(table.partition_key)} FROM {table.cql_name} WHERE {table.format_range_condition(token_range)} LIMIT 10",
            source=SSTABLE_METRICS,
        )
    if purgeable := uncounted_tombstones.find_purgeable_tombstones(context, live, threshold):
        token = purgeable.partition.token if purgeable.partition else None
        yield Finding(
            "warning",
            f"{'The table' if token is None else 'One partition'} holds more tombstones than the table has live cells. "
            "They are past gc_grace_seconds, so the server does not count them, but reads still step over them.",
            "Compaction purges them. If it does not keep up, run `nodetool garbagecollect` on these nodes.",
            {"tombstones": MeasuredValue(purgeable.tombstone_count, "estimated", threshold)},
            token=token,
            key=None if token is None else context.format_partition_key(token),
            replicas=(purgeable.node.address,) if token is None else context.get_replica_addresses(token),
            source=SSTABLE_METRICS,
        )


def _iter_application_findings(context: CheckContext, threshold: int) -> Iterator[Finding]:
    if counts := anomalies.get_tombstone_anomalies(
        context, threshold, context.table_metrics.application_tombstones
    ):
        aborts = anomalies.is_near_abort(context, max(counts.values()))
        yield Finding(
            "critical" if aborts else "warning",
            f"The application's reads {'abort on' if aborts else 'meet too many'} tombstones. No partition has been named.",
            "The server's log on these nodes has the statement and the token. A later cycle may name the partition.",
            {"tombstones": MeasuredValue(max(counts.values()), "at-least", threshold)},
            replicas=tuple(sorted(node.address for node in counts)),
            last_measured=context.table_metrics.polled_at,
        )


CHECK = Check("tombstone-buildup", TombstoneConfig, evaluate_check)
