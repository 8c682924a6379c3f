"""The state and metrics of one simulated node."""

from collections import Counter, defaultdict

from tests.sim.tables import get_bucket_bound

HALF_LIFE_SECONDS = 60


class DecayingHistogram:
    """A histogram whose weights halve every minute. A bucket counts until its weight rounds to 0."""

    def __init__(self):
        self._weights, self._at = Counter(), 0

    def add(self, value, now, count=1):
        self._apply_decay(now)
        self._weights[get_bucket_bound(value)] += count

    def get_quantile(self, share, now):
        self._apply_decay(now)
        counts = {bucket: round(weight) for bucket, weight in sorted(self._weights.items()) if round(weight)}
        cumulative_count = 0
        for bucket, weight in counts.items():
            if (cumulative_count := cumulative_count + weight) >= share * sum(counts.values()):
                return bucket
        return 0

    def _apply_decay(self, now):
        factor, self._at = 0.5 ** ((now - self._at) / HALF_LIFE_SECONDS), now
        self._weights = Counter(
            {bucket: weight * factor for bucket, weight in self._weights.items() if weight * factor > 0.01}
        )


class SimNode:
    def __init__(self, node):
        self.node, self.up, self.reroutes_reads = node, True, False
        self.has_agent = True
        self.tombstones = defaultdict(DecayingHistogram)
        self.reads, self.scans, self.scanned_at = Counter(), Counter(), {}
        self.busy_seconds = self.max_request_seconds = self.walked = 0
