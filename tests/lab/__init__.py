"""Real Cassandra nodes on loopback, for tests, benchmarks and the demo. See docs/testing.md."""

from tests.lab.cluster import Cluster

__all__ = ["Cluster"]
