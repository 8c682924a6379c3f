"""What the coverage map and the tracked partitions prove for one check."""

from collections.abc import Iterator
from dataclasses import replace

from auditor.checks.base import CheckResult, Limitation
from auditor.checks.collector import PARTITION_SCAN
from auditor.checks.context import CheckContext
from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, MeasureThresholds, PartitionStats
from auditor.checks.partitions.validity import is_recent, is_usable, is_verified, iter_untracked_proofs
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.reasons.general import TIME_LIMIT_REACHED
from auditor.report.models import Finding
from auditor.units import format_duration


def evaluate_coverage(context: CheckContext, thresholds: MeasureThresholds) -> CheckResult:
    """Return a result with no findings, and a limitation unless every token is verified at `thresholds`."""
    state, partitioner = context.table_state.get_or_create(PartitionState), context.ring.partitioner
    scan_start = state.full_scan.started_at if state.full_scan else 0
    not_in_this_scan, limitations, times = TokenRangeSet(), list[Reason](), list[float]()
    is_as_of_flush = False
    for measure, token_range, proof in iter_untracked_proofs(context, thresholds, [partitioner.full_range]):
        if proof and is_verified(context, proof, thresholds[measure]):
            times.append(proof.verified_at)
            is_as_of_flush |= proof.verified_at < proof.scanned_at
            if proof.scanned_at >= scan_start:
                continue
        else:
            limitations.append(_get_range_limitation(context, proof, thresholds[measure]))
        not_in_this_scan.add(token_range)
    for stats in state.partitions.values():
        if unverified := list(_iter_partition_limitations(context, stats, thresholds)):
            limitations += unverified
            not_in_this_scan.add(TokenRange.from_token(stats.token))
        times += [stats.values[measure].measured_at for measure in thresholds.keys() & stats.values.keys()]

    result = CheckResult(
        coverage=partitioner.compute_ring_fraction(
            TokenRangeSet.from_ranges(not_in_this_scan.iter_gaps(partitioner.full_range))
        ),
        as_of=min(times, default=None),
    )
    if not limitations:
        return replace(result, note=reasons.AS_OF_LAST_FLUSH() if is_as_of_flush else None)
    return replace(result, limitation=_create_limitation(context, limitations, has_evidence=bool(times)))


def with_findings(
    result: CheckResult, findings: list[Finding], limitation: Reason | None = None
) -> CheckResult:
    """Add `findings`, and `limitation` if it has none. A finding with no token makes `unknown` `partial`."""
    merged = result.limitation or (Limitation("partial", limitation) if limitation else None)
    if merged and merged.outcome == "unknown" and any(finding.token is None for finding in findings):
        merged = Limitation("partial", merged.reason)
    return replace(result, findings=findings, limitation=merged)


def is_token_undecided(context: CheckContext, token: int, thresholds: MeasureThresholds) -> bool:
    """Return whether a partition is neither known to exceed `thresholds` nor verified to be within them."""
    state = context.table_state.get_or_create(PartitionState)
    if stats := state.partitions.get(token):
        return bool(stats.get_undecided(thresholds)) and not stats.get_exceeded(thresholds)
    return not all(
        is_verified(context, state.coverage.get_proof(m, token), limit) for m, limit in thresholds.items()
    )


def has_missing_replica(context: CheckContext, finding: Finding) -> bool:
    """Return whether a node whose metrics were the finding's evidence reports none now."""
    return any(node.address in finding.replicas for node in context.table_metrics.missing_reasons)


def _get_range_limitation(context: CheckContext, proof: CoverageProof | None, threshold: int) -> Reason:
    if not proof or not is_usable(context, proof.scanned_at):
        return reasons.SCAN_INCOMPLETE()
    if proof.limitation or proof.threshold > threshold:
        return proof.limitation or reasons.SCAN_INCOMPLETE()
    return reasons.SCAN_OVERDUE(age=format_duration(abs(context.now - proof.verified_at)))


def _iter_partition_limitations(
    context: CheckContext, stats: PartitionStats, thresholds: MeasureThresholds
) -> Iterator[Reason]:
    exceeded, undecided = stats.get_exceeded(thresholds), stats.get_undecided(thresholds)
    pending = reasons.PARTITION_SCAN_INCOMPLETE(token=stats.token)
    if Measure.GROWTH in thresholds and not (stats.scanned_at or exceeded):
        yield pending
    # One exceeded measure is the check's finding, whatever the others are.
    for measure in () if exceeded else thresholds.keys() - {Measure.GROWTH}:
        value, proof = (
            stats.get_value(measure),
            context.table_state.get_or_create(PartitionState).coverage.get_proof(measure, stats.token),
        )
        if proof and proof.source == "metrics" and is_verified(context, proof, thresholds[measure]):
            continue  # a node's metric bounds every partition, tracked or not
        if measure in undecided or (value.source == "cql" and not is_usable(context, value.measured_at)):
            yield stats.limitation or pending
        elif not is_recent(context, value.measured_at):
            yield stats.limitation or reasons.SCAN_OVERDUE(
                age=format_duration(abs(context.now - value.measured_at))
            )


def _create_limitation(context: CheckContext, limitations: list[Reason], has_evidence: bool) -> Limitation:
    """Prefer a reason that a later cycle can remove, since only such a reason raises an alert."""
    pending = [reason for reason in limitations if not reason.type.is_permanent]
    if not pending:
        return Limitation("partial", limitations[0])
    if error := context.get_unknown_reason(PARTITION_SCAN):
        return Limitation("unknown", error)
    if not (has_evidence or PARTITION_SCAN in context.collectors_with_data):
        specific = (reason for reason in pending if reason.type != reasons.SCAN_INCOMPLETE)
        return Limitation("unknown", next(specific, TIME_LIMIT_REACHED()))
    return Limitation("partial", context.collector_errors.get(PARTITION_SCAN, pending[0]))
