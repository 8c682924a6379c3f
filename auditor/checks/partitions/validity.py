"""When a proof in the coverage map counts towards `passed`, and when its range is due for a scan."""

from collections.abc import Callable, Iterable, Iterator

from auditor.checks.context import CheckContext
from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, MeasureThresholds
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.units import HOUR

ProofPredicate = Callable[[Measure, CoverageProof | None], bool]


def is_recent(context: CheckContext, time: float) -> bool:
    """Return whether `time` is within `sweep_every` plus two full scans, the second taking twice as long."""
    state = context.table_state.get_or_create(PartitionState)
    scans = (state.full_scan, state.last_full_scan)
    duration = next((scan.ended_at - scan.started_at for scan in scans if scan and scan.ended_at), None)
    if duration is None and state.full_scan:
        duration = context.now - state.full_scan.started_at
    return context.get_age_seconds(time) <= context.budget.sweep_every + 3 * max(0, duration or 0) + HOUR


def is_usable(context: CheckContext, scanned_at: float) -> bool:
    """Return False for a result of an earlier cycle if `force_rescan` is set."""
    return not context.force_rescan or scanned_at >= context.cycle_started_at


def is_verified(context: CheckContext, proof: CoverageProof | None, threshold: int) -> bool:
    return bool(
        proof
        and proof.is_valid_for(threshold)
        and is_usable(context, proof.scanned_at)
        and is_recent(context, proof.verified_at)
    )


def iter_untracked_proofs(
    context: CheckContext, measures: Iterable[Measure], token_ranges: Iterable[TokenRange]
) -> Iterator[tuple[Measure, TokenRange, CoverageProof | None]]:
    """Yield the proofs of `token_ranges`, except for tracked partitions, which have their own records."""
    state, token_ranges = context.table_state.get_or_create(PartitionState), list(token_ranges)
    tracked = TokenRangeSet.from_ranges(map(TokenRange.from_token, state.partitions))
    for measure in measures:
        for token_range in token_ranges:
            for part, proof in state.coverage.iter_proofs(measure, token_range):
                yield from ((measure, gap, proof) for gap in tracked.iter_gaps(part))


def get_ranges_not_scanned_since(
    context: CheckContext, measure: Measure, token_ranges: Iterable[TokenRange], since: float
) -> list[TokenRange]:
    proofs = iter_untracked_proofs(context, [measure], token_ranges)
    return [part for _, part, proof in proofs if not proof or proof.scanned_at < since]


def get_due_ranges(
    context: CheckContext, thresholds: MeasureThresholds, is_due: ProofPredicate
) -> list[TokenRange]:
    """Return the ranges with a due proof, the oldest first. Those of equal age follow the scan's start token."""
    scan, ring = (
        context.table_state.get_or_create(PartitionState).full_scan,
        context.ring.partitioner.full_range,
    )
    start_token = scan.start_token if scan else ring.start
    due = sorted(
        (proof.scanned_at if proof else 0, part.start < start_token, part)
        for measure, part, proof in iter_untracked_proofs(context, thresholds, ring.split_at([start_token]))
        if is_due(measure, proof)
    )
    listed, token_ranges = TokenRangeSet(), list[TokenRange]()
    for _, _, part in due:
        token_ranges += listed.iter_gaps(part)
        listed.add(part)
    return token_ranges
