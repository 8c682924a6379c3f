"""Corrects a key's share for sampling bias: a poll samples a request in proportion to its duration."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from auditor.checks.statistics import ConfidenceInterval

# Below this age, most of a request's time has gone on handing it from thread to thread.
THREAD_HANDOFF_SECONDS = 0.0004
# The factor by which a key's requests may be faster than others without their ages showing it.
MAX_UNDETECTED_SPEEDUP = 2.5
FIRST_IN_KEY_OVERSAMPLING = 3  # the factor by which the first key of an IN is oversampled
MAX_AGE_SAMPLES = 2000


class InClauseStats(NamedTuple):
    """A table's reads that name several keys in one IN."""

    time_share: float = 0  # of the time of all its reads
    min_key_count: int = 1  # keys in the shortest IN list, as far as the statement text shows


@dataclass
class SamplingBias:
    request_ages: list[tuple[Hashable, float]] = field(default_factory=list)  # of each request, with its key
    in_clauses: InClauseStats = field(default_factory=InClauseStats)

    def record_age(self, key: Hashable, age: float) -> None:
        self.request_ages[:] = [*self.request_ages[-MAX_AGE_SAMPLES:], (key, age)]

    def adjust_share(self, key: Hashable, share: ConfidenceInterval) -> ConfidenceInterval:
        """Returns `share` corrected for oversampling. The upper bound allows for undetectably fast requests."""
        if not self.request_ages:  # the share comes from Jolokia's counts, not from polls
            return share
        key_age, other_age = self._compute_median_age(key, True), self._compute_median_age(key, False)
        slowdown = max(1, key_age / other_age / MAX_UNDETECTED_SPEEDUP)
        oversampling = slowdown * self._in_clause_oversampling
        return ConfidenceInterval(
            _scale_odds(share.value, 1 / oversampling),
            _scale_odds(share.low, 1 / oversampling),
            _scale_odds(
                share.high, max(MAX_UNDETECTED_SPEEDUP, other_age / THREAD_HANDOFF_SECONDS) / slowdown
            ),
        )

    def adjust_for_display(self, share: ConfidenceInterval) -> ConfidenceInterval:
        """Returns `share` capped and widened for reporting, since the IN correction is only approximate."""
        # A key occurs once in an IN list.
        max_share = (
            1 - self.in_clauses.time_share + self.in_clauses.time_share / self.in_clauses.min_key_count
        )
        value = min(share.value, max_share) if self.request_ages else share.value
        low = _scale_odds(share.low, 1 / self._in_clause_oversampling) if self.request_ages else share.low
        return ConfidenceInterval(value, min(low, value), share.high)

    @property
    def _in_clause_oversampling(self) -> float:
        return 1 + (FIRST_IN_KEY_OVERSAMPLING - 1) * self.in_clauses.time_share

    def _compute_median_age(self, key: Hashable, is_own_key: bool) -> float:
        return max(
            THREAD_HANDOFF_SECONDS,
            median(
                [age for sampled_key, age in self.request_ages if (sampled_key == key) == is_own_key] or [0]
            ),
        )


def _scale_odds(share: float, factor: float) -> float:
    return share * factor / (1 - share + share * factor)
