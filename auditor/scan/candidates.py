"""The tokens and token ranges that are read ahead of the full scan."""

from collections.abc import Iterable
from enum import IntEnum

from auditor.model.tokens import TokenRange


class CandidatePriority(IntEnum):
    """Why a candidate is read. The lowest value is read first."""

    TRACKED = 0  # an earlier finding, or a partition that is not yet decided
    REPORTED_TOKEN = 1  # from a node's log, system.top_partitions or the hot-key samplers
    TOMBSTONE_WARNING = 2
    TOMBSTONE_METRIC = 3
    SIZE_METRIC = 4


class CandidateQueue:
    """One table's candidates. Any collector may add to it, and only the partition scan takes from it."""

    def __init__(self) -> None:
        self._token_ranges: dict[CandidatePriority, dict[TokenRange, None]] = {
            priority: {} for priority in CandidatePriority
        }

    def add_ranges(self, priority: CandidatePriority, token_ranges: Iterable[TokenRange]) -> None:
        self._token_ranges[priority].update(dict.fromkeys(token_ranges))

    def add_tokens(self, priority: CandidatePriority, tokens: Iterable[int]) -> None:
        self.add_ranges(priority, map(TokenRange.from_token, tokens))

    def take_ranges(self, priority: CandidatePriority) -> list[TokenRange]:
        """Remove and return the candidates of one priority, in the order in which they were added."""
        token_ranges, self._token_ranges[priority] = self._token_ranges[priority], {}
        return list(token_ranges)
