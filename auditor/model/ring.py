"""Which nodes hold which tokens."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from auditor.model.schema import Replication
from auditor.model.tokens import Partitioner, TokenRange

Version = tuple[int, ...]

CASSANDRA = "Cassandra"


class Node(NamedTuple):
    id: str  # outlives a change of address
    address: str
    datacenter: str
    rack: str


@dataclass(frozen=True)
class ReplicaPlacement:
    """The replicas of every token range for one replication. Adjacent ranges with equal replicas are merged."""

    token_ranges: list[TokenRange]
    replica_sets: list[tuple[Node, ...]]

    def get_replicas(self, token: int) -> tuple[Node, ...]:
        return self.replica_sets[self._find_range_index(token)]

    def find_token_range(self, token: int) -> TokenRange:
        return self.token_ranges[self._find_range_index(token)]

    def truncate_to_replica_set(self, token_range: TokenRange) -> TokenRange:
        """Returns the longest prefix of `token_range` that has one set of replicas."""
        return TokenRange(
            token_range.start, min(token_range.end, self.find_token_range(token_range.start + 1).end)
        )

    @cached_property
    def range_indexes_by_node(self) -> Mapping[Node, list[int]]:
        indexes = defaultdict(list)
        for index, nodes in enumerate(self.replica_sets):
            for node in nodes:
                indexes[node].append(index)
        return dict(indexes)

    def count_owned_tokens(self, node: Node) -> int:
        return sum(self.token_ranges[index].width for index in self.range_indexes_by_node[node])

    def _find_range_index(self, token: int) -> int:
        return bisect_left(self.token_ranges, token, key=lambda token_range: token_range.end)


class Ring:
    def __init__(
        self,
        partitioner: Partitioner,
        owners: Mapping[int, Node],
        datacenter: str,
        version: Version = (),
        server: str = CASSANDRA,
        tokenless: Sequence[str] = (),
    ) -> None:
        self.server_type, self.is_cassandra = server, server == CASSANDRA
        self.tokenless_peers = tokenless  # the addresses of peers that are listed, and own nothing
        self.partitioner = partitioner
        self.version = version  # of the oldest node; empty if a node does not report it
        self.datacenter = datacenter  # the only one whose rows are read
        self.nodes = sorted(set(owners.values()), key=lambda node: (node.address, node.id))
        self.local_nodes = [node for node in self.nodes if node.datacenter == datacenter]
        self._token_owners = sorted(owners.items())
        self.lowest_tokens = {node.id: token for token, node in reversed(self._token_owners)}  # by host id
        self._placements: dict[Replication, ReplicaPlacement] = {}

    def get_placement(self, replication: Replication) -> ReplicaPlacement:
        if replication not in self._placements:
            self._placements[replication] = self._compute_placement(replication)
        return self._placements[replication]

    def count_local_replicas(self, replication: Replication) -> int:
        return sum(
            node.datacenter == self.datacenter for node in self.get_placement(replication).replica_sets[0]
        )

    def _compute_placement(self, replication: Replication) -> ReplicaPlacement:
        datacenter_rings = [
            _DatacenterRing(self._token_owners, name, replica_count)
            for name, replica_count in replication.factors
        ]
        full_range = self.partitioner.full_range
        if replication.strategy == "EverywhereStrategy":  # DataStax Enterprise's
            return ReplicaPlacement([full_range], [tuple(sorted(self.nodes))])
        token_ranges: list[TokenRange] = []
        owners: list[tuple[Node, ...]] = []
        for token_range in full_range.split_at(token for token, _ in self._token_owners):
            nodes = tuple(
                sorted(node for ring in datacenter_rings for node in ring.select_replicas(token_range.end))
            )
            if owners and owners[-1] == nodes:
                token_ranges[-1] = TokenRange(token_ranges[-1].start, token_range.end)
            else:
                token_ranges.append(token_range)
                owners.append(nodes)
        return ReplicaPlacement(token_ranges, owners)


class _DatacenterRing:
    """One datacenter's tokens, or with no datacenter the whole ring as SimpleStrategy sees it."""

    def __init__(
        self, owners: Sequence[tuple[int, Node]], datacenter: str | None, replica_count: int
    ) -> None:
        self._token_owners = [owner for owner in owners if datacenter in (None, owner[1].datacenter)]
        nodes = {node for _, node in self._token_owners}
        self._replica_count = min(replica_count, len(nodes))
        # Racks repeat only when there are fewer racks than replicas.
        self._allowed_rack_repeats = self._replica_count - (
            len({node.rack for node in nodes}) if datacenter else 0
        )

    def select_replicas(self, token: int) -> list[Node]:
        replicas: list[Node] = []
        repeats = self._allowed_rack_repeats
        for node in self._iter_nodes_from(token):
            if len(replicas) == self._replica_count:
                break
            is_rack_repeated = any(node.rack == other.rack for other in replicas)
            if node not in replicas and (not is_rack_repeated or repeats > 0):
                replicas.append(node)
                repeats -= is_rack_repeated
        return replicas

    def _iter_nodes_from(self, token: int) -> Iterator[Node]:
        start = bisect_left(self._token_owners, token, key=lambda owner: owner[0])
        for step in range(len(self._token_owners)):
            yield self._token_owners[(start + step) % len(self._token_owners)][1]
