"""Detects whether a finding has become worse or better by more than the measurement noise."""

import math
from collections.abc import Iterator

from auditor.report.models import SEVERITIES, Finding, MeasuredValue, SeverityLevel

MEASURED_MARGIN, ESTIMATED_MARGIN = 1.25, 1.5
MAX_LEVELS = 8


def compare_severity(before: Finding | SeverityLevel, after: Finding) -> int:
    """Returns a positive number if `after` is worse than `before`, a negative one if better, else 0."""
    if severity_change := SEVERITIES.index(after.severity) - SEVERITIES.index(before.severity):
        return severity_change
    name, current = after.primary_evidence
    if (previous := before.evidence.get(name)) is None:
        return 0
    is_lower_worse = current.get_limit_label(name) != "limit" or max(current.value, previous.value) < (
        current.limit or 0
    )
    return (_is_significantly_greater(current, previous) - _is_significantly_greater(previous, current)) * (
        -1 if is_lower_worse else 1
    )


def _is_significantly_greater(candidate: MeasuredValue, other: MeasuredValue) -> bool:
    """Returns whether `candidate` exceeds `other` by the margin, and their intervals do not overlap.

    Always false if `other` is a lower bound, since its true value may be of any size.
    """
    margin = ESTIMATED_MARGIN if "estimated" in (candidate.basis, other.basis) else MEASURED_MARGIN
    lower_bound = candidate.interval[0] if candidate.interval else candidate.value
    upper_bound = (
        math.inf if other.basis == "at-least" else other.interval[1] if other.interval else other.value
    )
    return lower_bound > upper_bound and candidate.value > margin * other.value


def update_levels(
    finding: Finding, previous_levels: tuple[SeverityLevel, ...], now: float
) -> tuple[SeverityLevel, ...]:
    """Returns `previous_levels`, with a new level if `finding` has changed significantly.

    It is compared with the last level, not the last cycle, so that slow growth accumulates.
    """
    level = SeverityLevel(now, finding.severity, finding.evidence)
    if not previous_levels or compare_severity(previous_levels[-1], finding):
        levels = (*previous_levels, level)
        return levels if len(levels) <= MAX_LEVELS else (levels[0], *levels[2:])
    name, measured_value = finding.primary_evidence
    last_value = previous_levels[-1].evidence.get(name)
    if last_value is None or (last_value.basis == "at-least" and measured_value.basis != "at-least"):
        # The level is unchanged, but its evidence is more accurate.
        return (*previous_levels[:-1], level._replace(time=previous_levels[-1].time))
    return previous_levels


def iter_less_severe_periods(finding: Finding) -> Iterator[tuple[SeverityLevel, float]]:
    """Yields each level that is less severe than `finding` is now, with the time at which it ended."""
    for level, following in zip(finding.levels, finding.levels[1:], strict=False):
        if compare_severity(level, finding) > 0:
            yield level, following.time
