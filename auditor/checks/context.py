"""The input of a check: all collected data about one table or keyspace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from auditor.clock import get_age_seconds
from auditor.config.sections import BudgetSettings
from auditor.model.ring import Node, ReplicaPlacement, Ring
from auditor.model.schema import Replication, Table
from auditor.model.table_pairs import TablePair
from auditor.model.tokens import RawKey
from auditor.reasons.base import Reason
from auditor.scan.summary import PartitionSummary
from auditor.sources.metrics import TableMetrics
from auditor.sources.size_estimates import SizeEstimate
from auditor.sources.sstable_metrics import SSTableMetrics
from auditor.units import HOUR

S = TypeVar("S")


class TableState(dict[type, Any]):
    """A table's state between cycles, by class. Only each collector's `state_class` is persisted."""

    def get_or_create(self, kind: type[S]) -> S:
        if kind not in self:
            self[kind] = kind()
        state: S = self[kind]
        return state


class PartitionKeyCache(dict[int, RawKey]):
    """Partition keys by token. They are user data, and are cached only if `show_keys` is set."""


@dataclass
class CheckContext:
    table: Table
    ring: Ring
    now: float
    table_state: TableState = field(default_factory=TableState)
    table_metrics: TableMetrics = field(default_factory=TableMetrics)
    table_pair: TablePair | None = None  # set when this table is a view or a declared copy
    budget: BudgetSettings = field(default_factory=BudgetSettings)
    collector_errors: dict[str, Reason] = field(
        default_factory=dict
    )  # by collector name: why it stopped in this cycle
    collectors_with_data: set[str] = field(default_factory=set)  # the collectors that read data in this cycle
    # Of the local replicas, once loaded.
    sstable_metrics: dict[Node, SSTableMetrics] = field(default_factory=dict)
    size_estimates: list[SizeEstimate] = field(default_factory=list)  # of one local replica
    get_agent_reason: Callable[[], Reason | None] = lambda: None  # why a configured agent was unusable
    force_rescan: bool = False  # an on-demand audit, which uses no result of an earlier cycle
    estimates_by_node: dict[Node, list[SizeEstimate]] = field(default_factory=dict)
    partition_summary: PartitionSummary = field(default_factory=PartitionSummary)

    def __post_init__(self) -> None:
        self.cycle_started_at = self.now

    @property
    def local_replicas(self) -> list[Node]:
        return [node for node in self.ring.local_nodes if node in self.placement.range_indexes_by_node]

    def get_sstable_metrics(self, node: Node) -> SSTableMetrics:
        return self.sstable_metrics.get(node) or SSTableMetrics()

    @property
    def placement(self) -> ReplicaPlacement:
        return self.ring.get_placement(self.table.replication)

    def get_age_seconds(self, timestamp: float) -> float:
        return get_age_seconds(timestamp, self.now)

    def is_stale(self, measured_at: float) -> bool:
        """Return whether `measured_at` is older than twice `budget.sweep_every` plus an hour."""
        return self.get_age_seconds(measured_at) > 2 * self.budget.sweep_every + HOUR

    def get_replica_addresses(self, token: int) -> tuple[str, ...]:
        return tuple(sorted(node.address for node in self.placement.get_replicas(token)))

    def format_partition_key(self, token: int) -> dict[str, str] | None:
        return self.table.format_key_literals(self.table_state.get_or_create(PartitionKeyCache).get(token))

    def get_unknown_reason(self, collector_name: str) -> Reason | None:
        """Return the collector's error if it read no data in this cycle, otherwise None."""
        return (
            None if collector_name in self.collectors_with_data else self.collector_errors.get(collector_name)
        )


@dataclass(frozen=True)
class KeyspaceContext:
    name: str
    replication: Replication
    ring: Ring
    uses_authentication: bool
