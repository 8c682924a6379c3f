"""A table's traffic state: this cycle's samples, and the recent hot keys and anti-patterns."""

from collections.abc import Collection
from dataclasses import dataclass, field

from auditor.checks.traffic.key_samples import OperationSamples
from auditor.checks.traffic.workload import TableWorkload
from auditor.clock import get_age_seconds
from auditor.sources.metrics import Operation

COLLECTOR_NAME = "traffic"
# Traffic is bursty and a sample is short, so one miss does not show that a key is no longer hot.
EXPIRY_MISS_COUNT = 4
EXPIRY_SECONDS = 30


@dataclass
class TrafficSamples:
    """A table's traffic samples. They are not persisted."""

    sampled_at: float | None = None  # None until this cycle's sampling has ended
    # Only the operations that are busy.
    by_operation: dict[Operation, OperationSamples] = field(default_factory=dict)
    # Earlier samples, kept to be merged with the next ones.
    inconclusive_samples: dict[Operation, OperationSamples] = field(default_factory=dict)
    workload: TableWorkload = field(default_factory=TableWorkload)
    # The tokens that were seen, with the statements that read and wrote them.
    statements_by_token: dict[int, dict[Operation, str]] = field(default_factory=dict)
    is_idle: bool = False


@dataclass
class HysteresisState:
    last_seen_at: float
    miss_count: int = 0

    def record_miss(self, is_idle: bool, now: float) -> bool:
        """Records a sample without this key or anti-pattern. Returns True if the entry has expired."""
        self.miss_count += 1
        return (is_idle or self.miss_count >= EXPIRY_MISS_COUNT) and get_age_seconds(
            self.last_seen_at, now
        ) >= EXPIRY_SECONDS


@dataclass
class HotKeyState:
    """The keys that have been hot for one operation, and have not expired."""

    tokens: dict[int, HysteresisState] = field(default_factory=dict)
    is_moving: bool = False  # the hot key keeps changing, so no single key is reported

    def record_sample(self, hot_tokens: set[int], is_idle: bool, now: float) -> None:
        missed_tokens = self.tokens.keys() - hot_tokens
        self.is_moving |= len(missed_tokens) >= 2 and bool(hot_tokens - self.tokens.keys())
        for token in missed_tokens:
            if self.tokens[token].record_miss(is_idle, now):
                del self.tokens[token]
        self.tokens |= {token: HysteresisState(now) for token in hot_tokens}
        self.is_moving &= bool(self.tokens.keys() - hot_tokens)


@dataclass
class TrafficState:
    hot_keys: dict[Operation, HotKeyState] = field(default_factory=dict)
    # The anti-patterns of costly statements that have not expired.
    anti_patterns: dict[str, HysteresisState] = field(default_factory=dict)

    def record_anti_patterns(
        self, running: Collection[str], is_complete: bool, force_rescan: bool, now: float
    ) -> None:
        for anti_pattern in self.anti_patterns.keys() - running if is_complete else ():
            if force_rescan or self.anti_patterns[anti_pattern].record_miss(False, now):
                del self.anti_patterns[anti_pattern]
        self.anti_patterns |= {anti_pattern: HysteresisState(now) for anti_pattern in running}
