"""A small in-memory cluster with a virtual clock, for testing policy. See docs/testing.md."""

from tests.sim.auditor import SimAuditor
from tests.sim.cluster import SimCluster
from tests.sim.tables import SimPartition

__all__ = ["SimAuditor", "SimCluster", "SimPartition"]
