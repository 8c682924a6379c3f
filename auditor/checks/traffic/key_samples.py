"""Samples of a table's reads or writes, and the statistical tests for hot keys."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from auditor.checks.statistics import (
    Z_SCORE_95_ONE_SIDED,
    Z_SCORE_99,
    ConfidenceInterval,
    estimate_proportion,
)
from auditor.checks.traffic.sampling_bias import SamplingBias
from auditor.model.ring import Node, ReplicaPlacement
from auditor.reasons.base import Reason
from auditor.sources.metrics import Operation
from auditor.units import HOUR

OPERATIONS: tuple[Operation, ...] = ("read", "write")
OUTLIER_RATIO = 2  # times the rate of the table's other keys
MIN_HITS = 8
MIN_SAMPLES = 15  # on each node; fewer would make any table look like one with a few equally busy keys
MAX_MERGE_AGE_SECONDS = 2 * HOUR


class HotKeyThreshold(NamedTuple):
    """The minimum request rate and share that make a key hot on one node."""

    min_rate: float
    min_share: float


class HotKey(NamedTuple):
    token: int
    share: ConfidenceInterval | None  # None where the node's total is not known
    rate: float  # requests a second on one replica
    sample_count: int


@dataclass
class OperationSamples:
    operation: Operation
    placement: ReplicaPlacement
    threshold: HotKeyThreshold
    rates: dict[Node, float]  # of the nodes that are busy enough to hold a hot key
    oldest_sample_at: float = 0  # when the oldest sample was taken
    # By token; None stands for keys that could not be parsed.
    hit_counts: dict[Node, Counter[int | None]] = field(default_factory=lambda: defaultdict(Counter))
    # Requests that a sampler counted, but whose keys were too rare to stay in its summary.
    untracked_counts: Counter[Node] = field(default_factory=Counter)
    sources: set[str] = field(default_factory=set)
    limitation: Reason | None = None  # why some node could not be sampled
    write_time_hot_keys: list[HotKey] = field(default_factory=list)
    bias: SamplingBias = field(default_factory=SamplingBias)
    # Tokens on which conditional writes had contention.
    contended_tokens: set[int] = field(default_factory=set)

    @property
    def sample_count(self) -> int:
        return sum(map(self._count_samples, self.rates))

    def merge(self, previous: "OperationSamples") -> None:
        if 0 <= self.oldest_sample_at - previous.oldest_sample_at < MAX_MERGE_AGE_SECONDS:
            for node in previous.hit_counts.keys() & self.rates.keys():
                self.hit_counts[node].update(previous.hit_counts[node])
                self.untracked_counts[node] += previous.untracked_counts[node]
            self.bias.request_ages[:0] = previous.bias.request_ages
            self.oldest_sample_at, self.sources = previous.oldest_sample_at, self.sources | previous.sources

    def is_conclusive(self, hits: int = 0) -> bool:
        """True if the hottest key has at least `hits` samples, or the samples rule out a hot key."""
        keys = self.find_hot_keys()
        return keys[0].sample_count >= hits if keys else self.is_balanced()

    def find_hot_keys(self) -> list[HotKey]:
        frequent_tokens = {
            token
            for counts in self.hit_counts.values()
            for token, _ in counts.most_common(10)
            if token is not None
        }
        hot_keys = filter(None, map(self._evaluate_key, frequent_tokens))
        return sorted(hot_keys, key=lambda key: -key.rate) or self.write_time_hot_keys

    def find_frequent_tokens(self) -> list[int]:
        """Returns up to 10 tokens with at least 3 hits and `OUTLIER_RATIO` times the mean hit count."""
        counts = sum(self.hit_counts.values(), Counter[int | None]())
        mean = counts.total() / max(1, len(counts))
        frequent_tokens = (
            token for token, hits in counts.most_common(10) if hits >= max(3, OUTLIER_RATIO * mean)
        )
        return [token for token in frequent_tokens if token is not None]

    def is_balanced(self) -> bool:
        """Whether the samples rule out a hot key on every busy node."""
        # A node shows only the requests that it coordinates, but writes are the same in every datacenter.
        writing = {node.datacenter for node in self.rates if self._count_samples(node)}
        return bool(writing) and all(
            self._is_balanced_on(node)
            for node in self.rates
            if self.operation == "read" or node.datacenter in writing
        )

    def _evaluate_key(self, token: int) -> HotKey | None:
        for nodes in self._list_replica_groups(token):
            hits, observed_share, rate = self._aggregate_hits(token, nodes, Z_SCORE_99)
            share = self.bias.adjust_share(token, observed_share)
            # A key oversampled by chance makes the others look rare, so its error margin is added to their
            # rate.
            rate_margin = (observed_share.value - observed_share.low) * rate * len(nodes)
            is_outlier = observed_share.low >= self._compute_hot_share(token, rate, rate_margin)
            if hits >= MIN_HITS and is_outlier and share.low >= self._compute_threshold_share(rate):
                displayed_share = self.bias.adjust_for_display(share)
                return HotKey(token, displayed_share, displayed_share.value * rate, hits)
        return None

    def _is_balanced_on(self, node: Node) -> bool:
        for token, _ in self.hit_counts[node].most_common(2):
            # An unparsed key may be any key, so the same threshold applies to it.
            replica_groups = [[node]] if token is None else self._list_replica_groups(token)
            pooled, *per_replica = (
                self._aggregate_hits(token, nodes, Z_SCORE_95_ONE_SIDED) for nodes in replica_groups
            )
            _, share, rate = pooled
            # Among a few equally busy keys none is hot, whatever the sampling bias.
            has_few_keys = self._compute_outlier_share(token, rate) > self._compute_threshold_share(rate)
            high = share.high if has_few_keys else self.bias.adjust_share(token, share).high
            if high >= self._compute_hot_share(token, rate):
                return False
            if any(
                hits >= MIN_HITS and share.value >= self._compute_hot_share(token, rate)
                for hits, share, rate in per_replica
            ):
                return False
        return self._count_samples(node) >= MIN_SAMPLES

    def _list_replica_groups(self, token: int) -> list[list[Node]]:
        """Returns the sampled replicas as one group and, for reads, each replica as its own group.

        Some drivers send all reads of a key to one replica.
        """
        replicas = [
            n for n in self.placement.get_replicas(token) if n in self.rates and self._count_samples(n)
        ]
        return [replicas, *([node] for node in replicas if self.operation == "read")]

    def _count_samples(self, node: Node) -> int:
        return self.hit_counts.get(node, Counter()).total() + self.untracked_counts[node]

    def _aggregate_hits(
        self, token: int | None, nodes: Sequence[Node], z: float
    ) -> tuple[int, ConfidenceInterval, float]:
        """The key's hits and share on these nodes, and their mean rate."""
        hits = sum(self.hit_counts[node][token] for node in nodes)
        share = estimate_proportion(hits, sum(map(self._count_samples, nodes)), z)
        return hits, share, fmean([self.rates[node] for node in nodes] or [1])

    def _compute_hot_share(self, token: int | None, rate: float, rate_margin: float = 0) -> float:
        """The share that makes this key hot on a node of this rate."""
        return max(self._compute_threshold_share(rate), self._compute_outlier_share(token, rate, rate_margin))

    def _compute_threshold_share(self, rate: float) -> float:
        return max(self.threshold.min_share, self.threshold.min_rate / rate)

    def _compute_outlier_share(self, token: int | None, rate: float, rate_margin: float = 0) -> float:
        other_rate, other_keys = rate_margin, 0
        for node in filter(self._count_samples, self.rates):
            counts = self.hit_counts[node]
            other_rate += self.rates[node] * (1 - counts[token] / self._count_samples(node))
            other_keys += len(counts) - (token in counts)
        mean = other_rate / max(1, other_keys)
        return OUTLIER_RATIO * mean / rate
