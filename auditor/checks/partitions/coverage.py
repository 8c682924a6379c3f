"""Which token ranges have been verified for each measure: when, at which threshold and from which source."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.checks.partitions.stats import Measure, SourceName
from auditor.model.tokens import TokenRange
from auditor.reasons.base import Reason


class CoverageProof(NamedTuple):
    """Every partition that could exceed `threshold` is tracked, unless there is a `limitation`."""

    scanned_at: float
    verified_at: float  # the time that the source describes, such as the last flush
    threshold: int
    source: SourceName
    limitation: Reason | None = None

    def is_valid_for(self, threshold: int) -> bool:
        return self.limitation is None and self.threshold <= threshold


class CoverageEntry(NamedTuple):
    token_range: TokenRange
    proof: CoverageProof


@dataclass
class CoverageMap:
    """For each measure, sorted entries that do not overlap."""

    entries: dict[Measure, list[CoverageEntry]] = field(default_factory=dict)

    def record(self, measure: Measure, token_range: TokenRange, proof: CoverageProof) -> None:
        """Replace the proofs of `token_range`, and merge it with neighbours that have an equal one."""
        if token_range.width <= 0:
            return
        entries = self.entries.setdefault(measure, [])
        first, last = _find_touching(entries, token_range)
        start, end = token_range
        before, after = [], []
        for (old_start, old_end), old_proof in entries[first:last]:
            if old_proof == proof:
                start, end = min(start, old_start), max(end, old_end)
                continue
            if old_start < token_range.start:
                before.append(CoverageEntry(TokenRange(old_start, token_range.start), old_proof))
            if old_end > token_range.end:
                after.append(CoverageEntry(TokenRange(token_range.end, old_end), old_proof))
        entries[first:last] = [*before, CoverageEntry(TokenRange(start, end), proof), *after]

    def iter_proofs(
        self, measure: Measure, token_range: TokenRange
    ) -> Iterator[tuple[TokenRange, CoverageProof | None]]:
        """Yield every part of `token_range` in order, with None for a part that was never scanned."""
        entries = self.entries.get(measure, [])
        first, last = _find_touching(entries, token_range)
        position = token_range.start
        for (start, end), proof in entries[first:last]:
            if start > position:
                yield TokenRange(position, start), None
            position, end = max(position, start), min(end, token_range.end)
            if end > position:
                yield TokenRange(position, end), proof
                position = end
        if position < token_range.end:
            yield TokenRange(position, token_range.end), None

    def get_proof(self, measure: Measure, token: int) -> CoverageProof | None:
        return next(self.iter_proofs(measure, TokenRange.from_token(token)))[1]

    def remove_proofs(self, predicate: Callable[[CoverageProof], bool]) -> None:
        self.entries = {
            measure: [entry for entry in entries if not predicate(entry.proof)]
            for measure, entries in self.entries.items()
        }


def _find_touching(entries: list[CoverageEntry], token_range: TokenRange) -> tuple[int, int]:
    first = bisect_left(entries, token_range.start, key=lambda entry: entry.token_range.end)
    return first, bisect_right(entries, token_range.end, key=lambda entry: entry.token_range.start)
